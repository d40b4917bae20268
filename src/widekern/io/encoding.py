"""Models as plain JSON values beside a list of arrays. Only the classes named here are ever built."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, StandardScaler

from widekern import kernels, layers
from widekern._errors import InputError, MissingCodeError
from widekern._state import State, Stateful
from widekern._types import Array
from widekern.io.schema import check_types
from widekern.kernels.algebra import Product, Sum
from widekern.kernels.base import Kernel
from widekern.kernels.collapse import sample_rows
from widekern.models.gp.classifier import GPClassifier
from widekern.models.gp.observations import Observations
from widekern.models.gp.regressor import GPRegressor
from widekern.models.logistic import KernelLogisticClassifier
from widekern.models.passive_aggressive import PassiveAggressiveClassifier
from widekern.models.random_features import RandomFeatures
from widekern.models.resources import MACHINE_SETTINGS
from widekern.models.ridge import KernelRidgeClassifier, KernelRidgeRegressor
from widekern.models.scaling import ZCA, InputScaler
from widekern.models.tables.columns import Column
from widekern.models.tables.model import TableModel

_PROTOCOL = ("Kernel", "Gradient", "Guess")
_KERNELS = [
    *(getattr(kernels, name) for name in kernels.__all__ if name[0].isupper() and name not in _PROTOCOL),
    Sum,
    Product,
]
_RECORDS = [*(getattr(layers, name) for name in layers.__all__), Column, Observations]
_MODELS = [
    TableModel,
    KernelLogisticClassifier,
    PassiveAggressiveClassifier,
    RandomFeatures,
    GPClassifier,
    GPRegressor,
    KernelRidgeClassifier,
    KernelRidgeRegressor,
    InputScaler,
    ZCA,
]
# scikit-learn's steps, with their documented fitted attributes.
_FOREIGN_STATE = {
    Pipeline: (),
    Normalizer: ("n_features_in_",),
    StandardScaler: ("mean_", "var_", "scale_", "n_samples_seen_", "n_features_in_"),
    MinMaxScaler: (
        "min_",
        "scale_",
        "data_min_",
        "data_max_",
        "data_range_",
        "n_samples_seen_",
        "n_features_in_",
    ),
}
_CLASSES = {kind.__name__: kind for kind in (*_KERNELS, *_RECORDS, *_MODELS, *_FOREIGN_STATE)}


def _state_names(kind: type) -> tuple[str, ...]:
    return _FOREIGN_STATE.get(kind, getattr(kind, "_state", ()))


def _optional_names(kind: type) -> tuple[str, ...]:
    return ("feature_names_in_", *getattr(kind, "_occasional_state", ()))


def _params(value: Any) -> dict[str, Any]:
    """The arguments that rebuild an object."""
    if type(value) in _RECORDS:
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {name: item for name, item in value.get_params(deep=False).items() if name not in MACHINE_SETTINGS}


def _holds_code(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_code, value))
    if type(value) in _KERNELS or type(value) in _RECORDS:
        return any(map(_holds_code, _params(value).values()))
    return not _is_plain(value)


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float | range | np.generic | np.ndarray)


def encode(value: Any, arrays: list[Array]) -> Any:
    """A JSON value for `value`. Its arrays are appended to `arrays`, and referred to by position."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            return {"objects": encode(value.tolist(), arrays)}
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if (
        isinstance(value, list | tuple)
        and value
        and all(isinstance(item, Kernel) for item in value)
        and _holds_code(value)
    ):
        raise InputError("a model file cannot hold a list of kernels that contain your own code. Use pickle.")
    if isinstance(value, list):
        return [encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": encode(list(value), arrays)}
    if isinstance(value, Mapping) and not all(isinstance(key, str) for key in value):
        return {"pairs": encode([list(pair) for pair in value.items()], arrays)}
    if isinstance(value, Mapping):
        return {"dict": {key: encode(item, arrays) for key, item in value.items()}}
    if isinstance(value, range | set | frozenset):
        return encode(list(value), arrays)
    if isinstance(value, np.random.RandomState):
        return None
    if hasattr(value, "dist"):
        return {"distribution": encode([_family_name(value.dist), value.args, value.kwds], arrays)}
    if isinstance(value, Kernel) and _holds_code(value):
        settings = {name: item for name, item in value.get_params().items() if _is_plain(item)}
        return {"own_kernel": {"class": type(value).__name__, "params": encode(settings, arrays)}}
    if callable(value) and not hasattr(value, "get_params") and type(value) not in _RECORDS:
        return {"own_function": None}
    described = _encode_object(value, arrays)
    if isinstance(getattr(value, "kernel_", None), Kernel) and _holds_code(value.kernel_):
        described["probe"] = encode(_probe(value), arrays)
    return {"object": described}


def _family_name(family: Any) -> str:
    name = str(getattr(family, "name", ""))
    if type(vars(stats).get(name)) is not type(family):
        raise InputError("a model file can hold only the distributions that scipy.stats names. Use pickle.")
    return name


def _probe(model: Any) -> Array:
    """A few of the fitted kernel's values, by which to recognise code that a file cannot hold."""
    rows = model.X_train_[sample_rows(len(model.X_train_))].astype(np.float64)
    return np.asarray(model.kernel_(rows, rows))


def _encode_object(value: Any, arrays: list[Array]) -> dict[str, Any]:
    kind = type(value)
    if _CLASSES.get(kind.__name__) is not kind:
        steps = ", ".join(step.__name__ for step in _FOREIGN_STATE)
        raise InputError(f"a model file cannot hold a {kind.__name__}: only widekern's models and {steps}. Use pickle.")
    if isinstance(value, Stateful):
        try:
            saved = value.__save_state__()
        except NotFittedError:
            raise InputError(f"this {kind.__name__} is not fitted") from None
        return {
            "class": kind.__name__,
            "params": encode(_params(value), arrays),
            "state": encode(saved.entries, arrays),
            "state_version": saved.version,
        }
    if not all(hasattr(value, name) for name in _state_names(kind)):
        raise InputError(f"this {kind.__name__} is not fitted")
    state = {name: vars(value)[name] for name in (*_state_names(kind), *_optional_names(kind)) if name in vars(value)}
    return {
        "class": kind.__name__,
        "params": encode(_params(value), arrays),
        "state": encode(state, arrays),
    }


class Decoder:
    """Rebuilds what `encode` described. Malformed input raises ValueError, TypeError or LookupError."""

    def __init__(self, read_array: Callable[[int], Array], kernel: Any, mean: Any) -> None:
        self._read_array, self._kernel, self._mean = read_array, kernel, mean
        self.unused = {name for name, value in (("kernel", kernel), ("mean", mean)) if value is not None}

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        match tag:
            case "float":
                return float(content)
            case "array":
                return self._read_array(int(content))
            case "objects":
                return np.array(self.decode(content), dtype=object)
            case "tuple":
                return tuple(self.decode(content))
            case "dict":
                return {key: self.decode(item) for key, item in dict(content).items()}
            case "pairs":
                return dict(self.decode(content))
            case "distribution":
                name, arguments, keywords = self.decode(content)
                if isinstance(family := vars(stats).get(name), stats.rv_continuous):
                    return family(*arguments, **keywords)
            case "own_function":
                if not callable(self._mean):
                    raise MissingCodeError(
                        "this model's prior mean is its author's own code, which is never stored. "
                        "Pass the same function in Python: widekern.load(path, mean=...)"
                    )
                self.unused.discard("mean")
                return self._mean
            case "own_kernel":
                return self._own_kernel(content["class"], self.decode(content["params"]))
            case "object":
                model = self._object(
                    content["class"],
                    self.decode(content["params"]),
                    State(int(content.get("state_version", 1)), self.decode(content["state"])),
                )
                if "probe" in content:
                    expected = self.decode(content["probe"])
                    if not np.allclose(_probe(model), expected, rtol=0, atol=1e-6 * np.abs(expected).max()):
                        raise MissingCodeError(
                            "this is not the kernel that the model was fitted with: its values differ"
                        )
                return model
        raise ValueError(f"it holds an unknown kind of value, {tag!r}")

    def _own_kernel(self, name: str, settings: dict[str, Any]) -> Kernel:
        kernel = self._kernel
        if kernel is None or type(kernel).__name__ != name or not settings.keys() <= kernel.get_params().keys():
            raise MissingCodeError(
                f"this model's kernel, a {name}, contains its author's own code, which is never stored. "
                "Pass the same kernel in Python: widekern.load(path, kernel=...)"
            )
        self.unused.discard("kernel")
        return clone(kernel).set_params(**settings)

    @staticmethod
    def _object(name: str, settings: dict[str, Any], saved: State) -> Any:
        if name not in _CLASSES:
            raise ValueError(f"it holds an unknown class, {name!r}")
        if placed := settings.keys() & MACHINE_SETTINGS:
            raise ValueError(f"its {name} names a {min(placed)}")
        if issubclass(_CLASSES[name], Stateful):
            model = _CLASSES[name](**settings)
            model.__load_state__(saved)
            if saved.entries:
                raise ValueError(f"its {name} has the wrong attributes")
            return model
        state = saved.entries
        check_types(name, settings | state)
        model = _CLASSES[name](**settings)
        if state.keys() - _optional_names(type(model)) != set(_state_names(type(model))):
            raise ValueError(f"its {name} has the wrong attributes")
        vars(model).update(state)
        if type(model) in _MODELS:
            model._check_state()
        return model
