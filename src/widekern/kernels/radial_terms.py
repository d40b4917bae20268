"""Recognising a kernel that is a sum of radial profiles, which compiled loops can evaluate one pair at a time."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from widekern._types import Array
from widekern.compute import radial
from widekern.kernels.algebra import Constant, Product, Sum
from widekern.kernels.base import Kernel
from widekern.kernels.classic import RBF, Matern
from widekern.kernels.globe import LonLat, on_globe
from widekern.kernels.named import Named
from widekern.kernels.rows import column_positions
from widekern.kernels.wrappers import Columns, Scaled


class _Scale(NamedTuple):
    """A length scale, with the entry of it that divides each of a term's columns."""

    name: str
    value: Array
    entries: Array


class _Term(NamedTuple):
    """A product of constants and of at most one profile, whose inputs are these columns over all these scales."""

    constants: dict[str, float]
    kind: int = radial.GAUSSIAN
    columns: Array = np.zeros(0, int)
    scales: tuple[_Scale, ...] = ()
    lonlat: tuple[int, ...] = ()
    """The inputs that are a longitude and a latitude. If there are such, `columns` are coordinates on the globe."""

    def weights(self) -> Array:
        """Return the factor of the squared difference in each of the columns."""
        lengths = math.prod((scale.value.ravel()[scale.entries] for scale in self.scales), start=1.0)
        return np.ones(len(self.columns)) / lengths**2


def _terms(kernel: Kernel, prefix: str, columns: Array, scales: tuple[_Scale, ...]) -> list[_Term] | None:
    """Expand a kernel whose inputs are these columns over these scales, or return None if it has another form."""
    if isinstance(kernel, Scaled | RBF | Matern):
        value = np.asarray(kernel.length_scale, float)
        scales += (_Scale(f"{prefix}length_scale", value, np.arange(len(columns)) % value.size),)
    if isinstance(kernel, RBF | Matern):
        return None if kernel._kind() == radial.SQUARED_DISTANCE else [_Term({}, kernel._kind(), columns, scales)]
    if isinstance(kernel, Constant):
        return [_Term({f"{prefix}value": float(kernel.value)})]
    if isinstance(kernel, Named):
        return _terms(kernel.part, prefix, columns, scales)
    if isinstance(kernel, LonLat) and len(columns) == 2 and not scales:
        inner = _terms(kernel.kernel, f"{prefix}kernel__", np.arange(3), ())
        if inner is None or any(term.lonlat for term in inner):
            return None
        return [term._replace(lonlat=tuple(columns.tolist())) for term in inner]
    if isinstance(kernel, Columns):
        kept = column_positions(kernel.columns, columns[None])
        columns, scales = columns[kept], tuple(scale._replace(entries=scale.entries[kept]) for scale in scales)
    if isinstance(kernel, Columns | Scaled):
        return _terms(kernel.kernel, f"{prefix}kernel__", columns, scales)
    if not isinstance(kernel, Sum | Product):
        return None
    first, second = (
        _terms(part, f"{prefix}{name}__", columns, scales) for name, part in kernel.named_subkernels().items()
    )
    if first is None or second is None:
        return None
    if isinstance(kernel, Sum):
        return first + second
    if any(one.scales and other.scales for one in first for other in second):
        return None
    return [
        (one if one.scales else other)._replace(constants=one.constants | other.constants)
        for one in first
        for other in second
    ]


class RadialTerms:
    """The kernel sum_t amplitudes[t] profile(kinds[t], sum_k weights[t, k] (x_k - y_k)^2)."""

    def __init__(self, terms: list[_Term], n_inputs: int) -> None:
        self._terms, self._n_inputs = terms, n_inputs
        self._lonlat = next((term.lonlat for term in terms if term.scales), ())
        width = 3 if self._lonlat else n_inputs
        self.kinds = np.array([term.kind for term in terms], np.intp)
        self.amplitudes = np.array([math.prod(term.constants.values()) for term in terms], float)
        self.weights = np.array([np.bincount(term.columns, term.weights(), width) for term in terms], float)

    @classmethod
    def of(cls, kernel: Kernel, n_inputs: int) -> RadialTerms | None:
        """Return the terms of a kernel on rows of this length, or None if it is not such a sum."""
        terms = _terms(kernel, "", np.arange(n_inputs), ())
        if terms is None or len({term.lonlat for term in terms if term.scales}) > 1:
            return None
        return cls(terms, n_inputs)

    def with_coordinates(self, table: Array) -> Array:
        """Replace the inputs, which lead a table's last axis, by the coordinates x that the terms take."""
        if not self._lonlat:
            return table
        return np.concatenate([on_globe(table[..., self._lonlat]), table[..., self._n_inputs :]], axis=-1)

    def gradient(self, by_amplitudes: Array, by_weights: Array) -> dict[str, Any]:
        """Turn derivatives by the amplitudes and weights into those by the kernel's hyperparameters."""
        gradient: dict[str, Any] = {}
        for term, by_amplitude, by_weight in zip(self._terms, by_amplitudes, by_weights, strict=True):
            for name in term.constants:
                others = math.prod(value for other, value in term.constants.items() if other != name)
                gradient[name] = gradient.get(name, 0.0) + by_amplitude * others
            by_log_lengths = -2 * by_weight[term.columns] * term.weights()
            for name, value, entries in term.scales:
                by_log_value = np.bincount(entries, by_log_lengths, value.size).reshape(value.shape)
                gradient[name] = gradient.get(name, 0.0) + by_log_value / value
        return gradient
