"""Warning about a hyperparameter that a bound holds back, where the user can do something about it."""

import math
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from widekern._types import Array
from widekern.models.gp.likelihoods.gaussian import NOISE
from widekern.models.gp.search.descent import Minimum
from widekern.models.gp.search.space import Parameter, Space

_PUSH = 0.5  # nats that a further unit of the coordinate must promise
_NO_NOISE = math.log(1e-2)  # below the default prior's median, which is itself a hundredth of the variance
_NO_INFLUENCE = math.log(5)  # a length this far above the default prior's median spans all the inputs


def warn_on_bounds(space: Space, end: Minimum, bounds: Array) -> None:
    """Warn about each hyperparameter that ended on a bound which the likelihood pushes against.

    Some limits are answers rather than obstacles, and get no warning: a noise of practically zero, the endless length
    scale of an input that does not matter, and the end of a range that the kernel declares. Without noise the
    likelihood may rise for ever in other directions too, so the default bounds then give no warning at all.
    """
    noise = next((free for free in space.free if free.name == NOISE), None)
    is_noise_free = noise is not None and bool(np.all(end.point[noise.entries] <= noise.centre + _NO_NOISE))
    for free in space.free:
        if is_noise_free and free.prior is None:
            continue
        point = end.point[free.entries]
        low, high = bounds[free.entries].T
        margin = 1e-4 * np.minimum(high - low, 10)
        gradient = end.gradient[free.entries] * (1.0 if free.guess.positive else free.guess.spread)
        held_up = (point < low + margin) & (gradient > _PUSH) & (low > free.limits[0])
        held_down = (point > high - margin) & (gradient < -_PUSH) & (high < free.limits[1])
        if free.guess.is_length:
            held_down &= point < free.centre + _NO_INFLUENCE
        if held_up.any() and not (free is noise and is_noise_free):
            _warn(free, "lower", held_up, low)
        if held_down.any():
            _warn(free, "upper", held_down, high)


def _warn(free: Parameter, side: str, is_held: Array, bound: Array) -> None:
    which = f"{free.name}{np.flatnonzero(is_held).tolist()}" if free.shape else free.name
    direction = "lower" if side == "lower" else "higher"
    if free.prior is None:
        advice = f"Start it {direction}, or give it bounds that reach {direction} in `priors`."
    else:
        advice = "Unless that is a real limit, widen its prior in `priors`."
    warnings.warn(
        f"{which} ended on its {side} bound, {free.values(bound)[is_held][0]:.3g}, and the data would be fitted better "
        f"by a {direction} value. {advice}",
        ConvergenceWarning,
        stacklevel=5,
    )
