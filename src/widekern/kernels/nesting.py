"""Nested names, such as `k1__layers__0__weight_variance`, which lead through objects and lists to one value."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

from widekern._errors import InputError

_Value = TypeVar("_Value")


def nested(prefix: str, values: Mapping[str, _Value]) -> dict[str, _Value]:
    """Put each name under a prefix, as scikit-learn does. An empty prefix changes nothing."""
    return {f"{prefix}__{name}" if prefix else name: value for name, value in values.items()}


def within(prefix: str, values: Mapping[str, _Value]) -> dict[str, _Value]:
    """Return the values whose names are under a prefix, with that prefix removed."""
    start = f"{prefix}__" if prefix else ""
    return {name.removeprefix(start): value for name, value in values.items() if name.startswith(start)}


def value_at(holder: Any, name: str) -> Any:
    """Return the value that a nested name leads to."""
    for step in name.split("__"):
        holder = holder[int(step)] if isinstance(holder, list | tuple) else getattr(holder, step)
    return holder


def with_values(holder: Any, values: Mapping[str, Any]) -> Any:
    """Return a copy in which each nested name leads to a new value. Only the objects on the way are copied."""
    changed = {name: value for name, value in values.items() if "__" not in name}
    for step in {name.partition("__")[0] for name in values if "__" in name}:
        part = changed[step] if step in changed else value_at(holder, step)
        changed[step] = with_values(part, within(step, values))
    if isinstance(holder, list | tuple):
        items = [changed.get(str(index), item) for index, item in enumerate(holder)]
        return items if isinstance(holder, list) else tuple(items)
    # The constructor is not called: a subclass of a frozen dataclass may have its own, with other arguments.
    result = copy.copy(holder)
    for name, value in changed.items():
        object.__setattr__(result, name, value)
    if hasattr(result, "__post_init__"):
        result.__post_init__()
    return result


def _parts(holder: Any) -> dict[str, Any]:
    """Return the arguments of an object, or the items of a list that holds such objects."""
    if isinstance(holder, list | tuple):
        items = {str(index): item for index, item in enumerate(holder)}
        return items if any(map(_has_arguments, holder)) else {}
    if not _has_arguments(holder):
        return {}
    if hasattr(holder, "get_params"):
        return dict(holder.get_params(deep=False))
    return {field.name: getattr(holder, field.name) for field in dataclasses.fields(holder) if field.init}


def _has_arguments(value: Any) -> bool:
    return not isinstance(value, type) and (hasattr(value, "get_params") or dataclasses.is_dataclass(value))


def all_arguments(holder: Any) -> dict[str, Any]:
    """Return every argument inside an object or a list of objects, at any depth, under its nested name."""
    arguments = _parts(holder)
    for name, part in list(arguments.items()):
        arguments |= nested(name, all_arguments(part))
    return arguments


def check_names(owner: str, names: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    """Refuse a nested name that leads nowhere."""
    if unknown := names.keys() - known.keys():
        raise InputError(f"{owner} has no parameter {min(unknown)!r}; its get_params() lists those that it has")
