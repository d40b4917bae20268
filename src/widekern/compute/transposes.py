"""The reverse-mode step of each NumPy function that `widekern.compute.tape` can follow."""

import itertools
import math
import operator
import string
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from widekern._types import Array

Pull: TypeAlias = Callable[[Array], Array]
"""Turns the derivative by an operation's result into the derivative by one of its operands."""


class UntraceableError(TypeError):
    """Code has done something to a traced array that has no reverse-mode step."""


def _finite(slope: Callable[..., Array]) -> Callable[..., Array]:
    """Count an infinite slope at the end of a function's domain as 0.

    A variance of 0 and a correlation of +-1 are extremes, so they do not move to first order. In the duals that are
    smooth there, the infinite terms cancel, and leaving them out gives the right limit.
    """

    def guarded(*values: Array) -> Array:
        with np.errstate(all="ignore"):
            slopes = slope(*values)
        return np.where(np.isfinite(slopes), slopes, 0.0)

    return guarded


def _share(x: Array, y: Array) -> Array:
    """Return the derivative of max(x, y) by x. A tie is shared."""
    return np.greater(x, y) + 0.5 * np.equal(x, y)


# For each elementwise function, its derivative by each operand, given the result z and the operands.
_SLOPES: dict[Any, Sequence[Callable[..., Any]]] = {
    np.divide: [lambda z, x, y: np.divide(1, y), lambda z, x, y: -z / y],
    np.power: [_finite(lambda z, x, y: y * np.power(x, y - 1.0)), _finite(lambda z, x, y: z * np.log(x))],
    np.maximum: [lambda z, x, y: _share(x, y), lambda z, x, y: _share(y, x)],
    np.minimum: [lambda z, x, y: _share(y, x), lambda z, x, y: _share(x, y)],
    np.hypot: [_finite(lambda z, x, y: x / z), _finite(lambda z, x, y: y / z)],
    np.arctan2: [_finite(lambda z, x, y: y / (x**2 + y**2)), _finite(lambda z, x, y: -x / (x**2 + y**2))],
    np.logaddexp: [lambda z, x, y: np.exp(x - z), lambda z, x, y: np.exp(y - z)],
    np.absolute: [lambda z, x: np.sign(x)],
    np.square: [lambda z, x: 2 * x],
    np.reciprocal: [lambda z, x: -z * z],
    np.sqrt: [_finite(lambda z, x: 0.5 / z)],
    np.exp: [lambda z, x: z],
    np.expm1: [lambda z, x: z + 1],
    np.log: [_finite(lambda z, x: 1 / x)],
    np.log1p: [_finite(lambda z, x: 1 / (1 + x))],
    np.sin: [lambda z, x: np.cos(x)],
    np.cos: [lambda z, x: -np.sin(x)],
    np.tan: [lambda z, x: 1 + z * z],
    np.sinh: [lambda z, x: np.cosh(x)],
    np.cosh: [lambda z, x: np.sinh(x)],
    np.tanh: [lambda z, x: 1 - z * z],
    np.arcsin: [_finite(lambda z, x: 1 / np.sqrt(1 - x**2))],
    np.arccos: [_finite(lambda z, x: -1 / np.sqrt(1 - x**2))],
    np.arctan: [lambda z, x: 1 / (1 + x**2)],
    np.arcsinh: [lambda z, x: 1 / np.sqrt(1 + x**2)],
    special.erf: [lambda z, x: 2 / math.sqrt(math.pi) * np.exp(-(x**2))],
    special.erfc: [lambda z, x: -2 / math.sqrt(math.pi) * np.exp(-(x**2))],
    special.ndtr: [lambda z, x: np.exp(-(x**2) / 2) / math.sqrt(math.tau)],
    special.expit: [lambda z, x: z * (1 - z)],
}

# Functions that only move or copy the entries of their first argument, or put zeros in their place.
_SELECTIONS = {
    *(np.reshape, np.ravel, np.squeeze, np.expand_dims, np.transpose, np.moveaxis, np.swapaxes, np.flip, np.roll),
    *(np.take, np.take_along_axis, np.diagonal, np.diag, np.tril, np.triu, np.repeat, np.tile, np.delete, np.copy),
    *(np.pad, sliding_window_view),
}

CONSTANT = {
    *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal, np.sign, np.floor, np.ceil),
    *(np.isnan, np.isfinite, np.isinf, np.any, np.all, np.argmax, np.argmin, np.argsort, np.nonzero, np.heaviside),
    *(np.shape, np.ndim, np.size, np.result_type, np.zeros_like, np.ones_like, np.empty_like, np.count_nonzero),
}
"""Functions whose results do not change with a small change of their arguments."""


