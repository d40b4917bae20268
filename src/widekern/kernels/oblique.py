"""A kernel whose functions have streaks in a direction that is fitted."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from widekern._checks import finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.classic import Matern, scales
from widekern.kernels.gradients import like
from widekern.kernels.parameters import Guess
from widekern.kernels.rows import flat
from widekern.kernels.wrappers import MappedMatern

_TILT_SPREAD = 1.5


class Oblique(MappedMatern):
    """A `Matern` kernel whose contours are ellipses that need not lie along the axes (geometric anisotropy).

    It suits maps with ridges, fronts or a prevailing wind. With u = (x - y) / length_scale for two features, the
    squared distance is u0^2 + u1^2 - 2 u0 u1 tilt / sqrt(1 + tilt^2). More features can have any ellipsoid.

    Parameters
    ----------
    length_scale : float or array-like of shape (n_features,), default=1.0
        The distance over which a function varies along each axis, shared or one for each feature.
    tilt : float or array-like of shape (n_features * (n_features - 1) / 2,), default=0.0
        A number without units for each pair of features, in the order (0, 1), (0, 2), (1, 2), (0, 3) and so on. At 0
        the kernel is `Matern`. Above 0, the streaks run in the direction in which both features rise.
    nu : float, default=2.5
        The smoothness, as for `Matern`.

    Examples
    --------
    A function changes less along the rising diagonal than across it.

    >>> from widekern import kernels
    >>> kernels.Oblique(tilt=1.0, nu=0.5)([[0.0, 0.0]], [[1.0, 1.0], [1.0, -1.0], [1.0, 0.0]]).round(3)
    array([[0.465, 0.158, 0.368]])
    """

    hyperparameters = {"length_scale": "positive", "tilt": "signed"}  # noqa: RUF012

    def __init__(self, length_scale: ArrayLike = 1.0, tilt: ArrayLike = 0.0, nu: float = 2.5) -> None:
        self.length_scale = length_scale
        self.tilt = tilt
        self.nu = nu
        self.validate_arguments()

    def validate_arguments(self) -> None:
        Matern(self.length_scale, self.nu)
        if finite_array("tilt", self.tilt).ndim > 1:
            raise InputError(f"tilt must be a number, or a vector of them; got {self.tilt!r}")

    def _axes(self, d: int) -> Array:
        """Return the unit vector that each feature's axis becomes, as the rows of a lower triangle."""
        if np.size(self.tilt) not in (1, pairs := d * (d - 1) // 2):
            raise InputError(f"tilt has {np.size(self.tilt)} entries, but {d} features make {pairs} pairs")
        axes = np.eye(d)
        axes[np.tri(d, k=-1, dtype=bool)] = np.negative(self.tilt)
        return axes / np.linalg.norm(axes, axis=1, keepdims=True)

    def _map(self, X: Array) -> Array:
        return np.asarray(flat(X) / scales("length_scale", self.length_scale, X) @ self._axes(X[0].size))

    def _pull_back(self, X: Array, by_mapped: Array) -> tuple[dict[str, Any], Array]:
        lengths, axes = scales("length_scale", self.length_scale, X), self._axes(X[0].size)
        by_axes = (flat(X) / lengths).T @ by_mapped
        by_stretches = np.sum(by_axes * axes, axis=1)
        by_tilts = (by_stretches[:, None] * axes - by_axes) * np.diagonal(axes)[:, None]
        own = {
            "length_scale": like(self.length_scale, -by_stretches / lengths),
            "tilt": like(self.tilt, by_tilts[np.tri(len(axes), k=-1, dtype=bool)]),
        }
        return own, (by_mapped @ axes.T / lengths).reshape(X.shape)

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        tilt = Guess(np.zeros(np.shape(self.tilt))[()], _TILT_SPREAD, positive=False, off_at_zero=False)
        return {**Matern(self.length_scale).suggest_priors(X, variance), "tilt": tilt}
