"""Recognising a kernel that is a sum of radial profiles, which compiled loops can evaluate one pair at a time.

Each profile sees the inputs through a chain of affine maps. The origin and the unit vectors, sent through the wrappers'
own code, give the matrix of the whole chain, and the wrappers' own derivatives lead back from it.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from widekern._types import Array
from widekern.compute import radial
from widekern.compute.blocks import Profiles
from widekern.kernels.algebra import Constant, Product, Sum
from widekern.kernels.base import Kernel
from widekern.kernels.classic import RBF, Matern
from widekern.kernels.globe import LonLat, on_globe
from widekern.kernels.gradients import Gradient
from widekern.kernels.learned_maps import Projected
from widekern.kernels.named import Named
from widekern.kernels.nesting import nested
from widekern.kernels.oblique import Oblique
from widekern.kernels.wrappers import Columns, Mapped, MappedMatern, Scaled


class _Step(NamedTuple):
    """An affine wrapper, the prefix of its hyperparameters' names, and the frame that it is given."""

    wrapper: Mapped
    prefix: str
    frame: Array


class _Term(NamedTuple):
    """A product of constants and of at most one profile, whose inputs have passed through these steps."""

    constants: dict[str, float]
    kind: int = radial.GAUSSIAN
    steps: tuple[_Step, ...] = ()
    lonlat: tuple[int, ...] = ()
    """The inputs of a `LonLat`, the longitude first. If there are such, the steps start from places on the globe."""


def _frame(d: int) -> Array:
    """Return the unit vectors and then the origin."""
    return np.eye(d + 1, d)


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}__{name}" if prefix else name


def _terms(kernel: Kernel, prefix: str, frame: Array, steps: tuple[_Step, ...]) -> list[_Term] | None:
    """Expand a kernel to which these steps bring this frame, or return None if it has another form."""
    if isinstance(kernel, RBF | Matern | MappedMatern):
        last, profile = (kernel, kernel._inner()) if isinstance(kernel, MappedMatern) else (None, kernel)
        steps += (_Step(last or Scaled(profile, profile.length_scale), prefix, frame),)
        return None if profile._kind() == radial.SQUARED_DISTANCE else [_Term({}, profile._kind(), steps)]
    if isinstance(kernel, Constant):
        return [_Term({_joined(prefix, "value"): float(kernel.value)})]
    if isinstance(kernel, Named):
        return _terms(kernel.part, prefix, frame, steps)
    if isinstance(kernel, LonLat) and all(isinstance(own.wrapper, Columns) for own in steps):
        inner = _terms(kernel.kernel, _joined(prefix, "kernel"), _frame(frame.shape[1] + 1), ())
        if inner is None or any(term.lonlat for term in inner):
            return None
        return [term._replace(lonlat=tuple(frame.argmax(axis=0).tolist())) for term in inner]
    if isinstance(kernel, Columns | Scaled | Projected):
        steps += (_Step(kernel, prefix, frame),)
        return _terms(kernel.kernel, _joined(prefix, "kernel"), kernel._mapped(frame), steps)
    if not isinstance(kernel, Sum | Product):
        return None
    first, second = (
        _terms(part, _joined(prefix, name), frame, steps) for name, part in kernel.named_subkernels().items()
    )
    if first is None or second is None:
        return None
    if isinstance(kernel, Sum):
        return first + second
    if any(one.steps and other.steps for one in first for other in second):
        return None
    return [
        (one if one.steps else other)._replace(constants=one.constants | other.constants)
        for one in first
        for other in second
    ]


class RadialTerms:
    """A kernel as `Profiles`, and the way back from the derivatives by those to the ones by its hyperparameters."""

    def __init__(self, terms: list[_Term], n_inputs: int) -> None:
        self._terms, self._n_inputs = terms, n_inputs
        self._lonlat = next((term.lonlat for term in terms if term.steps), ())
        d = len(self._lonlat) + 1 if self._lonlat else n_inputs
        ends = [term.steps[-1].wrapper._mapped(term.steps[-1].frame) if term.steps else _frame(d) * 0 for term in terms]
        self._widths = [end.shape[1] for end in ends]
        maps = np.zeros((len(terms), d, max(self._widths)))
        for matrix, end in zip(maps, ends, strict=True):
            matrix[:, : end.shape[1]] = end[:-1] - end[-1]
        self.profiles = Profiles(
            np.array([term.kind for term in terms], np.intp),
            np.array([math.prod(term.constants.values()) for term in terms], float),
            maps,
            any(isinstance(step.wrapper, Oblique | Projected) for term in terms for step in term.steps),
        )

    @classmethod
    def of(cls, kernel: Kernel, n_inputs: int) -> RadialTerms | None:
        """Return the terms of a kernel on rows of this length, or None if it is not such a sum."""
        terms = _terms(kernel, "", _frame(n_inputs), ())
        if terms is None or len({term.lonlat for term in terms if term.steps}) > 1:
            return None
        return cls(terms, n_inputs)

    def with_coordinates(self, table: Array) -> Array:
        """Replace the inputs, which lead a table's last axis, by the coordinates that the profiles take."""
        if not self._lonlat:
            return table
        return np.concatenate([on_globe(table[..., self._lonlat]), table[..., self._n_inputs :]], axis=-1)

    def gradient(self, by_amplitudes: Array, by_maps: Array) -> dict[str, Any]:
        """Turn derivatives by the amplitudes and the maps into those by the kernel's hyperparameters."""
        gradient = Gradient()
        for term, by_amplitude, by_map, width in zip(self._terms, by_amplitudes, by_maps, self._widths, strict=True):
            for name in term.constants:
                others = math.prod(value for other, value in term.constants.items() if other != name)
                gradient.add({name: by_amplitude * others})
            by_frame = np.vstack([by_map, -by_map.sum(axis=0)])[:, :width]
            for wrapper, prefix, frame in reversed(term.steps):
                own, by_frame = wrapper._pull_back(frame, by_frame)
                gradient.add(nested(prefix, own))
        return gradient.parameters
