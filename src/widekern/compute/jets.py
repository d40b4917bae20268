"""Reverse-mode derivatives for quantities that cost one evaluation per row.

The compiled loops differentiate what costs one evaluation per pair of rows. The derivatives by each row's factors then
come back through this module to the layers' parameters, at a cost that does not depend on how many there are.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from widekern.compute import duals
from widekern.compute.tape import Traced

_CLOCK = itertools.count()
_Link: TypeAlias = tuple["Jet", Any, Any]
"""An operand, and the derivative by it as a numerator and any denominator. Their ratio might overflow."""


class Jet:
    """A value, scalar or one per row, that remembers its derivatives by the variables that it was computed from."""

    __slots__ = ("_links", "_time", "is_tracked", "value")

    def __init__(self, value: Any, links: Sequence[_Link] = (), *, is_variable: bool = False) -> None:
        self.value = value
        self.is_tracked: bool = is_variable or bool(links)
        self._links = links
        self._time: int = next(_CLOCK)

    def _link(self, numerator: Any = 1.0, denominator: Any = None) -> tuple[_Link, ...]:
        """Record a derivative by this jet, unless no variable lies behind it."""
        return ((self, numerator, denominator),) if self.is_tracked else ()

    @staticmethod
    def of(value: Jet | float) -> Jet:
        """Return a jet as it is, and a number as a constant."""
        if isinstance(value, Jet):
            return value
        return Jet(value if isinstance(value, Traced) else np.float64(value))

    def __add__(self, other: Jet | float) -> Jet:
        other = Jet.of(other)
        return Jet(self.value + other.value, self._link() + other._link())

    def __mul__(self, other: Jet | float) -> Jet:
        other = Jet.of(other)
        return Jet(self.value * other.value, self._link(other.value) + other._link(self.value))

    __radd__ = __add__
    __rmul__ = __mul__

    def __pow__(self, exponent: float) -> Jet:
        """Raise a non-negative value to a power. At zero, the power and its derivative are taken as zero."""
        if exponent == -0.5 and not self.is_tracked and np.min(self.value) > 0:  # This runs for each pixel and layer.
            return Jet(1 / np.sqrt(self.value))
        if np.ndim(self.value) == 0 and self.value > 0:  # Each layer's variances take this shorter way.
            power = self.value**exponent
            return Jet(power, self._link(exponent * power, self.value))
        positive = self.value > 0
        base = np.where(positive, self.value, 1.0)
        power = base**exponent * positive
        return Jet(power, self._link(exponent * power, base) if self.is_tracked else ())

    def through(self, kind: int) -> Jet:
        """Evaluate one of the shapes in `widekern.compute.duals` at this value."""
        slope = duals.evaluate(duals.DERIVATIVE[kind], self.value) if self.is_tracked else 0.0
        return Jet(duals.evaluate(kind, self.value), self._link(slope))


def pull_back(derivatives: Iterable[tuple[Jet, Any]]) -> dict[Jet, Any]:
    """Turn a result's derivatives by some jets into its derivatives by the variables behind them, row by row."""
    totals: dict[Jet, Any] = {}
    waiting: list[tuple[int, Jet]] = []

    def add(jet: Jet, derivative: Any) -> None:
        if jet in totals:
            totals[jet] = totals[jet] + derivative
        else:
            totals[jet] = derivative
            heapq.heappush(waiting, (-jet._time, jet))

    for jet, derivative in derivatives:
        if jet.is_tracked:
            add(jet, derivative)
    while waiting:  # The newest jet has received everything that it will receive.
        jet = heapq.heappop(waiting)[1]
        if jet._links:
            derivative = totals.pop(jet)
            for operand, numerator, denominator in jet._links:
                product = derivative * numerator
                add(operand, product if denominator is None else product / denominator)
    return totals
