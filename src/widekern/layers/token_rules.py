"""The steps that each layer takes on `widekern.layers.tokens`. They are tested against the layers' own limits."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.compute import panels, tape
from widekern.layers.activation import Activation
from widekern.layers.aggregate import Aggregate
from widekern.layers.attention import Attention, attention_weights
from widekern.layers.base import Layer, position
from widekern.layers.branches import Branching
from widekern.layers.convolutions import LocalConv, Windowed
from widekern.layers.covariance import Channels, Covariance
from widekern.layers.dropout import Dropout
from widekern.layers.pooling import Flatten, Pooling
from widekern.layers.precision import check_range
from widekern.layers.tokens import steps
from widekern.layers.tokens.bundle import Bundle, Shape, positions, runs
from widekern.layers.tokens.mixing import Mixing
from widekern.layers.tokens.track import Stage, Track
from widekern.layers.weights import Affine, Dense
from widekern.layers.windows import check_axes, folded_matrices, folded_windows


def follow_bundle(
    layers: Sequence[Layer], bundle: Bundle, features: Array, planes: int, *, standard: bool
) -> tuple[Track, Stage]:
    """Take a bundle through a network, against itself. Its `features` are passed apart, since they may be traced.

    Aggregations and a convolution at the very start act on the features, which is far cheaper than on all their pairs.
    """
    track, shapes, skipped = Track(bundle, planes), bundle.shapes, leading_aggregations(layers)
    layer: Any
    for index, layer in enumerate(layers[:skipped]):
        with position(index, layer):
            matrix, shapes = track.aggregation(layer, shapes)
        features = tape.linear(matrix.astype(track.dtype).dot, matrix.T.dot, features)
    if not starts_from_patches(layers):
        return track, _follow_all(layers, track, track.start(features, shapes, standard=standard), skipped=skipped)
    layer = layers[0]
    with position(0, layer):
        taps, shapes = _taps(layer, bundle, shapes, bundle.axes)
        patches = np.take(np.pad(features, [(0, 1), (0, 0)]), taps, axis=0).reshape(len(taps), -1)
        stage = _after_window(layer, track, track.start(patches, shapes, standard=standard), taps.shape[1])
    return track, _follow_all(layers, track, stage, skipped=1)


def leading_aggregations(layers: Sequence[Layer]) -> int:
    """Count the aggregations that come before any other layer."""
    return next(index for index, layer in enumerate(layers) if _rule_for(layer) is not _aggregate)


def starts_from_patches(layers: Sequence[Layer]) -> bool:
    """Tell whether the first layer is a convolution."""
    return _rule_for(layers[0]) is _convolve


def has_rule(layer: Layer) -> bool:
    """Tell whether a layer can run on tokens. The layers inside it are not looked at."""
    return _rule_for(layer) is not _refuse


def _follow_all(layers: Sequence[Layer], track: Track, stage: Stage, within: str = "layers", skipped: int = 0) -> Stage:
    for index, layer in enumerate(layers[skipped:], start=skipped):
        with position(index, layer, within):
            stage = _rule_for(layer)(layer, track, stage)
        check_range(stage._replace(own=tape.plain(stage.own)).variances(), track.dtype)
    return stage


def _rule_for(layer: Layer) -> Callable[[Any, Track, Stage], Stage]:
    """Choose by the class that defines the layer's limit, so that a subclass with another limit is not mistaken."""
    if isinstance(layer, Activation) and layer._is_compiled():
        return _activate
    owner = next(kind for kind in type(layer).__mro__ if "limit" in vars(kind))
    is_pointwise = not any(part.needs_pixels or part.needs_all_pairs for part in layer.parts())
    return _RULES.get(owner, _pointwise if is_pointwise else _refuse)


def _refuse(layer: Layer, track: Track, stage: Stage) -> Stage:
    raise InputError(
        "on graphs and on sequences of unequal length, a layer of your own must treat each position alone, and say so "
        "with needs_all_pairs = False"
    )


def _pointwise(layer: Layer, track: Track, stage: Stage) -> Stage:
    nothing = np.zeros(0)
    template = Covariance(nothing, nothing, nothing, nothing, 0, channels=stage.channels, standard=stage.standard)
    return track.take(steps.Pointwise(layer, stage.variances(), template), stage)


def _activate(layer: Activation, track: Track, stage: Stage) -> Stage:
    return track.take(steps.Activated(layer, stage.variances()), stage)


def _dense(layer: Affine, track: Track, stage: Any, taps: int = 1) -> Stage:
    scaled = steps.Scaled(layer.weight_variance, layer.bias_variance, *layer._tangent(stage, taps))
    return track.take(scaled, stage, channels=Channels.of(layer.width))


def _check_ordered(bundle: Bundle) -> None:
    if bundle.is_of_graphs:
        raise InputError("the nodes of a graph have no order for a window to follow; use Aggregate")


