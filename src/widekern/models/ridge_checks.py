"""Checking a ridge model by the residuals that its fit left behind."""

import numpy as np

from widekern._types import Array
from widekern.models import diagnostics
from widekern.models.diagnostics import Findings, LeftOutErrors, Remedies
from widekern.models.ridge_choice import Examples
from widekern.models.ridge_fit import RidgeFit
from widekern.solvers.report import Report

_MOST_OUTPUTS = 10
_STANDARD_ERRORS = 3  # by which the agreement of neighbours must exceed chance
_TOLERATED, _TOLERATED_FOR_CLASSES = 0.02, 0.2  # a classifier needs only the order of its outputs to be right
_REMEDIES = Remedies(
    "Ridge regression does not tune its kernel: bring the inputs to comparable scales, try a shorter length scale, or "
    "let a Gaussian process learn the scales (GPRegressor)."
)


def check_fit(X: Array, y: Array, examples: Examples, fit: RidgeFit, *, classifies: bool) -> Findings:
    """Return figures for the report, and at most one warning. X may be a precomputed matrix, with a row for each y."""
    if fit.residuals is not None:
        return _check_rank(X, examples, fit.residuals, fit.report, classifies)
    if fit.left_out_residuals is not None:
        return _check_left_out(X, y, examples, fit.left_out_residuals, classifies)
    return Findings({}, [])


def _missed_signal(targets: Array, residuals: Array, neighbours: tuple[Array, Array]) -> float:
    """Estimate the share of the targets' variance that a fit missed, or return 0 if chance could explain it.

    What a fit leaves over should be noise, so the covariance of neighbouring rows' residuals is missed signal.
    """
    size = float(np.abs(targets).max()) or 1.0  # squares of extreme targets would leave the range
    products = np.sum((residuals[neighbours[0]] / size) * (residuals[neighbours[1]] / size), axis=1)
    variance = float(np.var(targets / size, axis=0).sum())
    if not variance or products.sum() <= _STANDARD_ERRORS * np.linalg.norm(products):
        return 0.0
    return min(float(products.mean()) / variance, 1.0)


def _check_rank(X: Array, examples: Examples, residuals: Array, report: Report, classifies: bool) -> Findings:
    """Warn if a low-rank fit has left much signal in its residuals."""
    neighbours = diagnostics.nearest_neighbours(X, examples.copies.first[examples.groups])
    missed = _missed_signal(examples.targets, residuals, neighbours)
    if missed <= (_TOLERATED_FOR_CLASSES if classifies else _TOLERATED):
        return Findings({"missed_signal": missed}, [])
    warning = diagnostics.fit_warning(
        f"{report.n_landmarks:,} landmarks are too few for these data: they miss {report.unexplained:.1%} of the "
        f"kernel's trace, and the fit misses structure worth {missed:.0%} of the variance of the targets. "
        'Raise `n_landmarks`, or use the whole kernel with `solver="iterative"`.'
    )
    return Findings({"missed_signal": missed}, [warning])


def _check_left_out(X: Array, y: Array, examples: Examples, residuals: Array, classifies: bool) -> Findings:
    """Check the leave-one-out residuals of the distinct examples. Of several outputs, the worst is reported."""
    rows, weights = examples.copies.first[examples.groups], examples.copies.totals(examples.weights)[examples.groups]
    if classifies:
        wrong = _best_class(y[rows] - residuals) != _best_class(y[rows])
        return Findings({"loo_error": float(np.average(wrong, weights=weights))}, [])
    if np.ptp(examples.weights) > 0 or examples.counts.max() > 1:  # the checks take all residuals to count alike
        return _check_weighted(y, rows, weights, residuals)
    neighbours = diagnostics.nearest_neighbours(X, rows)
    by_row, found = residuals[examples.copies.group], []
    for output in np.flatnonzero(np.ptp(y, axis=0))[:_MOST_OUTPUTS]:
        correlation = diagnostics.neighbour_correlation(by_row[:, output], neighbours)
        # Skewed noise makes the ranks of neighbours' errors agree, although their sizes show that nothing is missed.
        is_missing = _missed_signal(y[:, [output]], by_row[:, [output]], neighbours) > 0
        findings = diagnostics.check_regression(
            y[:, output],
            LeftOutErrors(rows, residuals[:, output]),
            _REMEDIES,
            correlation=correlation if is_missing else None,
        )
        findings.figures["neighbour_correlation"] = correlation[0]
        found.append(findings)
    return min(found, key=lambda one: (not one.warnings, one.figures["loo_skill"]), default=Findings({}, []))


def _check_weighted(y: Array, rows: Array, weights: Array, residuals: Array) -> Findings:
    """Look only for targets that dominate a weighted fit. A row of little weight is allowed a large error."""
    errors = residuals * np.sqrt(np.minimum(weights / np.median(weights), 1))[:, None]
    targets = y[rows]
    for output in np.flatnonzero(np.ptp(targets, axis=0))[:_MOST_OUTPUTS]:
        left_out = LeftOutErrors(np.arange(len(rows)), errors[:, output])
        for warning in diagnostics.check_regression(targets[:, output], left_out, _REMEDIES).warnings:
            if warning.rows:
                return Findings({}, [diagnostics.fit_warning(warning.template, rows[list(warning.rows)], _REMEDIES)])
    return Findings({}, [])


def _best_class(scores: Array) -> Array:
    return scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(axis=1)
