"""Noticing that a deep network's kernel no longer tells inputs apart."""

import warnings

import numpy as np

from widekern._types import Array

SAMPLE = 8
_ROUNDINGS = 32
_DIFFERENT = 1e-2


def sample_rows(n: int) -> Array:
    return np.linspace(0, n - 1, min(n, SAMPLE)).astype(int)


def _correlations(gram: Array) -> Array:
    size = np.sqrt(np.diagonal(gram).astype(np.float64))
    return (gram / size / size[:, None])[np.triu_indices(len(gram), 1)]


def warn_if_constant(X: Array, gram: Array) -> None:
    """Warn if inputs at different angles all have one correlation, to within the Gram matrix's rounding."""
    rows = np.unique(X.reshape(len(X), -1).astype(np.float64), axis=0, return_index=True)
    keep = rows[1][rows[0].any(axis=1) & (np.diagonal(gram)[rows[1]] > 0)]
    vectors = X[keep].reshape(len(keep), X[0].size).astype(np.float64)
    before, after = _correlations(vectors @ vectors.T), _correlations(gram[np.ix_(keep, keep)])
    if len(keep) == 2:  # one pair can only be compared with the diagonal
        before, after = np.append(before, 1), np.append(after, 1)
    if len(keep) > 1 and np.ptp(before) > _DIFFERENT and np.ptp(after) < _ROUNDINGS * np.finfo(gram.dtype).eps:
        warnings.warn(
            f"this kernel is numerically constant in {gram.dtype}: all inputs have the correlation {after[0]:.3g}. Use "
            "fewer layers, or variances nearer the critical line (see widekern.analysis.signal_propagation).",
            RuntimeWarning,
            stacklevel=3,
        )
