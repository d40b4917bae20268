"""Running layers' limits so that they can be differentiated. A layer needs no code of its own for that."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from widekern._errors import InputError
from widekern.compute import tape
from widekern.layers.base import Layer
from widekern.layers.covariance import Covariance


def with_variables(layers: Sequence[Layer], names: Collection[str]) -> tuple[list[Layer], dict[str, tape.Traced]]:
    """Copy the layers, with a variable in place of each named hyperparameter, such as "0__bias_variance"."""
    variables: dict[str, tape.Traced] = {}

    def replaced(holder: Any, path: list[str], name: str) -> Any:
        if not path:
            variables[name] = tape.variable(holder)
            return variables[name]
        step, *rest = path
        if isinstance(holder, list | tuple):
            return [replaced(item, rest, name) if index == int(step) else item for index, item in enumerate(holder)]
        changed = copy.copy(holder)
        object.__setattr__(changed, step, replaced(getattr(holder, step), rest, name))
        return changed

    traced = list(layers)
    for name in names:
        position, *path = name.split("__")
        traced[int(position)] = replaced(traced[int(position)], path, name)
    return traced, variables


def traced_limit(layers: Sequence[Layer], covariance: Covariance, *, ntk: bool) -> Covariance:
    """Carry a traced NNGP, and perhaps NTK, through layers. Only each layer's inputs are kept for the way back."""
    for layer in layers:
        try:
            covariance = _through(layer, covariance, ntk)
        except (TypeError, AttributeError, InputError) as error:  # The layer has worked on ordinary arrays already.
            raise tape.UntraceableError(f"in the limit of {type(layer).__name__}, {error}") from error
    return covariance


def _through(layer: Layer, before: Covariance, ntk: bool) -> Covariance:
    described: list[Covariance] = []

    def kernels() -> Any:
        after = layer.limit(before)
        described[:] = [dataclasses.replace(after, nngp=np.empty(0), ntk=np.empty(0))]
        return np.stack([after.nngp, after.ntk]) if ntk else after.nngp

    result = tape.recomputed(kernels)
    nngp, tangent = result if ntk else (result, np.broadcast_to(0.0, result.shape))
    return dataclasses.replace(described[0], nngp=nngp, ntk=tangent)
