"""The kernel of a damped harmonic oscillator."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from widekern._checks import check_positive
from widekern._types import Array
from widekern.compute.waves import damped_waves
from widekern.kernels.base import BuiltIn
from widekern.kernels.classic import scales, spreads
from widekern.kernels.derivatives import Along, Slopes, directional
from widekern.kernels.evaluation import kernel_tile
from widekern.kernels.gradients import Gradient, Wanted, like
from widekern.kernels.parameters import Guess
from widekern.kernels.rows import flat
from widekern.kernels.separable import Profile, feature_gaps, slopes_of_product

_NEARLY_CRITICAL = 1e-3  # below this size of its argument, a series replaces a difference that cancels
_TYPICAL_QUALITY = 2.0


class SHO(BuiltIn):
    """The kernel of a damped simple harmonic oscillator that is driven by white noise, with variance 1.

    Its power spectrum is proportional to 1 / ((w^2 - w0^2)^2 + (w w0 / quality)^2), with w0 = 2 pi / period
    (Foreman-Mackey et al. 2017). celerite2's ``SHOTerm(sigma, rho, Q)`` is ``sigma**2 * SHO(rho, Q)``. The functions
    have one derivative. With several features, the kernel is the product over them.

    Parameters
    ----------
    period : float or array-like of shape (n_features,), default=1.0
        The period that the oscillator would have without damping, shared or one for each feature.
    quality : float, default=1.0
        The quality factor. An oscillation keeps its phase for about quality / pi cycles. At 0.5 the damping is
        critical, and the kernel is `Matern` with nu = 1.5. Below that nothing oscillates.

    Examples
    --------
    >>> from widekern import kernels
    >>> kernels.SHO(period=2.0, quality=10.0)([[0.0]], [[1.0], [2.0], [20.0]]).round(2)
    array([[-0.85,  0.73,  0.04]])
    """

    hyperparameters = ("period", "quality")

    def __init__(self, period: ArrayLike = 1.0, quality: float = 1.0) -> None:
        self.period = period
        self.quality = quality
        self.validate_arguments()

    def validate_arguments(self) -> None:
        scales("period", self.period)
        check_positive("quality", self.quality)

    @property
    def _damping(self) -> float:
        """The damping ratio, which is 1 where the damping is critical."""
        return 1 / (2 * float(self.quality))

    def _frequencies(self, X: Array) -> Array:
        return np.broadcast_to(2 * np.pi / scales("period", self.period, X), X[0].size)

    def _motions(self, phases: Array) -> tuple[Array, Array]:
        """Return exp(-damping t) times cos(w t), and times sin(w t) / w, where w^2 = 1 - damping^2 has either sign."""
        damping = self._damping
        rate = math.sqrt(abs((1 - damping) * (1 + damping)))
        if damping < 1:
            waves = np.empty((2, *phases.shape))
            damped_waves(np.asarray(phases, np.float64).ravel(), damping, rate, waves.reshape(2, -1))
            return waves[0], waves[1]
        slow = np.exp(-phases / (damping + rate))
        return slow * (1 + np.exp(-2 * rate * phases)) / 2, slow * phases * special.exprel(-2 * rate * phases)

    def _by_damping(self, phases: Array, cosine: Array, sine: Array) -> Array:
        """Differentiate one feature's factor by the damping ratio, given its `_motions`."""
        excess = (self._damping - 1) * (self._damping + 1)
        argument = excess * phases**2
        series = np.exp(-self._damping * phases) * phases * phases**2 * (1 / 3 + argument / 30 + argument**2 / 840)
        return np.divide(phases * cosine - sine, excess, out=series, where=np.abs(argument) > _NEARLY_CRITICAL)

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        out[...] = 1
        for frequency, gaps in zip(self._frequencies(X), feature_gaps(X, Y), strict=True):
            cosine, sine = self._motions(frequency * np.abs(gaps))
            out *= cosine + self._damping * sine

    def unchecked_diag(self, X: Array) -> Array:
        scales("period", self.period, X)
        return np.ones(len(X))

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        frequencies = self._frequencies(X)
        weighted = weights * kernel_tile(self, X, Y) if len(frequencies) > 1 else None
        by_x, by_y = np.empty(flat(X).shape), np.empty(flat(Y).shape)
        by_log_period, by_damping = np.empty(len(frequencies)), 0.0
        for k, gaps in enumerate(feature_gaps(X, Y)):
            phases = frequencies[k] * np.abs(gaps)
            cosine, sine = self._motions(phases)
            by_factor = weights if weighted is None else _without(weighted, cosine + self._damping * sine)
            by_gaps = -frequencies[k] * by_factor * sine * np.sign(gaps)
            by_x[:, k], by_y[:, k] = by_gaps.sum(axis=1), -by_gaps.sum(axis=0)
            by_log_period[k] = -np.vdot(by_gaps, gaps)
            by_damping += float(np.vdot(by_factor, self._by_damping(phases, cosine, sine)))
        parameters = {
            "period": like(self.period, by_log_period / np.asarray(self.period)),
            "quality": -by_damping * self._damping / self.quality,
        }
        return Gradient(parameters, by_x.reshape(X.shape), by_y.reshape(Y.shape))

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        period = spreads(X, scales("period", self.period, X))
        return {"period": Guess(period, is_period=True, inputs=flat(X)), "quality": Guess(_TYPICAL_QUALITY)}


@directional.register
def _of_oscillator(kernel: SHO, x: Along, y: Along) -> Slopes:
    frequencies, damping = kernel._frequencies(x.rows), kernel._damping

    def profile(k: int, gaps: Array) -> Profile:
        cosine, sine = kernel._motions(frequencies[k] * np.abs(gaps))
        slope = -frequencies[k] * sine * np.sign(gaps)
        return Profile(cosine + damping * sine, slope, frequencies[k] ** 2 * (damping * sine - cosine))

    return slopes_of_product(profile, x, y)


def _without(product: Array, factor: Array) -> Array:
    """Divide one factor out of a product. Where it has underflowed, its derivatives have too, so 0 will do."""
    return np.divide(product, factor, out=np.zeros(product.shape), where=factor != 0)
