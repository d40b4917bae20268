"""A description of a kernel that is the same in every process, and differs for any other kernel."""

import dataclasses
import hashlib
import inspect
from collections.abc import Callable, Mapping
from functools import partial, singledispatch
from numbers import Real
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widekern._types import Array
from widekern.gram import tiles
from widekern.gram.sources import Source

_PROBED_BAND, _PROBED_COLUMNS = 256, 4
_KNOWN_PACKAGES = ("widekern", "sklearn", "abc", "builtins")
_LATER_DEFAULTS = {("width", None), ("parameterization", "ntk")}
"""Settings that are newer than some stored caches. At these values they are left out, so that those are still found."""


@singledispatch
def settings_of(value: Any) -> Any:
    """Return the settings that tell an object from others of its class. A class may register its own."""
    if dataclasses.is_dataclass(value):
        settings = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "get_params"):
        settings = value.get_params(deep=False)
    else:
        return None
    return {
        name: setting
        for name, setting in settings.items()
        if not (isinstance(setting, str | None) and (name, setting) in _LATER_DEFAULTS)
    }


class _Describer:
    """Turns objects into nested lists of text, and remembers those among them that hold a user's code."""

    def __init__(self) -> None:
        self.foreign: list[Any] = []

    def other_attributes(self) -> set[str]:
        """Describe the public numbers, text and arrays that those objects hold beside their arguments."""
        described = set()
        for position, holder in enumerate(self.foreign):
            arguments = settings_of(holder) or {}
            for name, value in getattr(holder, "__dict__", {}).items():
                if name not in arguments and not name.startswith("_") and isinstance(value, Real | str | np.ndarray):
                    described.add(repr((position, name, _Describer().describe(value))))
        return described

    def describe(self, value: Any) -> Any:
        """Describe a value. The names of cache entries depend on every detail of this."""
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
        return type(value).__name__, self.describe(settings_of(value)), self._code(value)

    def _code(self, value: Any) -> Any:
        """Describe the code of a user's function, or of the methods of a user's class."""
        own = [kind for kind in type(value).__mro__ if kind.__module__.partition(".")[0] not in _KNOWN_PACKAGES]
        if not own and type(value).__module__.startswith("widekern."):
            return None
        self.foreign.append(value)
        if isinstance(value, partial):
            return self.describe([value.func, value.args, value.keywords])
        functions = [value, *(member for kind in own for member in vars(kind).values())]
        return [self._function(function) for function in functions if isinstance(function, FunctionType)]

    def _function(self, function: FunctionType) -> Any:
        """Describe a function's code, and the numbers, text and arrays that it was made with."""
        cells = inspect.getclosurevars(function).nonlocals.values()
        bound = [*cells, *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        return self.describe(
            [function.__code__, *(item for item in bound if isinstance(item, Real | str | np.ndarray))]
        )


class Identity(NamedTuple):
    """Two digests of a kernel on some inputs."""

    digest: bytes
    """Covers the kernel's arguments, and for a user's code also that code and some of its results."""
    other_attributes: str
    """Covers what a user's objects hold beside their arguments. It is empty if they hold nothing else."""


def identity(kernel: Source, X: Array, Y: Array | None) -> Identity:
    """Describe a kernel. A user's code may read values that no description reaches, so it is also run on every row."""
    describer = _Describer()
    digest = hashlib.sha256(repr(describer.describe(kernel)).encode())
    before = describer.other_attributes()
    for rows in ([X] if Y is None else [X, Y]) if describer.foreign else ():
        for band in tiles.split(len(rows), _PROBED_BAND):
            own = np.ascontiguousarray(rows[band], np.float64)
            digest.update(tiles.computed_tile(kernel.fill_tile, own, own[:_PROBED_COLUMNS], np.float64).data)
            digest.update(kernel.unchecked_diag(own).tobytes())
    # An attribute that computing has changed, such as a count of calls, is no setting.
    settled = sorted(before & describer.other_attributes())
    return Identity(digest.digest(), hashlib.sha256(repr(settled).encode()).hexdigest() if settled else "")


class Fingerprinted:
    """A user's function as a key of a memo. It equals another key while its settings and some results are the same."""

    def __init__(self, function: Callable[..., Any], results: ArrayLike) -> None:
        self.function = function
        describer = _Describer()
        description = repr(describer.describe([function, np.asarray(results)]))
        self._key = id(function), description, frozenset(describer.other_attributes())

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fingerprinted) and self._key == other._key
