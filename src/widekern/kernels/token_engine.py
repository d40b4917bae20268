"""The engine for attention, for sequences of unequal length and for graphs. See `widekern.layers.tokens`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.compute import panels, tape
from widekern.gram import memory, threads, tiles
from widekern.kernels.gradients import Gradient, Wanted
from widekern.layers import Activation, Attention, ConvTranspose, Layer, ragged
from widekern.layers.architecture import Architecture
from widekern.layers.backward import with_variables
from widekern.layers.token_rules import follow_bundle, has_rule, starts_from_patches
from widekern.layers.tokens.bundle import Bundle
from widekern.layers.tokens.track import Track

_TOKENS_PER_BUNDLE = 384  # Fewer leave the time to the interpreter, and more leave the cache.
_MOST_TOKENS_PER_TILE, _FEWEST_TOKENS_PER_TILE = 2**15, 2**12
_MATRICES_AT_ONCE, _MATRICES_PER_BRANCH, _MATRICES_PER_TRACED_LAYER = 5, 2, 24
_NUMBERS_PER_WEIGHT = 8  # An attention weight is also held in two sparse forms, and in their transposes.


def runs_on_tokens(architecture: Architecture, shape: tuple[int, ...]) -> bool:
    """Tell whether this engine is the one for a network on examples of this shape."""
    if ragged.is_packed(shape) or architecture.needs_graphs:
        return architecture.is_spatial
    return any(isinstance(part, Attention) for part in architecture.parts) and all(map(has_rule, architecture.parts))


class Piece(NamedTuple):
    """Some rows of a tile, the bundle that they are in, and the token that stands for each after the last layer."""

    rows: Array
    bundle: Bundle
    tokens: Array


class TokenEngine:
    """Cuts both sides of a tile into bundles of whole examples, and takes each pair of bundles through the network."""

    _gives_nodes = False

    def __init__(self, architecture: Architecture, *, ntk: bool) -> None:
        self._architecture = architecture
        self._planes = 2 if ntk else 1

    def _sizes(self, X: Array) -> Array:
        """Estimate the most tokens that each example has at any layer."""
        if ragged.is_packed(X.shape[1:]):
            sizes, axes = ragged.counts_of(X)[:, ragged.LENGTH], 1
        else:
            (*shape, _), axes = self._architecture.image_shape(X.shape[1:])
            sizes = np.full(len(X), math.prod(shape))
        layers: list[Any] = self._architecture.layers
        if starts_from_patches(layers) and not isinstance(layers[0], ConvTranspose):
            sizes = np.ceil(sizes / np.prod(np.resize(layers[0].stride, axes)))
        enlarging = [part for part in self._architecture.parts if isinstance(part, ConvTranspose)]
        return sizes * math.prod(np.prod(np.resize(part.stride, axes), dtype=float) for part in enlarging)

    def _pieces(self, X: Array) -> list[Piece]:
        """Bundle the examples. Those of one length go together, since they are prepared together."""
        if ragged.is_packed(X.shape[1:]):
            examples, shape, axes = ragged.unpack(X), None, 1
        else:
            (*grid, channels), axes = self._architecture.image_shape(X.shape[1:])
            examples, shape = [ragged.Example(row.reshape(-1, channels)) for row in X], tuple(grid)
        sizes, groups, room = self._sizes(X), list[list[int]](), 0
        for row in np.argsort(sizes, kind="stable").tolist():
            if sizes[row] > room:
                groups.append([])
                room = _TOKENS_PER_BUNDLE
            groups[-1].append(row)
            room -= sizes[row]
        return [
            Piece(np.array(rows), Bundle([examples[row] for row in rows], shape, axes), np.arange(len(rows)))
            for rows in groups
        ]

    def _follow(
        self, bundle: Bundle, planes: int = 1, layers: Sequence[Layer] = (), features: Array | None = None
    ) -> tuple[Track, Array]:
        """Return a bundle's track and its last covariance with itself. Traced layers or features may be given."""
        threads.checkpoint()
        layers, features = layers or self._architecture.layers, bundle.features if features is None else features
        with np.errstate(over="ignore", invalid="ignore"):  # Each layer's variances are checked.
            track, stage = follow_bundle(layers, bundle, features, planes, standard=self._architecture.standard)
        if stage.axes and not self._gives_nodes:
            raise InputError(
                "this network gives an output for each node. To compare whole graphs, put GlobalAvgPool before its "
                "last layer; to compare nodes, use kernels.Nodes(network, graph)."
            )
        return track, stage.own

    def fill(self, X: Array, Y: Array, out: Array, nngp: Array | None = None) -> None:
        panels.keep_freed_memory(self._matrix_bytes(_TOKENS_PER_BUNDLE, out.dtype, traced=False))
        is_symmetric = np.array_equal(X, Y)
        columns = [(piece, self._follow(piece.bundle)[0]) for piece in self._pieces(Y)]
        rows = columns if is_symmetric else ((piece, self._follow(piece.bundle)[0]) for piece in self._pieces(X))
        for index, (first, left) in enumerate(rows):
            for second, right in columns[: index + 1] if is_symmetric else columns:
                threads.checkpoint()
                block = panels.entries(left.against(right, self._planes), first.tokens[:, None], second.tokens)
                for matrix, plane in [(out, block[-1])] + ([] if nngp is None else [(nngp, block[0])]):
                    matrix[first.rows[:, None], second.rows] = plane
                    if is_symmetric:
                        matrix[second.rows[:, None], first.rows] = plane.T

    def diagonal(self, X: Array) -> Array:
        needed = self.footprint(X).fixed_bytes
        memory.require(needed, memory.budget(None), "this network", "use shorter sequences or smaller graphs")
        out = np.empty(len(X))

        def compute(piece: Piece) -> None:
            _, own = self._follow(piece.bundle, self._planes)
            out[piece.rows] = panels.entries(own, piece.tokens, piece.tokens)[-1]

        threads.run(compute, self._pieces(X))
        return out

    def gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        """Differentiate each block by its two tracks' operands. Then differentiate those, once for each bundle."""
        layers, variables = with_variables(self._architecture.layers, wanted.names or ())
        gradient = Gradient(dict.fromkeys(variables, 0.0), np.zeros(X.shape), np.zeros(Y.shape))

        def pull_back(seeds: Any, operands: list[Any]) -> list[Array]:
            derivatives = tape.pull_back(seeds, [*variables.values(), *operands])
            gradient.add(dict(zip(variables, derivatives, strict=False)))
            return derivatives[len(variables) :]

        def traced(piece: Piece) -> tuple[Track, list[Any]]:
            features = [tape.variable(piece.bundle.features)] if wanted.inputs and not self._gives_nodes else []
            return self._follow(piece.bundle, 1, layers, *features)[0], features

        def detached(piece: Piece) -> tuple[Piece, Track, list[Array]]:
            track = traced(piece)[0]
            track.detach()
            return piece, track, [np.zeros(operand.shape) for operand in track.operands()]

        def finish(piece: Piece, totals: list[Array], targets: Sequence[Array]) -> None:
            track, features = traced(piece)
            for by_features in pull_back(zip(track.operands(), totals, strict=True), features):
                ends = np.cumsum([len(example.features) for example in piece.bundle.examples])
                for row, part in zip(piece.rows, np.split(by_features, ends[:-1]), strict=True):
                    targets[row][...] = part.reshape(targets[row].shape)

        columns = [*map(detached, self._pieces(Y))]
        by_x, by_y = ragged.features_in(gradient.x, X), ragged.features_in(gradient.y, Y)
        for first, left, left_totals in map(detached, self._pieces(X)):
            for second, right, right_totals in columns:
                threads.checkpoint()
                block = panels.entries(left.against(right, self._planes), first.tokens[:, None], second.tokens)[-1]
                seed = block, weights[first.rows[:, None], second.rows]
                parts = pull_back([seed], left.operands() + right.operands())
                for total, part in zip(left_totals + right_totals, parts, strict=True):
                    total += part
            finish(first, left_totals, by_x)
        for second, _, right_totals in columns:
            finish(second, right_totals, by_y)
        return gradient if wanted.inputs else Gradient(gradient.parameters)

    def _matrix_bytes(self, tokens: int, dtype: np.dtype, *, traced: bool) -> int:
        """Return the work space for two bundles of this many tokens."""
        parts = self._architecture.parts
        branches = sum(len(part.parts()) > 1 for part in parts)
        count = _MATRICES_AT_ONCE + _MATRICES_PER_BRANCH * min(branches, 4)
        count += traced * _MATRICES_PER_TRACED_LAYER * len(parts)
        return count * self._planes * panels.padded_size(tokens, dtype) ** 2 * dtype.itemsize

    def _footprint(self, X: Array, *, traced: bool) -> tiles.Footprint:
        sizes, parts = self._sizes(X), self._architecture.parts
        longest, typical = int(sizes.max()), int(sizes.mean())
        per_token = sum(
            3 * part.family.most_factors if isinstance(part, Activation) else _NUMBERS_PER_WEIGHT for part in parts
        )
        per_token += _NUMBERS_PER_WEIGHT * longest * sum(isinstance(part, Attention) for part in parts)
        per_row = longest * per_token + (8 + _NUMBERS_PER_WEIGHT * len(parts)) * X[0].size
        longest_edge = min(max(_MOST_TOKENS_PER_TILE // typical, 8), 2048)
        is_alone = threads.thread_count() == 1  # Each tile prepares its bundles anew, which only pays with threads.
        return tiles.Footprint(
            fixed_bytes=self._matrix_bytes(max(longest, _TOKENS_PER_BUNDLE), np.dtype(np.float64), traced=traced),
            numbers_per_row=per_row,
            longest_edge=longest_edge,
            shortest_edge=longest_edge if is_alone else max(_FEWEST_TOKENS_PER_TILE // typical, 4),
        )

    def footprint(self, X: Array) -> tiles.Footprint:
        return self._footprint(X, traced=False)

    def gradient_footprint(self, X: Array) -> tiles.Footprint:
        return self._footprint(X, traced=True)
