"""The values of `--kernel`: a name with optional parameters, a formula, or a TOML file that holds either."""

from __future__ import annotations

import tomllib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from widekern import kernels, layers
from widekern._checks import check_choice
from widekern._errors import InputError
from widekern.kernels.spelling import BY_NAME, FORMULA_KEYWORDS, STANDALONE, Call, Term, build, parse

FORMULA_NEEDS_FIT = "gram takes one kernel by its name; a formula has amplitudes and scales that only a fit can choose"


def _network(layers: object, kind: str = "nngp", axes: int = 2, parameterization: str = "ntk") -> kernels.Network:
    return kernels.Network(_layers(layers, axes), kind, parameterization)


_BY_NAME: dict[str, Callable[..., kernels.Kernel]] = BY_NAME | {"network": _network}
_LAYERS = {kind.__name__.lower(): kind for kind in layers.BUILT_IN if kind is not layers.Elementwise}


def _from_file(path: Path) -> tuple[str, dict[str, Any]]:
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"cannot read {path} as TOML in UTF-8: {error}") from None
    if not isinstance(name := settings.pop("kernel", "network" if "layers" in settings else None), str):
        raise InputError(f'{path} must name its kernel on a line such as: kernel = "stochastic"')
    if settings and not name.isidentifier():
        raise InputError(f"{path} has a formula, so write {min(settings)} in the brackets of one of its kernels")
    return name, settings


def _layers(tables: object, axes: int) -> list[Any]:
    """Build layers from TOML tables. Sizes are given for each axis, so that (n, height, width) is read as images."""
    check_choice("axes", axes, (1, 2, 3))
    if not isinstance(tables, list) or not all(isinstance(table, dict) and "type" in table for table in tables):
        raise InputError('layers must be a list of tables, each with a type, such as { type = "Conv", size = 3 }')
    made = []
    for index, table in enumerate(tables):
        settings = dict(table)
        name = str(settings.pop("type")).lower()
        try:
            settings |= {key: _layers(settings[key], axes) for key in ("layers", "shortcut") if key in settings}
            if isinstance(settings.get("branches"), list):
                settings["branches"] = [_layers(branch, axes) for branch in settings["branches"]]
            layer = build("layer", name, _LAYERS, settings)
        except InputError as error:
            raise InputError(f"layers[{index}]: {error}") from None
        extent = "size" if hasattr(layer, "size") else "stride"
        pixels = getattr(layer, extent, None)
        made.append(replace(layer, **{extent: (pixels,) * axes}) if isinstance(pixels, int) else layer)
    return made


def kernel_file(spec: str) -> Path | None:
    """Return the file that a value of `--kernel` names, or None if it is a kernel's name."""
    return Path(spec) if spec.lower().endswith(".toml") else None


def spec_text(spec: str) -> str:
    """Return a value of `--kernel` as a formula, reading it from its file if it names one."""
    path = kernel_file(spec)
    if path is None:
        return spec
    name, settings = _from_file(path)
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in settings.items())})" if settings else name


def read_spec(spec: str) -> tuple[str, dict[str, Any]] | None:
    """Return the name and the parameters of a kernel that stands alone, or None if `--kernel` is a formula."""
    if path := kernel_file(spec):
        name, settings = _from_file(path)
        if name.lower() == "network":
            return "network", settings
    match parse(spec_text(spec)):
        case [Term([Call(name, settings)], None)] if name in STANDALONE or name not in BY_NAME:
            return None if settings.keys() & FORMULA_KEYWORDS else (name, settings)
    return None


def make_kernel(name: str, settings: dict[str, Any], *, bias: bool) -> kernels.Kernel:
    """Build the named kernel. With `bias`, the stochastic kernel has a bias unless the settings say otherwise."""
    defaults = {"bias_variance": 1.0} if name == "stochastic" and bias else {}
    return build("kernel", name, _BY_NAME, defaults | settings)


def kernel_from(spec: str) -> kernels.Kernel | str:
    """Return a value of `--kernel` as `TableModel` takes it: a kernel for standardised features, or a formula."""
    alone = read_spec(spec)
    return spec_text(spec) if alone is None else make_kernel(*alone, bias=True)
