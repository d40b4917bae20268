"""A Gaussian process's kernel from a formula, for features that are in their own units."""

from __future__ import annotations

import difflib
import math
import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels import Columns, Constant, Kernel, Linear, LonLat, Scaled, SpectralMixture, named
from widekern.kernels.classic import Radial, spreads
from widekern.kernels.globe import on_globe
from widekern.kernels.named import Named, walk
from widekern.kernels.operations import hyperparameter_values, is_network, suggested_priors, with_hyperparameters
from widekern.kernels.spelling import Call, Term, calls_in, own_kernel, parse
from widekern.models.gp.search.space import POOLED

_ALONG_ONE_INPUT = ("periodic", "sho", "spectral_mixture", "gibbs", "brownian")
_WITH_OWN_AMPLITUDE = ("spectral_mixture", "linear")
_MOST_SCALES = 200


class Input(NamedTuple):
    """A column that a formula can name."""

    name: str
    kind: str
    """One of "number", "date" and "category"."""
    features: range
    """The positions of its features. A number or a date is the first of them."""


def needs_centring(formula: str) -> bool:
    """Tell whether a formula holds a network or a polynomial, which work only on inputs about zero."""
    return any(call.kind == "polynomial" or is_network(own_kernel(call)) for call in calls_in(parse(formula)))


def is_complete(kernel: Kernel) -> bool:
    """Tell whether each term has a name and an amplitude, as those of a formula do, so that nothing need be added."""
    return all(
        isinstance(term, Named) and any(isinstance(part, Constant | Linear | SpectralMixture) for _, part in walk(term))
        for term in named.terms(kernel).values()
    )


def _listed(value: Any) -> list[str]:
    return [str(item) for item in value] if isinstance(value, list | tuple) else [str(value)]


class _Builder:
    """Turns terms into kernels on the features X, and notes which hyperparameters are fixed or pooled."""

    def __init__(self, inputs: Sequence[Input], X: Array, y_variance: float, lonlat: Sequence[int]) -> None:
        self._lonlat = list(lonlat)
        self._inputs = inputs
        self._X = X
        self._y_variance = y_variance
        self.fixed: list[tuple[Kernel, str]] = []
        self.pooled: list[Kernel] = []

    def sum(self, terms: list[Term], names: Sequence[str | None], variance: float | None = None) -> Kernel:
        """Return the sum of the terms. `variance` is the number that multiplies their bracket, if there is one."""
        parts = [self._product(term, variance, len(terms)) for term in terms]
        return reduce(
            operator.add, (part.named(name) if name else part for part, name in zip(parts, names, strict=True))
        )

    def _product(self, term: Term, outer: float | None, n_terms: int) -> Kernel:
        """Return a term with one amplitude, which a factor may bring itself."""
        numbers = [number for number in (term.number, outer) if number is not None]
        variance = math.prod(numbers) if numbers else self._y_variance / n_terms
        factors, has_amplitude = [], False
        for factor in term.factors:
            if isinstance(factor, Call):
                factors.append(self._kernel(factor))
                has_amplitude |= factor.kind in _WITH_OWN_AMPLITUDE and not numbers
            else:
                inherited = None if has_amplitude or not numbers else variance
                factors.append(self.sum(factor, list(map(_given_name, factor)), inherited))
                has_amplitude = True
        amplitude = [] if has_amplitude else [Constant(variance / self._y_variance)]
        return reduce(operator.mul, amplitude + factors)

    def _find(self, name: str) -> Input:
        exact = [own for own in self._inputs if own.name == name]
        if found := exact or [own for own in self._inputs if own.name.casefold() == name.strip().casefold()]:
            return found[0]
        known = [own.name for own in self._inputs]
        near = ", ".join(map(repr, difflib.get_close_matches(name, known) or known[:20]))
        raise InputError(f"`kernel` names the column {name!r}, which is not among the inputs. They include {near}")

    def _features(self, call: Call) -> list[int]:
        """Return the positions of the features that a kernel acts on."""
        is_named = "columns" in call.settings
        chosen = list(map(self._find, _listed(call.settings["columns"]))) if is_named else self._inputs
        if call.kind not in _ALONG_ONE_INPUT:
            return [position for own in chosen for position in own.features]
        numeric = [own for own in chosen if own.kind != "category"]
        if not numeric or (is_named and numeric != chosen):
            raise InputError(f"the {call.kind} kernel needs a column of numbers or dates, not of categories")
        if not is_named and len(numeric) > 1:
            example = f"{call.kind}(columns={numeric[0].name!r})"
            numeric = [own for own in numeric if own.kind == "date"]
            if len(numeric) != 1:
                raise InputError(f"say which column the {call.kind} kernel runs along, as in {example}")
        return [own.features[0] for own in numeric]

    def _kernel(self, call: Call) -> Kernel:
        """Return one kernel on its columns. A kernel of distance gets a factor of its own for the globe."""
        features = self._features(call)
        if not (self._lonlat and set(self._lonlat) <= set(features) and isinstance(own_kernel(call), Radial)):
            return self._on_features(call, features)
        places, others = self._on_features(call, self._lonlat, is_lonlat=True), sorted({*features} - {*self._lonlat})
        return places * self._on_features(call, others) if others else places

    def _on_features(self, call: Call, features: list[int], *, is_lonlat: bool = False) -> Kernel:
        """Return one kernel on these features. What was not typed starts at a value that suits their units."""
        takes_all = features == list(range(self._X[0].size))
        X = self._X if takes_all else self._X.reshape(len(self._X), -1)[:, features]
        each = np.ones(len(features)) if X.ndim == 2 and 1 < len(features) <= _MOST_SCALES else 1.0
        if is_lonlat:
            X, each = on_globe(X), 1.0
        kernel = own_kernel(call)
        if isinstance(kernel, Radial) and np.ndim(kernel.length_scale) == 0:
            kernel = with_hyperparameters(kernel, {"length_scale": each * np.asarray(kernel.length_scale)})
        if not is_network(kernel):
            guesses = suggested_priors(kernel, X, None)
            is_yearly = any(own.kind == "date" and own.features[0] == features[0] for own in self._inputs)
            untyped = guesses.keys() - call.settings.keys() - ({"period"} if is_yearly else set())
            kernel = with_hyperparameters(kernel, {name: guesses[name].centre for name in untyped})
        for name in _listed(call.settings.get("fixed", [])):
            if name not in (known := hyperparameter_values(kernel)):
                raise InputError(f"the {call.kind} kernel cannot fix {name!r}; it fits {', '.join(known) or 'nothing'}")
            self.fixed.append((kernel, name))
        if is_network(kernel) and X.ndim == 2:
            kernel = Scaled(kernel, spreads(X, each))
        if isinstance(kernel, Radial | Scaled) and np.ndim(each) and "length_scale" not in call.settings:
            self.pooled.append(kernel)
        kernel = LonLat(kernel) if is_lonlat else kernel
        return kernel if takes_all else Columns(kernel, features)


