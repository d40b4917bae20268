"""What a fitted model says of its table, in the user's own names and units."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from widekern.kernels import RBF, Matern, Scaled
from widekern.models.choice import is_committee
from widekern.models.tables.advice import counted
from widekern.models.tables.columns import Column, feature_slices
from widekern.models.tables.model import TableModel
from widekern.models.tables.numbers import is_number

_DAYS_IN_YEAR = 365.2425


def describe_table(model: TableModel) -> dict[str, Any]:
    """Describe how a model read its table, and what it found.

    Parameters
    ----------
    model : TableModel
        A fitted model.

    Returns
    -------
    dict
        Always "target", "inputs", "kernel_units", "n_rows" and "n_dropped". Where they apply, there are also
        "dropped", "task_reason" and "model_reason" (sentences), "left_out" (the reason for each column), "n_copies",
        "errors" (their columns), "exposure" (its column), "mean_origin" (the point about which a polynomial mean is
        written), "length_scales" (for each number and date, in its own units), "noise_std" and "chi2_per_point".
    """
    check_is_fitted(model)
    layout = model.layout_
    always = {
        "target": layout.target.name,
        "inputs": [_input_text(column) for column in layout.inputs],
        "kernel_units": _kernel_units(model),
        "n_rows": model.n_rows_,
        "n_dropped": model.n_dropped_,
    }
    dropped = f"{counted(model.n_dropped_, 'row')} with no value in {layout.target.name!r}"
    occasional = {
        "dropped": dropped if model.n_dropped_ else None,
        "left_out": dict(layout.left_out),
        "n_copies": model.n_copies_,
        "task_reason": _task_reason(model),
        "model_reason": _model_reason(model),
        "errors": list(layout.errors.columns),
        "exposure": layout.exposure and layout.exposure.name,
        "mean_origin": _mean_origin(model),
        **_findings(model),
    }
    return always | {name: value for name, value in occasional.items() if value}


def _kernel_units(model: TableModel) -> str:
    if is_committee(model.model_):
        return "ranked and warped inputs"
    units = "the columns' own" if model.layout_.own_units else "standardised inputs"
    if model.layout_.lonlat:
        return "kilometres" + f", and otherwise {units}" * (len(model.columns_) > 2)
    return units


def _model_reason(model: TableModel) -> str | None:
    """Say why the committee was passed over, if the user named no other model."""
    if model.model_reason_ is None or model.model != "auto" or model.kernel is not None:
        return None
    return f"One kernel is used rather than the committee, since {model.model_reason_}."


def _input_text(column: Column) -> str:
    pooling = ", the rare ones pooled" if column.pooled else ""
    return f"{column.name} ({'log ' * column.log}{column.kind}{pooling})"


def _task_reason(model: TableModel) -> str | None:
    """Say why numbers were taken for classes, if the user did not ask for that."""
    classes = model.classes_
    if classes is None or model.task != "auto" or not all(is_number(str(name)) for name in classes):
        return None
    return (
        f"{model.layout_.target.name!r} has only {len(classes)} different values, so they are taken for classes. "
        'If they are amounts, pass `task="regression"`, and if they are counts, `likelihood="poisson"`.'
    )


def _mean_origin(model: TableModel) -> dict[str, str]:
    """Return the value from which a fitted polynomial measures each input, unless that is 0."""
    if len(getattr(model.model_, "mean_parameters_", ())) < 2:
        return {}
    return {"ln " * own.log + own.name: f"{own.centre:.10g}" for own in model.columns_ if own.centre}


def _findings(model: TableModel) -> dict[str, Any]:
    """Return the Gaussian process's hyperparameters that have a meaning in the table's units."""
    process = model.spread_model_ or model.model_
    found: dict[str, Any] = {}
    if is_committee(process):
        return found
    scaled: Any = getattr(process.kernel_, "k2", None) if hasattr(process, "hyperparameters_") else None
    has_scales = isinstance(scaled, RBF | Matern | Scaled) and not model.layout_.own_units
    if has_scales and np.size(scaled.length_scale) in (1, process.n_features_in_):
        each = np.broadcast_to(np.ravel(scaled.length_scale), process.n_features_in_)
        found["length_scales"] = dict(
            _in_own_units(column, float(each[place.start]))
            for column, place in zip(model.columns_, feature_slices(model.columns_), strict=True)
            if column.kind != "category"
        )
    if model.classes_ is None:
        found["noise_std"] = float(np.sqrt(process.noise_variance_))
        if model.layout_.errors.columns:
            found["chi2_per_point"] = float(process.chi2_per_point_)
    return found


def _in_own_units(column: Column, standardised: float) -> tuple[str, float]:
    """Return a name that shows the unit of a length scale, and that scale."""
    scale = standardised * column.scale
    if column.kind == "date":
        return (f"{column.name} (years)", scale) if scale > 1 else (f"{column.name} (days)", scale * _DAYS_IN_YEAR)
    return f"ln {column.name}" if column.log else column.name, scale
