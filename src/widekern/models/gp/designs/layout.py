"""How measurements become the rows of one Gaussian process.

Several latent functions, several correlated outputs, and a function with its derivatives are each treated as one
process, on inputs whose last column is a tag that says which of them a row is about.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widekern._types import Array
from widekern.kernels import Gradient, Guess, Kernel
from widekern.kernels.base import BuiltIn
from widekern.kernels.gradients import Wanted, tile_gradient
from widekern.kernels.independent import stacked
from widekern.kernels.operations import suggested_priors
from widekern.models.gp.observations import Observations

_STEP = 1e-5  # of a central difference, relative to the spread of an input


class Layout(NamedTuple):
    """Which tagged rows are measured, and which make up a prediction."""

    n_tags: int | None
    """The number of tags in the training data, or None if rows have no tag."""
    n_columns: int | None
    """The number of columns into which a prediction's rows are split, or None if it has one row for each input."""
    measured: Array | slice
    """The positions of the rows that are used, among all inputs with all tags."""
    observations: Observations
    """The measurements at those rows."""

    @classmethod
    def of(cls, given: Observations) -> Layout:
        """Return the layout that suits these observations."""
        if given.y_gradient is None and not given.correlated_outputs:
            return cls(given.n_latent, given.n_latent, slice(None), given)
        values, errors = given.columns, given.y_std
        if errors is not None:
            errors = np.broadcast_to(errors.reshape(len(values), -1), values.shape)
        if given.y_gradient is not None:
            if errors is not None or given.y_gradient_std is not None:
                parts = (errors, values), (given.y_gradient_std, given.y_gradient)
                errors = np.hstack([np.zeros_like(like) if part is None else part for part, like in parts])
            values = np.hstack([values, given.y_gradient])
        measured = np.flatnonzero(~np.isnan(values.T))
        flat = Observations(y=values.T.ravel()[measured], y_std=None if errors is None else errors.T.ravel()[measured])
        return cls(values.shape[1], values.shape[1] if given.correlated_outputs else None, measured, flat)

    def training_rows(self, X: Array) -> Array:
        """Return the kernel's inputs for the training data."""
        return X if self.n_tags is None else stacked(X, self.n_tags)[self.measured]

    def predicted_rows(self, X: Array) -> Array:
        """Return the kernel's inputs for a prediction."""
        return X if self.n_tags is None else stacked(X, self.n_columns or 1)


@dataclass(frozen=True, eq=False)
class WithDerivatives:
    """A function extended to tagged rows, where a tag j > 0 asks for its central difference along input j - 1."""

    function: Callable[[Array], Array]
    spreads: Array

    def __call__(self, rows: Array) -> Array:
        X, tags = rows[:, :-1], rows[:, -1].astype(int)
        values = np.array(self.function(X))
        for tag in np.unique(tags[tags > 0]):
            step, points = _STEP * self.spreads * (np.arange(X.shape[1]) == tag - 1), X[tags == tag]
            values[tags == tag] = (self.function(points + step) - self.function(points - step)) / (2 * step[tag - 1])
        return values


@dataclass(frozen=True, eq=False)
class ByTag:
    """A number for each tag, as a function of tagged rows."""

    values: Array

    def __call__(self, rows: Array) -> Array:
        return self.values[rows[:, -1].astype(int)]


class Extended(BuiltIn):
    """factors(x) kernel(x, y) factors(y) + basis(x) . basis(y), with the hyperparameters of the kernel itself.

    The factors give correlated outputs their own units, and the basis is that of a fitted mean. If a `variance` is
    given, default priors take it as the kernel's size.
    """

    def __init__(
        self,
        kernel: Kernel,
        factors: Callable[[Array], Array] | None = None,
        basis: Callable[[Array], Array] | None = None,
        variance: float | None = None,
    ) -> None:
        self.kernel = kernel
        self.factors = factors
        self.basis = basis
        self.variance = variance

    def named_subkernels(self) -> dict[str, Kernel]:
        return {"": self.kernel}

    def with_subkernels(self, subkernels: Mapping[str, Kernel]) -> Extended:
        return Extended(subkernels[""], self.factors, self.basis, self.variance)

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        self.kernel.fill_tile(X, Y, out)
        if self.factors is not None:
            out *= np.outer(self.factors(X), self.factors(Y))
        if self.basis is not None:
            out += self.basis(X) @ self.basis(Y).T

    def unchecked_diag(self, X: Array) -> Array:
        diagonal = self.kernel.unchecked_diag(X) * (1.0 if self.factors is None else self.factors(X) ** 2)
        return diagonal if self.basis is None else diagonal + np.sum(self.basis(X) ** 2, axis=1)

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        if self.factors is not None:
            weights = weights * np.outer(self.factors(X), self.factors(Y))
        return Gradient(tile_gradient(self.kernel, X, Y, weights, Wanted(wanted.names)).parameters)

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        return suggested_priors(self.kernel, X, self.variance or variance)
