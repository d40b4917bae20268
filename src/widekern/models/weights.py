"""The weights of training examples, from `sample_weight` and `class_weight`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import compute_class_weight

from widekern._checks import finite_array
from widekern._errors import InputError
from widekern._types import Array


def sample_weights(sample_weight: ArrayLike | None, n: int) -> Array:
    """Return a new array with a checked weight for each of n rows. One number stands for all of them."""
    weights = finite_array("sample_weight", 1.0 if sample_weight is None else sample_weight)
    if weights.shape not in ((), (n,)) or weights.min() < 0 or not weights.any():
        raise InputError(f"sample_weight must be {n} weights that are not negative, and not all zero")
    return weights * np.ones(n)


def with_class_weights(weights: Array, class_weight: Any, classes: Array, labels: Array) -> Array:
    """Multiply each row's weight by that of its class. `labels` holds each row's index among the classes."""
    if not (class_weight is None or isinstance(class_weight, dict) or str(class_weight) == "balanced"):
        raise InputError(f'class_weight must be a dictionary by class, "balanced" or None; got {class_weight!r}')
    with np.errstate(divide="ignore", invalid="ignore"):
        by_class = compute_class_weight(class_weight, classes=classes, y=classes[labels], sample_weight=weights)
        combined = weights * by_class[labels]
    if not np.all(np.isfinite(combined) & (combined >= 0)) or not combined.any():
        raise InputError(
            "class weights must be finite and not negative, and every class needs some weight to be balanced"
        )
    return combined
