"""An architecture, for inputs of one shape, as a graph of sums over pixels."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from widekern._types import Array

Activation = Any
"""One of `widekern.layers.activations`, which themselves build on this module."""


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
    pooled: bool = False
    adds: bool = False
    ends_segment: bool = False
    activation: Activation | None = None

    def without_activation(self) -> Operation:
        return replace(self, activation=None)


@dataclass
class Graph:
    """Node 0 is the inputs' inner products over channels. Signals are images of height 1."""

    shapes: list[tuple[int, int]]
    axes: int
    """How many spatial axes the current node has, as its user sees it."""
    operations: list[Operation] = field(default_factory=list)
    node: int = 0
    open_blocks: list[int] = field(default_factory=list)
    """The inputs of the residual blocks that are being built."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.shapes[self.node]

    def _unchanged(self) -> tuple[Array, Array]:
        return np.arange(self.shape[0])[:, None], np.arange(self.shape[1])[:, None]

    def average(
        self,
        windows: tuple[Array, Array] | None = None,
        weight: float = 1.0,
        bias: float = 0.0,
        *,
        trainable: bool = False,
        pooled: bool = False,
    ) -> None:
        """Add a node: weight times the mean over windows, plus bias. Padding counts in the mean's divisor."""
        rows, columns = windows = windows or self._unchanged()
        weight /= (rows.shape[1] * columns.shape[1]) ** (2 if pooled else 1)
        ends = pooled and not self.open_blocks
        self.operations.append(
            Operation(
                self.node, len(self.shapes), windows, weight, bias, trainable, pooled, adds=ends, ends_segment=ends
            )
        )
        self.node = len(self.shapes)
        self.shapes.append((len(rows), len(columns)))

    def activate(self, activation: Activation) -> None:
        """Apply an activation, in the same pass as the last operation if nothing else needs its result."""
        last = self.operations[-1] if self.operations else None
        if last is None or last.target != self.node or last.adds or last.activation or self.node in self.open_blocks:
            self.average()
        self.operations[-1] = replace(self.operations[-1], activation=activation)

    def add_into(self, target: int) -> None:
        """Add the current node into another, which becomes current."""
        self.operations.append(Operation(self.node, target, self._unchanged(), adds=True))
        self.node = target
