"""How a fit ended."""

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
