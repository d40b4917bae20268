"""Kernels from text: a name with optional parameters, or a TOML file."""

import ast
import inspect
import re
import tomllib
from pathlib import Path
from typing import Any

from widekern import kernels
from widekern._errors import InputError

_BY_NAME: dict[str, type[kernels.Kernel]] = {
    "stochastic": kernels.Stochastic,
    "arccos": kernels.ArcCosine,
    "nngp": kernels.NNGP,
    "ntk": kernels.NTK,
    "rbf": kernels.RBF,
    "matern": kernels.Matern,
    "brownian": kernels.Brownian,
    "polynomial": kernels.Polynomial,
}
_FORM = "write a kernel as NAME or NAME:PARAMETER=VALUE,..., as in stochastic:alpha=5,depth=3"


def _value(node: ast.expr) -> Any:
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
    except (SyntaxError, ValueError):
        pass
    raise InputError(f"cannot understand --kernel {text!r}: {_FORM}, or name a .toml file")


def _from_file(path: Path) -> tuple[str, dict[str, Any]]:
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"cannot read {path} as TOML in UTF-8: {error}") from None
    if not isinstance(name := settings.pop("kernel", None), str):
        raise InputError(f'{path} must name its kernel on a line such as: kernel = "stochastic"')
    return name.lower(), settings


def parse_kernel(spec: str, *, bias: bool) -> kernels.Kernel:
    """The kernel that `--kernel` describes. With `bias`, the stochastic kernel's default has a bias."""
    name, settings = _from_file(Path(spec)) if spec.lower().endswith(".toml") else _from_text(spec)
    if name not in _BY_NAME:
        raise InputError(f"there is no kernel named {name!r}; choose from {', '.join(_BY_NAME)}")
    accepted = inspect.signature(_BY_NAME[name]).parameters
    if unknown := sorted(settings.keys() - accepted.keys()):
        raise InputError(f"the {name} kernel has no parameter {unknown[0]!r}; it has {', '.join(accepted) or 'none'}")
    if name == "stochastic" and bias:
        settings.setdefault("bias_variance", 1.0)
    return _BY_NAME[name](**settings)
