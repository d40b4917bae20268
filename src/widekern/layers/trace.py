"""Following rows through a dense network, to build the stage table of `widekern.compute.stages`."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np

from widekern._types import Array
from widekern.compute import duals
from widekern.compute.jets import Jet


class Traceable(Protocol):
    def advance(self, trace: "Trace") -> None:
        """Update the trace from this layer's input to its output."""


class Trace:
    """The kernel after the layers so far, as finished stages and one that is still open.

    The open stage stands for scale(x) scale(y) shape(r) + offset(x) offset(y). Dense layers only change its
    factors; an activation closes it and opens the next.
    """

    def __init__(self, squared_norms: Jet, input_scale: float, layers: Iterable[Traceable], *, ntk: bool) -> None:
        self._ntk = ntk
        self._finite = True
        self._n_rows = len(squared_norms.value)
        self._table: list[tuple[int, bool, bool]] = []
        self._factors: list[tuple[Jet, Jet, Jet]] = []
        self._open(duals.IDENTITY, Jet.of(input_scale**0.5))
        self.variance = squared_norms * input_scale
        self._own_tangent: Array = np.zeros(self._n_rows)
        with np.errstate(over="ignore", invalid="ignore"):  # an overflow shows in the diagonal
            for layer in layers:
                layer.advance(self)
            self._close(Jet.of(1.0), self.variance, Jet.of(0.0))

    def _open(self, kind: int, scale: Jet) -> None:
        self._kind, self._scale, self._offset, self._trainable = kind, scale, Jet.of(0.0), False

    def _close(self, inner: Jet, own: Jet, blank: Jet) -> None:
        singular = self._kind in (duals.STEP, duals.ARCSIN) or (self._ntk and self._kind == duals.RELU)
        self._table.append((self._kind, self._trainable, singular))
        self._factors.append((self._scale * inner, self._offset * inner + blank, own))

    def affine(self, weight_variance: Jet, bias_variance: Jet) -> None:
        """Apply a dense layer. It must follow the input or an activation."""
        assert not self._trainable
        self._scale, self._offset = self._scale * weight_variance**0.5, bias_variance**0.5
        self.variance = weight_variance * self.variance + bias_variance
        self._own_tangent = self.variance.value + weight_variance.value * self._own_tangent
        self._trainable = True

    def activate(self, kind: int, inner: Jet, outer: Jet, own: Jet) -> None:
        """Apply the dual outer outer' shape(inner inner' g); `own` is that argument for a row with itself."""
        # Rows of zero variance have no direction. An offset gives two of them the r of a row with itself.
        self._finite &= bool(np.isfinite(self.variance.value).all())
        self._close(inner, own, own**0.5 * Jet(self.variance.value == 0))
        self._open(kind, outer)
        self.variance = outer * outer * own.through(kind)
        if self._ntk:
            slope = duals.evaluate(duals.DERIVATIVE[kind], own.value)
            self._own_tangent = self._own_tangent * (inner.value * outer.value) ** 2 * slope

    def diagonal(self) -> Array:
        """k(x, x); infinite if a variance overflowed on the way, even where a bounded activation hid that."""
        values = self._own_tangent if self._ntk else self.variance.value
        return np.broadcast_to(values if self._finite else np.inf, self._n_rows)

    def stages(self) -> Array:
        return np.array(self._table, dtype=np.int64)

    def factors(self) -> Array:
        """The rows' factors, indexed [stage, factor, row]."""
        table = np.empty((len(self._factors), 3, self._n_rows))
        for stage, factors in zip(table, self._factors, strict=True):
            for row, factor in zip(stage, factors, strict=True):
                row[:] = factor.value
        return table

    def pull_back(self, by_factors: Array, name: str) -> Array:
        """Each row's part of a derivative by `name`, given the derivatives by its scales and offsets."""
        total = np.zeros(self._n_rows)
        for (by_scale, by_offset), (scale, offset, _) in zip(by_factors, self._factors, strict=True):
            total += by_scale * scale.tangents.get(name, 0.0) + by_offset * offset.tangents.get(name, 0.0)
        return total