def _taps(layer: Windowed, bundle: Bundle, shapes: Sequence[Shape], axes: int) -> tuple[Array, list[Shape]]:
    """Return the old token that each new token reads at each tap, with -1 for padding, and the new shapes."""
    _check_ordered(bundle)
    parts, new_shapes = [], []
    for shape, tokens in runs(shapes):
        tables = layer.windows(shape, axes)
        rows, columns, _ = folded_windows(tables, shape)
        rows, columns = rows[:, None, :, None], columns[None, :, None, :]
        taps = np.where((rows < 0) | (columns < 0), -1, tokens[:, :1, None, None, None] + rows * shape[-1] + columns)
        parts.append(taps.reshape(-1, taps.shape[3] * taps.shape[4]))
        new_shapes += [tuple(map(len, tables))] * len(tokens)
    return np.concatenate(parts), new_shapes


def _convolve(layer: Windowed, track: Track, stage: Stage) -> Stage:
    taps, shapes = _taps(layer, track.bundle, stage.shapes, stage.axes)
    terms = []
    for tap in taps.T:
        read = tap[tap >= 0]
        weights, starts = np.full(len(read), taps.shape[1] ** -0.5), np.append(0, np.cumsum(tap >= 0))
        terms.append(Mixing(weights, read, starts, stage.own.shape[2], track.dtype))
    return _after_window(layer, track, track.take(steps.Mixed(terms), stage, shapes=shapes), taps.shape[1])


def _after_window(layer: Windowed, track: Track, averaged: Stage, taps: int) -> Stage:
    stage = _dense(layer, track, averaged, taps)
    if isinstance(layer, LocalConv):
        return track.take(steps.Matched(positions(stage.shapes), 1.0, 0.0, track.dtype), stage)
    return stage


def _pool(layer: Pooling, track: Track, stage: Stage) -> Stage:
    if layer._leaves_pixels:
        _check_ordered(track.bundle)
    weights, columns, counts, shapes = [], [], [], []
    for shape, tokens in runs(stage.shapes):
        matrices = layer.matrices(shape, stage.axes)
        matrix = np.kron(*folded_matrices(matrices)[:2])
        new, old = np.nonzero(matrix)
        weights.append(np.tile(matrix[new, old], len(tokens)))
        columns.append(tokens[:, old].ravel())
        counts.append(np.tile(np.bincount(new, minlength=len(matrix)), len(tokens)))
        shapes += [tuple(map(len, matrices)) if layer._leaves_pixels else (1, 1)] * len(tokens)
    starts = np.append(0, np.concatenate(counts).cumsum())
    mixing = Mixing(np.concatenate(weights), np.concatenate(columns), starts, stage.own.shape[2], track.dtype)
    return track.take(steps.Mixed([mixing]), stage, shapes=shapes, axes=stage.axes if layer._leaves_pixels else 0)


def _flatten(layer: Flatten, track: Track, stage: Stage) -> Stage:
    channels, shapes = stage.channels.times(math.prod(stage.shapes[0])), [(1, 1)] * len(stage.shapes)
    return track.take(steps.Flattened([*runs(stage.shapes)]), stage, shapes=shapes, axes=0, channels=channels)


def _attend(layer: Attention, track: Track, stage: Stage) -> Stage:
    check_axes(stage.axes)
    groups = [*runs(stage.shapes)]
    blocks = [
        attention_weights(layer, panels.entries(stage.own[:1], tokens[:, :, None], tokens[:, None])[0], shape)
        for shape, tokens in groups
    ]
    if layer.positions_in_values and (layer.position_variance or isinstance(layer.position_variance, tape.Traced)):
        stage = track.take(steps.Encoded(layer, stage.shapes, track.dtype), stage)
    stage = track.take(steps.Attended(blocks, groups, track.dtype), stage)
    weight, bias = layer.weight_variance, layer.bias_variance
    return track.take(steps.Scaled(weight, bias, 2 * weight, bias), stage, channels=Channels.of(layer.width))


def _aggregate(layer: Aggregate, track: Track, stage: Stage) -> Stage:
    matrix, shapes = track.aggregation(layer, stage.shapes)
    return track.take(steps.Mixed([Mixing.of(matrix, track.dtype)]), stage, shapes=shapes)


def _drop(layer: Dropout, track: Track, stage: Stage) -> Stage:
    return track.take(steps.Matched(track.bundle.identities(stage.shapes), 1 + layer._odds, 1.0, track.dtype), stage)


def _branch(layer: Branching, track: Track, stage: Stage) -> Stage:
    ends = [_follow_all(branch, track, stage, name) for name, branch in layer._named_branches().items()]
    if not track.bundle.is_of_graphs:  # Around chosen nodes, each branch may keep another number of them.
        for shapes in zip(*(end.shapes for end in ends), strict=True):
            layer._check_pixels(shapes)
    shares, channels = layer._shares([end.channels for end in ends])
    combined = steps.Combined(shares, multiplies=layer._combination == "product")
    return track.take(combined, *ends, shapes=min(list(end.shapes) for end in ends), channels=channels)


_RULES: dict[type, Callable[[Any, Track, Stage], Stage]] = {
    Aggregate: _aggregate,
    Attention: _attend,
    Branching: _branch,
    Dense: _dense,
    Dropout: _drop,
    Flatten: _flatten,
    LocalConv: _convolve,
    Pooling: _pool,
    Windowed: _convolve,
}
