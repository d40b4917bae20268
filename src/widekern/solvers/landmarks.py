"""Choosing the rows in whose span a kernel is approximated."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from widekern._progress import track
from widekern._types import Array
from widekern.gram.resources import Resources
from widekern.kernels import Kernel
from widekern.solvers.factor import solve_lower
from widekern.solvers.problem import Problem, cross_job

POOL = 4
"""The number of candidates for each landmark."""
NEGLIGIBLE_TRACE = 1e-3
"""If landmarks miss less than this share of the kernel's trace, they are not to blame for a poor fit."""

_ROUNDS, _SMALLEST_ROUND = 12, 8
_NEGLIGIBLE = 1e-8  # share of a row's variance; a landmark that adds less would magnify rounding errors


class Basis(NamedTuple):
    """Features root^-1 k(landmarks, x), whose inner products are Nystrom's approximation of the kernel."""

    kernel: Kernel
    landmarks: Array
    root: Array
    """The Cholesky factor of the landmarks' Gram matrix."""

    def features(self, X: Array, resources: Resources) -> Array:
        """Return a row of features for each row of X."""
        cross = cross_job(self.kernel, X, self.landmarks, np.float64, resources).matrix()
        return solve_lower(self.root, cross.T).T


class Choice(NamedTuple):
    """The landmarks, and the candidates among which they were chosen."""

    basis: Basis
    rows: Array
    """The landmarks' positions among all rows."""
    pool: Array
    """The positions of the candidates, a uniform sample."""
    features: Array
    """The features of the candidates."""
    unexplained: float
    """The share of the kernel's trace that the features miss, estimated on the candidates."""


def multiplicities(sample: Array, landmarks: Array, n: int) -> Array:
    """Count the rows that each of a sample stands for. A landmark is not typical, so it stands only for itself."""
    return np.where(np.isin(sample, landmarks), 1.0, (n - len(landmarks)) / max(len(sample) - len(landmarks), 1))


def choose(problem: Problem, diagonal: Array, count: int) -> Choice:
    """Choose landmarks by randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber 2022), on a sample of the rows.

    Rows are drawn in proportion to the variance that the landmarks so far leave them, which covers sparse regions
    without chasing outliers. There are fewer than `count` if nothing is left to explain.
    """
    generator, n = np.random.default_rng(0), len(diagonal)
    pool = np.sort(generator.choice(n, min(n, POOL * count), replace=False))
    X = np.ascontiguousarray(problem.X[pool], np.float64)
    variances = diagonal[pool]
    left = variances.copy()  # what the features so far leave unexplained
    features = np.zeros((len(pool), count), order="F")
    chosen = np.zeros(0, int)
    round_size = max(-(-count // _ROUNDS), _SMALLEST_ROUND)
    with track("Choosing landmarks") as update:
        while len(chosen) < count and len(open_rows := np.flatnonzero(left > _NEGLIGIBLE * variances)):
            waiting_times = generator.exponential(size=len(open_rows)) / left[open_rows]
            drawn = open_rows[np.argsort(waiting_times)[: min(round_size, count - len(chosen))]]
            known = features[:, : len(chosen)]
            block = cross_job(problem.kernel, X, X[drawn], np.float64, problem.resources).matrix()
            block -= known @ known[drawn].T
            scale = np.sqrt(variances[drawn])
            corner, order, rank, _ = lapack.dpstrf(block[drawn] / np.outer(scale, scale), tol=_NEGLIGIBLE, lower=True)
            if rank:
                kept = order[:rank] - 1
                new = solve_lower(np.tril(corner[:rank, :rank]) * scale[kept, None], block[:, kept].T).T
                features[:, len(chosen) : len(chosen) + rank] = new
                chosen = np.append(chosen, drawn[kept])
                left -= np.einsum("ij,ij->i", new, new)
            left[drawn] = 0
            update(len(chosen) / count)
    if len(chosen):
        features = features[:, : len(chosen)]
        root = np.tril(features[chosen])
    else:  # the kernel is zero on every candidate
        chosen, features, root = np.zeros(1, int), features[:, :1], np.ones((1, 1))
    counts = multiplicities(pool, pool[chosen], n)
    unexplained = float(counts @ np.maximum(left, 0) / (counts @ variances or 1.0))
    return Choice(Basis(problem.kernel, X[chosen], root), pool[chosen], pool, features, unexplained)
