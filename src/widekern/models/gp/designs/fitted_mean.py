"""Prior means with unknown parameters.

About its best parameters a mean is linear in them, and a wide Gaussian prior on them is one more term of the kernel
(Rasmussen and Williams 2006, section 2.7). So the parameters are integrated out, under any solver and likelihood. A
mean that is not linear is expanded again about each new estimate, until that no longer moves.
"""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from scipy.optimize import least_squares

from widekern._checks import check_integer, finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.rows import column_positions, flat
from widekern.layers.ragged import refuse_packed

MOST_PARAMETERS = 1000
PRIOR_WIDTH = 100.0
"""The prior spread of the mean along each direction of its parameters, over the spread of the data about it."""
_NEGLIGIBLE = 1e-9  # a direction that the data see less than this, beside the best seen, is left at its start
_STEP = 1e-6
_MOST_HALVINGS = 30


class ParametricMean(ABC):
    """A function of the inputs and of a vector of parameters. It is given the mean of the training inputs."""

    is_linear: ClassVar[bool]

    @abstractmethod
    def _start(self, n_features: int) -> Array:
        """Return the parameters from which a fit starts."""

    @abstractmethod
    def _values(self, X: Array, centre: Array, parameters: Array) -> Array:
        """Return the mean at each row."""

    @abstractmethod
    def _slopes(self, X: Array, centre: Array, parameters: Array) -> Array:
        """Return the derivatives of the mean, indexed [row, parameter]."""

    @abstractmethod
    def _reported(self, centre: Array) -> tuple[list[str], Array]:
        """Return the names under which users see the parameters, and the matrix that gives those from these."""


@dataclass(frozen=True)
class Polynomial(ParametricMean):
    """A polynomial trend, with every product of the inputs up to a total degree.

    Parameters
    ----------
    degree : int, default=1
        The highest degree. 0 is an unknown constant, and 1 a plane.
    columns : int, list of int or None, default=None
        The positions of the inputs that it depends on, by default all of them.

    Examples
    --------
    >>> import numpy as np
    >>> from widekern import GPRegressor, means
    >>> X = np.linspace(0, 20, 60)[:, None]
    >>> gp = GPRegressor(mean=means.Polynomial(degree=1)).fit(X, 3 * X[:, 0] + np.sin(2 * X[:, 0]), y_std=0.05)
    >>> print(f"{gp.mean_parameters_['x0']:.0f}")
    3
    """

    degree: int = 1
    columns: int | Sequence[int] | None = None
    is_linear: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_integer("degree", self.degree, 0, 20)
        if self.columns is not None:
            column_positions(self.columns)

    def _powers(self, n_features: int) -> Array:
        """Return the power of each input in each term."""
        used = np.arange(n_features)
        if self.columns is not None:
            used = np.unique(used[column_positions(self.columns, used[None])])
        if (count := special.comb(len(used) + self.degree, self.degree, exact=True)) > MOST_PARAMETERS:
            raise InputError(f"this polynomial has {count:,} terms, and the limit is {MOST_PARAMETERS:,}")
        terms = (term for k in range(self.degree + 1) for term in combinations_with_replacement(used, k))
        return np.array([np.bincount(np.array(term, int), minlength=n_features) for term in terms])

    def _start(self, n_features: int) -> Array:
        return np.zeros(len(self._powers(n_features)))

    def _values(self, X: Array, centre: Array, parameters: Array) -> Array:
        return self._slopes(X, centre, parameters) @ parameters

    def _slopes(self, X: Array, centre: Array, parameters: Array) -> Array:
        if self.degree == 0:
            return np.ones((len(X), 1))
        refuse_packed("a polynomial mean", X)
        centred = flat(X) - centre
        return np.column_stack([np.prod(centred[:, p > 0] ** p[p > 0], axis=1) for p in self._powers(len(centre))])

    def _reported(self, centre: Array) -> tuple[list[str], Array]:
        """Expand the powers of x - centre, so that the coefficients are those of the inputs themselves."""
        powers = self._powers(len(centre))
        names = [" ".join(f"x{j}" + f"^{p}" * (p > 1) for j, p in enumerate(term.tolist()) if p) for term in powers]
        rows = [np.prod(special.comb(powers, own) * (-centre) ** np.maximum(powers - own, 0), axis=1) for own in powers]
        return ["constant", *names[1:]], np.array(rows)