def _given_name(term: Term) -> str | None:
    names = [str(own.settings["name"]) for own in term.factors if isinstance(own, Call) and "name" in own.settings]
    if len(set(names)) > 1:
        raise InputError(f"a product is one term with one name, but this one has {names[0]!r} and {names[1]!r}")
    return names[0] if names else None


def _term_names(terms: list[Term]) -> list[str]:
    """Name each term. By default it has the names of its kernels, and a number if another term has the same."""
    given = [str(call.settings["name"]) for call in calls_in(terms) if "name" in call.settings]
    if repeated := [name for name, count in Counter([*given, "mean"]).items() if count > 1]:
        raise InputError(f"the name {repeated[0]!r} is taken; give each term its own, and leave 'mean' to the mean")
    names: list[str] = []
    for term in terms:
        stem = "_".join(call.kind for call in calls_in([term])) or "constant"
        spellings = [stem, *(f"{stem}{number}" for number in range(2, len(terms) + len(given) + 2))]
        names.append(_given_name(term) or next(own for own in spellings if own not in names + given))
    return names


def formula_settings(
    formula: str, inputs: Sequence[Input], X: Array, y_variance: float, lonlat: Sequence[int] = ()
) -> dict[str, Any]:
    """Return the `kernel`, `fixed` and `priors` of the Gaussian process that a formula describes.

    The formula's numbers are variances of the target, and the kernel has them as shares of `y_variance`.
    `lonlat` are the positions of the features that are a longitude and a latitude.
    """
    terms, builder = parse(formula), _Builder(inputs, X, y_variance, lonlat)
    kernel = builder.sum(terms, _term_names(terms))
    paths = {id(part): "__".join(filter(None, ["kernel", prefix])) for prefix, part in walk(kernel)}
    return {
        "kernel": kernel,
        "fixed": [f"{paths[id(part)]}__{name}" for part, name in builder.fixed],
        "priors": {f"{paths[id(part)]}__length_scale": POOLED for part in builder.pooled},
    }


def variance_of(y: Array, settings: Mapping[str, Any], *, classify: bool) -> float:
    """Return the variance against which a formula's numbers are measured. The logarithm of a rate has no unit."""
    return 1.0 if classify or settings.get("likelihood") == "poisson" else float(np.var(y)) or 1.0
