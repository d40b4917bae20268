"""Describing a model as plain JSON values beside a list of arrays. `decoding` reverses this."""

import math
from collections.abc import Callable, Mapping, Set
from typing import Any

import numpy as np
from scipy import stats
from sklearn.exceptions import NotFittedError

from widekern._errors import InputError
from widekern._state import State, Stateful
from widekern._types import Array
from widekern.io import own_code, saved_classes, scikit_steps
from widekern.kernels import Kernel


class Encoder:
    """Describes values, and collects what their descriptions leave out.

    Attributes
    ----------
    arrays : list of ndarray
        The arrays, which descriptions refer to by position.
    own_kernel, own_function
        The first kernel that holds a user's code, and the first function, or None. Loading will need them again.
    """

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.own_kernel: Kernel | None = None
        self.own_function: Callable[..., Any] | None = None

    def encode(self, value: Any) -> Any:
        """Return the JSON value that describes `value`, or raise `InputError` if a file cannot hold it."""
        match value.item() if isinstance(value, np.generic) else value:
            case float(number) if not math.isfinite(number):
                return {"float": repr(number)}
            case (None | str() | int() | float()) as plain:
                return plain
            case list() | range() | Set():
                return self._items(list(value))
            case tuple():
                return {"tuple": self._items(list(value))}
            case Mapping() if all(isinstance(key, str) for key in value):
                return {"dict": {key: self.encode(item) for key, item in value.items()}}
            case Mapping():
                return {"pairs": [[self.encode(key), self.encode(item)] for key, item in value.items()]}
            case np.random.RandomState():
                return None
            case Kernel() if own_code.holds_code(value):
                return {"own_kernel": self._own_kernel(value)}
        if hasattr(value, "__array__") and not isinstance(value, np.generic):
            return self._array(np.asarray(value))
        if hasattr(value, "dist"):
            return {"distribution": self.encode([_family_name(value.dist), value.args, value.kwds])}
        if callable(value) and not hasattr(value, "get_params") and type(value) not in saved_classes.RECORDS:
            self.own_function = self.own_function or value
            return {"own_function": None}
        return {"object": self._object(value)}

    def _items(self, items: list[Any]) -> list[Any]:
        if items and all(isinstance(item, Kernel) for item in items) and own_code.holds_code(items):
            raise InputError("a model file cannot hold a list of kernels that contain your own code. Use pickle.")
        return [self.encode(item) for item in items]

    def _array(self, array: Array) -> dict[str, Any]:
        if array.dtype.hasobject:
            return {"objects": self.encode(array.tolist())}
        self.arrays.append(array)
        return {"array": len(self.arrays) - 1}

    def _own_kernel(self, kernel: Kernel) -> dict[str, Any]:
        if self.own_kernel is None:
            self.own_kernel = kernel
        return {"class": type(kernel).__name__, "params": self.encode(own_code.plain_parameters(kernel))}

    def _object(self, value: Any) -> dict[str, Any]:
        name = saved_classes.saved_name(type(value))
        if saved_classes.BY_NAME.get(name) is not type(value):
            steps = ", ".join(kind.__name__ for kind in scikit_steps.CLASSES)
            raise InputError(f"a model file cannot hold a {name}: only widekern's models and {steps}. Use pickle.")
        try:
            state = _state_of(value)
        except NotFittedError:
            raise InputError(f"this {name} is not fitted") from None
        description = {
            "class": name,
            "params": self.encode(saved_classes.constructor_arguments(value)),
            "state": self.encode(state.entries),
            "state_version": state.version,
        }
        if own_code.needs_probe(value):
            description["probe"] = self.encode(own_code.probe(value))
        return description


def _state_of(value: Any) -> State:
    """Return what an object has learned. Kernels and layers have nothing beyond their parameters."""
    if isinstance(value, Stateful):
        return value.__save_state__()
    if isinstance(value, scikit_steps.CLASSES):
        return scikit_steps.save_state(value)
    return State(1, {})


def _family_name(family: Any) -> str:
    name = str(getattr(family, "name", ""))
    if type(vars(stats).get(name)) is not type(family) or not isinstance(family, stats.rv_continuous):
        raise InputError("a model file can hold only the distributions that scipy.stats names. Use pickle.")
    return name
