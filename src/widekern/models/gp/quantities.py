"""A Gaussian process's hyperparameters as physical quantities, with short names and the units of the data."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from widekern.kernels import Columns, Constant, Coregional, Gibbs, Kernel, Linear, Scaled, SpectralMixture, Warped
from widekern.kernels.algebra import Product
from widekern.kernels.globe import LonLat
from widekern.kernels.independent import Independent
from widekern.kernels.named import Named, part_names, short_names, terms
from widekern.kernels.operations import suggested_priors
from widekern.kernels.precomputed import Precomputed
from widekern.kernels.rows import column_positions
from widekern.kernels.space_time import SpaceTime
from widekern.models.gp.designs.design import Design
from widekern.models.gp.likelihoods.gaussian import NOISE
from widekern.models.gp.likelihoods.varying_noise import GRADIENT_NOISE, NOISE_SHAPE
from widekern.models.gp.protocols import Process

_ROWS_FOR_GUESSES = 50
_VARIANCES = {Constant: "value", SpectralMixture: "weight", Linear: "slope_variance"}

Entry = tuple[str, int]
"""A hyperparameter's nested name, and a position in its flattened value."""


class Feature(NamedTuple):
    """One input of a model, as its user knows it."""

    name: str
    unit: str
    size: float = 1.0
    """How many of those units make one unit of the feature."""


class Quantity(NamedTuple):
    """A factor times the product of some hyperparameters' entries, each raised to one power."""

    name: str
    unit: str
    entries: tuple[Entry, ...]
    factor: float = 1.0
    power: float = 1.0


def _labels(kernel: Kernel) -> dict[str, str]:
    """Return a short name for every hyperparameter. The terms of a sum that have no name are numbered."""
    parts = kernel.named_subkernels() if isinstance(kernel, Independent) else terms(kernel)
    labels = {}
    for number, (prefix, term) in enumerate(parts.items(), start=1):
        own_names = part_names(term)
        name = own_names[0] if len(own_names) == 1 else f"term{number}"
        for path, label in short_names(Named(term, name)).items():
            nested = "__".join(filter(None, ["kernel", prefix, path]))
            labels[nested] = label.removeprefix("term1.") if len(parts) == 1 else label
    counts = Counter(labels.values())
    return {nested: label if counts[label] == 1 else nested for nested, label in labels.items()}


def _inner_path(path: str, step: str) -> str:
    return f"{path}__{step}" if step else path


def _amplitude_factors(kernel: Kernel, path: str) -> list[tuple[Entry, ...]]:
    """Return the variances that multiply each term, once all brackets have been multiplied out."""
    if name := _VARIANCES.get(type(kernel)):
        return [((f"{path}__{name}", entry),) for entry in range(np.size(getattr(kernel, name)))]
    parts = [_amplitude_factors(part, _inner_path(path, step)) for step, part in kernel.named_subkernels().items()]
    if isinstance(kernel, Product):
        return list(dict.fromkeys(first + second for first in parts[0] for second in parts[1]))
    return [factors for part in parts for factors in part] or [()]


def _owners(kernel: Kernel, path: str, features: Sequence[Feature]) -> Iterator[tuple[str, Kernel, Sequence[Feature]]]:
    """Yield a kernel and every kernel inside it, each with its nested name and the features that it is given."""
    yield path, kernel, features
    if isinstance(kernel, Columns):
        features = [features[position] for position in column_positions(kernel.columns)]
    elif isinstance(kernel, LonLat):
        features = [*(Feature(axis, "km") for axis in "xyz"), *features[2:]]
    elif isinstance(kernel, Scaled | Warped):
        features = [Feature(own.name, f"{type(kernel).__name__.lower()} {own.name}") for own in features]
    for step, part in kernel.named_subkernels().items():
        yield from _owners(part, _inner_path(path, step), features)


