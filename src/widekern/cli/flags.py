"""The library's messages name arguments in backticks. This module rewrites those as the command line's flags."""

from __future__ import annotations

import ast
import re
import shlex

from widekern.cli.options import FitOptions, PredictOptions, ResourceOptions, TableOptions

_OPTIONS = frozenset(
    {"no_header", *FitOptions._fields, *TableOptions._fields, *ResourceOptions._fields, *PredictOptions._fields}
)
_RENAMED = {"random_state": "seed", "fraction": "holdout"}
_ARGUMENT = re.compile(r"`(?P<name>\w+)(?:=(?P<value>[^`]+))?`")


def flag_of(name: str) -> str:
    """Return the flag that sets the option of this name, such as `--date-format` for `date_format`."""
    return "--" + name.replace("_", "-")


def with_flags(message: str) -> str:
    """Return the message with each argument that has a flag written as a user would type it in a shell."""
    return _ARGUMENT.sub(_as_typed, message)


def _as_typed(argument: re.Match[str]) -> str:
    name = _RENAMED.get(argument["name"], argument["name"])
    if name not in _OPTIONS:
        return argument[0]
    flag = flag_of(name)
    if argument["value"] is None:
        return flag
    try:
        value = ast.literal_eval(argument["value"])
    except (SyntaxError, ValueError):
        return f"{flag} {argument['value']}"
    if value is True:
        return flag
    values = value if isinstance(value, list | tuple) else [value]
    return " ".join(f"{flag} {shlex.quote(str(item))}" for item in values)
