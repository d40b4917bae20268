"""Checking a Gaussian process after its fit."""

from collections.abc import Collection

import numpy as np

from widekern._errors import FitWarning
from widekern._types import Array
from widekern.models import diagnostics
from widekern.models.copies import Copies
from widekern.models.diagnostics import Findings, LeftOutErrors, Remedies
from widekern.models.gp.designs.design import GAUSSIAN, Design
from widekern.models.gp.likelihoods.gaussian import NOISE
from widekern.models.gp.observations import Observations
from widekern.models.gp.protocols import Solution
from widekern.solvers.landmarks import NEGLIGIBLE_TRACE

_ALL_ROWS = 1200  # up to here, leaving out every row costs less than one step of the search
_SAMPLED_ROWS, _SUSPECTS = 400, 32
_CHECKED_OUTPUTS = 20
_TWIN_DISTANCE = 0.03  # of the usual spacing of rows
_TWIN_TARGETS, _POOR_PREDICTION = 2e-3, 0.05  # of the spread of y
_MANY_TWINS = 0.1


def remedies_for(solution: Solution, fitted: Collection[str], *, kernel_was_given: bool) -> Remedies:
    """Return the advice that suits how the model was set up, and which of its hyperparameters were fitted."""
    if solution.report.get("unexplained", 0) > NEGLIGIBLE_TRACE:
        structure = (
            f"The landmarks miss {solution.report.unexplained:.1%} of the kernel's trace: raise `n_landmarks`, or use "
            '`solver="iterative"`.'
        )
    elif not any(name.startswith("kernel__") for name in fitted):
        structure = "The kernel's hyperparameters were not fitted: let the fit choose them."
    elif kernel_was_given:
        structure = "Add a term to the kernel for what it misses, such as 1.0 * Matern(), or leave out `kernel`."
    else:
        structure = "Try inputs that show the pattern directly, such as the phase of a cycle, or more rows."
    if NOISE in fitted:
        return Remedies(structure, structure)
    if solution.posterior.process.data.observations.has_errors:
        excess = "The data scatter more than their errors allow: to fit the excess, set noise_variance to a number."
        return Remedies(structure, excess)
    return Remedies(structure, "The noise was not fitted: let the fit choose it.")


def check_fit(
    solution: Solution, design: Design, copies: Copies | None, remedies: Remedies, fitted: Collection[str]
) -> Findings:
    """Check a regression, and return the findings for its worst output.

    `copies` groups the training rows. It is None if the measurements are not one for each row. `fitted` names
    the hyperparameters that were fitted.
    """
    process = solution.posterior.process
    data, X, merged = process.data, design.X, design.merged is not None
    if design.layout.n_tags and data.operator is None:  # its measurements are of different kinds, in different units
        return Findings({}, [])
    y, coefficients = design.observations.columns, solution.coefficients[data.measured]
    if design.merged is not None:
        y = y[design.merged.first]
    outputs = np.flatnonzero(np.ptp(y, axis=0) > 0)[:_CHECKED_OUTPUTS]
    if not len(outputs):
        return Findings({}, [])

    sample = rows = np.arange(len(y))
    if len(y) > _ALL_ROWS:  # a row's coefficient is its leave-one-out error over that error's variance
        sample = np.random.default_rng(0).permutation(len(y))[:_SAMPLED_ROWS]
        rows = np.union1d(sample, np.argsort(-np.abs(coefficients[:, outputs]).max(axis=1))[:_SUSPECTS])
    errors, variances = solution.leave_one_out(rows)
    stds, in_sample = np.sqrt(np.maximum(variances, np.finfo(float).tiny)), np.isin(rows, sample)
    neighbours = None if copies is None else diagnostics.nearest_neighbours(X, copies.first)
    if copies is not None and merged:  # the coefficients are looked up by the user's rows
        coefficients = coefficients[copies.group]

    def check(output: int) -> Findings:
        return diagnostics.check_regression(
            y[:, output],
            LeftOutErrors(rows[in_sample], errors[in_sample, output], stds[in_sample, output]),
            remedies,
            suspects=LeftOutErrors(rows, errors[:, output], stds[:, output]),
            correlation=neighbours and diagnostics.neighbour_correlation(coefficients[:, output], neighbours),
            stated_errors=data.observations.has_errors,
            gaussian=design.likelihood_name == GAUSSIAN,
        )

    figures, found = max(map(check, outputs), key=lambda one: (len(one.warnings), -one.figures["loo_skill"]))
    if not np.any(process.parameters.get(NOISE)):
        found = _zero_errors(data.observations) or found
    if neighbours is not None and not merged and not design.observations.has_errors and NOISE in fitted:
        found = _near_copies(X, y[:, outputs[0]], neighbours, LeftOutErrors(rows, errors[:, outputs[0]])) or found
    if copies is not None and copies.count:
        figures |= {"n_copies": copies.count, "copies_merged": merged}
        if merged:
            found = [diagnostics.fit_warning(one.template, copies.first[list(one.rows)], remedies) for one in found]
    return Findings(figures, found)


def _near_copies(X: Array, y: Array, neighbours: tuple[Array, Array], left_out: LeftOutErrors) -> list[FitWarning]:
    """Warn if many rows equal another to within rounding, and so have convinced the fit that there is no noise.

    Data that really have no noise may have close pairs too, but their other rows are then predicted well.
    """
    own, other = (X[rows].reshape(len(rows), -1).astype(np.float64) for rows in neighbours)
    spacing = own.std(axis=0) * len(X) ** (-1 / own.shape[1])
    is_twin = np.all(np.abs(own - other) <= _TWIN_DISTANCE * spacing, axis=1)
    is_twin &= np.abs(y[neighbours[0]] - y[neighbours[1]]) <= _TWIN_TARGETS * y.std()
    others = left_out.errors[np.isin(left_out.rows, neighbours[0][~is_twin])]
    if len(y) < diagnostics.FEWEST_ROWS or is_twin.mean() < _MANY_TWINS or len(np.unique(y)) < len(y) / 4:
        return []
    if len(others) >= diagnostics.FEWEST_ROWS and np.median(np.abs(others)) < _POOR_PREDICTION * y.std():
        return []
    message = (
        f"about {is_twin.mean():.0%} of the rows, such as {{rows}}, equal another row to within rounding. Such copies "
        "make the fit take the noise for signal. Remove them, or round the inputs and the target so that they match."
    )
    return [diagnostics.fit_warning(message, neighbours[0][is_twin][:2])]


def _zero_errors(observations: Observations) -> list[FitWarning]:
    """Warn if some measurements have an error of zero while others do not, as the square root of a count gives."""
    if observations.y_std is None or observations.covariance is not None or not observations.y_std.any():
        return []
    exact = np.flatnonzero((observations.y_std.reshape(len(observations.y), -1) == 0).any(axis=1))
    message = (
        "the stated error is zero in {rows}, which pins the curve to the target there with no uncertainty. "
        "Give every row an error above zero: for a count n, use sqrt(n + 1) rather than sqrt(n)."
    )
    return [diagnostics.fit_warning(message, exact)] if len(exact) else []
