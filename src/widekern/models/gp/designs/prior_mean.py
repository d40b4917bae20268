"""The prior mean of a regression, and the units in which its kernel describes the targets."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from widekern._checks import finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels import Brownian, Envelope, Kernel
from widekern.kernels.operations import subkernels
from widekern.layers.ragged import refuse_packed
from widekern.models.gp.designs.fitted_mean import LinearisedMean
from widekern.models.gp.observations import Observations

GivenMean: TypeAlias = Callable[[Array], ArrayLike] | float | None
_NO_SPREAD = 1e-12  # the relative scale of a constant output among others


def given_values(given: GivenMean, X: Array, n_columns: int) -> Array:
    """Evaluate the user's prior mean, and check that it has a row for each input and suits this many columns."""
    if callable(given):
        if not isinstance(given, LinearisedMean):  # That one checks for itself, since a constant suits any input.
            refuse_packed("a mean function", X)
        values = finite_array("the prior mean", given(np.asarray(X, np.float64)))
        values = values.reshape(len(values) if values.ndim else 1, -1)
    else:
        values = finite_array("mean", 0.0 if given is None else given).reshape(1, -1)
    if len(values) not in (1, len(X)) or values.shape[1] not in (1, n_columns):
        raise InputError(
            f"the prior mean must have a row for each input and 1 or {n_columns} columns; it has shape {values.shape}"
        )
    return np.broadcast_to(values, (len(X), n_columns))


def _is_pinned(kernel: Kernel) -> bool:
    return isinstance(kernel, Envelope | Brownian) or any(map(_is_pinned, subkernels(kernel).values()))


def default_offsets(observations: Observations, kernel: Kernel) -> Array:
    """Return the mean of each output, or zeros where taking that mean as exact would do harm.

    It would hide an error that all the measurements share, and move the value to which an envelope or Brownian motion
    pins the function. Under an operator, it is not a value of the function at all.
    """
    y = observations.columns
    if observations.operator is not None or observations.is_correlated or _is_pinned(kernel):
        return np.zeros(y.shape[1])
    highest = np.nanmax(y, axis=0)
    return np.where(np.nanmin(y, axis=0) < highest, np.nanmean(y, axis=0), highest)


def output_scales(observations: Observations, prior_mean: Array) -> Array:
    """Return the spread of each output about the prior mean, as a size of the function itself."""
    y, operator = observations.columns, observations.operator
    spreads = np.sqrt(np.nanmean((y - (prior_mean if operator is None else operator @ prior_mean)) ** 2, axis=0))
    gain = 1.0 if operator is None else np.sqrt(np.mean(np.abs(operator).sum(axis=1) ** 2)) or 1.0
    if_constant = (np.nanmax(np.abs(y), axis=0) + ~y.any(axis=0)) * (_NO_SPREAD if spreads.any() else 1.0)
    return np.asarray(np.where(spreads > 0, spreads, if_constant) / gain)
