"""The further columns that `predict` writes for arrays: intervals, derivatives, components and replicas."""

from __future__ import annotations

from typing import Any

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.cli.flags import flag_of
from widekern.cli.options import Request
from widekern.cli.summary import scaling_text, steps
from widekern.models.gp import parts
from widekern.models.gp.intervals import has_counts
from widekern.models.gp.regressor import GPRegressor
from widekern.models.tables.batches import with_errors

_SCALINGS_BY_FEATURE = ("none", "standard", "global", "max", "StandardScaler")


def output_columns(name: str, values: Array) -> dict[str, Array]:
    """Return one column for each output, numbered from 1 if there are several."""
    if values.ndim == 1:
        return {name: values}
    return {f"{name}_{k}": column for k, column in enumerate(values.reshape(len(values), -1).T, start=1)}


def _scaled(scalers: list[Any], X: Array) -> Array:
    for scaler in scalers:
        X = scaler.transform(X)
    return X


def _derivatives(process: GPRegressor, scalers: list[Any], X: Array) -> dict[str, tuple[Array, Array]]:
    """Return the derivative by each feature before it was scaled, with its standard deviation."""
    if scaling_text(scalers) not in _SCALINGS_BY_FEATURE:
        raise InputError(f"--derivative cannot be combined with the scaling {scaling_text(scalers)}; see --scale")
    step = np.abs(X).max(axis=0) + 1.0
    at_zero, at_step = _scaled(scalers, np.array([0 * step, step]))
    rows, stretch = _scaled(scalers, X), ((at_step - at_zero) / step).ravel()
    slopes = np.array(process.predict_gradient(rows, return_std=True))
    if has_counts(process):
        slopes *= process.predict(rows)[:, None]
    return {str(k + 1): (slopes[0, :, k] * own, slopes[1, :, k] * own) for k, own in enumerate(stretch)}


def extra_columns(model: Any, X: Array, request: Request) -> dict[str, Array]:
    """Return the columns that the flags ask for, beyond the predictions."""
    extras = request.extras
    wanted = [name for name, value in extras._asdict().items() if value]
    if not wanted:
        return {}
    *scalers, process = steps(model)
    if not isinstance(process, GPRegressor):
        raise InputError(f"{flag_of(wanted[0])} needs a regression with --model gp, not a {type(process).__name__}")
    rows = _scaled(scalers, X)
    found: dict[str, Array] = {}
    if extras.interval is not None:
        found["low"], found["high"] = process.predict_interval(rows, extras.interval)
    if extras.derivative:
        found |= with_errors("derivative", _derivatives(process, scalers, X))
    if extras.components:
        terms = {name: process.predict_component(rows, name, True) for name in parts.component_names(process)}
        found |= with_errors("log_component" if has_counts(process) else "component", terms)
    if extras.replicas is not None:
        draws = parts.replicas(process, rows, extras.replicas, request.table.seed)
        found |= {f"replica_{k + 1}": draws[..., k] for k in range(extras.replicas)}
    return {label: column for name, values in found.items() for label, column in output_columns(name, values).items()}
