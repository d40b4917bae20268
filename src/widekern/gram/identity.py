"""A description of a kernel that is the same in every process, and differs for any other kernel."""

import dataclasses
import hashlib
import inspect
from collections.abc import Mapping
from functools import partial
from numbers import Real
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from widekern._types import Array
from widekern.gram import tiles

_PROBED_BAND, _PROBED_COLUMNS = 256, 4
_KNOWN = ("widekern", "sklearn", "abc", "builtins")


class _Describer:
    def __init__(self) -> None:
        self.met_foreign_code = False

    def describe(self, value: Any) -> Any:
        if value is None or isinstance(value, str | bytes):
            return value
        if isinstance(value, Real | np.bool_):  # 2 and 2.0 make the same kernel
            return repr(float(value)) if abs(float(value)) < 2**53 else repr(value)
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return value.shape, hashlib.sha256(np.ascontiguousarray(value, np.float64).data).hexdigest()
        if isinstance(value, list | tuple | range | np.ndarray):
            return [self.describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(self.describe(item)) for item in value)
        if isinstance(value, Mapping):
            return sorted((repr(name), self.describe(item)) for name, item in value.items())
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, self.describe(value.co_consts)
        return type(value).__name__, self.describe(self._settings(value)), self._code(value)

    @staticmethod
    def _settings(value: Any) -> Any:
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return value.get_params(deep=False) if hasattr(value, "get_params") else None

    def _code(self, value: Any) -> Any:
        """That of a user's function, or of the methods of a user's class."""
        own = [kind for kind in type(value).__mro__ if kind.__module__.partition(".")[0] not in _KNOWN]
        if not own and type(value).__module__.startswith("widekern."):
            return None
        self.met_foreign_code = True
        if isinstance(value, partial):
            return self.describe([value.func, value.args, value.keywords])
        functions = [value, *(member for kind in own for member in vars(kind).values())]
        return [self._function(function) for function in functions if isinstance(function, FunctionType)]

    def _function(self, function: FunctionType) -> Any:
        """Its code, and the numbers, text and arrays that it was made with."""
        cells = inspect.getclosurevars(function).nonlocals.values()
        bound = [*cells, *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        return self.describe(
            [function.__code__, *(item for item in bound if isinstance(item, Real | str | np.ndarray))]
        )


def identity(kernel: Any, X: Array, Y: Array | None) -> bytes:
    """A user's code may also read values that no description reaches, so its results on every row are included."""
    describer = _Describer()
    digest = hashlib.sha256(repr(describer.describe(kernel)).encode())
    for rows in ([X] if Y is None else [X, Y]) if describer.met_foreign_code else ():
        for band in tiles.split(len(rows), _PROBED_BAND):
            own = np.ascontiguousarray(rows[band], np.float64)
            digest.update(tiles.computed_tile(kernel.fill_tile, own, own[:_PROBED_COLUMNS], np.float64).data)
            digest.update(kernel.unchecked_diag(own).tobytes())
    return digest.digest()
