"""Cheap checks of a fitted model, from how well it predicts each training row when that row is left out.

Each check is meant to stay silent on an ordinary good fit of real data, whose errors are never quite Gaussian. So a
finding must be both beyond chance and large enough to matter.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import special, stats
from scipy.spatial import KDTree

from widekern._errors import FitWarning
from widekern._types import Array
from widekern.gram import tiles

FEWEST_ROWS = 15
"""With fewer rows than this, the figures are reported but nothing can be concluded from them."""

_NORMAL_95 = float(special.ndtri(0.975))
_MEDIAN_SIZE = float(special.ndtri(0.75))  # of a standard normal number
_POOR_COVERAGE, _POOR_COVERAGE_OF_STATED_ERRORS, _COVERAGE_CHANCE = 0.85, 0.9, 1e-3
_CORRELATED, _CORRELATION_SIGMAS, _NOTICEABLE_SHARE = 0.25, 4.0, 1e-3
_OUTLIER_RATIO, _OUTLIER_SPREADS, _OUTLIER_SHARE = 7.0, 1.5, 1 / 3
_SKEWED, _HEAVY_TAILS, _GOOD_SKILL = 2.0, 5.0, 0.9
_NAMED_ROWS = 5
_FEWEST_QUERIES, _MOST_QUERIES = 256, 400  # for neighbours; wide rows get the fewest
_NUMBERS_AT_A_TIME = 2**14
_TREE_INPUTS, _TREE_ROWS = 3, 20_000  # with so few inputs and so many rows, a tree finds neighbours far sooner


class LeftOutErrors(NamedTuple):
    """One output's errors at some training rows, each predicted from all the others."""

    rows: Array
    """The positions of those rows among the training rows."""
    errors: Array
    stds: Array | None = None
    """The standard deviation that the model expects of each error, if it has error bars."""

    def standardised(self) -> Array:
        """Return the errors in units of their standard deviations, where there are any."""
        return self.errors if self.stds is None else self.errors / self.stds


class Remedies(NamedTuple):
    """What the user of a particular model can do about each finding, in whole sentences."""

    missed_structure: str
    narrow_intervals: str = ""
    skewed_target: str = "Fit its logarithm, np.log(y), instead."


class Findings(NamedTuple):
    """The figures for a model's report, and the warnings that they call for."""

    figures: dict[str, float]
    warnings: list[FitWarning]


def fit_warning(
    template: str, rows: Iterable[int] = (), remedies: Remedies | None = None, row_numbers: Array | None = None
) -> FitWarning:
    """Make a warning from a message that may hold the placeholder {rows}, and one for each field of `Remedies`.

    The rows are named by their positions in y, or by their entries in `row_numbers`.
    """
    positions, remedies = tuple(map(int, rows)), remedies or Remedies("")
    names = [str(row if row_numbers is None else row_numbers[row]) for row in positions[:_NAMED_ROWS]]
    if len(positions) > _NAMED_ROWS:
        names.append(f"{len(positions) - _NAMED_ROWS} more")
    listed = f"rows {', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else f"row {''.join(names)}"
    if row_numbers is None:
        listed += " (counting from 0)"
    warning = FitWarning(template.format(rows=listed, **remedies._asdict()).strip())
    warning.template, warning.rows, warning.remedies = template, positions, tuple(remedies)
    return warning


def reworded(
    warning: FitWarning,
    row_numbers: Array,
    log_remedy: str,
    structure_remedy: str | None = None,
    scatter_remedy: str | None = None,
) -> FitWarning:
    """Return the same warning for a caller that has its own row numbers, and its own remedies where they are given."""
    if not warning.template:
        return warning
    own = Remedies(*warning.remedies)
    remedies = Remedies(structure_remedy or own.missed_structure, scatter_remedy or own.narrow_intervals, log_remedy)
    return fit_warning(warning.template, warning.rows, remedies, row_numbers)