def _variance(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.mean((x - np.mean(x, axis, keepdims=True)) ** 2, axis, keepdims=keepdims)


def _stack(parts: Sequence[Any], axis: int = 0, **options: Any) -> Any:
    return np.concatenate([np.expand_dims(part, axis) for part in parts], axis, **options)


def _clip(x: Any, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(x, -np.inf if low is None else low), np.inf if high is None else high)


COMPOSED: dict[Any, Callable[..., Any]] = {
    np.var: _variance,
    np.std: lambda *arguments, **options: np.sqrt(_variance(*arguments, **options)),
    np.clip: _clip,
    np.trace: lambda *arguments, **options: np.diagonal(*arguments, **options).sum(axis=-1),
    np.outer: lambda x, y: np.ravel(x)[:, None] * np.ravel(y),
    np.dot: lambda x, y: np.tensordot(x, y, (-1, max(np.ndim(y) - 2, 0))) if np.ndim(x) and np.ndim(y) else x * y,
    np.stack: _stack,
}
"""Functions that are written in terms of the others."""


def summed_to(derivative: Array, shape: tuple[int, ...]) -> Array:
    """Undo broadcasting: sum a derivative over the axes along which an operand of this shape was repeated."""
    if np.shape(derivative) == shape:
        return derivative
    extra = np.ndim(derivative) - len(shape)
    repeated = [*range(extra), *(extra + axis for axis, length in enumerate(shape) if length == 1)]
    return np.broadcast_to(np.sum(derivative, tuple(repeated), keepdims=True)[(0,) * extra], shape)


def of_selection(select: Callable[[Array], Array], shape: tuple[int, ...]) -> Pull:
    """Return the transpose of a function that only moves or copies the entries of an array of this shape."""

    def pull(by: Array) -> Array:
        total = np.zeros(shape)
        view = select(total)
        if np.may_share_memory(view, total) and view.flags.writeable:
            view[...] = by
            return total
        sources = select(np.arange(1, total.size + 1).reshape(shape))  # 0 stands for padding
        return np.bincount(np.ravel(sources), np.ravel(by), total.size + 1)[1:].reshape(shape)

    return pull


def _of_contraction(terms: Sequence[str], output: str, operands: Sequence[Array]) -> list[Pull]:
    """Return the transposes of an einsum whose subscripts are all spelt out."""

    def pull(by: Array, index: int) -> Array:
        others = [k for k in range(len(terms)) if k != index]
        sources = ",".join([output, *(terms[k] for k in others)])
        own = "".join(dict.fromkeys(terms[index]))
        met = "".join(letter for letter in own if letter in sources)
        part = np.einsum(f"{sources}->{met}", by, *(operands[k] for k in others), optimize=len(terms) > 1)
        part = np.expand_dims(part, [axis for axis, letter in enumerate(own) if letter not in met])
        if own == terms[index]:
            return part
        total = np.zeros(np.shape(operands[index]))
        diagonal = np.einsum(f"{terms[index]}->{own}", total)
        diagonal[...] = summed_to(part, diagonal.shape)
        return total

    return [lambda by, index=index: pull(by, index) for index in range(len(terms))]  # type: ignore[misc]


def _of_einsum(result: Array, subscripts: str, *operands: Array, **options: Any) -> list[Pull | None]:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if not arrow:
        output = "..." + "".join(sorted(letter for letter in inputs if letter.isalpha() and inputs.count(letter) == 1))
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)

    def spelt_out(term: str, array: Array) -> str:
        return term.replace("...", spare[: np.ndim(array) - len(term) + 3][::-1])

    terms = [spelt_out(term, operand) for term, operand in zip(inputs.split(","), operands, strict=True)]
    return [None, *_of_contraction(terms, spelt_out(output, result), operands)]


def _of_tensordot(result: Array, x: Array, y: Array, axes: Any = 2) -> list[Pull]:
    left, right = (range(-axes, 0), range(axes)) if isinstance(axes, int) else map(np.atleast_1d, axes)
    first, second = string.ascii_lowercase[: np.ndim(x)], list(string.ascii_uppercase[: np.ndim(y)])
    for own, other in zip(left, right, strict=True):
        second[other] = first[own]
    output = [letter for letter in (*first, *second) if (letter in first) != (letter in second)]
    return _of_contraction([first, "".join(second)], "".join(output), [x, y])


def _of_matmul(result: Array, x: Array, y: Array) -> Sequence[Pull | None]:
    if np.ndim(x) > 1 and np.ndim(y) > 1:
        return [lambda by: by @ np.swapaxes(y, -1, -2), lambda by: np.swapaxes(x, -1, -2) @ by]
    return _of_einsum(result, "j,...jk" if np.ndim(y) > 1 else "...j,j", x, y)[1:]


