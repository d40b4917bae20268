"""An architecture, for inputs of one shape, as a graph of sums over pixels."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from widekern._types import Array
from widekern.layers.covariance import Channels
from widekern.layers.windows import unfolded_grid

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
    tangent_weight: float = 0.0
    tangent_bias: float = 0.0
    """The operation's own parameters add tangent_weight * (the NNGP, summed over windows) + tangent_bias to the NTK."""
    matrices: tuple[Array, Array] | None = None
    """For a pooling, the weight of each source pixel in each target pixel, for rows and for columns."""
    weighted: bool = False
    """Whether a pooling's taps have the weights in `matrices`. If those are all equal, `weight` stands for them."""
    adds: bool = False
    multiplies: bool = False
    """Whether the target is multiplied by the result, which for the NTK means the product rule."""
    local: bool = False
    """Whether only equal pixels have terms, so that the sum is zero between any two different pixels."""
    own_only: bool = False
    """Whether `weight` holds only between an input and itself, and is zero between two different inputs."""
    ends_segment: bool = False
    activation: Activation | None = None

    @property
    def pooled(self) -> bool:
        """Whether each tap in one image meets every tap in the other."""
        return self.matrices is not None

    @property
    def merges(self) -> bool:
        """Whether the result is combined with what the target holds already."""
        return self.adds or self.multiplies

    def without_activation(self) -> Operation:
        """Return the operation up to the input of its activation."""
        return replace(self, activation=None)


def _nonzero_taps(matrix: Array) -> Array:
    """Return the columns at which each row of a matrix is not zero, padded with -1."""
    columns = np.argsort(matrix == 0, axis=1, kind="stable")[:, : max(np.count_nonzero(matrix, axis=1).max(), 1)]
    return np.where(np.take_along_axis(matrix, columns, axis=1) != 0, columns, -1)


class Place(NamedTuple):
    """A node, with what the next layer has to know of it."""

    node: int
    axes: int
    depth: int
    channels: Channels


@dataclass
class Graph:
    """A list of operations. Node 0 is the inputs' inner products over channels. Signals are images of height 1."""

    shapes: list[tuple[int, int]]
    axes: int
    """How many spatial axes the current node has, as its user sees it."""
    depth: int = 1
    """The number of slices among the current node's rows."""
    channels: Channels = field(default_factory=Channels)
    standard: bool = False
    """Whether the NTK is that of the standard parameterisation."""
    operations: list[Operation] = field(default_factory=list)
    node: int = 0
    open_blocks: list[int] = field(default_factory=list)
    """The inputs of the branches that are being built."""

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width of the current node."""
        return self.shapes[self.node]

    @property
    def grid(self) -> tuple[int, ...]:
        """The depth, height and width of the current node if it is a volume, or else its `shape`."""
        return unfolded_grid(self.shape, self.depth, self.axes)

    @property
    def place(self) -> Place:
        """Where the next layer will be added. A branch starts by going back to an earlier place."""
        return Place(self.node, self.axes, self.depth, self.channels)

    @place.setter
    def place(self, place: Place) -> None:
        self.node, self.axes, self.depth, self.channels = place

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
        tangent: tuple[float, float] = (0.0, 0.0),
    ) -> None:
        """Add a node that is weight times the mean over windows, plus bias. Padding counts in the mean's divisor.

        `tangent` has the weight and the bias with which the same mean of the NNGP is added to the NTK.
        """
        rows, columns = windows or self._unchanged()
        taps = rows.shape[1] * columns.shape[1]
        numbers = weight / taps, bias, tangent[0] / taps, tangent[1]
        self._append(Operation(self.node, len(self.shapes), (rows, columns), *numbers))

    def keep_equal_pixels(self) -> None:
        """Add a node in which different pixels are uncorrelated."""
        self._append(Operation(self.node, len(self.shapes), self._unchanged(), local=True))

    def raise_variances(self, share: float) -> None:
        """Add a node in which the entries of each input's pixels with themselves have grown by this share."""
        source = self.node
        self.average()
        noise = Operation(source, self.node, self._unchanged(), share, adds=True, local=True, own_only=True)
        self.operations.append(noise)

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
        can_share_a_pass = last and last.target == self.node and not (last.merges or last.weighted or last.activation)
        if not can_share_a_pass or self.node in self.open_blocks:
            self.average()
        self.operations[-1] = replace(self.operations[-1], activation=activation)

    def add_into(self, target: int, weight: float = 1.0) -> None:
        """Add a multiple of the current node into another, which becomes current."""
        self.operations.append(Operation(self.node, target, self._unchanged(), weight, adds=True))
        self.node = target

    def multiply_into(self, target: int) -> None:
        """Multiply another node by the current one, and make that node current."""
        self.operations.append(Operation(self.node, target, self._unchanged(), multiplies=True))
        self.node = target
