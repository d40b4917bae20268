"""Checking a ridge model by the leave-one-out residuals that choosing its ridge left behind."""

import numpy as np

from widekern._types import Array
from widekern.models import diagnostics
from widekern.models.diagnostics import Findings, LeftOutErrors, Remedies
from widekern.models.ridge_choice import Examples

_MOST_OUTPUTS = 10
_REMEDIES = Remedies(
    "Ridge regression does not tune its kernel: bring the inputs to comparable scales, try a shorter length scale, or "
    "let a Gaussian process learn the scales (GPRegressor)."
)


def check_left_out(X: Array | None, y: Array, examples: Examples, residuals: Array, *, classifies: bool) -> Findings:
    """Return figures for the report, and at most one warning. `residuals` has a row for each distinct example.

    X is None for a precomputed kernel. Of several outputs, the one with a warning or the least skill is reported.
    """
    rows, weights = examples.copies.first[examples.groups], examples.copies.totals(examples.weights)[examples.groups]
    if classifies:
        wrong = _best_class(y[rows] - residuals) != _best_class(y[rows])
        return Findings({"loo_error": float(np.average(wrong, weights=weights))}, [])
    if np.ptp(examples.weights) > 0 or examples.counts.max() > 1:  # the checks take all residuals to count alike
        return Findings({}, [])
    neighbours = None if X is None else diagnostics.nearest_neighbours(X, rows)
    by_row, found = residuals[examples.copies.group], []
    for output in np.flatnonzero(np.ptp(y, axis=0))[:_MOST_OUTPUTS]:
        correlation = None if neighbours is None else diagnostics.neighbour_correlation(by_row[:, output], neighbours)
        errors = LeftOutErrors(rows, residuals[:, output])
        found.append(diagnostics.check_regression(y[:, output], errors, _REMEDIES, correlation=correlation))
    return min(found, key=lambda one: (not one.warnings, one.figures["loo_skill"]), default=Findings({}, []))


def _best_class(scores: Array) -> Array:
    return scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(axis=1)