def _with_axes(reduced: Array, axis: Any, keepdims: bool) -> Array:
    """Give the result of a reduction back the axes that it lost, with length 1."""
    return reduced if keepdims or axis is None else np.expand_dims(reduced, axis)


def _of_sum(result: Array, x: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> list[Pull]:
    shape = np.shape(x)
    return [lambda by: np.broadcast_to(_with_axes(by, axis, keepdims), shape)]


def _of_mean(result: Array, x: Array, *arguments: Any, **options: Any) -> list[Pull]:
    (spread,), share = _of_sum(result, x, *arguments, **options), np.size(result) / np.size(x)
    return [lambda by: spread(share * by)]


def _of_extreme(result: Array, x: Array, axis: Any = None, *, keepdims: bool = False) -> list[Pull]:
    def pull(by: Array) -> Array:
        reached = x == _with_axes(result, axis, keepdims)
        return reached * (_with_axes(by, axis, keepdims) / reached.sum(axis, keepdims=True))

    return [pull]


def _of_cumsum(result: Array, x: Array, axis: int | None = None) -> list[Pull]:
    shape = np.shape(x)
    return [lambda by: np.flip(np.cumsum(np.flip(by, axis), axis), axis).reshape(shape)]


def _of_concatenate(result: Array, parts: Sequence[Array], axis: int = 0, **options: Any) -> list[list[Pull]]:
    ends = np.cumsum([0, *(np.shape(part)[axis] for part in parts)])
    before = (slice(None),) * (axis % result.ndim)
    return [[operator.itemgetter((*before, slice(*pair))) for pair in itertools.pairwise(ends)]]


def _of_where(result: Array, condition: Array, x: Array, y: Array) -> list[Pull | None]:
    return [None, lambda by: np.where(condition, by, 0.0), lambda by: np.where(condition, 0.0, by)]


def _of_interp(result: Array, x: Array, knots: Array, values: Array) -> list[Pull]:
    left = np.clip(np.searchsorted(knots, x, "right") - 1, 0, len(knots) - 2)
    widths = np.where((knots[0] < x) & (x < knots[-1]), np.diff(knots)[left], np.inf)
    slopes, shares = np.diff(values)[left] / widths, (x - knots[left]) / widths

    def by_knots(by: Array) -> Array:
        ends = np.stack([left, left + 1]).ravel()
        return np.bincount(ends, (by * slopes * np.stack([shares - 1, -shares])).ravel(), len(knots))

    return [lambda by: by * slopes, by_knots]


def _unchanged(by: Array) -> Array:
    return by


# Each takes a function's result and arguments, and returns a transpose for each argument, or a list for a list.
_RULES: dict[Any, Callable[..., Sequence[Any]]] = {
    np.add: lambda z, x, y, **options: [_unchanged, _unchanged],
    np.subtract: lambda z, x, y, **options: [_unchanged, np.negative],
    np.multiply: lambda z, x, y, **options: [lambda by: by * y, lambda by: by * x],
    np.positive: lambda z, x: [_unchanged],
    np.negative: lambda z, x: [np.negative],
    np.broadcast_to: lambda z, x, shape: [_unchanged],
    np.where: _of_where,
    np.concatenate: _of_concatenate,
    np.einsum: _of_einsum,
    np.tensordot: _of_tensordot,
    np.matmul: _of_matmul,
    np.sum: _of_sum,
    np.mean: _of_mean,
    np.max: _of_extreme,
    np.min: _of_extreme,
    np.cumsum: _of_cumsum,
    np.interp: _of_interp,
}


def of(function: Any, result: Array, arguments: Sequence[Any], options: dict[str, Any]) -> Sequence[Any]:
    """Return the transposes of a call, in the order of its arguments. One that has none is left out, or is None."""
    if function in _RULES:
        return _RULES[function](result, *arguments, **options)
    if function in _SLOPES:
        return [lambda by, slope=slope: by * slope(result, *arguments) for slope in _SLOPES[function]]
    if function in _SELECTIONS and (function is not np.pad or _pads_with_copies(*arguments, **options)):
        others = arguments[1:]
        return [of_selection(lambda array: function(array, *others, **options), np.shape(arguments[0]))]
    raise UntraceableError(f"{function.__name__} cannot be differentiated")


def _pads_with_copies(array: Array, pad_width: Any, mode: str = "constant", **options: Any) -> bool:
    return mode in ("constant", "edge", "wrap", "reflect", "symmetric") and not any(map(np.any, options.values()))
