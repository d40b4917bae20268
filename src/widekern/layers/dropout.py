"""Dropout, and the pairs of equal inputs whose covariance it raises."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from widekern._checks import check_positive
from widekern._errors import InputError
from widekern._types import Array
from widekern.layers.base import Layer, LayerState, Weights
from widekern.layers.covariance import Covariance
from widekern.layers.graph import Graph


@dataclass(frozen=True)
class Dropout(Layer):
    """Sets a random share of the units to zero, and scales up the others, as during training.

    Different inputs lose different units, so this divides each input's own variance by 1 - rate, and leaves all other
    covariances as they are. Inputs that are exactly equal count as one input, wherever they stand. The kernel of a
    network with dropout thus has a jump on its diagonal, and a model reproduces its training targets more closely at
    the training inputs than just beside them.

    Parameters
    ----------
    rate : float, default=0.5
        The share of the units that is dropped, from 0 up to but excluding 1.
    """

    rate: float = 0.5
    needs_all_pairs = False

    def __post_init__(self) -> None:
        check_positive("rate", self.rate, zero=True)
        if self.rate >= 1:
            raise InputError(f"rate is the share of the units that is dropped, and must be below 1; got {self.rate!r}")

    @property
    def _odds(self) -> float:
        """The share by which a unit's mean square grows."""
        return self.rate / (1 - self.rate)

    def follow(self, state: LayerState) -> LayerState:
        if not state.wide:
            raise InputError("dropping the input's few channels leaves a random kernel; put Dense or Conv before it")
        return state._replace(gaussian=False)

    def limit(self, covariance: Covariance) -> Covariance:
        same = covariance.first == covariance.second if covariance.same is None else covariance.same
        factors = 1 + self._odds * (same.reshape(-1, *[1] * (covariance.nngp.ndim - 1)) * covariance.equal_pixels)
        return covariance.replace(factors * covariance.nngp, factors * covariance.ntk)

    def finite(self, x: Array, weights: Weights) -> Array:
        return weights.dropout(x, self.rate)

    def _build(self, graph: Graph) -> None:
        graph.raise_variances(self._odds)


def equal_pairs(X: Array, Y: Array) -> tuple[Array, Array]:
    """Return the positions in X and in Y of all pairs of equal rows."""
    # Adding zero turns -0.0 into 0.0, which it equals. Sums of the bits then rule out nearly all rows quickly.
    bits = [np.add(rows.reshape(len(rows), -1), 0.0, order="C").view(np.uint32) for rows in (X, Y)]
    sums = [rows.sum(axis=1, dtype=np.uint32) for rows in bits]
    suspects = [np.flatnonzero(np.isin(own, other)) for own, other in (sums, sums[::-1])]
    labels: dict[bytes, int] = {}
    first, second = (
        [labels.setdefault(rows[k].tobytes(), len(labels)) for k in chosen]
        for rows, chosen in zip(bits, suspects, strict=True)
    )
    i, j = np.nonzero(np.equal.outer(first, second))
    return suspects[0][i], suspects[1][j]
