"""Elementary functions without branches or library calls, so that loops over them vectorise."""

import math

import numpy as np

from widekern.compute.jit import Float, inline
from widekern.compute.polynomials import arcsin_remainder, exp_remainder
from widekern.compute.vectors import floor, halved, select

_LOG2_E = 1 / math.log(2)
# log 2 in two parts. The first is so short that its product with any exponent is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = -2.1219444005469058e-4


@inline
def arcsin(r: Float, gap: Float) -> Float:
    """Return arcsin r, given gap = 1 - |r|. It keeps its relative accuracy near r = 0."""
    real = type(r)
    central = gap > real(0.5)
    square = select(central, r * r, real(0.5) * gap)
    sign = math.copysign(real(1), r)
    x = select(central, r, real(-2) * sign * math.sqrt(square))
    return select(central, real(0), real(math.pi / 2) * sign) + (x + x * square * arcsin_remainder(square))


@inline
def exp_negative(x: Float) -> Float:
    """Return exp(-x) for x >= 0. A result too small to be a normal number is 0."""
    real = type(x)
    limit = real(87) if isinstance(real(0), np.float32) else real(708)
    bounded = min(x, limit)
    halvings = floor(bounded * real(_LOG2_E) + real(0.5))
    rest = (halvings * real(_LN2_HIGH) - bounded) + halvings * real(_LN2_LOW)
    return select(x < limit, halved(real(1) + rest * exp_remainder(rest), halvings), real(0))
