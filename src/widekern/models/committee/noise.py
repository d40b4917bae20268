"""The size and the shape of a committee's errors, learned from its leave-one-out residuals."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from widekern._types import Array
from widekern.models.committee.additive import Additive, fit_additive
from widekern.models.committee.encoding import Coded
from widekern.models.committee.scales import NumberScale

_FLOOR = 0.1  # of the mean size of the residuals, so that those near 0 do not rule their logarithms
_BLUR_OF_VARIANCES = 0.05
_ROWS_OF_A_LEVEL = 10
_FAR = 40.0  # a normal score that no probability reaches


class Signs(NamedTuple):
    """What, beside its cells, tells how hard each row is to predict."""

    predicted: Array
    variances: Array
    """The smooth member's relative variances."""
    rarities: list[Array]

    def as_numbers(self) -> Array:
        """Return a column for each sign."""
        return np.column_stack([self.predicted, np.log(self.variances), *self.rarities])


@dataclass
class Noise:
    """A model of the errors. The log of their size is additive in the columns and in some `Signs` of difficulty."""

    scales: list[NumberScale]
    model: Additive
    n_levels: Array
    """How many of each column's categories are common enough to have a noise of their own."""
    power: float
    factor: float
    standardised: Array
    """The residuals of the checked rows over their standard deviations, in rising order."""

    @classmethod
    def of(cls, coded: Coded, signs: Signs, residuals: Array, folds: list[Array]) -> tuple[Noise, Array]:
        """Learn from the residuals of all rows, and calibrate on those of the `folds`. Also return each row's std."""
        # Among rows that are alike, the prediction from the others falls as a row's own target rises. A blur hides
        # that, and the slight differences between the variances of training rows and of new ones.
        blur = max(0.5 * np.median(np.abs(residuals)), 0.05 * residuals.std(), 1e-9), _BLUR_OF_VARIANCES
        numbers = signs.as_numbers()
        numbers[:, :2] = np.random.default_rng(0).normal(numbers[:, :2], blur)
        sizes, checked = np.abs(residuals) + 1e-9, np.concatenate(folds)
        logs = np.log(sizes + _FLOOR * sizes.mean())
        centred, spread = logs - logs.mean(), logs.std() or 1.0
        scales = [NumberScale.of(sign) for sign in numbers.T]
        # The residuals of a category's few rows mirror each other, so each would betray the size of the next.
        common = np.array([np.sum(np.bincount(codes) >= _ROWS_OF_A_LEVEL) for codes in coded.codes.T], int)
        n_levels = np.minimum(coded.n_levels, np.maximum(common, 3))
        inputs = coded._replace(n_levels=n_levels).with_numbers(scales, numbers)
        model, left_out = fit_additive(inputs, centred[:, None] / spread, folds)
        left_out = left_out[:, 0].clip(-5, 5)

        def laplace_loss(power: float) -> float:
            return float(
                np.log(np.mean(sizes[checked] * np.exp(-power * left_out[checked]))) + power * left_out[checked].mean()
            )

        power = float(optimize.minimize_scalar(laplace_loss, bounds=(0, 1.5 * spread), method="bounded").x)
        factor = float(np.sqrt(np.mean((sizes * np.exp(-power * left_out))[checked] ** 2)))
        std = factor * np.exp(power * left_out)
        return cls(scales, model, n_levels, power, factor, np.sort((residuals / std)[checked])), std

    def std(self, coded: Coded, signs: Signs) -> Array:
        """Return the standard deviation of each row's error."""
        inputs = coded._replace(n_levels=self.n_levels).with_numbers(self.scales, signs.as_numbers())
        logs = self.model.predict(inputs)[:, 0].clip(-5, 5)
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
