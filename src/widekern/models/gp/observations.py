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
_BY_ROW = "y", "y_std", "systematics", "relative_systematics", "t0", "exposure"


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
    exposure: Array | None = None
    """For counts, the factor on each one's rate."""
    y_gradient: Array | None = None
    """Measured derivatives by each input, which are NaN where there is none."""
    y_gradient_std: Array | None = None
    correlated_outputs: bool = False
    """Whether the columns of y are one process, in which NaN is a gap, rather than independent ones."""

    @classmethod
    def of(cls, n_inputs: int, **given: Any) -> "Observations":
        """Build checked observations on a grid of `n_inputs` rows from what the user passed."""
        return cls(**given).checked(n_inputs)

    @property
    def columns(self) -> Array:
        """The values of y, with a column for each output."""
        return self.y.reshape(len(self.y), -1)

    def like_y(self, values: Array) -> Any:
        """Drop the last axis of an array, which runs over the outputs, if y is a vector."""
        return values[..., 0][()] if self.y.ndim == 1 else values

    @property
    def has_errors(self) -> bool:
        """Whether any error was stated with the measurements."""
        return any(
            part is not None for part in (self.y_std, self.covariance, self.systematics, self.relative_systematics)
        )

    @property
    def is_correlated(self) -> bool:
        """Whether the errors of any two measurements are correlated."""
        off_diagonal = self.covariance is not None and np.count_nonzero(self.covariance) > np.count_nonzero(
            np.diagonal(self.covariance)
        )
        return bool(off_diagonal) or self.systematics is not None or self.relative_systematics is not None

    def sources(self) -> Array:
        """Return S, which has one column for each correlated systematic, the additive ones first."""
        columns = [np.zeros((len(self.y), 0))] + ([] if self.systematics is None else [self.systematics])
        if self.relative_systematics is not None and self.t0 is not None:
            columns.append(self.relative_systematics * self.t0[:, None])
        return np.hstack(columns)

    def subset(self, rows: Array) -> "Observations":
        """Return some of the measurements, with their errors. There must be no operator and no constraints."""
        by_row = {name: getattr(self, name) for name in _BY_ROW}
        covariance = None if self.covariance is None else self.covariance[np.ix_(rows, rows)]
        return Observations(covariance=covariance, **{name: v[rows] for name, v in by_row.items() if v is not None})

    def with_t0(self, t0: Array | None) -> "Observations":
        """Return the same measurements, with their multiplicative errors scaled by another curve."""
        return replace(self, t0=t0)

    def same_data(self, other: "Observations") -> bool:
        """Tell whether two sets of observations differ only in their exposures, or in the curve t0."""
        pairs = ((value, getattr(other, name)) for name, value in vars(self).items() if name not in ("t0", "exposure"))
        return all(a is b if a is None or b is None else np.array_equal(a, b, equal_nan=True) for a, b in pairs)

    def checked(self, n_inputs: int) -> "Observations":
        """Return a copy whose arrays have proved to fit each other and a grid of `n_inputs` rows."""
        y = _with_gaps("y", self.y) if self.correlated_outputs else finite_array("y", self.y).copy()
        if y.ndim not in (1, 2):
            raise InputError(f"y must be a vector, or a matrix with a column for each output; its shape is {y.shape}")
        if y[0].size > 1 and (self.relative_systematics is not None or self.constraint_values is not None):
            raise InputError("relative_systematics and constraints need a single output; fit each output by itself")
        fields = self._checked_errors(y) | self._checked_gradients(y)
        self._check_tagged_rows(y)

        n_latent = self.n_latent
        if self.operator is None:
            n_rows, source = n_inputs * (n_latent or 1), f"the grid has {n_inputs}"
        else:
            fields["operator"], n_latent = as_operator("operator", self.operator, n_inputs, n_latent)
            n_rows, source = len(fields["operator"]), f"the operator has {len(fields['operator'])}"
        if len(y) != n_rows:
            raise InputError(f"y has {len(y)} rows, but {source}")
        return replace(self, y=y, n_latent=n_latent, **fields, **self._checked_constraints(n_inputs, n_latent or 1))

    def _checked_errors(self, y: Array) -> dict[str, Any]:
        n, names = len(y), ("y_std", "covariance", "systematics", "relative_systematics", "t0", "exposure")
        given = {name: getattr(self, name) for name in names}
        if self.correlated_outputs and self.y_std is not None and np.shape(self.y_std) == y.shape:
            given["y_std"] = np.where(np.isnan(y), 0, self.y_std)
        fields = {name: finite_array(name, value).copy() for name, value in given.items() if value is not None}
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
        if "exposure" in fields:
            fields["exposure"] = checked_exposure(fields["exposure"], n)
        if "t0" in fields:
            _expect_shape("t0", fields["t0"], (n,))
        return fields

    def _checked_gradients(self, y: Array) -> dict[str, Any]:
        if self.y_gradient is None:
            if self.y_gradient_std is not None:
                raise InputError("y_gradient_std needs y_gradient")
            return {}
        gradients = _with_gaps("y_gradient", self.y_gradient)
        if y[0].size > 1 or gradients.ndim not in (1, 2) or len(gradients) != len(y):
            raise InputError("y_gradient needs a single output, and a row of derivatives for each row of X")
        fields = {"y_gradient": gradients.reshape(len(y), -1)}
        if self.y_gradient_std is not None:
            errors = _with_gaps("y_gradient_std", self.y_gradient_std)
            _expect_shape("y_gradient_std", errors, (), gradients.shape[1:], gradients.shape)
            errors = np.where(np.isnan(gradients), 0, errors).reshape(len(y), -1)
            if not np.all(errors >= 0):
                raise InputError("y_gradient_std must be at least 0 wherever y_gradient is given")
            fields["y_gradient_std"] = errors
        return fields

    def _check_tagged_rows(self, y: Array) -> None:
        """Refuse what cannot be combined with measured derivatives or with correlated outputs."""
        if self.y_gradient is None and not self.correlated_outputs:
            return
        what = "a Coregional kernel" if self.correlated_outputs else "y_gradient"
        for name in "covariance", "systematics", "relative_systematics", "operator", "constraint_operator":
            if getattr(self, name) is not None:
                raise InputError(f"{what} cannot be combined with {name.replace('_operator', 's')}")
        if self.correlated_outputs and (y.ndim == 1 or y.shape[1] < 2):
            raise InputError("a Coregional kernel needs y with a column for each of several outputs")

    def joined(self, more: "Observations") -> "Observations":
        """Return these measurements followed by more, which must come with the same kinds of information."""
        if (
            self.operator is not None
            or self.constraint_operator is not None
            or self.is_correlated
            or self.covariance is not None
        ):
            raise InputError("a model with an operator, constraints or correlated errors cannot be updated; fit again")
        fields: dict[str, Any] = {}
        for name in "y", "y_std", "exposure", "y_gradient", "y_gradient_std":
            old, new = getattr(self, name), getattr(more, name)
            if old is not None and new is None and name.startswith("y_gradient") and more.y_gradient is None:
                new = np.full((len(more.y), old.shape[1]), np.nan if name == "y_gradient" else 0.0)
            if (old is None) != (new is None):
                raise InputError(f"{name} must be given for the new rows if, and only if, it was given to fit")
            if old is not None:
                if name == "y_std" and old.ndim > new.ndim:
                    new = np.repeat(new[:, None], old.shape[1], axis=1)
                _expect_shape(name, new, (len(new), *old.shape[1:]))
                fields[name] = np.concatenate([old, new])
        return replace(self, **fields)

    def _checked_constraints(self, n_inputs: int, n_latent: int) -> dict[str, Any]:
        if self.constraint_operator is None or self.constraint_values is None:
            return {}
        matrix, _ = as_operator("the constraints' operator", self.constraint_operator, n_inputs, n_latent)
        values = finite_array("constraint_values", self.constraint_values).flatten()
        _expect_shape("the constraints' values", values, (len(matrix),))
        lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
        if lengths.min() == 0 or np.linalg.matrix_rank(matrix / lengths) < len(matrix):
            raise InputError("the constraints are not linearly independent: some are redundant or contradictory")
        return {"constraint_operator": matrix, "constraint_values": values}


def _with_gaps(name: str, values: ArrayLike) -> Array:
    """Return a copy in float64 of an array that may hold NaN, but nothing else that is not a finite number."""
    try:
        array = np.array(values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from None
    finite_array(name, np.where(np.isnan(array), 0, array))
    return array


def checked_exposure(exposure: ArrayLike, n: int) -> Array:
    """Return a positive exposure for each of n rows."""
    values = finite_array("exposure", exposure)
    _expect_shape("exposure", values, (), (n,))
    if values.min() <= 0:
        raise InputError("exposure must be above zero")
    return values * np.ones(n)


def _expect_shape(name: str, array: Array, *shapes: tuple[int, ...]) -> None:
    if array.shape not in shapes:
        raise InputError(
            f"{name} must have shape {' or '.join(map(str, dict.fromkeys(shapes)))}, but has {array.shape}"
        )


def as_operator(name: str, values: ArrayLike, n_inputs: int, n_latent: int | None) -> tuple[Array, int | None]:
    """Return an operator as a matrix over all latent functions' values, and their number if it has an axis for it."""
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
    """Check that a matrix is symmetric and positive semi-definite to within rounding, and return it symmetrised."""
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
