"""Gradients of kernels are contractions: derivatives of sum_ij W_ij k(x_i, y_j), never arrays of dK."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from widekern._types import Array

_Value = TypeVar("_Value")
_STEP = 1e-5


@dataclass
class Gradient:
    """Derivatives by hyperparameters, under their nested names; and, if asked for, by the rows of X and Y."""

    parameters: dict[str, Any] = field(default_factory=dict)
    x: Any = 0.0
    y: Any = 0.0

    def add(self, parameters: Mapping[str, Any], factor: float = 1.0) -> None:
        for name, value in parameters.items():
            self.parameters[name] = self.parameters.get(name, 0.0) + factor * value


class Guess(NamedTuple):
    """What the data suggest for a hyperparameter: the median and log-spread of its default prior."""

    centre: Any
    spread: float = 2.0
    positive: bool = True
    """If false, the prior is normal rather than log-normal."""
    is_length: bool = False


def nested(prefix: str, values: Mapping[str, _Value]) -> dict[str, _Value]:
    """The names under a prefix, as scikit-learn nests them. An empty prefix changes nothing."""
    return {f"{prefix}__{name}" if prefix else name: value for name, value in values.items()}


def within(prefix: str, values: Mapping[str, _Value]) -> dict[str, _Value]:
    """The inverse of `nested`."""
    start = f"{prefix}__" if prefix else ""
    return {name.removeprefix(start): value for name, value in values.items() if name.startswith(start)}


def like(value: Any, by_feature: Array) -> Any:
    """A derivative by each feature's copy of a parameter, in the shape of the parameter itself."""
    return by_feature.reshape(np.shape(value)) if np.size(value) > 1 else np.full(np.shape(value), by_feature.sum())[()]


def differences(function: Callable[[Array], float], value: Any) -> Any:
    """Central differences of a function of a positive number or vector."""
    value = np.asarray(value, float)
    steps = (_STEP * np.eye(value.size)).reshape(value.size, *value.shape)
    changes = [function((value * (1 + step))[()]) - function((value * (1 - step))[()]) for step in steps]
    return np.reshape(changes, value.shape) / (2 * _STEP * np.where(value != 0, value, 1))


def row_differences(weighted_sums: Callable[[Array], Array], X: Array) -> Array:
    """Central differences, by every entry of X, of a function whose i-th result depends on row i alone."""
    out = np.empty_like(X)
    for feature in np.ndindex(X.shape[1:]):
        column, step = (slice(None), *feature), np.zeros_like(X)
        step[column] = size = _STEP * (X[column].std() or np.abs(X[column]).max() or 1.0)
        out[column] = (weighted_sums(X + step) - weighted_sums(X - step)) / (2 * size)
    return out
