"""The conformance check for kernels."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import FunctionType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.base import Kernel
from widekern.kernels.evaluation import checked_diag, kernel_tile
from widekern.kernels.gradients import Gradient, Wanted, completed, tile_gradient
from widekern.kernels.parameters import (
    hyperparameter_ranges,
    hyperparameter_values,
    suggested_priors,
    with_hyperparameters,
)
from widekern.kernels.rows import as_rows

_FEWEST_ROWS = 4
# Tolerances, as shares of the largest entry. An angle between nearly equal rows loses half of float64's digits.
_ROUNDING, _SINGLE_ROUNDING, _DIFFERENCING = 1e-7, 1e-3, 1e-4


def check_kernel(kernel: Kernel, X: ArrayLike | None = None) -> None:
    """Check that a kernel is a covariance function, and that it behaves as models and solvers assume.

    The kernel's matrix must be symmetric and positive semi-definite, agree with its `diag`, and be the same however
    it is cut into tiles, on several threads, and in float32. The kernel must survive cloning and pickling, follow
    changes of its hyperparameters, and suggest usable priors. Its formulas for gradients, if it has any, must agree
    with finite differences. These checks cannot tell whether it is the kernel that you meant.

    Parameters
    ----------
    kernel : Kernel
        The kernel, with typical settings. It is not changed.
    X : array-like of shape (n, ...) or None, default=None
        Distinct examples like those that it will meet: at least 4, and a few dozen are enough. The default is 24 rows
        of 3 features between 0 and 1.

    Raises
    ------
    AssertionError
        At the first check that fails. The message says what is wrong, and what usually causes that.

    Examples
    --------
    >>> from widekern import kernels
    >>> from widekern.testing import check_kernel
    >>> check_kernel(2.0 * kernels.Matern() + kernels.Polynomial())
    """
    if not isinstance(kernel, Kernel):
        raise InputError(f"kernel must be an instance of a subclass of widekern.kernels.Kernel; got {kernel!r}")
    rows = np.random.default_rng(0).uniform(0.05, 0.95, (24, 3)) if X is None else as_rows("X", X).astype(np.float64)
    if len(rows) < _FEWEST_ROWS:
        raise InputError(f"X must have at least {_FEWEST_ROWS} examples, but it has {len(rows)}")
    for subject, check in _CHECKS.items():
        try:
            check(kernel, rows.copy())
        except Exception as error:
            reason = error if isinstance(error, AssertionError | InputError) else f"it raised {error!r}"
            raise AssertionError(f"{type(kernel).__name__} fails the check of {subject}: {reason}") from error


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)


def _require_close(actual: Any, expected: Any, problem: str, tolerance: float = _ROUNDING, floor: float = 0.0) -> None:
    shapes = f"The shape is {np.shape(actual)}, where {np.shape(expected)} is needed."
    _require(np.shape(actual) == np.shape(expected), f"{problem} {shapes}")
    errors = np.abs(np.asarray(actual) - expected)
    worst = np.argmax(errors)  # this finds a NaN first
    values = f"One entry is {np.ravel(actual)[worst]:.8g}, where {np.ravel(expected)[worst]:.8g} is expected."
    _require(errors.max() <= tolerance * np.abs(expected).max() + floor, f"{problem} {values}")


def _check_arguments(kernel: Kernel, X: Array) -> None:
    arguments = kernel.get_params()
    for name in kernel.hyperparameters:
        _require(name in arguments, f"the hyperparameter {name!r} is not an argument of its constructor.")
    kernel.validate_arguments()


def _check_results(kernel: Kernel, X: Array) -> None:
    rows, columns = X.copy(), X[:3].copy()
    checked_diag(kernel, rows)
    tile = np.full((len(rows), len(columns)), np.nan)
    kernel.fill_tile(rows, columns, tile)
    _require(np.array_equal(rows, X) and np.array_equal(columns, X[:3]), "it writes to its inputs. Copy them first.")
    _require(np.isfinite(tile).all(), "fill_tile must write a finite number to every entry of `out`.")
    _require_close(kernel_tile(kernel, rows, columns), tile, "two calls differ. Draw any random numbers from a seed.")
    _require_close(kernel.tile(rows, columns), tile, "tile and fill_tile disagree.")


def _check_symmetry(kernel: Kernel, X: Array) -> None:
    gram = kernel_tile(kernel, X, X)
    _require_close(gram, gram.T, "k(x, y) differs from k(y, x).")


def _check_diagonal(kernel: Kernel, X: Array) -> None:
    expected = np.diagonal(kernel_tile(kernel, X, X))
    for diagonal in kernel.diag(X), checked_diag(kernel, X):
        _require_close(diagonal, expected, "diag(X) differs from the diagonal of tile(X, X).")


def _check_tiling(kernel: Kernel, X: Array) -> None:
    problem = (
        "an entry depends on which other rows are in its tile. Compute nothing from all of X, such as its mean, and "
        "leave noise to the model."
    )
    gram = kernel_tile(kernel, X, X)
    parts = slice(0, 1), slice(1, 3), slice(3, None)
    pieced = np.full_like(gram, np.nan)
    for rows in parts:
        for columns in parts:
            kernel.fill_tile(X[rows].copy(), X[columns].copy(), pieced[rows, columns])
    _require_close(pieced, gram, problem)
    _require_close(kernel_tile(kernel, X[::-1], X), gram[::-1], problem)
    _require_close(np.concatenate([checked_diag(kernel, X[rows]) for rows in parts]), checked_diag(kernel, X), problem)


def _check_eigenvalues(kernel: Kernel, X: Array) -> None:
    eigenvalues = np.linalg.eigvalsh(kernel_tile(kernel, X, X))
    problem = f"its Gram matrix has the eigenvalue {eigenvalues[0]:.3g}, but a covariance has none below 0."
    _require(eigenvalues[0] >= -_ROUNDING * abs(eigenvalues[-1]), problem)


def _check_threads(kernel: Kernel, X: Array) -> None:
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda row: kernel_tile(kernel, row[None], X)[0], X))
    _require_close(rows, kernel_tile(kernel, X, X), "calls at one time disturb each other. Keep no work space on self.")


def _check_float32(kernel: Kernel, X: Array) -> None:
    single = X.astype(np.float32)
    expected = kernel_tile(kernel, single, single, np.float64)
    problem = "float32 inputs give other values. Where terms cancel, convert the inputs to float64."
    _require_close(kernel_tile(kernel, single, single, np.float32), expected, problem, _SINGLE_ROUNDING)
    _require_close(checked_diag(kernel, single), np.diagonal(expected), problem, _SINGLE_ROUNDING)


def _through_pickle(kernel: Kernel) -> Any:
    """Pickle and restore a kernel's data. Its code is passed around the pickle, since it may be local to a test."""
    code: list[Any] = []

    class Writer(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if not isinstance(value, type | FunctionType):
                return None
            code.append(value)
            return len(code) - 1

    class Reader(pickle.Unpickler):
        def persistent_load(self, position: int) -> Any:
            return code[position]

    stream = io.BytesIO()
    Writer(stream).dump(kernel)
    return Reader(io.BytesIO(stream.getvalue())).load()


def _check_copies(kernel: Kernel, X: Array) -> None:
    gram = kernel_tile(kernel, X, X)
    advice = "Store each argument of the constructor unchanged, under its own name."
    _require_close(kernel_tile(clone(kernel), X, X), gram, f"a clone gives other values. {advice}")
    _require_close(kernel_tile(_through_pickle(kernel), X, X), gram, "a pickled copy gives other values.")


def _check_hyperparameters(kernel: Kernel, X: Array) -> None:
    ranges = hyperparameter_ranges(kernel)
    for name, value in hyperparameter_values(kernel).items():
        low, high = ranges[name]
        step = 0.1 * np.minimum(np.where(np.isfinite(value) & (value != 0), np.abs(value), 1.0), high - low)
        moved = with_hyperparameters(kernel, {name: np.where(value + step <= high, value + step, value - step)})
        problem = (
            f"setting {name} has another effect than passing it to the constructor. Derive nothing from it in "
            "__init__, and keep no results from earlier calls."
        )
        _require_close(kernel_tile(moved, X, X), kernel_tile(clone(moved), X, X), problem)


def _check_priors(kernel: Kernel, X: Array) -> None:
    values = hyperparameter_values(kernel)
    for name, guess in suggested_priors(kernel, X, 1.0).items():
        _require(name in values, f"it suggests a prior for {name!r}, which is not a hyperparameter.")
        centre = np.broadcast_to(guess.centre, np.shape(values[name]))
        low, high = max(guess.bounds[0], 0 if guess.positive else -np.inf), guess.bounds[1]
        _require(np.all((low <= centre) & (centre <= high)), f"the centre of {name} is not from {low:g} to {high:g}.")
        _require(0 < guess.spread < np.inf, f"the spread of {name} is not a finite number above 0.")


def _check_gradients(kernel: Kernel, X: Array) -> None:
    values, everything = hyperparameter_values(kernel), Wanted(inputs=True)
    random = np.random.default_rng(0)
    # The two sets share no row, since a kernel may have a cusp at x = y.
    rows, columns = X[: len(X) // 2 - 1], X[len(X) // 2 - 1 :]
    weights = random.standard_normal((len(rows), len(columns)))
    weights.flags.writeable = False
    formulas = kernel.weighted_gradient(rows, columns, weights, everything)
    _require(isinstance(formulas, Gradient), "weighted_gradient must return a widekern.kernels.Gradient.")
    for name in formulas.parameters:
        _require(name in values, f"it has a derivative by {name!r}, which is not a hyperparameter.")
    given = Wanted(frozenset(formulas.parameters), inputs=formulas.x is not None or formulas.y is not None)
    expected = completed(Gradient(), kernel, rows, columns, weights, given)
    size = np.abs(weights * kernel_tile(kernel, rows, columns)).sum()

    def compare(name: str, by_formula: Any, by_differences: Any, point: Any) -> None:
        rounding = _ROUNDING * size / (np.abs(point).max() or 1.0)
        problem = f"the derivative by {name} disagrees with finite differences."
        if by_formula is not None and np.isfinite(point).all():
            _require_close(by_formula, by_differences, problem, _DIFFERENCING, rounding)

    for name, derivative in formulas.parameters.items():
        compare(name, derivative, expected.parameters[name], values[name])
    compare("X", formulas.x, expected.x, rows)
    compare("Y", formulas.y, expected.y, columns)

    at_equal_rows = tile_gradient(kernel, X[:2], X[:2], np.ones((2, 2)), given)
    parts = [*at_equal_rows.parameters.values(), *((at_equal_rows.x, at_equal_rows.y) if given.inputs else ())]
    problem = "a derivative is not finite where x = y. Guard any division by the distance."
    _require(all(np.isfinite(part).all() for part in parts), problem)


_CHECKS: dict[str, Callable[[Kernel, Array], None]] = {
    "its arguments": _check_arguments,
    "its results": _check_results,
    "tiling": _check_tiling,
    "symmetry": _check_symmetry,
    "its diagonal": _check_diagonal,
    "positive semi-definiteness": _check_eigenvalues,
    "threads": _check_threads,
    "float32": _check_float32,
    "copies": _check_copies,
    "its hyperparameters": _check_hyperparameters,
    "its priors": _check_priors,
    "its gradients": _check_gradients,
}
