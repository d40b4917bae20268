"""Users' own kernels, layers and functions. A model file never holds them, so they are passed in again on loading."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone

from widekern._errors import MissingCodeError
from widekern._types import Array
from widekern.io.saved_classes import KERNELS, RECORDS, constructor_arguments
from widekern.kernels import Constant, Kernel, Scaled
from widekern.kernels.collapse import sample_rows
from widekern.kernels.operations import hyperparameter_values, with_hyperparameters

_PROBE_TOLERANCE = 1e-6


def holds_code(value: object) -> bool:
    """Tell whether a kernel, or any part of it, is something other than widekern's classes and plain values."""
    if isinstance(value, list | tuple):
        return any(map(holds_code, value))
    if type(value) in KERNELS or type(value) in RECORDS:
        return any(map(holds_code, constructor_arguments(value).values()))
    return not _is_plain(value)


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float | range | np.generic | np.ndarray)


def plain_parameters(kernel: Kernel) -> dict[str, Any]:
    """Return the parameters of a kernel and its parts that a file can hold, under their nested names."""
    return {name: value for name, value in _all_parameters(kernel).items() if _is_plain(value)}


def _all_parameters(kernel: Kernel) -> dict[str, Any]:
    """Return a kernel's arguments, and any hyperparameters that a subclass has but its constructor does not take."""
    return hyperparameter_values(kernel) | kernel.get_params()


def _with_parameters(kernel: Kernel, parameters: dict[str, Any]) -> Kernel:
    arguments = parameters.keys() & kernel.get_params().keys()
    copy = clone(kernel).set_params(**{name: parameters[name] for name in arguments})
    return with_hyperparameters(copy, {name: parameters[name] for name in parameters.keys() - arguments})


def needs_probe(model: object) -> bool:
    """Tell whether a model keeps training rows, and a fitted kernel that holds code."""
    kernel = getattr(model, "kernel_", None)
    return isinstance(kernel, Kernel) and holds_code(kernel) and hasattr(model, "X_train_")


def probe(model: Any) -> Array:
    """Return a few values of a model's fitted kernel, by which to recognise that kernel later."""
    rows = model.X_train_[sample_rows(len(model.X_train_))].astype(np.float64)
    return np.asarray(model.kernel_(rows, rows))


def check_probe(model: Any, expected: Array) -> None:
    """Refuse a loaded model whose kernel does not give the values that it gave when it was saved."""
    if not np.allclose(probe(model), expected, rtol=0, atol=_PROBE_TOLERANCE * np.abs(expected).max()):
        raise MissingCodeError("this is not the kernel that the model was fitted with: its values differ")


class OwnCode:
    """The kernel and the prior mean function that the caller of `load` passed, each of which may be None."""

    def __init__(self, kernel: Kernel | None, mean: Callable[..., Any] | None) -> None:
        self._kernel = kernel
        self._mean = mean
        self.unused = {name for name, value in (("kernel", kernel), ("mean", mean)) if value is not None}

    def mean(self) -> Callable[..., Any]:
        """Return the prior mean function."""
        if not callable(self._mean):
            raise MissingCodeError(
                "this model's prior mean is its author's own code, which is never stored. "
                "Pass the same function in Python: widekern.load(path, mean=...)"
            )
        self.unused.discard("mean")
        return self._mean

    def kernel(self, class_name: str, parameters: dict[str, Any]) -> Kernel:
        """Return a copy of the kernel with the parameters that were saved."""
        for candidate in self._candidates():
            if type(candidate).__name__ == class_name and parameters.keys() <= _all_parameters(candidate).keys():
                self.unused.discard("kernel")
                return _with_parameters(candidate, parameters)
        raise MissingCodeError(
            f"this model's kernel, a {class_name}, contains its author's own code, which is never stored. "
            "Pass the same kernel in Python: widekern.load(path, kernel=...)"
        )

    def _candidates(self) -> list[Kernel]:
        """Return the forms in which a file may hold the kernel.

        It first appears as its author gave it. A table's model then adds an amplitude and scales for the inputs.
        """
        kernel = self._kernel
        if not isinstance(kernel, Kernel):
            return []
        if "kernel" in self.unused:
            return [kernel]
        return [kernel, Scaled(kernel), Constant() * kernel, Constant() * Scaled(kernel)]
