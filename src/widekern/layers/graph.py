"""An architecture, for inputs of one shape, as a graph of sums over pixels."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from widekern._types import Array

if TYPE_CHECKING:
    from widekern.layers.activation import Activation


@dataclass(frozen=True, eq=False)
class Operation:
    """target (+)= activation(weight * (the source, summed over windows) + bias).

    `windows` has a table for rows and one for columns: the source pixels that each target pixel reads, with
    -1 for padding. Both images use the same tap, as a shared filter does, unless the operation is `pooled`.
    """

    source: int
    target: int
    windows: tuple[Array, Array]
    weight: float = 1.0
    bias: float = 0.0
    trainable: bool = False
    matrices: tuple[Array, Array] | None = None
    """For a pooling, the weight of each source pixel in each target pixel, for rows and for columns."""
    weighted: bool = False
    """Whether a pooling's taps have the weights in `matrices`. If those are all equal, `weight` stands for them."""
    adds: bool = False
    ends_segment: bool = False
    activation: Activation | None = None

    @property
    def pooled(self) -> bool:
        """Whether each tap in one image meets every tap in the other."""
        return self.matrices is not None

    def without_activation(self) -> Operation:
        """Return the operation up to the input of its activation."""
        return replace(self, activation=None)


def _nonzero_taps(matrix: Array) -> Array:
    """Return the columns at which each row of a matrix is not zero, padded with -1."""
    columns = np.argsort(matrix == 0, axis=1, kind="stable")[:, : max(np.count_nonzero(matrix, axis=1).max(), 1)]
    return np.where(np.take_along_axis(matrix, columns, axis=1) != 0, columns, -1)


@dataclass
class Graph:
    """A list of operations. Node 0 is the inputs' inner products over channels. Signals are images of height 1."""

    shapes: list[tuple[int, int]]
    axes: int
    """How many spatial axes the current node has, as its user sees it."""
    operations: list[Operation] = field(default_factory=list)
    node: int = 0
    open_blocks: list[int] = field(default_factory=list)
    """The inputs of the residual blocks that are being built."""

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width of the current node."""
        return self.shapes[self.node]

    def _unchanged(self) -> tuple[Array, Array]:
        return np.arange(self.shape[0])[:, None], np.arange(self.shape[1])[:, None]

    def _append(self, operation: Operation) -> None:
        """Add an operation whose target is a new node, which becomes current."""
        self.operations.append(operation)
        self.node = operation.target
        self.shapes.append((len(operation.windows[0]), len(operation.windows[1])))

    def average(
        self,
        windows: tuple[Array, Array] | None = None,
        weight: float = 1.0,
        bias: float = 0.0,
        *,
        trainable: bool = False,
    ) -> None:
        """Add a node that is weight times the mean over windows, plus bias. Padding counts in the mean's divisor."""
        rows, columns = windows or self._unchanged()
        weight /= rows.shape[1] * columns.shape[1]
        self._append(Operation(self.node, len(self.shapes), (rows, columns), weight, bias, trainable))

    def pool(self, rows: Array, columns: Array) -> None:
        """Add a node in which each channel x has become rows @ x @ columns.T."""
        row_weights, column_weights = np.unique(rows[rows != 0]), np.unique(columns[columns != 0])
        is_uniform = len(row_weights) == len(column_weights) == 1
        ends_segment = not self.open_blocks
        operation = Operation(
            self.node,
            len(self.shapes),
            (_nonzero_taps(rows), _nonzero_taps(columns)),
            weight=float(row_weights[0] * column_weights[0]) ** 2 if is_uniform else 1.0,
            matrices=(rows, columns),
            weighted=not is_uniform,
            adds=ends_segment,
            ends_segment=ends_segment,
        )
        self._append(operation)

    def activate(self, activation: Activation) -> None:
        """Apply an activation, in the same pass as the last operation if nothing else needs its result."""
        last = self.operations[-1] if self.operations else None
        can_share_a_pass = last and last.target == self.node and not (last.adds or last.weighted or last.activation)
        if not can_share_a_pass or self.node in self.open_blocks:
            self.average()
        self.operations[-1] = replace(self.operations[-1], activation=activation)

    def add_into(self, target: int) -> None:
        """Add the current node into another, which becomes current."""
        self.operations.append(Operation(self.node, target, self._unchanged(), adds=True))
        self.node = target
