"""The size and the shape of a committee's errors, learned from its leave-one-out residuals."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from widekern._types import Array
from widekern.models.committee.additive import Additive, fit_additive
from widekern.models.committee.encoding import Coded
from widekern.models.committee.scales import NumberScale

_FLOOR = 0.1  # of the mean size of the residuals, so that those near 0 do not rule their logarithms
_BLUR_OF_VARIANCES = 0.05
_FAR = 40.0  # a normal score that no probability reaches


@dataclass
class Noise:
    """A model of the errors. The log of their size is additive in the columns and in two signs of difficulty.

    The signs are the prediction, and the logarithm of the posterior's variance.
    """

    scales: list[NumberScale]
    model: Additive
    power: float
    factor: float
    standardised: Array
    """The residuals of the checked rows over their standard deviations, in rising order."""

    @classmethod
    def of(
        cls, coded: Coded, predicted: Array, variances: Array, residuals: Array, folds: list[Array]
    ) -> tuple[Noise, Array]:
        """Learn from the residuals of all rows, and calibrate on those of the `folds`. Also return each row's std."""
        # Among rows that are alike, the prediction from the others falls as a row's own target rises. A blur hides
        # that, and the slight differences between the variances of training rows and of new ones.
        blur = max(0.5 * np.median(np.abs(residuals)), 0.05 * residuals.std(), 1e-9), _BLUR_OF_VARIANCES
        signs = np.random.default_rng(0).normal(np.column_stack([predicted, np.log(variances)]), blur)
        sizes, checked = np.abs(residuals) + 1e-9, np.concatenate(folds)
        logs = np.log(sizes + _FLOOR * sizes.mean())
        centred, spread = logs - logs.mean(), logs.std() or 1.0
        scales = [NumberScale.of(sign) for sign in signs.T]
        model, left_out = fit_additive(coded.with_numbers(scales, signs), centred[:, None] / spread, folds)
        left_out = left_out[:, 0].clip(-5, 5)

        def laplace_loss(power: float) -> float:
            return float(
                np.log(np.mean(sizes[checked] * np.exp(-power * left_out[checked]))) + power * left_out[checked].mean()
            )

        power = float(optimize.minimize_scalar(laplace_loss, bounds=(0, 1.5 * spread), method="bounded").x)
        factor = float(np.sqrt(np.mean((sizes * np.exp(-power * left_out))[checked] ** 2)))
        std = factor * np.exp(power * left_out)
        return cls(scales, model, power, factor, np.sort((residuals / std)[checked])), std

    def std(self, coded: Coded, predicted: Array, variances: Array) -> Array:
        """Return the standard deviation of each row's error."""
        signs = np.column_stack([predicted, np.log(variances)])
        logs = self.model.predict(coded.with_numbers(self.scales, signs))[:, 0].clip(-5, 5)
        return np.asarray(self.factor * np.exp(self.power * logs))

    def quantiles(self, level: float) -> Array:
        """Return the ends of the central interval of a standardised error.

        The k-th of n residuals lies at the probability k / (n + 1). Beyond them all, the tails go on as normal ones.
        """
        values = self.standardised
        scores = special.ndtri(np.arange(1, len(values) + 1) / (len(values) + 1))
        slope = max(np.ptp(values) / (np.ptp(scores) or 1.0), 1.0)
        ends = values[0] - slope * (_FAR + scores[0]), values[-1] + slope * (_FAR - scores[-1])
        wanted = special.ndtri((1 - level) / 2) * np.array([1, -1])
        return np.interp(wanted, np.r_[-_FAR, scores, _FAR], np.r_[ends[0], values, ends[1]])
