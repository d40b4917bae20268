"""The steps that carry the covariance of two bundles through a network.

Each bundle has its own copy of every step, with that bundle's variances or matrices. All steps work on the arrays of
`widekern.compute.tape` too.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.compute import panels, tape
from widekern.compute.jets import Jet
from widekern.compute.transposes import Pull
from widekern.compute.vectors import lane_count
from widekern.layers.activation import Activation
from widekern.layers.attention import Attention, position_correlations
from widekern.layers.base import Layer
from widekern.layers.covariance import Covariance
from widekern.layers.tokens.bundle import Run, Shape, positions
from widekern.layers.tokens.mixing import Mixing, mixed


class Factors:
    """A bundle's half of covariances that are still F diag(weights) F'^T, with a row of weights for each plane.

    That form lasts as long as the layers are linear, and they then cost nothing for a pair of bundles.
    """

    def __init__(self, features: Array, weights: Array) -> None:
        self.features, self.weights = features, weights

    @cached_property
    def _columns(self) -> Array:
        return panels.to_panels(self.features.T[None])[0, :, : self.features.shape[1]]

    def times(self, other: Factors, planes: int) -> Array:
        """Return the covariance with another bundle, in panels."""
        columns = other._columns
        out = panels.empty((planes, len(columns), len(self.features), columns.shape[2]), columns.dtype)
        for plane, weights in zip(out, self.weights.astype(columns.dtype), strict=False):
            if weights.any():
                np.matmul(self.features * weights, columns, out=plane)
            else:
                plane[...] = 0
        return out


class Step(ABC):
    """One bundle's half of an operation on covariances, which are held in `widekern.compute.panels`."""

    operand: Any = None
    """The array through which the step depends on the bundle's features, if it does."""

    @abstractmethod
    def apply(self, other: Self, *inputs: Array) -> Array:
        """Return the new covariance, whose rows are this step's tokens and whose columns are the other's."""

    def folded(self, factors: Factors) -> Factors | None:
        """Return the factors after this step, if it keeps their form."""
        return None


def in_panels(matrices: Array, planes: int = 1) -> Array:
    """Rearrange matrices that are indexed [plane, row, column], and may be traced."""
    kept = tuple(map(slice, matrices.shape))
    return tape.linear(lambda x: panels.to_panels(x, planes), lambda by: panels.from_panels(by)[kept], matrices)


class Products(Step):
    """The first step: the mean over channels of the products of two tokens' features."""

    def __init__(self, features: Array, planes: int) -> None:
        self.operand, self._planes = features, planes

    def apply(self, other: Step, *inputs: Array) -> Array:
        return in_panels(((self.operand / self.operand.shape[1]) @ other.operand.T)[None], self._planes)


class Scaled(Step):
    """The NNGP K becomes weight K + bias, and the NTK T becomes weight T + tangent_weight K + tangent_bias."""

    def __init__(self, weight: float, bias: float, tangent_weight: float, tangent_bias: float) -> None:
        self._numbers = weight, bias, tangent_weight, tangent_bias

    def numbers(self, dtype: np.dtype) -> tuple[float, ...]:
        """Return the four numbers, for a compiled loop."""
        return tuple(dtype.type(tape.plain(number)) for number in self._numbers)

    def apply(self, other: Self, *inputs: Array) -> Array:
        source = np.ascontiguousarray(tape.plain(inputs[0]))
        weight, _, tangent_weight, _ = numbers = self.numbers(source.dtype)
        out = panels.empty(source.shape, source.dtype)
        panels.affine(out, source, numbers)

        def by_source(by: Array) -> Array:
            return np.tensordot(np.array([[weight, tangent_weight], [0, weight]])[: len(by), : len(by)], by, 1)

        by_numbers = [
            lambda by: np.vdot(by, source),
            lambda by: by[0].sum(),
            lambda by: np.vdot(by[1:], source[:-1]),
            lambda by: by[1:].sum(),
        ]
        return tape.derived(out, (inputs[0], by_source), *zip(self._numbers, by_numbers, strict=True))

    def folded(self, factors: Factors) -> Factors:
        weight, bias, tangent_weight, tangent_bias = self._numbers
        weights = np.array([[weight, 0], [tangent_weight, weight]]) @ factors.weights
        ones = np.ones_like(factors.features[:, :1])
        return Factors(np.hstack([factors.features, ones]), np.hstack([weights, [[bias], [tangent_bias]]]))


