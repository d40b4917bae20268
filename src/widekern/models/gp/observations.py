"""Measurements as experiments publish them, checked."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import LinAlgError

from widekern._checks import finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.precomputed import check_symmetric
from widekern.solvers.factor import cholesky

_ROUNDING_OF_A_TABLE = 1e-8  # how far below zero the eigenvalues of a correlation matrix may lie


@dataclass(frozen=True, eq=False)
class Observations:
    """y = operator f(X) + noise, subject to constraint_operator f(X) = constraint_values exactly.

    The noise has the covariance diag(y_std^2) + covariance + S S', where S holds `systematics` and
    `relative_systematics * t0`. Whatever is None is absent. With several latent functions, f(X) is each of
    them on the grid, one after another.
    """

    y: Array
    y_std: Array | None = None
    covariance: Array | None = None
    systematics: Array | None = None
    relative_systematics: Array | None = None
    t0: Array | None = None
    operator: Array | None = None
    constraint_operator: Array | None = None
    constraint_values: Array | None = None
    n_latent: int | None = None

    @property
    def has_errors(self) -> bool:
        return any(
            part is not None for part in (self.y_std, self.covariance, self.systematics, self.relative_systematics)
        )

    @property
    def is_correlated(self) -> bool:
        off_diagonal = self.covariance is not None and np.count_nonzero(self.covariance) > np.count_nonzero(
            np.diagonal(self.covariance)
        )
        return bool(off_diagonal) or self.systematics is not None or self.relative_systematics is not None

    def sources(self) -> Array:
        """S: one column for each correlated systematic, the additive ones first."""
        columns = [np.zeros((len(self.y), 0))] + ([] if self.systematics is None else [self.systematics])
        if self.relative_systematics is not None and self.t0 is not None:
            columns.append(self.relative_systematics * self.t0[:, None])
        return np.hstack(columns)

    def with_t0(self, t0: Array | None) -> "Observations":
        return replace(self, t0=t0)

    def same_data(self, other: "Observations") -> bool:
        return all(name == "t0" or np.array_equal(value, getattr(other, name)) for name, value in vars(self).items())

    def checked(self, n_inputs: int) -> "Observations":
        """These observations as arrays that fit each other and a grid of `n_inputs` rows."""
        y = finite_array("y", self.y)
        if y.ndim not in (1, 2):
            raise InputError(f"y must be a vector, or a matrix with a column for each output; its shape is {y.shape}")
        n, fields = len(y), {"y": y.copy()}
        for name in "y_std", "covariance", "systematics", "relative_systematics", "t0", "constraint_values":
            if getattr(self, name) is not None:
                fields[name] = finite_array(name, getattr(self, name)).copy()
        if "y_std" in fields:
            _expect_shape("y_std", fields["y_std"], (), (n,), y.shape)
            if fields["y_std"].min() < 0:
                raise InputError("y_std holds standard deviations, which cannot be negative")
            fields["y_std"] = fields["y_std"] * np.ones(fields["y_std"].shape or n)
        if "covariance" in fields:
            _expect_shape("covariance", fields["covariance"], (n, n))
            fields["covariance"] = checked_covariance("covariance", fields["covariance"])
        for name in {"systematics", "relative_systematics"} & fields.keys():
            _expect_shape(name, fields[name], (n,), (n, fields[name].shape[-1] if fields[name].ndim else 1))
            fields[name] = fields[name].reshape(n, -1)
        if "t0" in fields:
            _expect_shape("t0", fields["t0"], (n,))
        if y.shape[1:] not in ((), (1,)) and ("relative_systematics" in fields or "constraint_values" in fields):
            raise InputError("relative_systematics and constraints need a single output; fit each output by itself")
        n_latent = self.n_latent
        if self.operator is not None:
            fields["operator"], n_latent = as_operator("operator", self.operator, n_inputs, n_latent)
        if len(fields["operator"]) != n if "operator" in fields else n != n_inputs * (n_latent or 1):
            source = (
                f"the operator has {len(fields['operator'])}" if "operator" in fields else f"the grid has {n_inputs}"
            )
            raise InputError(f"y has {n} rows, but {source}")
        if self.constraint_operator is not None:
            table, _ = as_operator("the constraints' operator", self.constraint_operator, n_inputs, n_latent or 1)
            fields["constraint_operator"], fields["constraint_values"] = table, fields["constraint_values"].ravel()
            _expect_shape("the constraints' values", fields["constraint_values"], (len(table),))
            lengths = np.linalg.norm(table, axis=1, keepdims=True)
            if lengths.min() == 0 or np.linalg.matrix_rank(table / lengths) < len(table):
                raise InputError("the constraints are not linearly independent: some are redundant or contradictory")
        arrays: dict[str, Any] = fields
        return Observations(**arrays, n_latent=n_latent)


def _expect_shape(name: str, array: Array, *shapes: tuple[int, ...]) -> None:
    if array.shape not in shapes:
        raise InputError(
            f"{name} must have shape {' or '.join(map(str, dict.fromkeys(shapes)))}, but has {array.shape}"
        )


def as_operator(name: str, values: ArrayLike, n_inputs: int, n_latent: int | None) -> tuple[Array, int | None]:
    """A matrix over all latent functions' values on the grid, and their number if the operator has an axis for it."""
    table = np.atleast_2d(finite_array(name, values))
    if table.ndim == 2 and n_latent is not None and n_latent > 1 and table.shape[1] == n_latent * n_inputs:
        return table.copy(), n_latent
    count = table.shape[1] if table.ndim == 3 else None
    if table.ndim > 3 or table.shape[-1] != n_inputs or (n_latent is not None and (count or 1) != n_latent):
        wanted = f"(rows, {n_latent}, {n_inputs})" if n_latent and n_latent > 1 else f"(rows, {n_inputs})"
        also = "" if n_latent else f", or (rows, latent functions, {n_inputs})"
        raise InputError(f"{name} must have shape {wanted}{also}, but has {table.shape}")
    return table.reshape(len(table), -1).copy(), n_latent or count


def checked_covariance(name: str, matrix: Array) -> Array:
    """A matrix that has proved symmetric and positive semi-definite to within rounding, made exactly symmetric."""
    check_symmetric(name, matrix)
    matrix = (matrix + matrix.T) / 2
    scale = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), np.abs(matrix).max() or 1))
    correlation = matrix / np.outer(scale, scale)
    try:
        cholesky(correlation + _ROUNDING_OF_A_TABLE * np.eye(len(matrix)))
    except LinAlgError:
        least = np.linalg.eigvalsh(correlation)[0]
        raise InputError(
            f"{name} is not positive semi-definite: its correlation matrix has the eigenvalue {least:.2g}"
        ) from None
    return matrix