def nearest_neighbours(X: Array, candidates: Array | None = None) -> tuple[Array, Array]:
    """Pick some rows of X, and return them with the nearest other row to each, among the `candidates` if given.

    Features count in units of their spread. A wide X is read a band at a time, since it may be a large mapped file.
    """
    candidates = np.arange(len(X)) if candidates is None else candidates
    count = np.clip(_NUMBERS_AT_A_TIME // X[0].size, _FEWEST_QUERIES, _MOST_QUERIES)
    queries = np.sort(np.random.default_rng(0).permutation(candidates)[:count])
    points = X[queries].reshape(len(queries), -1).astype(np.float64)
    centre, varies = points.mean(axis=0), np.ptp(points, axis=0) > 0
    points -= centre
    spread = np.where(varies, np.sqrt(np.einsum("ij,ij->j", points, points)), np.inf)
    points /= spread
    if points.shape[1] <= _TREE_INPUTS and len(candidates) > _TREE_ROWS:
        scaled = (X[candidates].reshape(len(candidates), -1) - centre) / spread
        first, second = candidates[KDTree(scaled, balanced_tree=False, compact_nodes=False).query(points, 2)[1].T]
        return queries, np.where(first == queries, second, first)
    nearest, least = queries.copy(), np.full(len(queries), np.inf)
    for band in tiles.split_rows(len(candidates), max(points.shape), _NUMBERS_AT_A_TIME):
        rows = candidates[band]
        others = (X[rows].reshape(len(rows), -1) - centre) / spread
        distances = np.einsum("ij,ij->i", others, others) - points @ (2 * others.T)  # each less a constant of its query
        distances[queries[:, None] == rows] = np.inf
        best, closest = distances.argmin(axis=1), distances.min(axis=1)
        nearest, least = np.where(closest < least, rows[best], nearest), np.minimum(closest, least)
    return queries, nearest


def neighbour_correlation(residuals: Array, neighbours: tuple[Array, Array]) -> tuple[float, int]:
    """Return the rank correlation between the residuals of neighbouring rows, and the number of distinct pairs.

    Leave-one-out residuals of a sound fit are uncorrelated or opposed, since each row pulls on its neighbour's
    prediction. If they agree, the fit has smoothed over something that neighbours share.
    """
    pairs = np.unique(np.sort(np.column_stack(neighbours), axis=1), axis=0)
    rows, places = np.unique(pairs, return_inverse=True)
    ranks = stats.rankdata(residuals[rows]) - (len(rows) + 1) / 2
    first, second = ranks[places.reshape(pairs.shape)].T
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) or 1.0)), len(pairs)


def _outliers(y: Array, sample: LeftOutErrors, suspects: LeftOutErrors) -> tuple[Array, float]:
    """Return the rows whose errors are gross, the worst first, and their share of the squared error of all rows.

    An error is gross if it dwarfs the usual ones, and is also large beside the spread of the other targets.
    """
    sizes = np.abs(suspects.standardised())
    stands_out = sizes > _OUTLIER_RATIO * np.median(np.abs(sample.standardised())) / _MEDIAN_SIZE
    usual, targets = np.delete(y, suspects.rows[stands_out]), y[suspects.rows]
    centre, reach = np.median(usual), np.abs(usual - np.median(usual)).max()
    # An outlier also spoils the predictions of its neighbours, whose own targets are as usual.
    is_bystander = (np.abs(targets - centre) <= 2 * reach) & (np.abs(targets - suspects.errors - centre) > reach)
    gross = np.flatnonzero(stands_out & ~is_bystander & (np.abs(suspects.errors) > _OUTLIER_SPREADS * usual.std()))
    rows, squares = suspects.rows[gross[np.argsort(-sizes[gross])]], np.sum(suspects.errors[gross] ** 2)
    others = (len(y) - len(rows)) * np.mean(sample.errors[~np.isin(sample.rows, rows)] ** 2)
    return rows, float(squares / (squares + others or 1.0))


def _suits_logarithms(y: Array) -> bool:
    """Tell whether the targets are positive and very skewed, while their logarithms are not."""
    return bool(y.min() > 0 and _moment(y, 3) > _SKEWED and abs(_moment(np.log(y), 3)) < _SKEWED / 2)


def _lacks_skill(skill: float, n: int) -> bool:
    """Tell whether the skill is negligible, or no more than hyperparameters fitted to n rows of noise can show."""
    return skill < np.clip(8 / n, 0.02, 0.1)


def _misses_structure(correlation: float, n_pairs: int, skill: float) -> bool:
    """Tell whether neighbours' errors agree beyond chance, and what they share is a noticeable part of the target."""
    is_correlated = correlation > max(_CORRELATED, _CORRELATION_SIGMAS / math.sqrt(n_pairs))
    return is_correlated and correlation * (1 - skill) > _NOTICEABLE_SHARE


def _undercovers(inside: int, count: int, least_share: float) -> bool:
    return inside < least_share * count and stats.binom.cdf(inside, count, 0.95) < _COVERAGE_CHANCE


def _moment(values: Array, order: int) -> float:
    return float(np.mean(((values - values.mean()) / (values.std() or 1.0)) ** order))


