"""The gradient of a tile on the general engine."""

from contextlib import suppress

import numpy as np

from widekern._types import Array
from widekern.gram import threads
from widekern.kernels.gradients import Gradient, Wanted
from widekern.kernels.rows import flat
from widekern.layers.architecture import Architecture
from widekern.layers.backward import with_variables
from widekern.layers.dropout import equal_pairs
from widekern.layers.limit_gradient import LimitGradient
from widekern.layers.precision import UnderflowError


def general_gradient(
    architecture: Architecture, planes: int, X: Array, Y: Array, weights: Array, wanted: Wanted
) -> Gradient:
    """Differentiate sum(weights * tile), in float32 if that is enough and its range allows it."""
    if wanted.single_precision:
        with suppress(OverflowError, UnderflowError), np.errstate(over="ignore", invalid="ignore"):
            gradient = _gradient(architecture, planes, X.astype(np.float32), Y.astype(np.float32), weights, wanted)
            if all(np.isfinite(part).all() for part in (gradient.x, gradient.y, *gradient.parameters.values())):
                return gradient
    return _gradient(architecture, planes, X, Y, weights, wanted)


def _gradient(architecture: Architecture, planes: int, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
    layers, variables = with_variables(architecture.layers, wanted.names or ())
    graph = Architecture(layers, standard=architecture.standard).graph(X.shape[1:])
    limit = LimitGradient(graph, architecture.image_shape(X.shape[1:])[0][-1], [*variables.values()], planes)
    rows, columns = np.ascontiguousarray(flat(X)), np.ascontiguousarray(flat(Y))
    scale = np.abs(weights).max() or 1.0  # keeps float32 away from the ends of its range
    weights = weights / scale
    # With dropout, the entry of two equal inputs is on the diagonal. Each of the two gets half of its slope.
    i, j = equal_pairs(X, Y) if architecture.has_dropout else np.zeros((2, 0), int)
    of_equals, weights[i, j] = weights[i, j], 0.0
    moves = wanted.inputs, wanted.inputs and not wanted.y_is_fixed
    by_x, by_y = limit.of_tile(rows, columns, weights, moves, threads.checkpoint)
    for examples, positions, total in ((rows, i, by_x), (columns, j, by_y)) if len(i) else ():
        distinct, repeated = np.unique(positions, return_inverse=True)
        total[distinct] += limit.of_diagonal(examples[distinct], np.bincount(repeated, of_equals) / 2)
    by_name = dict(zip(variables, scale * limit.by_variables, strict=True))
    return Gradient(by_name, scale * by_x.reshape(X.shape), scale * by_y.reshape(Y.shape))
