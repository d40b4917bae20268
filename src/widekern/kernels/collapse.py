"""Noticing that a deep network's kernel no longer tells inputs apart."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from widekern._types import Array
from widekern.kernels.evaluation import checked_diag, kernel_tile
from widekern.kernels.rows import flat, floats

if TYPE_CHECKING:
    from widekern.kernels.base import Kernel

SAMPLE = 8
_ROUNDINGS = 32
_DIFFERENT = 1e-2


def sample_rows(n: int) -> Array:
    """Return the positions of a few rows, evenly spread among n."""
    return np.linspace(0, n - 1, min(n, SAMPLE)).astype(int)


def _holds_network(kernel: Kernel) -> bool:
    return kernel.is_network_limit or any(map(_holds_network, kernel.named_subkernels().values()))


def networks_within(kernel: Kernel, X: Array) -> Iterator[tuple[Kernel, Array]]:
    """Yield each network in a kernel with the inputs that it gets. A wrapper that hides those stands for its own."""
    if not _holds_network(kernel):
        return
    inputs = kernel.subkernel_inputs(X)
    if not inputs:
        yield kernel, X
    for name, rows in inputs.items():
        yield from networks_within(kernel.named_subkernels()[name], rows)


def warn_if_collapsed(kernel: Kernel, X: Array) -> None:
    """Warn if depth has made a network, anywhere inside the kernel, numerically constant on a sample of these rows."""
    if _holds_network(kernel):
        rows = X[sample_rows(len(X))].astype(np.float64)
        checked_diag(kernel, rows)
        for network, inputs in networks_within(kernel, rows):
            warn_if_constant(inputs, kernel_tile(network, inputs, inputs))


def inspect_gram(kernel: Kernel, X: Array, gram: Array) -> None:
    """Warn as `warn_if_collapsed` does, in the precision of a Gram matrix that has been computed already."""
    sample = sample_rows(len(X))
    for network, rows in networks_within(kernel, floats(X[sample])):
        own = gram[np.ix_(sample, sample)] if network is kernel else kernel_tile(network, rows, rows, gram.dtype)
        warn_if_constant(rows, own)


def _correlations(gram: Array) -> Array:
    size = np.sqrt(np.diagonal(gram).astype(np.float64))
    return (gram / size / size[:, None])[np.triu_indices(len(gram), 1)]


def warn_if_constant(X: Array, gram: Array) -> None:
    """Warn if inputs at different angles all have one correlation, to within the Gram matrix's rounding."""
    vectors, positions = np.unique(flat(X).astype(np.float64), axis=0, return_index=True)
    usable = vectors.any(axis=1) & (np.diagonal(gram)[positions] > 0)
    vectors, positions = vectors[usable], positions[usable]
    if len(positions) < 2:
        return
    before = _correlations(vectors @ vectors.T)
    after = _correlations(gram[np.ix_(positions, positions)])
    if len(positions) == 2:  # one pair can only be compared with the diagonal
        before, after = np.append(before, 1), np.append(after, 1)
    if np.ptp(before) > _DIFFERENT and np.ptp(after) < _ROUNDINGS * np.finfo(gram.dtype).eps:
        warnings.warn(
            f"this kernel is numerically constant in {gram.dtype}: all inputs have the correlation {after[0]:.3g}. Use "
            "fewer layers, or variances nearer the critical line (see widekern.analysis.signal_propagation).",
            RuntimeWarning,
            stacklevel=3,
        )
