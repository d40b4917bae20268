"""Learning a member's kernel from small batches, in a time that does not grow with the rows.

Batches alternate between random rows, which show the long scales, and one row's neighbourhood, which shows the short
ones that the whole table will be able to use.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from sklearn.base import clone

from widekern._types import Array
from widekern.compute import manhattan
from widekern.compute.dense import squared_norms
from widekern.gram import threads
from widekern.kernels import NTK, Kernel, Laplacian, Projected, Stretched
from widekern.kernels.classic import Radial, slopes_by_square
from widekern.kernels.learned_maps import Places
from widekern.models.committee.feature_map import FeatureMap
from widekern.models.committee.recipes import Effort
from widekern.models.committee.systems import gram, inverse_factor_of

POOL_ROWS = 16_000
"""The most rows from which batches are drawn."""

_RATE, _MOMENTUM, _MEMORY = 0.12, 0.8, 0.95
_STEPS_BETWEEN_MAPS = 20
_LARGEST_PARAMETER = 12.0
_NETWORK = NTK(depth=1, weight_variance=1.0, bias_variance=0.3)
_NETWORK_BATCHES, _NETWORK_NOISES = 4, np.geomspace(3e-4, 3, 9)


class Objective:
    """The leave-one-out squared error or the negative log evidence of batches, in nats.

    Both are divided by a running mean of their own size, which stands for the kernel's amplitude. A batch's own size
    would not do, since a neighbourhood may hold only one class.
    """

    def __init__(self, by_evidence: bool, n_outputs: int) -> None:
        self.by_evidence, self.weight, self.size = by_evidence, min(n_outputs, 4) ** 0.5, 0.0

    def _running(self, size: float) -> float:
        self.size += (size - self.size) * (0.3 if self.size else 1.0)
        return max(self.size, 1e-12)

    def by_matrix(self, inverse: Array, targets: Array) -> Array:
        """Return the derivative by the symmetric matrix that has this inverse."""
        duals = inverse @ targets
        if self.by_evidence:
            size = self._running(float(np.vdot(duals, targets)) / len(targets))
            return np.asarray((inverse - np.dot(duals / size, duals.T)) * (self.weight / 2))
        precisions = inverse.diagonal()[:, None]
        residuals = duals / precisions
        pulls = (
            residuals / precisions * (self.weight / self._running(float(np.vdot(residuals, residuals)) / len(targets)))
        )
        rooted, spread = inverse * np.sqrt(np.sum(pulls * residuals, axis=1)), inverse @ pulls / 2
        return np.asarray(rooted @ rooted.T - np.hstack([spread, duals]) @ np.hstack([duals, spread]).T)


def _by_rows(kernel: Kernel, rows: Array, values: Array, weights: Array) -> Array:
    """Differentiate sum(weights * values) by the rows whose Gram matrix that is. The weights are symmetric."""
    if isinstance(kernel, Laplacian):
        return 2 * manhattan.pulls(rows, rows, weights * values)
    assert isinstance(kernel, Radial)
    centred = rows - rows.mean(axis=0)
    slopes = slopes_by_square(kernel, centred, centred) * weights
    return np.asarray(4 * (slopes.sum(axis=1)[:, None] * centred - slopes @ centred))


def batch_gradient(own: FeatureMap, objective: Objective, values: Array, places: Places, targets: Array) -> Array:
    """Differentiate the objective on one batch by the map's parameters."""
    warped, mapped = own.apply(values, places)
    matrix = gram(own.inner, mapped, mapped)
    root = inverse_factor_of(matrix, own.noise)
    weights = objective.by_matrix(root.T @ root, targets)
    return own.pull_back(places, warped, _by_rows(own.inner, mapped, matrix, weights), np.trace(weights))


def _batch(mapped: Array, size: int, near: bool, random: np.random.Generator) -> Array:
    """Return random rows, or those that are nearest to a random one."""
    if size >= len(mapped):
        return np.arange(len(mapped))
    if not near:
        return random.choice(len(mapped), size, replace=False)
    distances = squared_norms(mapped) - 2 * mapped @ mapped[random.integers(len(mapped))]
    return np.argpartition(distances, size)[:size]


def _rates(steps: int) -> Iterator[float]:
    """Yield Adam's rate for each step, with its corrections for the start. It falls to 0 over the second half."""
    for step in range(1, steps + 1):
        yield _RATE * min(1, 2 * (steps + 1 - step) / steps) * (1 - _MEMORY**step) ** 0.5 / (1 - _MOMENTUM**step)


def learn(own: FeatureMap, values: Array, targets: Array, effort: Effort, random: np.random.Generator) -> None:
    """Move a map's parameters towards those that are most probable, given rows of features and their targets."""
    places, objective = own.places(values), Objective(own.recipe.by_evidence, targets.shape[1])
    size = effort.batch_size(len(values))
    mean, square = np.zeros((2, len(own.vector)))
    for step, rate in enumerate(_rates(effort.steps)):
        threads.checkpoint()
        if step % _STEPS_BETWEEN_MAPS == 0:
            everywhere = own.apply(values, places)[1]
            everywhere -= everywhere.mean(axis=0)
        rows = _batch(everywhere, size, step % 2 == 1, random)
        gradient = batch_gradient(own, objective, values[rows], Places(*(part[rows] for part in places)), targets[rows])
        gradient += own.vector / own.spreads**2 * (size / len(values))
        mean += (1 - _MOMENTUM) * (gradient - mean)
        square += (1 - _MEMORY) * (gradient**2 - square)
        own.vector -= rate * own.rates * mean / (np.sqrt(square) + 1e-8)
        own.vector.clip(-_LARGEST_PARAMETER, _LARGEST_PARAMETER, out=own.vector)
        own.refresh()


def choose_network(
    own: FeatureMap, values: Array, targets: Array, effort: Effort, random: np.random.Generator
) -> tuple[Stretched, float]:
    """Return a ReLU network's NTK on a map's features, and the noise that gives it the least leave-one-out error."""
    warped, mapped = own.apply(values, own.places(values))
    mapped -= mapped.mean(axis=0)
    size = float(np.sqrt(squared_norms(mapped).mean() / mapped.shape[1])) or 1.0
    mapped /= size
    errors = np.zeros(len(_NETWORK_NOISES))
    for index in range(_NETWORK_BATCHES):
        rows = _batch(mapped, effort.batch_size(len(mapped)), index > 0, random)
        matrix = gram(_NETWORK, mapped[rows], mapped[rows])
        for place, noise in enumerate(_NETWORK_NOISES):
            root = inverse_factor_of(matrix, noise)
            residuals = root.T @ (root @ targets[rows]) / np.einsum("ij,ij->j", root, root)[:, None]
            errors[place] += np.sum(residuals**2)
    inner = Projected(clone(_NETWORK), own.matrix() / size, warped.mean(axis=0, dtype=float))
    return own.stretched(inner), float(_NETWORK_NOISES[np.argmin(errors)])
