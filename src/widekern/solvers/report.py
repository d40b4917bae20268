"""How a fit ended."""

from __future__ import annotations

import warnings

from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch

EVERYTHING = "all results"


class Report(Bunch):
    """How a fit ended, as a dictionary whose entries are also attributes.

    Parameters
    ----------
    **kwargs : str, int or float
        The entries. Models add their own to those that are listed here.
    """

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
        """Record that the hyperparameters were fitted on only some of the rows.

        Parameters
        ----------
        rows : int
            The number of those rows.
        """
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
    ) -> Report:
        """Make the report of a fit that used the whole kernel.

        Parameters
        ----------
        solver : str
            The solver's name.
        dtype : str
            The precision in which the kernel matrix was held.
        converged : bool
            Whether the residual met the tolerance.
        residual : float
            The true relative residual, or a learner's own measure.
        iterations : int
            The number of iterations or passes.
        jitter : float, default=0.0
            What had to be added to the diagonal, relative to its mean.

        Returns
        -------
        Report
            A report with these entries, in which `exact` is true.
        """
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
    """Warn of a solve that missed its tolerance. `adjustable` says whether the model has `tol` and `max_iter`."""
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
