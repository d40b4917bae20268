"""Kernels from text: a name with optional parameters, or a TOML file."""

from __future__ import annotations

import ast
import inspect
import re
import tomllib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from widekern import kernels, layers
from widekern._checks import check_choice
from widekern._errors import InputError

_BY_NAME: dict[str, Callable[..., kernels.Kernel]] = {
    "stochastic": kernels.Stochastic,
    "arccos": kernels.ArcCosine,
    "nngp": kernels.NNGP,
    "ntk": kernels.NTK,
    "rbf": kernels.RBF,
    "matern": kernels.Matern,
    "brownian": kernels.Brownian,
    "polynomial": kernels.Polynomial,
    "bochner": kernels.Bochner,
    "myrtle5": kernels.myrtle5,
    "myrtle7": kernels.myrtle7,
    "myrtle10": kernels.myrtle10,
    "convnet": kernels.convnet,
    "resnet32": kernels.resnet32,
    "conv_stochastic": kernels.conv_stochastic,
    "network": lambda layers, kind="nngp", axes=2: kernels.Network(_layers(layers, axes), kind),
}
_LAYERS = {kind.__name__.lower(): kind for kind in layers.BUILT_IN if kind is not layers.Elementwise}
_FORM = "write a kernel as NAME or NAME:PARAMETER=VALUE,..., as in stochastic:alpha=5,depth=3"


def _value(node: ast.expr) -> Any:
    """Return a parameter's value, which is a Python literal or a word that needs no quotes."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub):  # a name with a hyphen
        return f"{_value(node.left)}-{_value(node.right)}"
    if isinstance(node, ast.Name):
        return float("inf") if node.id in ("inf", "infinity") else node.id
    return ast.literal_eval(node)


def _from_text(text: str) -> tuple[str, dict[str, Any]]:
    match = re.fullmatch(r"(\w+)\s*(?::(.*)|\((.*)\))?", text.strip().lower())
    try:
        if match:
            call = ast.parse(f"f({(match[2] or match[3] or '').strip()})", mode="eval").body
            if isinstance(call, ast.Call) and not call.args:
                return match[1], {str(item.arg): _value(item.value) for item in call.keywords}
    except (SyntaxError, TypeError, ValueError):
        pass
    raise InputError(f"cannot understand --kernel {text!r}: {_FORM}, or name a .toml file")


def _from_file(path: Path) -> tuple[str, dict[str, Any]]:
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"cannot read {path} as TOML in UTF-8: {error}") from None
    if not isinstance(name := settings.pop("kernel", "network" if "layers" in settings else None), str):
        raise InputError(f'{path} must name its kernel on a line such as: kernel = "stochastic"')
    return name.lower(), settings


def _build(what: str, name: str, makers: dict[str, Callable[..., Any]], settings: dict[str, Any]) -> Any:
    """Call the maker of a kernel or a layer, once its name and its parameters have proved valid."""
    if name not in makers:
        raise InputError(f"there is no {what} named {name!r}; choose from {', '.join(makers)}")
    accepted = inspect.signature(makers[name]).parameters
    if unknown := sorted(settings.keys() - accepted.keys()):
        raise InputError(f"the {name} {what} has no parameter {unknown[0]!r}; it has {', '.join(accepted) or 'none'}")
    if missing := [key for key, value in accepted.items() if value.default is value.empty and key not in settings]:
        raise InputError(f"the {name} {what} needs the parameter {missing[0]!r}")
    return makers[name](**settings)


def _layers(tables: object, axes: int) -> list[Any]:
    """Build layers from TOML tables. Sizes are given for each axis, so that (n, height, width) is read as images."""
    check_choice("axes", axes, (1, 2))
    if not isinstance(tables, list) or not all(isinstance(table, dict) and "type" in table for table in tables):
        raise InputError('layers must be a list of tables, each with a type, such as { type = "Conv", size = 3 }')
    made = []
    for index, table in enumerate(tables):
        settings = dict(table)
        name = str(settings.pop("type")).lower()
        try:
            settings |= {key: _layers(settings[key], axes) for key in ("layers", "shortcut") if key in settings}
            layer = _build("layer", name, _LAYERS, settings)
        except InputError as error:
            raise InputError(f"layers[{index}]: {error}") from None
        extent = "size" if hasattr(layer, "size") else "stride"
        pixels = getattr(layer, extent, None)
        made.append(replace(layer, **{extent: (pixels,) * axes}) if isinstance(pixels, int) else layer)
    return made


def kernel_file(spec: str) -> Path | None:
    """Return the file that a value of `--kernel` names, or None if it is a kernel's name."""
    return Path(spec) if spec.lower().endswith(".toml") else None


def read_spec(spec: str) -> tuple[str, dict[str, Any]]:
    """Return the name and the parameters of the kernel that a value of `--kernel` describes."""
    path = kernel_file(spec)
    return _from_text(spec) if path is None else _from_file(path)


def make_kernel(name: str, settings: dict[str, Any], *, bias: bool) -> kernels.Kernel:
    """Build the named kernel. With `bias`, the stochastic kernel has a bias unless the settings say otherwise."""
    defaults = {"bias_variance": 1.0} if name == "stochastic" and bias else {}
    return _build("kernel", name, _BY_NAME, defaults | settings)


def kernel_from(spec: str) -> kernels.Kernel:
    """Build the kernel that a value of `--kernel` describes, for the features of a table."""
    return make_kernel(*read_spec(spec), bias=True)
