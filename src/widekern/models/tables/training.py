"""From the typed rows of a table to the examples that a learner is fitted to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from widekern._errors import InputError
from widekern._types import Array, MemoryLimit
from widekern.gram import memory
from widekern.kernels import Kernel
from widekern.models.choice import (
    SEARCH_ROWS,
    Examples,
    TableShape,
    can_compare_all_rows,
    fit_for_evidence,
    is_classification,
    is_like_a_survey,
)
from widekern.models.choice.formulas import Input, formula_settings, needs_centring, variance_of
from widekern.models.gp.designs.fitted_mean import Polynomial
from widekern.models.gp.inference.selection import CHOLESKY_ROWS, STATE_SPACE, is_series_or_map
from widekern.models.tables.columns import Column, feature_slices, features, is_seldom_blank
from widekern.models.tables.frames import as_list
from widekern.models.tables.layout import Layout, Rows
from widekern.models.tables.measurements import in_quadrature
from widekern.models.tables.places import lonlat_features
from widekern.models.tables.survey import encode_inputs

_MOST_CLASSES = 1000


def has_classes(layout: Layout, rows: Rows, task: str) -> bool:
    """Decide whether the target holds classes, and refuse settings that do not suit the answer."""
    is_quantity = bool(rows.errors) or layout.target.log
    if is_quantity and (task == "classification" or layout.target.kind == "category"):
        raise InputError("errors and a log scale apply to a quantity, but the target holds classes")
    if is_quantity or not is_classification(rows.y, task):
        return False
    count = len(np.unique(rows.y))
    if count > min(_MOST_CLASSES, max(2, 0.9 * len(rows.y))):
        raise InputError(
            f"{layout.target.name!r} has {count:,} different labels in {len(rows.y):,} rows, too many to be classes"
        )
    return True


def encode(
    layout: Layout,
    rows: Rows,
    limit: MemoryLimit,
    *,
    classify: bool,
    formulas: Sequence[str] = (),
    coded: bool = False,
    solver: str = "auto",
) -> tuple[Layout, Examples]:
    """Fit the inputs' encodings to these rows. Returns the layout with those encodings, and the examples.

    For kernels that are given as `formulas`, each number and date is one feature in its own units. The features are
    `coded` for a committee.
    """
    columns, values = encode_inputs(layout.inputs, rows.inputs, coded=coded)
    if not (coded or classify) and _has_no_room_for_seasons(columns, len(rows.y), solver):
        columns = [replace(own, seasonal=False) for own in columns]
    if formulas:
        is_centred = any(map(needs_centring, formulas))
        columns = [replace(own, centre=own.centre * is_centred, scale=1.0, seasonal=False) for own in columns]
    columns = [replace(own, centre=0.0, scale=1.0) if own.name in layout.lonlat else own for own in columns]
    kept = {column.name for column in columns}
    constant = {column.name: "no variation in the rows used" for column in layout.inputs if column.name not in kept}
    width = sum(column.width for column in columns)
    job = f"a table of {len(rows.y):,} rows and {width:,} features"
    memory.require(8 * len(rows.y) * width, memory.budget(limit), job, "leave columns out with `ignore`")
    y = rows.y.astype(np.int64) if classify and rows.y.dtype.kind != "U" else rows.y
    errors = _on_log_scale(rows) if layout.target.log else _on_own_scale(rows)
    errors |= {} if rows.exposure is None else {"exposure": rows.exposure}
    examples = Examples(features(columns, values), np.log(y) if layout.target.log else y, errors, classify)
    left_out = {**layout.left_out, **constant}
    return replace(layout, inputs=tuple(columns), left_out=left_out, own_units=bool(formulas)), examples


def _has_no_room_for_seasons(columns: Sequence[Column], n_rows: int, solver: str) -> bool:
    """Tell whether only the features for the time of year keep a table from the solver that it needs."""
    width = sum(column.width for column in columns)
    bare = width - 2 * sum(column.seasonal for column in columns)
    changes_solver = bare == 1 or not is_series_or_map(n_rows, width)
    is_too_wide = n_rows > CHOLESKY_ROWS and is_series_or_map(n_rows, bare) and changes_solver
    return solver == STATE_SPACE or (solver == "auto" and is_too_wide)


def shape_of(layout: Layout, rows: Rows, *, classify: bool) -> TableShape:
    """Return what the choice of a model needs to know."""
    pairs = zip(layout.inputs, rows.inputs, strict=True)
    are_measurements = all(column.kind != "category" and is_seldom_blank(values) for column, values in pairs)
    are_numbers = are_measurements and not classify and all(column.kind == "number" for column in layout.inputs)
    is_survey = are_numbers and is_like_a_survey(rows.inputs, rows.y)
    n_classes = len(np.unique(rows.y)) if classify else 0
    return TableShape(len(rows.y), len(layout.inputs), n_classes, are_measurements, is_survey)


def code_features(layout: Layout) -> tuple[int, ...]:
    """Return the positions of the features that are codes of categories."""
    places = zip(layout.inputs, feature_slices(layout.inputs), strict=True)
    return tuple(place.start + position for column, place in places for position in column.code_features)


def with_mean_of_numbers(settings: dict[str, Any], layout: Layout) -> dict[str, Any]:
    """Make a polynomial mean one of the numbers and dates themselves, rather than of every feature."""
    mean = settings.get("mean")
    if not isinstance(mean, Polynomial) or mean.degree == 0 or mean.columns is not None:
        return settings
    places = zip(layout.inputs, feature_slices(layout.inputs), strict=True)
    if not (positions := tuple(place.start for column, place in places if column.kind != "category")):
        raise InputError("a polynomial `mean` needs an input that is a number or a date")
    return settings | {"mean": replace(mean, columns=positions)}


def with_formula(formula: str, layout: Layout, examples: Examples, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a Gaussian process's settings with the kernel of this formula, and what that fixes and pools."""
    places = zip(layout.inputs, feature_slices(layout.inputs), strict=True)
    inputs = [Input(column.name, column.kind, range(place.start, place.stop)) for column, place in places]
    variance = variance_of(examples.y, settings, classify=examples.classify)
    own = formula_settings(formula, inputs, examples.X, variance, lonlat_features(layout))
    fixed, priors = own["fixed"] + as_list(settings.get("fixed")), own["priors"] | (settings.get("priors") or {})
    return {**settings, "kernel": own["kernel"], "fixed": fixed, "priors": priors}