class Function(ParametricMean):
    """Your own function as the prior mean, with parameters to fit.

    Parameters
    ----------
    function : callable
        It is called as ``function(X, **parameters)`` with an array of inputs, and returns a number for each row.
    **parameters : float
        The starting value of each parameter. If the function takes no ``amplitude``, one given here multiplies it.

    Examples
    --------
    >>> import numpy as np
    >>> from widekern import GPRegressor, means
    >>> def decay(X, height, rate):
    ...     return height * np.exp(-rate * X[:, 0])
    >>> X = np.linspace(0, 8, 40)[:, None]
    >>> y = decay(X, 5.0, 0.7) + np.random.default_rng(0).normal(0, 0.02, 40)
    >>> gp = GPRegressor(mean=means.Function(decay, height=1.0, rate=1.0)).fit(X, y, y_std=0.02)
    >>> print(f"{gp.mean_parameters_['rate']:.1f}")
    0.7
    """

    is_linear: ClassVar[bool] = False

    def __init__(self, function: Callable[..., ArrayLike], **parameters: float) -> None:
        if not callable(function) or not parameters or finite_array("the parameters", [*parameters.values()]).ndim > 1:
            raise InputError("Function takes a function and a starting number for each parameter, as in amplitude=1.0")
        self.function = function
        self.parameters = parameters

    def __repr__(self) -> str:
        settings = "".join(f", {name}={value!r}" for name, value in self.parameters.items())
        return f"Function({getattr(self.function, '__name__', 'function')}{settings})"

    def __call__(self, X: ArrayLike) -> Array:
        """Evaluate the function at its starting parameters.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The inputs.

        Returns
        -------
        ndarray of shape (n_samples,)
            The values.
        """
        return self._values(finite_array("X", X), np.zeros(0), self._start(0))

    def _start(self, n_features: int) -> Array:
        return np.array([*self.parameters.values()], float)

    def _values(self, X: Array, centre: Array, parameters: Array) -> Array:
        refuse_packed("a mean function", X)
        named: dict[str, Any] = dict(zip(self.parameters, parameters.tolist(), strict=True))
        accepted = () if isinstance(self.function, np.ufunc) else inspect.signature(self.function).parameters
        amplitude = 1.0 if "amplitude" in accepted else named.pop("amplitude", 1.0)
        values = np.asarray(self.function(X, **named), float)
        if values.size not in (1, len(X)):
            raise InputError(f"the mean function must return one number for each row, but returned {values.shape}")
        return amplitude * np.broadcast_to(values.ravel(), len(X))

    def _slopes(self, X: Array, centre: Array, parameters: Array) -> Array:
        steps = np.diag(_STEP * (np.maximum(np.abs(parameters), 1e-3 * np.abs(self._start(0))) + (parameters == 0)))
        changes = [self._values(X, centre, parameters + h) - self._values(X, centre, parameters - h) for h in steps]
        return np.column_stack(changes) / (2 * np.diag(steps))

    def _reported(self, centre: Array) -> tuple[list[str], Array]:
        return list(self.parameters), np.eye(len(self.parameters))


