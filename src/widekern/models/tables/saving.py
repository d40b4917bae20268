"""A table's layout in a model file."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from widekern._state import State
from widekern._types import Array
from widekern.models.tables.columns import Column
from widekern.models.tables.layout import Layout, Notation
from widekern.models.tables.measurements import ErrorNames

if TYPE_CHECKING:
    from widekern.models.tables.model import TableModel


def layout_entries(layout: Layout) -> dict[str, Any]:
    """Return the entries of a saved state that describe a layout."""
    return {
        "target": layout.target,
        "columns_": list(layout.inputs),
        "errors": [list(names) for names in layout.errors],
        "missing": list(layout.missing),
        "left_out": dict(layout.left_out),
        "exposure": layout.exposure,
        "own_units": layout.own_units,
        "lonlat": list(layout.lonlat),
    }


def take_layout(state: State) -> Layout:
    """Take a layout out of a saved state."""
    errors = ErrorNames(*map(tuple, state.take("errors", list)))
    missing = tuple(state.take("missing", list))
    left_out = state.take("left_out", dict)
    if not all(isinstance(text, str) for text in (*errors.columns, *missing, *left_out, *left_out.values())):
        raise ValueError("its names and words are not all text")
    layout = Layout(state.take("target", Column), _take_inputs(state), errors, missing, left_out)
    exposure, own_units = state.take("exposure", Column | None, None), state.take("own_units", bool, False)
    lonlat, names = tuple(state.take("lonlat", list, [])), [column.name for column in layout.inputs]
    if len(lonlat) not in (0, 2) or not all(name in names for name in lonlat):
        raise ValueError("its longitude and latitude are not among its columns")
    return _checked(replace(layout, exposure=exposure, own_units=own_units, lonlat=lonlat))


def take_first_layout(state: State, model: TableModel, classes: Array | None) -> Layout:
    """Take a layout out of a state of version 1, which left much of it to the model's parameters."""
    notation = Notation.of(model.decimal, model.date_format, model.missing)
    inputs = tuple(
        replace(column, spelling=notation.decimal) if notation.decimal and column.kind == "number" else column
        for column in _take_inputs(state)
    )
    name, log = str(model.target).strip(), state.take("log_target_", bool)
    if classes is not None and classes.dtype.kind == "U":
        target = Column(name, "category", categories=tuple(classes.tolist()))
    else:
        has_commas = any(column.spelling == "," for column in inputs)
        target = Column(name, "number", notation.decimal or ("," if has_commas else "."), log)
    errors = ErrorNames.of(model.error, model.additive, model.multiplicative)
    return _checked(Layout(target, inputs, errors, notation.missing))


def _take_inputs(state: State) -> tuple[Column, ...]:
    columns = tuple(state.take("columns_", list))
    if not all(isinstance(column, Column) for column in columns):
        raise ValueError("its columns_ is of the wrong type")
    return columns


def _checked(layout: Layout) -> Layout:
    if not all(column.is_usable() for column in filter(None, (layout.target, layout.exposure, *layout.inputs))):
        raise ValueError("its columns are damaged")
    return layout
