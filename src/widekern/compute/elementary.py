"""Elementary functions without branches or library calls, so that loops over them vectorise."""

import math

import numpy as np

from widekern.compute.jit import Float, inline
from widekern.compute.polynomials import arcsin_remainder, exp_remainder

_LOG2_E = 1 / math.log(2)
# log 2 in two parts. The first is so short that its product with any exponent is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = -2.1219444005469058e-4


@inline
def arcsin_parts(r: Float, gap: Float) -> tuple[Float, Float]:
    """(turns, rest) with arcsin r = turns * pi / 2 + rest, given gap = 1 - |r|.

    `rest` keeps its relative accuracy near r = 0 and near r = +-1.
    """
    real = type(r)
    central = gap > real(0.5)
    square = r * r if central else real(0.5) * gap
    sign = real(math.copysign(real(1), r))
    root = real(-2) * sign * real(math.sqrt(square))
    x = r if central else root
    return real(0) if central else sign, x + x * square * arcsin_remainder(square)


@inline
def exp_negative(x: Float) -> Float:
    """exp(-x) for x >= 0. A result too small to be a normal number is 0."""
    real = type(x)
    limit = real(87) if isinstance(x, np.float32) else real(708)
    bounded = min(x, limit)
    halvings = np.int32(bounded * real(_LOG2_E) + real(0.5))
    rest = (real(halvings) * real(_LN2_HIGH) - bounded) + real(halvings) * real(_LN2_LOW)
    value = real(1) + rest * exp_remainder(rest)
    if isinstance(x, np.float32):
        value *= np.int32((127 - halvings) << 23).view(np.float32)
    else:
        value *= np.int64((1023 - np.int64(halvings)) << 52).view(np.float64)
    return value if x < limit else real(0)
