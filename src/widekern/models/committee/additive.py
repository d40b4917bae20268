"""The committee's additive member: a sum of one function of each column, each with a variance of its own.

A number has a straight line and a Brownian path, which is a sum of ramps with independent heights. A category has an
independent level. The model is therefore a Gaussian process with few enough features to be solved in those, on all
rows. The variances maximise the evidence, by MacKay's (1992) updates.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from widekern._types import Array
from widekern.gram import tiles
from widekern.models.committee.encoding import Coded, indicator_layout
from widekern.solvers import factor

_RAMPS_IN_ALL, _MOST_RAMPS, _INDICATORS_IN_ALL = 700, 64, 500
_NUMBERS_AT_A_TIME = 2**20
_UPDATES, _NEWTON_STEPS = 8, 4
_POOLING = 0.5  # the number of imagined coefficients by which a block's variance is drawn to that of its kind
_LEAST_RIDGE = 1e-5  # relative to the diagonal, since the products are in single precision


@dataclass
class Basis:
    """The features of the additive model. They are a constant, the scores, the ramps, and the indicators."""

    n_ramps: Array
    """The number of equal steps of rank that each column of numbers is divided into."""
    most_levels: int

    @classmethod
    def of(cls, coded: Coded) -> Basis:
        """Size the basis to the rows."""
        n_rows, n_numbers = coded.ranks.shape
        most = int(np.clip(min(np.sqrt(n_rows) / 1.5, _RAMPS_IN_ALL / max(n_numbers, 1)), 2, _MOST_RAMPS))
        distinct = np.array([len(np.unique(column)) for column in coded.ranks.T], int)
        most_levels = _INDICATORS_IN_ALL
        while most_levels > 2 and np.minimum(coded.n_levels, most_levels).sum() > _INDICATORS_IN_ALL:
            most_levels = most_levels * 7 // 8
        return cls(np.where(distinct > 2, np.minimum(2 * distinct, most), 0), most_levels)

    def blocks(self, coded: Coded) -> tuple[Array, Array]:
        """Return the block of each feature but the constant, and the kind of each block."""
        n_numbers = len(self.n_ramps)
        columns = indicator_layout(coded.n_levels, self.most_levels)[0]
        lines = np.arange(n_numbers)
        blocks = np.r_[lines, n_numbers + np.repeat(lines, self.n_ramps), 2 * n_numbers + columns]
        return blocks, np.repeat([0, 1, 2], [n_numbers, n_numbers, len(coded.n_levels)])

    def bands(self, coded: Coded) -> Iterator[tuple[slice, Array]]:
        """Yield the features of a few rows at a time."""
        sources = np.repeat(np.arange(len(self.n_ramps)), self.n_ramps)
        counts = self.n_ramps[sources].astype(np.float32)
        middles = (np.arange(len(sources)) - (np.cumsum(self.n_ramps) - self.n_ramps)[sources] + 0.5).astype(np.float32)
        columns, codes = indicator_layout(coded.n_levels, self.most_levels)
        edges = np.cumsum([1, len(self.n_ramps), len(sources), len(columns)])
        for band in tiles.split_rows(len(coded.ranks), edges[-1], _NUMBERS_AT_A_TIME):
            out = np.empty((band.stop - band.start, edges[-1]), np.float32)
            constant, lines, ramps, indicators = np.split(out, edges[:-1], axis=1)
            constant[...], lines[...] = 1, coded.scores[band]
            steps = np.repeat(coded.ranks[band], self.n_ramps, axis=1) * counts - middles
            np.multiply(steps.clip(-0.5, 0.5, out=steps), counts**-0.5, out=ramps)
            indicators[...] = coded.codes[band][:, columns] == codes
            yield band, out


@dataclass
class Additive:
    """A fitted additive model. If it is `logistic`, its one output is the log odds of a class."""

    basis: Basis
    coefficients: Array
    logistic: bool

    def predict(self, coded: Coded) -> Array:
        """Return the outputs of encoded rows."""
        return np.vstack([features @ self.coefficients for _, features in self.basis.bands(coded)])

    def level_effects(self, coded: Coded, column: int) -> Array:
        """Return what one column of categories adds to the outputs of encoded rows."""
        columns, codes = indicator_layout(coded.n_levels, self.basis.most_levels)
        effects = np.zeros((coded.n_levels[column] + 1, self.coefficients.shape[1]))
        effects[codes[columns == column]] = self.coefficients[len(self.coefficients) - len(columns) :][
            columns == column
        ]
        return effects[coded.codes[:, column]]


def _working_response(targets: Array, outputs: Array) -> tuple[Array, Array]:
    """Return the targets and the weights of the least-squares problem that is one Newton step of a logistic fit."""
    probabilities = special.expit(outputs)
    weights = np.maximum(probabilities * (1 - probabilities), 1e-4)
    return outputs + (targets - probabilities) / weights, weights


def _normal_equations(basis: Basis, coded: Coded, targets: Array, weights: Array) -> tuple[Array, Array]:
    gram, products, roots = np.zeros(()), np.zeros(()), np.sqrt(weights).astype(np.float32)
    for band, features in basis.bands(coded):
        features *= roots[band]
        gram = gram + (features.T @ features).astype(float)
        products = products + features.T @ (targets[band] * roots[band])
    return gram, products


def _inverse_factor(gram: Array, ridges: Array) -> Array:
    shift = np.r_[1e-6, ridges] + _LEAST_RIDGE * gram.diagonal()
    return factor.inverse_factor(factor.shifted_factor(gram, shift))


def _updated_variances(squares: Array, determined: Array, blocks: Array, kinds: Array, variances: Array) -> Array:
    """Return each block's sum of squared coefficients over the number of them that the data determine."""
    squares, determined = (np.bincount(blocks, values, len(kinds)) for values in (squares, determined.clip(0, 1)))
    pooled = np.exp(np.bincount(kinds, np.log(variances))[kinds] / np.bincount(kinds)[kinds])
    return np.asarray(np.maximum((squares + _POOLING * pooled) / (determined + _POOLING), 1e-9))


