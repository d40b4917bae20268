"""A SIMD vector type for Numba, on which the scalar formulas run unchanged.

The convolutional engine puts a different pair of images in each lane. Its loops are too short and too
irregular for the compiler to vectorise them unaided. `select`, `floor` and `halved` also take scalars.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

Lanes: TypeAlias = Any
"""A vector inside compiled code."""

VECTOR_BYTES = 128
"""Several registers' worth, so that the processor always has independent work while it waits for a result."""


def lane_count(dtype: np.dtype[Any]) -> int:
    """Return how many numbers of this precision a vector holds."""
    return VECTOR_BYTES // dtype.itemsize


class _Vector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"vector({dtype} x {count})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.count))


def _vector_of(real: Any) -> _Vector:
    return _Vector(real, 8 * VECTOR_BYTES // real.bitwidth)


def _vector_among(*kinds: Any) -> Any:
    """Return the vector type among the arguments, if there is one."""
    return next((kind for kind in kinds if isinstance(kind, _Vector)), None)


def _widened(context: Any, builder: Any, value: Any, kind: Any, target: Any) -> Any:
    """Convert `value` to the type `target`. A scalar is copied to every lane."""
    if not isinstance(target, _Vector) or isinstance(kind, _Vector):
        return context.cast(builder, value, kind, target)
    empty, index = context.get_value_type(target)(None), ir.IntType(32)
    first = builder.insert_element(empty, context.cast(builder, value, kind, target.dtype), index(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(index, target.count)(None))


def _call(builder: Any, name: str, *values: Any) -> Any:
    """Call one of LLVM's floating-point functions."""
    kind = values[0].type
    suffix = f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name
    signature = ir.FunctionType(kind, [kind] * len(values))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"),
        values,
        fastmath=("nnan", "nsz"),
    )


def _unary(function: Callable[..., Any], emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda context: lambda a: _vector_among(a))
    lower_builtin(function, _Vector)(lambda context, builder, signature, values: emit(builder, *values))


def _binary(function: Callable[..., Any], emit: Callable[..., Any], *, compares: bool = False) -> None:
    def result(a: Any, b: Any) -> Any:
        kind = _vector_among(a, b)
        return _Vector(types.boolean, kind.count) if compares and kind is not None else kind

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target = _vector_among(*signature.args)
        return emit(
            builder, *(_widened(context, builder, *pair, target) for pair in zip(values, signature.args, strict=True))
        )

    type_callable(function)(lambda context: result)
    for kinds in (_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector):
        lower_builtin(function, *kinds)(lower)


_FUSE = ("contract",)
for _function in operator.add, operator.iadd:
    _binary(_function, lambda builder, a, b: builder.fadd(a, b, flags=_FUSE))
for _function in operator.mul, operator.imul:
    _binary(_function, lambda builder, a, b: builder.fmul(a, b, flags=_FUSE))
_binary(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FUSE))
_binary(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_binary(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), compares=True)
_binary(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), compares=True)
_binary(max, lambda builder, a, b: _call(builder, "maxnum", a, b))
_binary(min, lambda builder, a, b: _call(builder, "minnum", a, b))
_binary(math.copysign, lambda builder, a, b: _call(builder, "copysign", a, b))
_unary(abs, lambda builder, a: _call(builder, "fabs", a))
_unary(math.sqrt, lambda builder, a: _call(builder, "sqrt", a))
type_callable(type)(lambda context: lambda a: types.NumberClass(a.dtype) if isinstance(a, _Vector) else None)


def _primitive(typer: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn a function that emits code into one that compiled code can call. `typer` gives its result's type."""

    def decorate(emit: Callable[..., Any]) -> Callable[..., Any]:
        type_callable(emit)(lambda context: typer)
        lower_builtin(emit, types.VarArg(types.Any))(emit)
        return emit

    return decorate


@_primitive(lambda condition, a, b: _vector_among(a, b) or (_vector_of(a) if _vector_among(condition) else a))
def select(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """select(condition, a, b) is a where the condition holds, and b elsewhere."""
    a, b = (_widened(context, builder, values[k], signature.args[k], signature.return_type) for k in (1, 2))
    return builder.select(values[0], a, b)


@_primitive(lambda x: x)
def floor(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """floor(x), as a float."""
    return _call(builder, "floor", values[0])


@_primitive(lambda x, count: x)
def halved(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """halved(x, count) is x / 2^count, for a whole `count` at which 2^-count is a normal number."""
    x, count = values
    kind = signature.return_type
    bits = getattr(kind, "dtype", kind).bitwidth
    short, whole = (
        ir.VectorType(ir.IntType(n), kind.count) if _vector_among(kind) else ir.IntType(n) for n in (32, bits)
    )
    bias, mantissa = (127, 23) if bits == 32 else (1023, 52)
    exponent = builder.sub(whole(bias), builder.sext(builder.fptosi(count, short), whole))
    return builder.fmul(x, builder.bitcast(builder.shl(exponent, whole(mantissa)), x.type))


def _vector_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = context.get_value_type(_vector_of(signature.args[0].dtype))
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(values[0], kind.as_pointer()), [index])


@_primitive(lambda pointer, index: _vector_of(pointer.dtype))
def load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """load(pointer, index) is the index-th vector from `pointer`."""
    return builder.load(_vector_address(context, builder, signature, values), align=4)


@_primitive(lambda pointer, index, vector: types.none)
def store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """store(pointer, index, vector) writes the index-th vector from `pointer`."""
    builder.store(values[2], _vector_address(context, builder, signature, values), align=4)
    return context.get_dummy_value()


@_primitive(lambda pointer, index: pointer)
def advanced(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """advanced(pointer, index) is the address of the index-th vector from `pointer`."""
    return builder.bitcast(_vector_address(context, builder, signature, values), values[0].type)


@_primitive(lambda scalar: _vector_of(scalar))
def splat(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """splat(scalar) has that scalar in every lane."""
    return _widened(context, builder, values[0], signature.args[0], signature.return_type)


@_primitive(lambda vector: vector.dtype)
def lane_sum(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """lane_sum(vector) is the sum of its lanes."""
    vector, index = values[0], ir.IntType(32)
    while (half := vector.type.count // 2) >= 1:
        halves = (ir.VectorType(index, half)(list(range(start, start + half))) for start in (0, half))
        vector = builder.fadd(*(builder.shuffle_vector(vector, vector, lanes) for lanes in halves))
    return builder.extract_element(vector, index(0))


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """Return an array of zeros whose vectors do not straddle cache lines."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.zeros(size + VECTOR_BYTES, np.uint8)
    start = -raw.ctypes.data % VECTOR_BYTES
    return raw[start : start + size].view(dtype).reshape(shape)