class Quantities:
    """Lists the quantities of one fitted process, whose targets have the unit `y_unit`."""

    def __init__(
        self, process: Process, design: Design, values: Mapping[str, Any], features: Sequence[Feature], y_unit: str
    ) -> None:
        kernel = design.users_kernel(process.kernel)
        self._kernel = Independent(kernel) if isinstance(kernel, list | tuple) else kernel
        self._design = design
        self._values = values
        self._features = features
        self._y_unit = y_unit
        self._labels = _labels(self._kernel)
        self._distances: set[str] = set()
        if not isinstance(self._kernel, Precomputed):
            rows = process.data.X[:: max(len(process.data.X) // _ROWS_FOR_GUESSES, 1)]
            with warnings.catch_warnings(action="ignore"):  # the fit has given them
                guesses = suggested_priors(process.kernel, rows, None)
            self._distances = {f"kernel__{name}" for name, own in guesses.items() if own.is_length or own.is_period}

    def __iter__(self) -> Iterator[Quantity]:
        amplitudes = self._amplitudes()
        for path, owner, features in _owners(self._kernel, "kernel", self._features):
            for name in (f"{path}__{own}" for own in owner.hyperparameters):
                if name == f"{path}__{_VARIANCES.get(type(owner))}":
                    yield from amplitudes.get(name, ())
                elif isinstance(owner, SpectralMixture):
                    yield from self._by_component(name, features)
                elif isinstance(owner, SpaceTime):
                    count = np.size(owner.time_scale)
                    own = features[-count:] if name.endswith("time_scale") else features[:-count]
                    yield from self._lengths(name, own)
                elif name in self._distances and not isinstance(owner, Gibbs):  # whose scale is a ratio
                    yield from self._lengths(name, features)
                elif isinstance(owner, Coregional):
                    yield from self._between_outputs(name)
                else:
                    yield from self._plain(name, self._labels[name])
        for name, value in self._values.items():
            if not name.startswith("kernel__") and name != NOISE_SHAPE and np.any(value):
                yield from self._of_likelihood(name)

    def _plain(self, name: str, label: str) -> Iterator[Quantity]:
        for entry, index in enumerate(np.ndindex(np.shape(self._values[name]))):
            yield Quantity(f"{label}{list(index) or ''}", "", ((name, entry),))

    def _for_each_output(self, label: str, entries: tuple[Entry, ...], factors: Any) -> list[Quantity]:
        """Return the root of a product of variances in each output's unit, or once if those units are the same."""
        if np.ptp(factors) == 0:
            return [Quantity(label, self._y_unit, entries, factors[0], 0.5)]
        return [Quantity(f"{label}[{k}]", self._y_unit, entries, factor, 0.5) for k, factor in enumerate(factors)]

    def _amplitude_label(self, entry: Entry) -> str:
        name, position = entry
        label = re.sub("(variance|value|weight)$", "amplitude", self._labels[name].replace("slope_variance", "slope"))
        return label + f"[{position}]" * (np.size(self._values[name]) > 1)

    def _amplitudes(self) -> dict[str, list[Quantity]]:
        """Return each term's standard deviation, listed under the variance that it shares with the fewest others."""
        products = list(filter(None, _amplitude_factors(self._kernel, "kernel")))
        uses = Counter(entry for factors in products for entry in factors)
        found: dict[str, list[Quantity]] = {}
        for factors in products:
            first = min(factors, key=uses.__getitem__)
            label = " * ".join(map(self._amplitude_label, [first] if uses[first] == 1 else factors))
            if len(products) == 1:
                label = re.sub(r"\w*__", "", label)
            if self._design.observations.correlated_outputs:  # there the mixing has the units
                own = [Quantity(label, "", factors, power=0.5)]
            else:
                own = self._for_each_output(label, factors, self._design.scales)
            per_input = " / input" * sum(name.endswith("slope_variance") for name, _ in factors)
            found.setdefault(first[0], []).extend(one._replace(unit=one.unit + per_input) for one in own)
        return found

    def _by_component(self, name: str, features: Sequence[Feature]) -> Iterator[Quantity]:
        """Yield a spectral mixture's periods or lengths, which have a row for each component."""
        by_feature = len(features) == 1 or np.shape(self._values[name])[1:] == (len(features),)
        for entry, plain in enumerate(self._plain(name, self._labels[name])):
            feature = features[entry % len(features)]
            yield plain._replace(unit=feature.unit, factor=feature.size) if by_feature else plain

    def _lengths(self, name: str, features: Sequence[Feature]) -> Iterator[Quantity]:
        """Yield a length or period for each feature, or one that all share."""
        label, size = self._labels[name], np.size(self._values[name])
        if len(features) == size == 1:
            yield Quantity(label, features[0].unit, ((name, 0),), features[0].size)
        elif size == 1 and all(feature.size == 1 for feature in features):
            units = {feature.unit for feature in features}
            yield Quantity(label, "km" if units == {"km"} else "inputs", ((name, 0),))
        elif size in (1, len(features)):
            for k, feature in enumerate(features):
                yield Quantity(f"{label}[{feature.name}]", feature.unit, ((name, k % size),), feature.size)
        else:
            yield from self._plain(name, label)

    def _between_outputs(self, name: str) -> Iterator[Quantity]:
        """Yield a `Coregional` kernel's mixing, or the standard deviation of each output's own part."""
        is_mixing = name.endswith("mixing")
        label = self._labels[name].replace("variances", "own_amplitude")
        scales = self._design.scales
        for entry, plain in enumerate(self._plain(name, label)):
            output = entry * len(scales) // np.size(self._values[name])
            yield plain._replace(unit=self._y_unit, factor=scales[output], power=1.0 if is_mixing else 0.5)

    def _of_likelihood(self, name: str) -> Iterator[Quantity]:
        label = "noise_scale" if self._design.likelihood_name == "student-t" else "noise_std"
        if name == NOISE and np.ndim(self._values[name]):
            yield from (plain._replace(unit=self._y_unit, power=0.5) for plain in self._plain(name, label))
        elif name == NOISE:
            yield from self._for_each_output(label, ((name, 0),), np.sqrt(self._design.noise_shares))
        elif name == GRADIENT_NOISE:
            for k, feature in enumerate(self._features):
                unit = f"{self._y_unit} / {feature.unit}"
                yield Quantity(f"gradient_noise_std[{feature.name}]", unit, ((name, k),), power=0.5)
        else:
            yield from self._plain(name, name)
