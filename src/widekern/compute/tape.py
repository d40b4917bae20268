"""Reverse-mode derivatives of code that is written in plain NumPy.

A `Traced` array takes the place of an ordinary one. NumPy hands every operation on it to this module, which computes
the result and records the operation's transpose from `widekern.compute.transposes`. `pull_back` then runs the record
backwards. This is how a layer gets its gradients from its limit alone.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from widekern._types import Array
from widekern.compute import transposes
from widekern.compute.transposes import Pull
from widekern.compute.transposes import UntraceableError as UntraceableError

_CLOCK = itertools.count()


class _Node(NamedTuple):
    """How an array was made. It holds no values of its own, so those that no transpose needs are freed."""

    time: int
    parents: Sequence[_Node]
    pull: Callable[[Array], Iterable[Array]]
    """Turns the derivative by the array into that by each parent."""


def _method(function: Any) -> Callable[..., Any]:
    return lambda self, *arguments, **options: function(self, *arguments, **options)


class Traced(NDArrayOperatorsMixin):
    """An array that remembers how it was computed from variables. It never changes: ``a += b`` makes a new one."""

    def __init__(self, value: Any, node: _Node) -> None:
        self.value, self.node = value, node
        self.shape, self.ndim, self.size = np.shape(value), np.ndim(value), np.size(value)
        self.dtype = np.result_type(value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or "where" in options:
            raise UntraceableError(f"{ufunc.__name__}.{method} cannot be differentiated")
        return self.__array_function__(ufunc, (), operands, options)

    def __array_function__(self, function: Any, kinds: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        if options.get("out") is not None:
            raise UntraceableError("writing into an array cannot be differentiated")
        if function in transposes.COMPOSED:
            return transposes.COMPOSED[function](*arguments, **options)
        values = [[*map(plain, item)] if _holds_traced(item) else plain(item) for item in arguments]
        result = function(*values, **options)
        if function in transposes.CONSTANT:
            return result
        links: list[tuple[Any, Pull]] = []
        for item, pull in itertools.zip_longest(arguments, transposes.of(function, result, values, options)):
            if isinstance(pull, list):
                links += zip(item, pull, strict=True)
            elif pull is not None:
                links.append((item, pull))
            elif isinstance(item, Traced) or _holds_traced(item):
                raise UntraceableError(f"{function.__name__} cannot be differentiated by that argument")
        return derived(result, *links)

    def __array__(self, *arguments: Any, **options: Any) -> Array:
        raise UntraceableError("converting to an ordinary array, or writing into one, cannot be differentiated")

    def __float__(self) -> float:
        raise UntraceableError("converting to a float, as the functions of `math` do, cannot be differentiated")

    def __getitem__(self, index: Any) -> Any:
        return derived(self.value[index], (self, transposes.of_selection(lambda array: array[index], self.shape)))

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __len__(self) -> int:
        return len(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __repr__(self) -> str:
        return f"Traced({self.value!r})"

    def reshape(self, *shape: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def astype(self, dtype: Any, **options: Any) -> Any:
        converted = np.asarray(self.value).astype(dtype, **options)
        return derived(converted, (self, lambda by: by)) if converted.dtype.kind == "f" else converted

    def copy(self) -> Traced:
        return self

    T = property(transpose)
    sum, mean, max, min, cumsum, var, std = map(_method, (np.sum, np.mean, np.max, np.min, np.cumsum, np.var, np.std))
    ravel, squeeze, swapaxes, take, repeat = map(_method, (np.ravel, np.squeeze, np.swapaxes, np.take, np.repeat))
    diagonal, trace, clip, dot, any, all = map(_method, (np.diagonal, np.trace, np.clip, np.dot, np.any, np.all))
    __iadd__, __isub__, __imul__, __itruediv__ = map(_method, (np.add, np.subtract, np.multiply, np.divide))
    __ipow__ = _method(np.power)


@Real.register
class _TracedNumber(Traced):
    """A traced scalar, which passes the checks that a layer makes of its settings."""


def _holds_traced(item: Any) -> bool:
    return isinstance(item, list | tuple) and any_traced(*item)


def _traced(value: Any, parents: Sequence[_Node], pull: Callable[[Array], Iterable[Array]]) -> Any:
    return (Traced if np.ndim(value) else _TracedNumber)(value, _Node(next(_CLOCK), parents, pull))


def variable(value: Any) -> Any:
    """Return a number or an array as something that `pull_back` can differentiate by."""
    return _traced(np.asarray(value, np.float64)[()], (), lambda by: ())


def plain(value: Any) -> Any:
    """Return a traced array's numbers, which count as constants, and anything else as it is."""
    return value.value if isinstance(value, Traced) else value