class Mixed(Step):
    """The sum of A K A'^T over fixed matrices: one for a pooling or an aggregation, or one for each tap of a window."""

    def __init__(self, terms: Sequence[Mixing]) -> None:
        self._terms = terms

    def apply(self, other: Self, *inputs: Array) -> Array:
        return tape.derived(mixed(tape.plain(inputs[0]), self._terms, other._terms), self._link(other, inputs[0]))

    def folded(self, factors: Factors) -> Factors | None:
        if len(self._terms) > 1:
            return None
        return Factors(self._terms[0].matrix @ factors.features, factors.weights)

    def _link(self, other: Self, source: Array) -> tuple[Array, Pull]:
        def pull(by: Array) -> Array:
            left, right = ([term.transposed for term in step._terms] for step in (self, other))
            return mixed(np.ascontiguousarray(by), left, right)

        return source, pull


class Attended(Mixed):
    """G K G'^T, where G has a block of attention weights for each example. Each run's blocks come in one array."""

    def __init__(self, blocks: Sequence[Array], runs: Sequence[Run], dtype: np.dtype) -> None:
        self.operand, self._runs = np.concatenate([block.reshape(-1) for block in blocks]), runs
        columns = np.concatenate([np.repeat(tokens, tokens.shape[1], axis=0).ravel() for _, tokens in runs])
        counts = np.concatenate([np.full(tokens.size, tokens.shape[1]) for _, tokens in runs])
        super().__init__([Mixing(tape.plain(self.operand), columns, np.append(0, counts.cumsum()), len(counts), dtype)])

    def apply(self, other: Self, *inputs: Array) -> Array:
        source = tape.plain(inputs[0])
        (left,), (right,) = self._terms, other._terms
        halfway = left.times(source)

        def by_own_weights(by: Array) -> Array:
            transposed = panels.to_panels(panels.from_panels(source).swapaxes(1, 2))
            return self._block_products(panels.from_panels(by), right.times(transposed))

        def by_other_weights(by: Array) -> Array:
            return other._block_products(panels.from_panels(by).swapaxes(1, 2), halfway)

        links = self._link(other, inputs[0]), (self.operand, by_own_weights), (other.operand, by_other_weights)
        return tape.derived(right.times(halfway), *links)

    def _block_products(self, by: Array, factor: Array) -> Array:
        """Return each example's block of by @ factor.T, summed over the planes, in the layout of the operand."""
        blocks, matrices = [], (by, panels.from_panels(factor))
        for _, tokens in self._runs:
            rows = slice(tokens[0, 0], tokens[-1, -1] + 1)
            first, second = (matrix[:, rows].reshape(len(by), *tokens.shape, -1) for matrix in matrices)
            blocks.append((first @ second.swapaxes(2, 3)).sum(axis=0).ravel())
        return np.concatenate(blocks)


class Encoded(Step):
    """Adds the covariance of an attention layer's positional encodings to both kernels."""

    def __init__(self, layer: Attention, shapes: Sequence[Shape], dtype: np.dtype) -> None:
        self._layer, self._largest, self._dtype = layer, max(shapes), dtype
        places = positions(shapes)
        self._positions = np.pad(places, (0, panels.padded_size(len(places), dtype) - len(places)))
        self._kept: tuple[Shape, Any] = (), None

    def _table(self, largest: Shape) -> Array:
        """Return the covariance of every position up to the largest with each of these tokens, in panels."""
        if self._kept[0] < largest:
            table = self._layer.position_variance * position_correlations(self._layer, largest)
            self._kept = largest, in_panels(np.take(table.astype(self._dtype), self._positions, axis=1)[None])
        return self._kept[1]

    def apply(self, other: Self, *inputs: Array) -> Array:
        return inputs[0] + np.take(other._table(max(self._largest, other._largest)), self._positions, axis=2)