def fit_rivals(
    rivals: Mapping[str, Kernel | str], layout: Layout, examples: Examples, settings: Mapping[str, Any]
) -> dict[str, Any]:
    """Fit a Gaussian process for each kernel or formula, all to the same rows: a sample, unless all are affordable."""

    def settings_for(rival: Kernel | str, used: Examples) -> dict[str, Any]:
        return with_formula(rival, layout, used, settings) if isinstance(rival, str) else {"kernel": rival, **settings}

    if not can_compare_all_rows((settings_for(own, examples)["kernel"] for own in rivals.values()), examples, settings):
        examples = examples.sample(SEARCH_ROWS, settings["random_state"])
    each = {name: settings_for(rival, examples) for name, rival in rivals.items()}
    return {name: fit_for_evidence(own.pop("kernel"), examples, own) for name, own in each.items()}


def _on_own_scale(rows: Rows) -> dict[str, Array]:
    """Return the errors as the arguments of `GPRegressor.fit`."""
    arguments = {}
    if "error" in rows.errors:
        arguments["y_std"] = in_quadrature([rows.errors["error"]])
    if "additive" in rows.errors:
        arguments["systematics"] = rows.errors["additive"]
    if "multiplicative" in rows.errors:
        if not rows.y.all():
            raise InputError("a `multiplicative` error is a share of the target, so the target cannot be 0")
        arguments["relative_systematics"] = rows.errors["multiplicative"] / rows.y[:, None]
    return arguments


def _on_log_scale(rows: Rows) -> dict[str, Array]:
    """Return the errors of the target's logarithm, to first order. There, a multiplicative error is additive."""
    relative = {part: sources / rows.y[:, None] for part, sources in rows.errors.items()}
    arguments = {"y_std": in_quadrature([relative.pop("error")])} if "error" in relative else {}
    return arguments | ({"systematics": np.hstack(list(relative.values()))} if relative else {})