def any_traced(*values: Any) -> bool:
    """Tell whether a derivative is being taken through any of these values."""
    return any(isinstance(value, Traced) for value in values)


def derived(value: Any, *links: tuple[Any, Pull]) -> Any:
    """Record a result that was computed from the `plain` values of some operands.

    Each link is an operand, and a function that turns the derivative by the result into the derivative by that operand,
    before any broadcasting is undone. It must not change its argument. If no operand is traced, `value` is returned.
    """
    traced = [(operand, pull) for operand, pull in links if isinstance(operand, Traced)]
    if not traced:
        return value
    pulls = [(pull, operand.shape) for operand, pull in traced]
    return _traced(
        value,
        [operand.node for operand, _ in traced],
        lambda by: (transposes.summed_to(pull(by), shape) for pull, shape in pulls),
    )


def derived_jointly(value: Any, operands: Sequence[Any], pull: Callable[[Array], Iterable[Any]]) -> Any:
    """Record a result as `derived` does, but with one function that gives the derivatives by all operands."""
    is_traced = [isinstance(operand, Traced) for operand in operands]
    parents = [operand.node for operand in itertools.compress(operands, is_traced)]
    return _traced(value, parents, lambda by: itertools.compress(pull(by), is_traced)) if parents else value


def linear(function: Callable[[Array], Array], transpose: Pull, x: Any) -> Any:
    """Apply a linear function that cannot be traced, such as a sparse product, given its transpose."""
    return derived(function(plain(x)), (x, transpose))


def recomputed(function: Callable[[], Any]) -> Any:
    """Return the array `function()`, but forget its intermediate values, and call it again on the way back."""
    start = next(_CLOCK)
    result = function()
    if not isinstance(result, Traced) or result.node.time < start:
        return result
    seen, waiting = {result.node.time: result.node}, [result.node]
    while waiting:
        for parent in waiting.pop().parents:
            if parent.time not in seen and parent.time > start:
                waiting.append(parent)
            seen[parent.time] = parent
    operands = [node for time, node in seen.items() if time < start]

    def pull(by: Array) -> list[Array]:
        totals = _totals([(function(), by)], start)
        return [totals[node.time] for node in operands]

    return _traced(result.value, operands, pull)


def _totals(seeds: Iterable[tuple[Any, Any]], since: int = -1) -> dict[int, Array]:
    """Carry derivatives back to the variables, or to the arrays made before a time. The keys are their times."""
    totals: dict[int, Array] = {}
    waiting: list[tuple[int, _Node]] = []

    def add(node: _Node, derivative: Array) -> None:
        if node.time in totals:
            totals[node.time] = totals[node.time] + derivative
            return
        totals[node.time] = derivative
        if node.parents and node.time > since:
            heapq.heappush(waiting, (-node.time, node))

    for result, derivative in seeds:
        if isinstance(result, Traced):
            add(result.node, np.broadcast_to(derivative, result.shape))
    while waiting:  # The newest array has received everything that it will receive.
        node = heapq.heappop(waiting)[1]
        for parent, derivative in zip(node.parents, node.pull(totals.pop(node.time)), strict=True):
            add(parent, derivative)
    return totals


def pull_back(seeds: Iterable[tuple[Any, Any]], variables: Sequence[Traced]) -> list[Any]:
    """Differentiate the sum of (result * weights).sum() over the pairs in `seeds` by each variable."""
    totals = _totals(seeds)
    return [np.zeros(each.shape) + totals.get(each.node.time, 0.0) for each in variables]
