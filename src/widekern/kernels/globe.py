"""Kernels of longitude and latitude."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.base import Kernel
from widekern.kernels.rows import column_positions, flat
from widekern.kernels.space_time import SpaceTime
from widekern.kernels.wrappers import Columns, Mapped

EARTH_RADIUS = 6371.0088
"""The mean radius, in kilometres."""
POLE = 90.0


def on_globe(rows: Array) -> Array:
    """Replace the longitude and the latitude that lead the last axis by three Cartesian coordinates in kilometres."""
    longitude, latitude = np.moveaxis(np.radians(rows[..., :2], dtype=np.float64), -1, 0)
    from_axis = EARTH_RADIUS * np.cos(latitude)
    coordinates = from_axis * np.cos(longitude), from_axis * np.sin(longitude), EARTH_RADIUS * np.sin(latitude)
    return np.concatenate([np.stack(coordinates, -1), rows[..., 2:]], -1)


class LonLat(Mapped):
    """A kernel of places on the globe, whose two features are a longitude and a latitude in degrees.

    The inner kernel gets each place's three Cartesian coordinates in kilometres, so its length scale is in kilometres,
    and nothing special happens at the poles or the date line. Distances are chords, under which every kernel stays
    positive definite. Up to 3,000 km they are within 1% of distances along the surface. With further features, either
    wrap a `SpaceTime`, which gets them as they are, or put this kernel inside `Columns`.

    Parameters
    ----------
    kernel : Kernel
        The kernel that gets the coordinates. With a single length scale, it treats all directions alike.

    Examples
    --------
    Two degrees of longitude are 222 km at the equator, and half of that at a latitude of 60.

    >>> from widekern import kernels
    >>> kernel = kernels.LonLat(kernels.Matern(222.4, nu=0.5))
    >>> kernel([[179.0, 0.0], [179.0, 60.0]], [[-179.0, 0.0], [-179.0, 60.0]]).round(3)
    array([[0.368, 0.   ],
           [0.   , 0.607]])
    """

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.validate_arguments()

    def _map(self, X: Array) -> Array:
        rows, n_times = flat(X), np.size(self.kernel.time_scale) if isinstance(self.kernel, SpaceTime) else 0
        if rows.shape[1] != 2 + n_times:
            raise InputError(
                f"LonLat takes a longitude and a latitude{f', and then {n_times} for time_scale' * (n_times > 0)}, but "
                f"the inputs have {rows.shape[1]} features. Choose them with Columns."
            )
        if (beyond := np.abs(rows[:, 1]) > POLE).any():
            raise InputError(
                f"a latitude lies between -90 and 90 degrees; got {rows[beyond, 1][0]:g}. The longitude comes first."
            )
        return on_globe(rows)

    def _pull_back(self, X: Array, by_mapped: Array) -> tuple[dict[str, Any], Array]:
        (x, y, z), (by_x, by_y, by_z) = on_globe(flat(X)).T[:3], by_mapped.T[:3]
        longitude = np.radians(flat(X)[:, 0])
        by_latitude = np.hypot(x, y) * by_z - z * (np.cos(longitude) * by_x + np.sin(longitude) * by_y)
        by_degrees = np.radians(np.column_stack([x * by_y - y * by_x, by_latitude]))
        return {}, np.hstack([by_degrees, by_mapped[:, 3:]]).reshape(X.shape)


def globe_columns(kernel: Kernel | Sequence[Kernel], n_features: int) -> list[int] | None:
    """Return the positions of the two features that a kernel takes for a longitude and a latitude, if it has such."""
    if isinstance(kernel, LonLat):
        return [0, 1]
    if isinstance(kernel, Columns):
        kept = column_positions(kernel.columns) % n_features
        return (found := globe_columns(kernel.kernel, len(kept))) and kept[found].tolist()
    parts = kernel.named_subkernels().values() if isinstance(kernel, Kernel) else kernel
    return next(filter(None, (globe_columns(part, n_features) for part in parts)), None)
