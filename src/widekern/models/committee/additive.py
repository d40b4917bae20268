"""The committee's additive member: a sum of one function of each column, each with a variance of its own.

A number has a straight line and a Brownian path, which is a sum of ramps with independent heights. A category has an
independent level. The model is therefore a Gaussian process with few enough features to be solved in those, on all
rows. The variances maximise the evidence, by MacKay's (1992) updates.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from widekern._types import Array
from widekern.gram import tiles
from widekern.models.committee.encoding import Coded, indicator_layout
from widekern.solvers import factor

_RAMPS_IN_ALL, _MOST_RAMPS, _INDICATORS_IN_ALL = 700, 64, 500
_NUMBERS_AT_A_TIME = 2**20
_UPDATES, _NEWTON_STEPS = 8, 4
_ROWS_FOR_A_VARIANCE = 20  # with fewer, fitted variances make the leave-one-out errors too small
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
            indicators[...] = coded.rows(band).indicators(columns, codes)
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
        of_indicators, own = self.coefficients[len(self.coefficients) - len(columns) :], columns == column
        effects[codes[own]] = of_indicators[own]
        return effects[coded.codes[:, column]]


def _working_response(targets: Array, outputs: Array) -> tuple[Array, Array]:
    """Return the targets and the weights of the least-squares problem that is one Newton step of a logistic fit."""
    probabilities = special.expit(outputs)
    weights = np.maximum(probabilities * (1 - probabilities), 1e-4)
    return outputs + (targets - probabilities) / weights, weights


class _Sums(NamedTuple):
    """The sums over rows that describe a weighted least-squares problem."""

    gram: Array
    products: Array
    squares: float
    n_rows: int

    @classmethod
    def of(cls, basis: Basis, coded: Coded, targets: Array, weights: Array) -> _Sums:
        gram, products, roots = np.zeros(()), np.zeros(()), np.sqrt(weights).astype(np.float32)
        for band, features in basis.bands(coded):
            features *= roots[band]
            gram = gram + (features.T @ features).astype(float)
            products = products + features.T @ (targets[band] * roots[band])
        return cls(gram, products, float(np.sum(weights * targets**2)), len(targets))

    def solved(self, ridges: Array) -> tuple[Array, Array]:
        """Return the coefficients, and the inverse factor of the matrix. The constant has no ridge."""
        shift = np.r_[1e-6, ridges] + _LEAST_RIDGE * self.gram.diagonal()
        inverse = factor.inverse_factor(factor.shifted_factor(self.gram, shift))
        return inverse.T @ (inverse @ self.products), inverse


class _Variances:
    """The prior variance of each block of coefficients, and that of the noise."""

    def __init__(self, blocks: Array, kinds: Array, n_outputs: int, logistic: bool) -> None:
        self.blocks, self.kinds, self.logistic = blocks, kinds, logistic
        self.noise, total = (1.0, 4.0) if logistic else (0.3 / n_outputs, 1 / n_outputs)
        self.of_blocks = np.array([0.3, 1.0, 0.3])[kinds] * total / max(len(kinds), 1) ** 0.5

    def ridges(self) -> Array:
        return np.asarray(self.noise / self.of_blocks[self.blocks])

    def learn(self, sums: _Sums, updates: int) -> Array:
        """Set each variance to its sum of squares over the number of terms that the data determine. Return `ridges`."""
        kinds = self.kinds
        for _ in range(updates):
            coefficients, inverse = sums.solved(self.ridges())
            determined = (1 - self.ridges() * np.einsum("ij,ij->j", inverse, inverse)[1:]).clip(0, 1)
            squares = np.bincount(self.blocks, np.mean(coefficients[1:] ** 2, axis=1), len(kinds))
            pooled = np.exp(np.bincount(kinds, np.log(self.of_blocks))[kinds] / np.bincount(kinds)[kinds])
            counts = np.bincount(self.blocks, determined, len(kinds)) + _POOLING
            self.of_blocks = np.maximum((squares + _POOLING * pooled) / counts, 1e-9)
            if not self.logistic:
                left = sums.squares - np.vdot(coefficients, 2 * sums.products - sums.gram @ coefficients)
                self.noise = max(left / coefficients.shape[1] / max(sums.n_rows - 1 - determined.sum(), 1), 1e-6)
        return self.ridges()


def _left_out(basis: Basis, coded: Coded, targets: Array, weights: Array, solved: tuple[Array, Array]) -> Array:
    """Return the output for each of some rows of a least-squares problem, if that row had been left out of it."""
    coefficients, inverse, out = solved[0], solved[1].astype(np.float32), np.empty(targets.shape)
    for band, features in basis.bands(coded):
        leverages = weights[band] * np.square(features @ inverse.T).sum(axis=1, keepdims=True)
        out[band] = targets[band] - (targets[band] - features @ coefficients) / np.maximum(1 - leverages, 1e-3)
    return out


def fit_additive(
    coded: Coded, targets: Array, folds: Sequence[Array], *, logistic: bool = False
) -> tuple[Additive, Array]:
    """Fit standardised targets, or one column of zeros and ones. Return the model and its leave-one-out outputs.

    Where the variances are many for the rows, the outputs for each of the `folds` use variances found without it.
    """
    basis, (n_rows, n_outputs) = Basis.of(coded), targets.shape
    layout, steps = basis.blocks(coded), _NEWTON_STEPS if logistic else 1
    variances, response, weights = _Variances(*layout, n_outputs, logistic), targets, np.ones((n_rows, 1))
    outputs = 2 * targets - 1 + special.logit(targets.mean()) / 2 if logistic else targets
    for _ in range(steps):
        if logistic:
            response, weights = _working_response(targets, outputs)
        sums = _Sums.of(basis, coded, response, weights)
        solved = sums.solved(variances.learn(sums, _UPDATES // steps))
        model = Additive(basis, solved[0], logistic)
        outputs = model.predict(coded)
    left_out = _left_out(basis, coded, response, weights, solved)
    for rows in folds if _ROWS_FOR_A_VARIANCE * len(layout[1]) > n_rows else ():
        rest = np.delete(np.arange(n_rows), rows)
        others = _Sums.of(basis, coded.rows(rest), response[rest], weights[rest])
        solved = sums.solved(_Variances(*layout, n_outputs, logistic).learn(others, _UPDATES))
        left_out[rows] = _left_out(basis, coded.rows(rows), response[rows], weights[rows], solved)
    return model, left_out
