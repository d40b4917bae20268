"""The approximate inverse of a covariance, as a product of conditional densities, and the derivatives of their sum."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from widekern._types import Array
from widekern.compute.blocks import LANES, SOLVE, WHITEN, Solved
from widekern.gram.resources import Resources
from widekern.kernels import Gradient, Kernel
from widekern.kernels.metric import Metric
from widekern.solvers.vecchia.local import solve_blocks
from widekern.solvers.vecchia.tree import ABSENT, Tree

_SLOTS_AT_A_TIME = 2**14
_SLOTS_FOR_A_WORKER = 2**17
_CHECKED_BLOCKS = 64


class Totals(NamedTuple):
    """The sums over all rows, for a covariance M and some columns C."""

    products: Array
    """C' M^-1 C."""
    log_determinant: float
    by_noise: Array
    """The log density's derivative by each row's noise variance. This and the next two need the stage `SOLVE`."""
    precisions: Array
    """The diagonal of M^-1."""
    solution: Array
    """M^-1 C."""
    gradient: dict[str, Any]
    """The log density's derivatives by the kernel's hyperparameters, at the stage `DIFFERENTIATE`."""


class Ordering:
    """Distinct rows in blocks, each of which is conditioned on earlier neighbours. The first block has none."""

    def __init__(self, metric: Metric, X: Array, n_neighbours: int, n_targets: int) -> None:
        self.metric = metric
        self.tree = Tree(metric(X))
        self._n_inputs, self._n_neighbours = X.shape[1], n_neighbours
        self._head, self._targets = self.tree.targets(n_neighbours, n_targets)
        self._blocks = self.tree.blocks(self._targets, n_neighbours) if len(self._targets) else self._targets

    def _chunks(self, blocks: Array, resources: Resources) -> list[tuple[int, Array]]:
        """Cut blocks into tasks, each with its number of neighbours."""
        slots = _SLOTS_AT_A_TIME if resources.client is None else _SLOTS_FOR_A_WORKER
        length, m = max(slots // blocks.shape[1] // LANES, 1) * LANES, blocks.shape[1] - self._targets.shape[1]
        return [(m, blocks[start : start + length]) for start in range(0, len(blocks), length)]

    def sweep(
        self,
        kernel: Kernel,
        table: Array,
        resources: Resources,
        stage: int = WHITEN,
        count: float = 1.0,
        names: Collection[str] | None = None,
    ) -> Totals:
        """Solve every block of a `local.table_of` the rows. The determinant enters the log density `count` times."""
        chunks = [(0, self._head[None]), *self._chunks(self._blocks, resources)]
        return self._sweep(chunks, kernel, table, resources, stage, count, names)

    def _sweep(
        self,
        chunks: list[tuple[int, Array]],
        kernel: Kernel,
        table: Array,
        resources: Resources,
        stage: int = WHITEN,
        count: float = 1.0,
        names: Collection[str] | None = None,
    ) -> Totals:
        c = table.shape[1] - self._n_inputs - 1
        products, log_determinants, gradient = np.zeros((c, c)), [], Gradient()
        sums = np.zeros((2 + c, len(table) if stage >= SOLVE else 1))

        def call_for(chunk: tuple[int, Array]) -> Callable[[], Any]:
            m, rows = chunk
            return partial(solve_blocks, kernel, self._n_inputs, m, stage, count, names, table.take(rows, axis=0))

        def add(chunk: tuple[int, Array], result: tuple[Solved, dict[str, Any]]) -> None:
            (m, rows), (solved, slopes) = chunk, result
            is_present = rows[:, m:] != ABSENT
            variances = solved.variances[is_present]
            whitened = solved.errors[is_present] / np.sqrt(variances)[:, None]
            products[...] += whitened.T @ whitened
            log_determinants.append(np.log(variances).sum())
            gradient.add(slopes)
            for field, total in enumerate(sums if stage >= SOLVE else ()):
                np.add.at(total, rows.ravel(), solved.sums[:, :, field].ravel())

        resources.run(call_for, chunks, add)
        by_noise, precisions, solution = sums[0, :-1], sums[1, :-1], sums[2:, :-1].T
        return Totals(products, float(np.sum(log_determinants)), by_noise, precisions, solution, gradient.parameters)

    def lost_nats(self, kernel: Kernel, table: Array, n_neighbours: int, resources: Resources) -> float:
        """Estimate, from a sample of the blocks, the log likelihood that this larger number of neighbours would gain.

        The expected gain is half of what the log determinant falls by, whatever the values are.
        """
        if not (total := len(self._targets)):
            return 0.0
        sample = np.unique(np.linspace(0, total - 1, _CHECKED_BLOCKS).astype(int))
        few, many = (
            self._sweep(self._chunks(blocks, resources), kernel, table, resources).log_determinant
            for blocks in (self._blocks[sample], self.tree.blocks(self._targets[sample], n_neighbours))
        )
        return max(few - many, 0.0) / 2 * total / len(sample)
