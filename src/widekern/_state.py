"""How a class writes its fitted state to a model file, and reads it back.

A class that a model file can hold has two methods. `__save_state__` returns a `State`, whose entries have names that
belong to the file format rather than to the class's attributes. `__load_state__` is called on a newly constructed
object. It takes every entry out of the `State` that was read, converts those of earlier versions, and checks that they
belong together. Files that were written before classes had versions of their own give the version 1.
"""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np

from widekern._errors import NewerFormatError

_REQUIRED: Any = object()
_LARGEST_INTEGER = 2**63 - 1


class State:
    """The fitted state of one object, with the version of its layout."""

    def __init__(self, version: int, entries: Mapping[str, Any]) -> None:
        self.version = version
        self.entries = dict(entries)

    def check_version(self, newest: int) -> None:
        """Refuse a layout that is later than the newest one that the reading class knows."""
        if self.version > newest:
            raise NewerFormatError("this model file is from a newer widekern: upgrade widekern.")

    def take(self, name: str, kind: Any, default: Any = _REQUIRED) -> Any:
        """Remove an entry and return it. It must be of the type `kind`, and present unless it has a default."""
        if name not in self.entries:
            if default is _REQUIRED:
                raise ValueError(f"it has the wrong attributes: {name} is missing")
            return default
        value = self.entries.pop(name)
        if not isinstance(value, kind) or (type(value) is int and abs(value) > _LARGEST_INTEGER):
            raise ValueError(f"its {name} is of the wrong type")
        return value

    def take_floats(self, name: str) -> Any:
        """Remove an entry that must be an array of finite floating-point numbers, and return it."""
        array = self.take(name, np.ndarray)
        if array.dtype not in (np.float32, np.float64) or not np.isfinite(array).all():
            raise ValueError(f"its {name} is not an array of finite floating-point numbers")
        return array


@runtime_checkable
class Stateful(Protocol):
    """An object that a model file can hold together with what it has learned."""

    def __save_state__(self) -> State:
        """Return what was learned, or raise `NotFittedError`."""

    def __load_state__(self, state: State) -> None:
        """Become the fitted object that `state` describes, or raise `ValueError`."""
