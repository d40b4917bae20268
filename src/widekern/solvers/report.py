"""How a fit ended."""

from sklearn.utils import Bunch


class Report(Bunch):
    """A dictionary whose entries are also attributes."""

    solver: str
    dtype: str
    """The precision in which the kernel matrix was held."""
    exact: bool
    """Whether the whole kernel matrix was used, rather than an approximation of it."""
    converged: bool
    residual: float
    """|y - (K + ridge) x| / |y| over all outputs, computed afresh from the answer."""
    iterations: int
    jitter: float
    """What had to be added to the diagonal to factorise the matrix, relative to the diagonal's mean."""
