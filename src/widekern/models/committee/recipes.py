"""Which members a committee has, and how much work goes into each."""

from typing import NamedTuple

ADDITIVE, NETWORK = "additive", "network"


class Recipe(NamedTuple):
    """How one member's kernel is learned."""

    name: str
    smoothness: float | None
    """That of a Matern kernel on scores. None is the L1 Laplace kernel on ranks."""
    bend: float
    """The prior's spread of the smooth part of each warp's log slope."""
    roughness: float = 0.0
    """The prior's spread of the part of the log slope that differs from one interval to the next."""
    mixing: float = 0.0
    """The prior's spread of each entry by which the metric differs from the identity."""
    by_evidence: bool = False
    """Whether the marginal likelihood is maximised. Otherwise the leave-one-out error is minimised."""
    after_additive: bool = False
    """Whether the member fits what the additive model leaves over."""
    compresses: bool = False
    """Whether the member fits a skewed target with its tail shortened."""
    lends_to_network: bool = False
    """Whether a network's kernel on this member's learned features is a further member."""

    @property
    def by_rank(self) -> bool:
        """Whether the kernel is the L1 Laplace kernel on ranks."""
        return self.smoothness is None


SMOOTH = Recipe("matern", 1.5, bend=0.6, by_evidence=True)
"""This member is in every committee. Its posterior variance tells how far a row is from the training rows."""
_TREES = Recipe("laplacian", None, bend=1.0, roughness=0.5)
_METRIC = Recipe("metric", 0.5, bend=0.4, mixing=0.2, compresses=True, lends_to_network=True)
_AFTER = Recipe("additive + laplacian", None, bend=0.7, roughness=0.2, after_additive=True)


class Effort(NamedTuple):
    """How much work a fit may do."""

    recipes: tuple[Recipe, ...]
    steps: int
    batch_rows: int
    cell_rows: int
    """The most rows of one factorisation. Larger tables are solved in overlapping cells of this size."""
    checked_rows: int
    """Up to three copies of a member each learn without a third of the rows, until this many have been left out."""

    def batch_size(self, n_rows: int) -> int:
        """Return the rows of a batch. A small table gains nothing from the largest ones."""
        return min(max(n_rows // 6, 2 * self.batch_rows // 3), self.batch_rows, n_rows)


EFFORTS = {
    "quick": Effort((SMOOTH, _TREES), steps=50, batch_rows=256, cell_rows=1024, checked_rows=400),
    "default": Effort((SMOOTH, _TREES, _METRIC, _AFTER), steps=100, batch_rows=384, cell_rows=1536, checked_rows=1000),
    "best": Effort((SMOOTH, _TREES, _METRIC, _AFTER), steps=200, batch_rows=640, cell_rows=3072, checked_rows=20_000),
}
