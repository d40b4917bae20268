"""A kernel of places and times."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.classic import Matern, scales
from widekern.kernels.gradients import like
from widekern.kernels.parameters import Guess
from widekern.kernels.rows import flat
from widekern.kernels.wrappers import MappedMatern


class SpaceTime(MappedMatern):
    """A `Matern` kernel that treats all directions in space alike, and gives time a scale of its own.

    The coordinates in space come first, and time is the last feature. Inside `LonLat`, the features are a longitude, a
    latitude and a time.

    Parameters
    ----------
    length_scale : float, default=1.0
        The distance in space over which a function varies.
    time_scale : float or array-like of shape (n_further,), default=1.0
        The time over which it varies. A vector is for that many last features, such as a time and a height.
    nu : float, default=2.5
        The smoothness, as for `Matern`.

    Examples
    --------
    A distance of 5 counts as much as a time of 60.

    >>> from widekern import kernels
    >>> kernels.SpaceTime(5.0, 60.0, nu=0.5)([[0.0, 0.0, 0.0]], [[3.0, 4.0, 0.0], [0.0, 0.0, 60.0]]).round(3)
    array([[0.368, 0.368]])
    """

    hyperparameters = ("length_scale", "time_scale")

    def __init__(self, length_scale: float = 1.0, time_scale: ArrayLike = 1.0, nu: float = 2.5) -> None:
        self.length_scale = length_scale
        self.time_scale = time_scale
        self.nu = nu
        self.validate_arguments()

    def validate_arguments(self) -> None:
        self._inner()
        scales("time_scale", self.time_scale)
        if scales("length_scale", self.length_scale).ndim:
            raise InputError("SpaceTime has one length_scale; Matern takes one for each feature")

    def _places_and_times(self, X: Array) -> tuple[Array, Array]:
        rows, count = flat(X), np.size(self.time_scale)
        if rows.shape[1] <= count:
            raise InputError(f"time_scale takes the last {count} of {rows.shape[1]} features, which leaves no place")
        return rows[:, :-count], rows[:, -count:]

    def _map(self, X: Array) -> Array:
        places, times = self._places_and_times(X)
        return np.hstack([places / self.length_scale, times / np.asarray(self.time_scale, float)])

    def _pull_back(self, X: Array, by_mapped: Array) -> tuple[dict[str, Any], Array]:
        by_x = self._map(by_mapped)
        of_places, of_times = self._places_and_times(-by_x * self._map(X))
        own = {"length_scale": float(of_places.sum()), "time_scale": like(self.time_scale, of_times.sum(axis=0))}
        return own, by_x.reshape(X.shape)

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        return {
            name: Matern(getattr(self, name)).suggest_priors(own, variance)["length_scale"]
            for name, own in zip(self.hyperparameters, self._places_and_times(X), strict=True)
        }