@dataclass(frozen=True, eq=False)
class LinearisedMean:
    """A parametric mean, expanded about some parameters. They move by `directions` times standard normal numbers."""

    mean: ParametricMean
    centre: Array
    parameters: Array
    directions: Array

    @classmethod
    def of(
        cls, mean: ParametricMean, X: Array, y: Array, observe: Callable[[Array], Array], least_spread: float
    ) -> LinearisedMean:
        """Expand about the least-squares fit to y, where `observe` turns values at X into measurements.

        The prior's width follows the spread of y about that fit, or `least_spread` if that is larger.
        """
        if not (isinstance(mean, Polynomial) and mean.degree == 0):
            refuse_packed("this prior mean", X)
        centre, start = flat(X).mean(axis=0, dtype=np.float64), mean._start(X[0].size)
        if len(start) > len(y):
            raise InputError(f"the prior mean has {len(start)} parameters, but there are only {len(y)} measurements")
        first = cls(mean, centre, start, np.zeros(0))
        finite_array("the prior mean at its starting parameters", first(X))
        if mean.is_linear:
            first = first.about(start, X, 1.0, observe)
            parameters = first.directions @ observe(first.basis(X)).T @ y / len(y)
        else:
            unit = np.abs(y).max() or 1.0
            with np.errstate(all="ignore"):  # a trial step may leave the function's domain, and is then shortened
                parameters = least_squares(
                    lambda trial: (observe(mean._values(X, centre, trial)) - y) / unit, start, x_scale="jac"
                ).x
        spread = np.sqrt(np.mean((observe(mean._values(X, centre, parameters)) - y) ** 2))
        return first.about(parameters, X, PRIOR_WIDTH * (max(spread, least_spread) or 1.0), observe)

    def about(self, parameters: Array, X: Array, width: float, observe: Callable[[Array], Array]) -> LinearisedMean:
        """Expand about these parameters, along directions that each move the measurements independently by `width`."""
        slopes = finite_array("the prior mean's derivative", observe(self.mean._slopes(X, self.centre, parameters)))
        sizes = np.sqrt(np.mean(slopes**2, axis=0)) + ~slopes.any(axis=0)
        _, values, axes = np.linalg.svd(slopes / sizes, full_matrices=False)
        if not values[0]:
            raise InputError("the prior mean does not depend on its parameters at these inputs")
        seen = values > _NEGLIGIBLE * values[0]
        directions = width * np.sqrt(len(slopes)) * axes[seen].T / values[seen] / sizes[:, None]
        return replace(self, parameters=parameters, directions=directions)

    def moved(self, moves: Array, X: Array, observe: Callable[[Array], Array]) -> LinearisedMean:
        """Expand about the parameters that these moves lead to, or as far that way as the expansion holds."""
        basis, start = observe(self.basis(X)), observe(self(X))
        for _ in range(_MOST_HALVINGS):
            parameters = self.parameters + self.directions @ moves
            with np.errstate(all="ignore"):
                surprise = observe(self.mean._values(X, self.centre, parameters)) - start - basis @ moves
            if np.linalg.norm(surprise) <= np.linalg.norm(basis @ moves) / 2:
                break
            moves = moves / 2
        return self.about(parameters, X, float(np.sqrt(np.mean(basis**2))), observe)

    def __call__(self, X: Array) -> Array:
        """Return the mean at the parameters about which it is expanded."""
        return self.mean._values(X, self.centre, self.parameters)

    def basis(self, X: Array) -> Array:
        """Return the change of the mean along each direction, indexed [row, direction]."""
        return self.mean._slopes(X, self.centre, self.parameters) @ self.directions

    def report(self, moves: Array, covariance: Array) -> tuple[dict[str, float], dict[str, float]]:
        """Return the parameters and their standard deviations by name, given the posterior of the moves."""
        names, matrix = self.mean._reported(self.centre)
        values, loadings = matrix @ (self.parameters + self.directions @ moves), matrix @ self.directions
        stds = np.sqrt(np.maximum(np.einsum("ij,jk,ik->i", loadings, covariance, loadings), 0))
        return dict(zip(names, values.tolist(), strict=True)), dict(zip(names, stds.tolist(), strict=True))
