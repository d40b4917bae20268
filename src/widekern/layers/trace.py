"""Following rows through a dense network, to build the stage table of `widekern.compute.stages`."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

import numpy as np

from widekern._types import Array
from widekern.compute import duals, jets
from widekern.compute.jets import Jet
from widekern.layers.base import Layer
from widekern.layers.precision import smallest_variance

if TYPE_CHECKING:
    from widekern.layers.activation import Dual

SQUARED_NORM = "squared norm"
"""The name under which a trace differentiates by each row's squared length."""
_NEGLIGIBLE_BIAS = 1e-30


class Trace:
    """The kernel after the layers so far, as finished stages and one that is still open.

    The open stage stands for scale(x) scale(y) shape(r) + offset(x) offset(y). Dense layers only change its
    factors; an activation closes it and opens the next. The network starts from `input_scale` times the inner product,
    and each of the `layers` comes with its position.
    `variables` names what `pull_back` will differentiate by, such as "0__weight_variance" or `SQUARED_NORM`.
    """

    def __init__(
        self,
        squared_norms: Array,
        input_scale: float,
        layers: Iterable[tuple[int, Layer]],
        *,
        ntk: bool,
        variables: Collection[str] = (),
    ) -> None:
        self._ntk = ntk
        self._wanted = variables
        self._n_rows = len(squared_norms)
        self._table: list[tuple[int, bool, bool]] = []
        self._factors: list[tuple[Jet, Jet, Jet]] = []
        self._variables: dict[str, Jet] = {}
        self._own_tangent: Array = np.zeros(self._n_rows)
        self._overflowed = False
        self._variances: list[Array] = []

        self._open(duals.IDENTITY, Jet.of(input_scale**0.5))
        self.variance = self._variable(SQUARED_NORM, squared_norms) * input_scale
        with np.errstate(over="ignore", invalid="ignore"):  # An overflow shows in the diagonal.
            for self._position, layer in layers:
                self._variances.append(self.variance.value)
                layer._advance(self)
            self._close(Jet.of(1.0), self.variance, Jet.of(0.0))

    def _variable(self, name: str, value: Array | np.float64) -> Jet:
        jet = Jet(value, is_variable=name in self._wanted)
        if jet.is_tracked:
            self._variables[name] = jet
        return jet

    def parameter(self, name: str, value: float) -> Jet:
        """Return a parameter of the current layer, as a variable if the derivative by it is wanted."""
        return self._variable(f"{self._position}__{name}", np.float64(value))

    def _open(self, kind: int, scale: Jet) -> None:
        self._kind = kind
        self._scale = scale
        self._offset = Jet.of(0.0)
        self._trainable = False

    def _close(self, inner: Jet, own: Jet, blank: Jet) -> None:
        singular = self._kind in (duals.STEP, duals.ARCSIN) or (self._ntk and self._kind == duals.RELU)
        self._table.append((self._kind, self._trainable, singular))
        self._factors.append((self._scale * inner, self._offset * inner + blank, own))

    def affine(self, weight_variance: Jet, bias_variance: Jet) -> None:
        """Apply a dense layer. It must follow the input or an activation."""
        assert not self._trainable
        weighted = weight_variance * self.variance
        if bias_variance.is_tracked and bias_variance.value == 0:  # Its square root would have no slope.
            bias_variance = bias_variance + _NEGLIGIBLE_BIAS * (np.max(weighted.value) or _NEGLIGIBLE_BIAS)
        self._scale = self._scale * weight_variance**0.5
        self._offset = bias_variance**0.5
        self.variance = weighted + bias_variance
        self._own_tangent = self.variance.value + weight_variance.value * self._own_tangent
        self._trainable = True

    def activate(self, dual: Dual) -> None:
        """Apply an activation whose dual is a plain shape."""
        self._overflowed |= not np.isfinite(self.variance.value).all()
        # Rows of zero variance have no direction. An offset gives two of them the r of a row with itself.
        self._close(dual.inner, dual.own, dual.own**0.5 * Jet(self.variance.value == 0))
        self._open(dual.kind, dual.outer)
        self.variance = dual.outer * dual.outer * dual.own.through(dual.kind)
        if self._ntk:
            slope = duals.evaluate(duals.DERIVATIVE[dual.kind], dual.own.value)
            self._own_tangent = self._own_tangent * (dual.inner.value * dual.outer.value) ** 2 * slope

    def has_underflowed(self) -> bool:
        """Tell whether some layer made all variances too small for float64."""
        largest = np.array([variance.max() for variance in (*self._variances, self.variance.value)])
        return bool(np.any((largest[:-1] > 0) & (largest[1:] < smallest_variance(np.float64))))

    def diagonal(self) -> Array:
        """Return k(x, x). It is infinite if a variance overflowed, even where a bounded activation hid that."""
        values = self._own_tangent if self._ntk else self.variance.value
        return np.broadcast_to(np.inf if self._overflowed else values, self._n_rows)

    def stages(self) -> Array:
        """Return the stage table."""
        return np.array(self._table, dtype=np.int64)

    def factors(self) -> Array:
        """Return the rows' factors, indexed [stage, factor, row]."""
        table = np.empty((len(self._factors), 3, self._n_rows))
        for stage, factors in zip(table, self._factors, strict=True):
            for row, factor in zip(stage, factors, strict=True):
                row[:] = factor.value
        return table

    def pull_back(self, by_factors: Array) -> dict[str, Array]:
        """Return each row's part of the derivative by each variable, given those by its scales and offsets."""
        derivatives = []
        for (by_scale, by_offset), (scale, offset, _) in zip(by_factors, self._factors, strict=True):
            derivatives += [(scale, by_scale), (offset, by_offset)]
        totals = jets.pull_back(derivatives)
        return {name: totals.get(jet, np.zeros(self._n_rows)) for name, jet in self._variables.items()}
