"""What kernels share that are products, over the features, of a function of the gap x - y."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from widekern._types import Array
from widekern.kernels.derivatives import Along, Slopes, of_function
from widekern.kernels.rows import flat


class Profile(NamedTuple):
    """A function of the gap in one feature, and its first two derivatives by that gap."""

    value: Array
    slope: Array
    curvature: Array


def feature_gaps(X: Array, Y: Array) -> Iterator[Array]:
    """Yield x - y in each feature. It is in float64, as a phase needs every digit."""
    for x, y in zip(flat(X).T, flat(Y).T, strict=True):
        yield np.subtract.outer(x, y, dtype=np.float64)


def slopes_of_product(profile: Callable[[int, Array], Profile], x: Along, y: Along) -> Slopes:
    """Differentiate the product over the features k of `profile(k, gaps)`."""
    factors = (
        of_function(*profile(k, gaps), Slopes(gaps, x.directions[:, [k]], -y.directions[:, k], 0.0))
        for k, gaps in enumerate(feature_gaps(x.rows, y.rows))
    )
    return reduce(Slopes.times, factors)
