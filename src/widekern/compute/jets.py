"""Forward-mode derivatives for quantities that cost one evaluation per row."""

from __future__ import annotations

from typing import Any

import numpy as np

from widekern.compute import duals


class Jet:
    """A value, scalar or one per row, and its derivatives by named scalars. Missing names count as zero."""

    __slots__ = ("tangents", "value")

    def __init__(self, value: Any, tangents: dict[str, Any] | None = None) -> None:
        self.value = value
        self.tangents = tangents or {}

    @staticmethod
    def of(value: Jet | float) -> Jet:
        return value if isinstance(value, Jet) else Jet(np.float64(value))

    def _scaled_tangents(self, factor: Any) -> dict[str, Any]:
        return {name: factor * tangent for name, tangent in self.tangents.items()}

    def __add__(self, other: Jet | float) -> Jet:
        other = Jet.of(other)
        return Jet(self.value + other.value, _merged(self.tangents, other.tangents))

    def __mul__(self, other: Jet | float) -> Jet:
        other = Jet.of(other)
        tangents = _merged(self._scaled_tangents(other.value), other._scaled_tangents(self.value))
        return Jet(self.value * other.value, tangents)

    __radd__ = __add__
    __rmul__ = __mul__

    def __pow__(self, exponent: float) -> Jet:
        """A power of a non-negative value. At zero, the power and its derivatives are taken as zero."""
        if exponent == -0.5 and not self.tangents and np.min(self.value) > 0:  # once for each pixel and layer
            return Jet(1 / np.sqrt(self.value))
        positive = self.value > 0
        base = np.where(positive, self.value, 1.0)
        power = base**exponent * positive
        # Dividing the tangents by the base first keeps tiny variances from overflowing.
        return Jet(power, {name: exponent * power * (d / base) for name, d in self.tangents.items()})

    def through(self, kind: int) -> Jet:
        """One of the shapes in `widekern.compute.duals`, at this value."""
        slope = duals.evaluate(duals.DERIVATIVE[kind], self.value) if self.tangents else 0.0
        return Jet(duals.evaluate(kind, self.value), self._scaled_tangents(slope))


def _merged(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    return first | {name: first[name] + d if name in first else d for name, d in second.items()}