def fit_additive(coded: Coded, targets: Array, *, logistic: bool = False) -> tuple[Additive, Array]:
    """Fit standardised targets, or one column of zeros and ones. Return the model and its leave-one-out outputs."""
    basis, (n_rows, n_outputs) = Basis.of(coded), targets.shape
    blocks, kinds = basis.blocks(coded)
    noise = 1.0 if logistic else 0.3 / n_outputs
    variances = np.array([0.3, 1.0, 0.3])[kinds] * (4.0 if logistic else 1 / n_outputs) / max(len(kinds), 1) ** 0.5
    outputs = np.where(targets > 0, 1.0, -1.0) + special.logit(targets.mean()) / 2 if logistic else targets
    response, weights = targets, np.ones((n_rows, 1))
    for _ in range(_NEWTON_STEPS if logistic else 1):
        if logistic:
            response, weights = _working_response(targets, outputs)
        gram, products = _normal_equations(basis, coded, response, weights)
        for _ in range(_UPDATES // _NEWTON_STEPS if logistic else _UPDATES):
            ridges = noise / variances[blocks]
            inverse = _inverse_factor(gram, ridges)
            coefficients = inverse.T @ (inverse @ products)
            determined = 1 - ridges * np.einsum("ij,ij->j", inverse, inverse)[1:]
            variances = _updated_variances(np.mean(coefficients[1:] ** 2, axis=1), determined, blocks, kinds, variances)
            if not logistic:
                left = np.sum(response**2) - np.vdot(coefficients, 2 * products - gram @ coefficients)
                noise = max(left / n_outputs / max(n_rows - 1 - determined.sum(), 1), 1e-6)
        model = Additive(basis, coefficients, logistic)
        outputs = model.predict(coded)
    single = inverse.astype(np.float32)
    leverages = weights * np.vstack(
        [np.square(features @ single.T).sum(axis=1, keepdims=True) for _, features in basis.bands(coded)]
    )
    return model, response - (response - outputs) / np.maximum(1 - leverages, 1e-3)
