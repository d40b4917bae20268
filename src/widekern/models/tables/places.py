"""The two columns of a table that are a longitude and a latitude."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from widekern._errors import InputError
from widekern.kernels.globe import POLE
from widekern.models.tables.columns import feature_slices
from widekern.models.tables.frames import Table, find_all
from widekern.models.tables.layout import Layout, Rows


def with_lonlat(layout: Layout, rows: Rows, table: Table, given: Any) -> Layout:
    """Return the layout with the columns that the argument `lonlat` names, if they can be places on the globe."""
    names = find_all(table, given)
    if not names:
        return layout
    if len(names) != 2:
        raise InputError(f"`lonlat` takes two columns, the longitude and then the latitude; got {', '.join(names)}")
    numbers = {
        column.name: values
        for column, values in zip(layout.inputs, rows.inputs, strict=True)
        if column.kind == "number" and not column.log
    }
    for name in names:
        if name not in numbers:
            raise InputError(f"`lonlat` needs inputs that are numbers of degrees and that vary, which {name!r} is not")
    if (beyond := np.flatnonzero(np.abs(numbers[names[1]]) > POLE)).size:
        raise InputError(
            f"{numbers[names[1]][beyond[0]]:g} in row {rows.positions[beyond[0]] + 1:,} of column {names[1]!r} is not "
            "a latitude, from -90 to 90 degrees. `lonlat` takes the longitude first."
        )
    return replace(layout, lonlat=tuple(names))


def lonlat_features(layout: Layout) -> tuple[int, ...]:
    """Return the positions of the longitude and the latitude among the features, or none if there are no such."""
    starts = {own.name: place.start for own, place in zip(layout.inputs, feature_slices(layout.inputs), strict=True)}
    if constant := [name for name in layout.lonlat if name not in starts]:
        raise InputError(f"`lonlat` needs inputs that vary, but {constant[0]!r} does not in the rows that are used")
    return tuple(starts[name] for name in layout.lonlat)
