"""An activation's dual between pixels and landmarks, with a different landmark in each lane."""

from numba import types

from widekern._types import Array
from widekern.compute.jit import address, loop, read, write
from widekern.compute.lane_duals import INNER, dual_and_slope
from widekern.compute.vectors import load, store


@loop(lambda real: (write(real, 2), types.intp, read(real, 2), read(real, 3), real))
def apply_dual(products: Array, kind: int, pixel_factors: Array, landmark_factors: Array, parameter: float) -> None:
    """Replace the inner products of pixels with landmarks by the dual's values.

    `products` is indexed [pixel, landmark], `pixel_factors` [pixel, factor] and `landmark_factors`
    [vector, factor, lane]. The landmarks must fill whole vectors.
    """
    count = pixel_factors.shape[1]
    for pixel in range(len(products)):
        row = address(products, (pixel, 0))
        fx = address(pixel_factors, (pixel, 0))
        for vector in range(len(landmark_factors)):
            fy = address(landmark_factors, (vector, 0, 0))
            r = load(row, vector) * (fx[INNER] * load(fy, INNER))
            value, _ = dual_and_slope(kind, r, fx, 0, fy, 0, count, parameter, False, False)
            store(row, vector, value)
