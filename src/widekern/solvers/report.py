"""How a fit ended."""

import warnings

from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch

EVERYTHING = "all results"


class Report(Bunch):
    """A dictionary whose entries are also attributes."""

    solver: str
    dtype: str
    """The precision in which the kernel matrix was held."""
    exact: bool
    """Whether the whole kernel matrix was used, rather than an approximation of it."""
    converged: bool
    residual: float
    """|y - (K + ridge) x| / |y| over all outputs, computed afresh from the answer; or a learner's own measure."""
    iterations: int
    jitter: float
    """What had to be added to the diagonal to factorise the matrix, relative to the diagonal's mean."""
    approximate: str
    """Present whenever a result is approximate: it names those results, and further entries give their errors."""

    def note_search(self, rows: int) -> None:
        """Record that the hyperparameters were fitted on only this many rows."""
        others = self.get("approximate", "")
        named = others if others == EVERYTHING else ", ".join(filter(None, ["hyperparameters", others]))
        self.update(approximate=named, search_rows=rows)

    def note_approximation(self, **errors: float) -> None:
        """Record that the kernel itself was approximated.

        Parameters
        ----------
        **errors : float
            Further entries that describe the approximation.
        """
        self.update(exact=False, approximate=EVERYTHING, **errors)

    @classmethod
    def of(
        cls, solver: str, dtype: str, converged: bool, residual: float, iterations: int, jitter: float = 0.0
    ) -> "Report":
        """The report of a fit that used the whole kernel."""
        return cls(
            solver=solver,
            dtype=dtype,
            exact=True,
            converged=bool(converged),
            residual=residual,
            iterations=iterations,
            jitter=jitter,
        )


def warn_if_short(report: Report, tol: float, max_iter: int, *, adjustable: bool = True) -> None:
    """`adjustable` says whether the model has `tol` and `max_iter` as parameters."""
    if not report.converged:
        remedy = f"The matrix is too close to singular for {report.dtype}: regularise more"
        if adjustable:
            remedy = f"{'Raise max_iter' if report.iterations >= max_iter else remedy}, or loosen tol"
        warnings.warn(
            f"the {report.solver} solver stopped at a relative residual of {report.residual:.2g}, short of the "
            f"tolerance {tol:g}. {remedy}.",
            ConvergenceWarning,
            stacklevel=2,
        )