class Activated(Step):
    """A built-in activation, given the variances of all tokens, the padding included."""

    def __init__(self, activation: Activation, variances: Array) -> None:
        self._activation, self.operand = activation, variances
        self._tables: tuple[Array, Array] | None = None

    def _factors(self) -> tuple[Array, Array]:
        """Return the factors that the compiled dual reads, for rows and for columns."""
        if self._tables is None:
            variances, dtype = self.operand.astype(np.float64), self.operand.dtype
            factors = self._activation.factorised(Jet(variances)).factors(variances)
            by_row = np.stack(np.broadcast_arrays(variances, *factors)[1:], axis=1, dtype=dtype)
            self._tables = by_row, by_row.reshape(-1, lane_count(dtype), len(factors)).swapaxes(1, 2).copy()
        return self._tables

    def apply(self, other: Self, *inputs: Array) -> Array:
        source = inputs[0]
        parameters = (getattr(part, name) for part in self._activation.parts() for name in part.hyperparameters)
        if any(isinstance(value, tape.Traced) for value in (source, *parameters)):
            a, b = self.operand[:, None], other.operand.reshape(-1, 1, source.shape[3])
            nngp = self._activation.dual(a, b, source[0])
            if len(source) == 1:
                return nngp[None]
            return np.stack([nngp, source[1] * self._activation.dual_slope(a, b, source[0])])
        return self.after(Scaled(1, 0, 0, 0), other, source)

    def after(self, scaled: Scaled, other: Self, source: Array) -> Array:
        """Take the step before this one in the same pass. Nothing may be traced."""
        out, family = panels.empty(source.shape, source.dtype), self._activation.family
        numbers, parameter = scaled.numbers(source.dtype), source.dtype.type(family.parameter)
        panels.activate(out, source, numbers, family.kind, parameter, self._factors()[0], other._factors()[1])
        return out


class Pointwise(Step):
    """A user's layer that treats each token alone. Its limit gets the tokens as if they were separate vectors."""

    def __init__(self, layer: Layer, variances: Array, template: Covariance) -> None:
        self._layer, self.operand, self._template = layer, variances, template

    def apply(self, other: Self, *inputs: Array) -> Array:
        source, n_rows = inputs[0].astype(np.float64), len(self.operand)
        own = np.concatenate([self.operand, other.operand])
        panel, row, lane = np.indices(source.shape[1:]).reshape(3, -1)
        column = n_rows + panel * source.shape[3] + lane
        first, second = (np.append(np.arange(len(own)), pairs) for pairs in (row, column))
        nngp, ntk = (np.concatenate([own, source[plane].reshape(-1)]).reshape(-1, 1, 1) for plane in (0, -1))
        after = self._layer.limit(replace(self._template, nngp=nngp, ntk=ntk, first=first, second=second))
        kernels = np.stack([after.nngp, after.ntk][: len(source)])
        return kernels[:, len(own) :].reshape(source.shape).astype(inputs[0].dtype)


class Matched(Step):
    """Multiplies the entries between tokens that have the same label by one factor, and the others by another."""

    def __init__(self, labels: Array, same: float, different: float, dtype: np.dtype) -> None:
        self._labels = np.pad(labels, (0, panels.padded_size(len(labels), dtype) - len(labels)), constant_values=-1)
        self._factors = dtype.type(same), dtype.type(different)

    def apply(self, other: Self, *inputs: Array) -> Array:
        matches = self._labels[:, None] == other._labels.reshape(-1, 1, inputs[0].shape[3])
        return inputs[0] * np.where(matches, *self._factors)


class Flattened(Step):
    """The mean over equal positions, which leaves one token for each example."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs = runs

    def apply(self, other: Self, *inputs: Array) -> Array:
        if len(lengths := {math.prod(run.shape) for run in (*self._runs, *other._runs)}) > 1:
            raise InputError(
                f"Flatten needs examples of one size, but gets {min(lengths)} and {max(lengths)} positions; "
                "use GlobalAvgPool"
            )
        return in_panels(panels.entries(inputs[0], self._runs[0].tokens[:, None], other._runs[0].tokens).mean(axis=3))


class Combined(Step):
    """The product of some branches, or their sum with these shares. It has the tokens that all of them have."""

    def __init__(self, shares: Sequence[float], *, multiplies: bool) -> None:
        self._shares, self._multiplies = shares, multiplies

    def apply(self, other: Self, *inputs: Array) -> Array:
        common = tuple(slice(min(sizes)) for sizes in zip(*(part.shape for part in inputs), strict=True))
        parts = (
            part[common] if share == 1 else share * part[common]
            for share, part in zip(self._shares, inputs, strict=True)
        )
        total = next(parts)
        for part in parts:
            if self._multiplies:  # The NTK follows the product rule.
                total = np.concatenate([total[:1] * part[:1], total[1:] * part[:1] + total[:1] * part[1:]])
            else:
                total = total + part
        return total
