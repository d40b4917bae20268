"""Kernels written as text: their names, and formulas such as ``rbf + periodic(period=1) * matern``."""

from __future__ import annotations

import ast
import inspect
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from widekern import kernels
from widekern._errors import InputError

STANDALONE: dict[str, Callable[..., kernels.Kernel]] = {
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
}
"""The kernels that, when named alone on the command line, are given scaled inputs. Any other is always a formula."""
BY_NAME = STANDALONE | {
    "periodic": kernels.Periodic,
    "rational_quadratic": kernels.RationalQuadratic,
    "sho": kernels.SHO,
    "spectral_mixture": kernels.SpectralMixture,
    "gibbs": kernels.Gibbs,
    "linear": kernels.Linear,
    "laplacian": kernels.Laplacian,
}
FORMULA_KEYWORDS = ("name", "columns", "fixed")
"""What any kernel in a formula takes besides its own parameters."""

_SYNONYMS = {name.replace("_", ""): name for name in BY_NAME} | {"rq": "rational_quadratic"}
_QUOTED = r"""'[^']*'|"[^"]*\""""
# The parameters after a colon run up to the next operator or closing bracket that is not part of a value.
_COLON_FORM = re.compile(rf"{_QUOTED}|:(?P<parameters>(?:{_QUOTED}|=\s*\([^()]*\)|[=,\[]\s*\+|[\d.][eE]\+|[^+*()])*)")
_FORM = (
    "write a kernel as NAME or NAME:PARAMETER=VALUE,..., as in stochastic:alpha=5,depth=3, and join kernels with + and "
    "*, as in 'rbf + periodic(period=1) * matern'"
)


class Call(NamedTuple):
    """One kernel in a formula, with its keywords."""

    kind: str
    settings: dict[str, Any]


class Term(NamedTuple):
    """A product. Each factor is a kernel, or the terms of a sum in brackets."""

    factors: list[Call | list[Term]]
    number: float | None
    """The product of the numbers among the factors, if there are any."""


def _value(node: ast.expr) -> Any:
    """Return a parameter's value, which is a Python literal, a word that needs no quotes, or a list of those."""
    match node:
        case ast.BinOp(left, ast.Sub(), right):  # a name with a hyphen
            return f"{_value(left)}-{_value(right)}"
        case ast.Name(word):
            return math.inf if word.lower() in ("inf", "infinity") else word
        case ast.List(items):
            return list(map(_value, items))
    return ast.literal_eval(node)


def _call(kind: str, keywords: list[ast.keyword]) -> Call:
    """Return a kernel's name and keywords in lower case. Only the names of columns and terms keep theirs."""
    settings = {}
    for keyword in keywords:
        name, value = str(keyword.arg).lower(), _value(keyword.value)
        settings[name] = value.lower() if isinstance(value, str) and name not in ("name", "columns") else value
    return Call(_SYNONYMS.get(kind.lower(), kind.lower()), settings)


def _operands(node: ast.expr, operator: type[ast.operator]) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, operator):
        return _operands(node.left, operator) + _operands(node.right, operator)
    return [node]


def _term(node: ast.expr) -> Term:
    factors: list[Call | list[Term]] = []
    numbers = []
    for factor in _operands(node, ast.Mult):
        match factor:
            case ast.Name(kind):
                factors.append(_call(kind, []))
            case ast.Call(ast.Name(kind), [], keywords):
                factors.append(_call(kind, keywords))
            case ast.BinOp(op=ast.Add()):
                factors.append(list(map(_term, _operands(factor, ast.Add))))
            case ast.BinOp(base, ast.Pow(), exponent):
                numbers.append(math.pow(ast.literal_eval(base), ast.literal_eval(exponent)))
            case _:
                numbers.append(float(ast.literal_eval(factor)))
    return Term(factors, math.prod(numbers) if numbers else None)


def parse(text: str) -> list[Term]:
    """Return the terms of a formula. Its text is only ever parsed, never run."""
    bracketed = _COLON_FORM.sub(lambda own: own[0] if own["parameters"] is None else f"({own['parameters']})", text)
    try:
        tree = ast.parse(" ".join(bracketed.splitlines()).strip(), mode="eval").body
        return list(map(_term, _operands(tree, ast.Add)))
    except (SyntaxError, TypeError, ValueError, OverflowError, RecursionError):
        raise InputError(f"cannot understand `kernel` {text!r}: {_FORM}") from None


def calls_in(terms: list[Term]) -> Iterator[Call]:
    """Yield every kernel of a formula, in the order in which they are written."""
    for term in terms:
        for factor in term.factors:
            yield from [factor] if isinstance(factor, Call) else calls_in(factor)


def build(what: str, name: str, makers: Mapping[str, Callable[..., Any]], settings: dict[str, Any]) -> Any:
    """Call the maker of a kernel or a layer, once its name and its parameters have proved valid."""
    if name not in makers:
        raise InputError(f"there is no {what} named {name!r}; choose from {', '.join(makers)}")
    accepted = inspect.signature(makers[name]).parameters
    if unknown := sorted(settings.keys() - accepted.keys()):
        raise InputError(f"the {name} {what} has no parameter {unknown[0]!r}; it has {', '.join(accepted) or 'none'}")
    if missing := [key for key, value in accepted.items() if value.default is value.empty and key not in settings]:
        raise InputError(f"the {name} {what} needs the parameter {missing[0]!r}")
    return makers[name](**settings)


def own_kernel(call: Call) -> kernels.Kernel:
    """Build one kernel of a formula from its own parameters. The stochastic kernel has a bias unless it is given."""
    settings = {name: value for name, value in call.settings.items() if name not in FORMULA_KEYWORDS}
    defaults = {"bias_variance": 1.0} if call.kind == "stochastic" else {}
    return build("kernel", call.kind, BY_NAME, defaults | settings)
