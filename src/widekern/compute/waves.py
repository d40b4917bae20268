"""Damped waves, by polynomials that vectorise. A long series would otherwise spend a third of its time on sines."""

import math

import numpy as np

from widekern._types import Array
from widekern.compute.elementary import exp_negative
from widekern.compute.jit import address, loop, read, write
from widekern.compute.vectors import floor

_TERMS = 11  # of Taylor's series, which then reach rounding error within a quarter turn of zero
_COSINE = np.array([(-1) ** k / math.factorial(2 * k) for k in reversed(range(_TERMS))])
_SINE = np.array([(-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(_TERMS))])


@loop(lambda real: (read(real, 1), real, real, write(real, 2)))
def damped_waves(times: Array, damping: float, frequency: float, out: Array) -> None:
    """Write two rows: exp(-damping t) times cos(frequency t), and times sin(frequency t) / frequency, for t >= 0."""
    t, cosines, sines = address(times, (0,)), address(out, (0, 0)), address(out, (1, 0))
    rate, height = frequency / math.pi, 1 / frequency
    for i in range(len(times)):
        half_turns = rate * t[i]
        whole = floor(half_turns + 0.5)
        angle, cosine, sine = math.pi * (half_turns - whole), 0.0, 0.0
        for k in range(_TERMS):
            cosine = cosine * (angle * angle) + _COSINE[k]
            sine = sine * (angle * angle) + _SINE[k]
        size = exp_negative(damping * t[i]) * (1 - 2 * (whole - 2 * floor(whole / 2)))
        cosines[i], sines[i] = size * cosine, size * height * angle * sine
