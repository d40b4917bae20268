"""The record of one bundle's way through a network, and the kernel between two such records."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from widekern._types import Array
from widekern.compute import panels, tape
from widekern.layers.aggregate import Aggregate
from widekern.layers.covariance import Channels
from widekern.layers.tokens.bundle import Bundle, Shape
from widekern.layers.tokens.steps import Activated, Factors, Products, Scaled, Step

_MOST_CHANNELS_FOLDED = 64  # With more, a second product for the NTK costs more than the passes that it saves.


class Stage(NamedTuple):
    """A bundle's covariance with itself after some step, and what the next layer has to know of it."""

    own: Any
    step: int
    shapes: Sequence[Shape]
    axes: int
    channels: Channels
    standard: bool

    def variances(self) -> Array:
        """Return the variance of every token, the padding included."""
        tokens = np.arange(self.own.shape[2])
        return panels.entries(self.own, tokens, tokens)[0]


class Track:
    """The steps that a bundle has taken. With two planes, it follows the NTK beside the NNGP."""

    def __init__(self, bundle: Bundle, planes: int) -> None:
        self.bundle, self.dtype, self.planes = bundle, bundle.features.dtype, planes
        self.steps: list[Any] = []
        self._aggregations, self._is_traced = 0, False
        self._sources: list[tuple[int, ...]] = []
        self._last_uses: dict[int, int] = {}

    def start(self, features: Array, shapes: Sequence[Shape], *, standard: bool) -> Stage:
        """Take the first step, from the features of tokens that have these shapes."""
        channels = Channels.of(self.bundle.features.shape[1])
        first = Products(features, self.planes)
        self.steps, self._sources = [first], [()]
        return Stage(first.apply(first), 0, shapes, self.bundle.axes, channels, standard)

    def aggregation(self, layer: Aggregate, shapes: Sequence[Shape]) -> tuple[Any, Sequence[Shape]]:
        """Return the sparse matrix of the next aggregation, and the shapes that it leaves."""
        self._aggregations += 1
        return self.bundle.aggregation(layer, self._aggregations - 1, shapes)

    def take(self, step: Step, *inputs: Stage, **changes: Any) -> Stage:
        """Record a step, and return the first of its inputs with the new covariance and with other changes."""
        self._last_uses |= {stage.step: len(self.steps) for stage in inputs}
        self._sources.append(tuple(stage.step for stage in inputs))
        self.steps.append(step)
        own = step.apply(step, *(stage.own for stage in inputs))
        self._is_traced |= isinstance(own, tape.Traced)
        return inputs[0]._replace(own=own, step=len(self.steps) - 1, **changes)

    def _feeds_only_next(self, index: int) -> bool:
        return self._last_uses.get(index) == index + 1

    @cached_property
    def _folded(self) -> tuple[int, Factors] | None:
        """The last step of the linear chain that the network starts with, and the factors after it."""
        features = self.steps[0].operand
        if self._is_traced or features.shape[1] > _MOST_CHANNELS_FOLDED:
            return None
        padding = panels.padded_size(len(features), self.dtype) - len(features)
        weights = np.outer([1 / features.shape[1], 0], np.ones(features.shape[1]))
        last, factors = 0, Factors(np.pad(features, [(0, padding), (0, 0)]), weights)
        while self._feeds_only_next(last) and (after := self.steps[last + 1].folded(factors)) is not None:
            last, factors = last + 1, after
        return last, factors

    def _only_scales_for_activation(self, index: int) -> bool:
        is_scaling = isinstance(self.steps[index], Scaled) and self._feeds_only_next(index)
        return is_scaling and isinstance(self.steps[index + 1], Activated)

    def against(self, other: Track, planes: int) -> Array:
        """Return the last covariance between this bundle and another, in panels."""
        if self._folded is None or other._folded is None:
            done, results = 0, {0: Products(self.steps[0].operand, planes).apply(other.steps[0])}
        else:
            done, factors = self._folded
            results = {done: factors.times(other._folded[1], planes)}
        waiting, is_traced = None, self._is_traced or other._is_traced
        for index in range(done + 1, len(self.steps)):
            step, partner, sources = self.steps[index], other.steps[index], self._sources[index]
            if not is_traced and self._only_scales_for_activation(index):
                waiting, results[index] = step, results[sources[0]]
            elif waiting is not None:
                waiting, results[index] = None, step.after(waiting, partner, results[sources[0]])
            else:
                results[index] = step.apply(partner, *(results[source] for source in sources))
            for source in {source for source in sources if self._last_uses[source] == index}:
                del results[source]
        return results[len(self.steps) - 1]

    def operands(self) -> list[Any]:
        """List the traced arrays through which the kernel depends on this bundle."""
        return [step.operand for step in self.steps if isinstance(step.operand, tape.Traced)]

    def detach(self) -> None:
        """Make those arrays into variables, which frees the record of how they were computed."""
        for step in self.steps:
            if isinstance(step.operand, tape.Traced):
                step.operand = tape.variable(step.operand.value)