def check_regression(
    y: Array,
    sample: LeftOutErrors,
    remedies: Remedies,
    *,
    suspects: LeftOutErrors | None = None,
    correlation: tuple[float, int] | None = None,
    stated_errors: bool = False,
    gaussian: bool = True,
) -> Findings:
    """Check the fit of one output, which must not be constant. There is at most one warning, for the likeliest cause.

    Parameters
    ----------
    y : array of shape (n,)
        All the training targets.
    sample : LeftOutErrors
        The errors at all rows, or at a uniform sample of them.
    remedies : Remedies
        The model's own advice.
    suspects : LeftOutErrors, optional
        The errors at the rows that are most likely to be outliers, if the sample might miss them.
    correlation : pair of float and int, optional
        The result of `neighbour_correlation`, if the rows have inputs.
    stated_errors : bool
        Whether the measurements came with errors. Those should cover more exactly than a fitted noise does, and may
        be so large that a sound fit does not beat the mean.
    gaussian : bool
        Whether the model takes its errors as Gaussian and alike. If not, outliers and skew are no fault.
    """
    unit = float(np.abs(y).max())  # squares of extreme targets would leave the range
    y = y / unit
    sample, suspects = (
        LeftOutErrors(part.rows, part.errors / unit, None if part.stds is None else part.stds / unit)
        for part in (sample, suspects or sample)
    )
    n, count = len(y), len(sample.rows)
    squared_error = float(np.mean(sample.errors**2))
    of_the_mean = np.mean((y[sample.rows] - y.mean()) ** 2) * (n / (n - 1)) ** 2  # with each row left out of it too
    skill = float(1 - squared_error / (of_the_mean or y.var()))
    figures = {"loo_rmse": unit * math.sqrt(squared_error), "loo_skill": skill}
    inside = count if sample.stds is None else int(np.sum(np.abs(sample.standardised()) <= _NORMAL_95))
    if sample.stds is not None and gaussian:
        figures["loo_coverage"] = inside / count
    if correlation is not None:
        figures["neighbour_correlation"] = correlation[0]
    if count < FEWEST_ROWS:
        return Findings(figures, [])
    outliers, share = _outliers(y, sample, suspects)
    figures["n_outliers"] = len(outliers)

    poorly_tailed = skill < _GOOD_SKILL and _moment(sample.standardised(), 4) > _HEAVY_TAILS
    if gaussian and _suits_logarithms(y) and (share > _OUTLIER_SHARE or poorly_tailed or _lacks_skill(skill, n)):
        found = fit_warning(
            "the target is positive and very skewed, so that its largest values, in {rows}, dominate the fit. "
            "{skewed_target}",
            rows=np.argsort(-y)[:3],
            remedies=remedies,
        )
    elif gaussian and share > _OUTLIER_SHARE:
        found = fit_warning(
            f"the target in {{rows}} is far from what the other rows predict. That makes {share:.0%} of the squared "
            "error, and distorts the fit and its error bars. Correct any such value that is a mistake, or leave its "
            'row out. If such values are real, a Gaussian process with `likelihood="student-t"` withstands them.',
            rows=outliers,
        )
    elif correlation is not None and _misses_structure(*correlation, skill):
        found = fit_warning(
            f"the fit misses structure in the data: the errors at neighbouring rows agree, with a correlation of "
            f"{correlation[0]:.2f}. {{missed_structure}}",
            remedies=remedies,
        )
    elif gaussian and _undercovers(inside, count, _POOR_COVERAGE_OF_STATED_ERRORS if stated_errors else _POOR_COVERAGE):
        found = fit_warning(
            f"the error bars are too narrow: when each training row is left out, only {inside / count:.0%} of them lie "
            f"inside their 95% intervals. {{narrow_intervals}}",
            remedies=remedies,
        )
    elif _lacks_skill(skill, n) and gaussian and not stated_errors:
        found = _no_skill("the mean of the target", remedies)
    else:
        return Findings(figures, [])
    return Findings(figures, [found])


def check_classification(probabilities: Array, labels: Array, remedies: Remedies) -> Findings:
    """Check the leave-one-out class probabilities of some rows against those rows' labels."""
    frequencies = np.bincount(labels) / len(labels)
    loss = -np.mean(np.log(np.maximum(probabilities[np.arange(len(labels)), labels], np.finfo(float).tiny)))
    skill = float(1 - loss / (special.entr(frequencies).sum() or 1.0))
    figures = {"loo_error": float(np.mean(probabilities.argmax(axis=1) != labels)), "loo_skill": skill}
    is_poor = len(labels) >= FEWEST_ROWS and _lacks_skill(skill, len(labels))
    return Findings(figures, [_no_skill("the frequencies of the classes", remedies)] if is_poor else [])


def _no_skill(baseline: str, remedies: Remedies) -> FitWarning:
    return fit_warning(
        f"when each training row is left out, the model predicts it no better than {baseline} would. Either the inputs "
        f"say nothing about the target, or the model cannot follow them. {{missed_structure}}",
        remedies=remedies,
    )
