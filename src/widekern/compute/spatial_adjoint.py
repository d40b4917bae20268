"""Reverse-mode derivatives of sum_ij W_ij K_ij on the general engine, whose tables `widekern.compute.spatial` explains.

Only the results of poolings are kept from the way forward. Each group of pixel pairs is then computed again, and
reversed while it is still in cache, so a gradient takes about twice the memory of a value. The derivatives by the nodes
lie in a second work space with the same layout, which each step leaves at zero once it has used them.
"""

from typing import Any, NamedTuple

from numba import types

from widekern._types import Array
from widekern.compute.duals import RELU
from widekern.compute.jit import Pointer, address, inline, loop, pasted, read, write
from widekern.compute.lane_adjoints import Sides, add_to_vector, pull_activation, pull_product, pull_relu
from widekern.compute.spatial import (
    ACTIVATION,
    BIAS,
    CLEAR_FROM,
    CLEAR_TO,
    COLUMN_GROUPS,
    COLUMN_SPANS,
    FIRST_ENTRY,
    FIRST_STEP,
    FIRST_TAP,
    HIGH,
    KIND,
    LAST_ENTRY,
    LAST_STEP,
    LAST_TAP,
    LOW,
    MERGE,
    MULTIPLY,
    NO_ACTIVATION,
    OTHER_PIXEL,
    PADDING,
    PARAMETER,
    PIXEL,
    POSITION,
    ROW_GROUPS,
    ROW_SPANS,
    SLIDING,
    SOURCE,
    SOURCE_PITCH,
    TANGENT_BIAS,
    TANGENT_WEIGHT,
    TARGET,
    TARGET_PITCH,
    WEIGHT,
    WEIGHTED,
    WIDTH,
    Tables,
    clear,
    column_sum,
    row_sum,
    run_segments,
    run_steps,
    table_types,
    window_sum,
)
from widekern.compute.vectors import advanced, lane_sum, load, splat, store

_SUMS, _TOTALS, _BY_SUMS, _BY_TOTALS, SPARE_ROWS = 0, 3, 4, 6, 8
"""The rows that a step needs for itself, in each plane. Those over which a window slides have room on both sides."""


class _Row(NamedTuple):
    """One row of a step's target. The NTK lies a plane beyond the NNGP."""

    held: Pointer
    by_held: Pointer
    totals: Pointer
    """Each entry's sum over its windows."""
    by_totals: Pointer
    plane: int
    """Of the work space."""
    spare_plane: int
    """Of the totals."""
    own: int
    other: int
    """Where the factors of the two rows of pixels start."""


@inline
def _pull_entries(
    row: Any,
    step: Pointer,
    entries: Array,
    columns: Pointer,
    numbers: Pointer,
    by_numbers: Pointer,
    factors: Any,
    count: int,
    is_relu: bool,
    ntk: bool,
) -> None:
    """Turn the derivatives by a row of a step's results into those by its sums over windows."""
    weight, bias, parameter = numbers[WEIGHT], numbers[BIAS], numbers[PARAMETER]
    tangent_weight, tangent_bias, plane = numbers[TANGENT_WEIGHT], numbers[TANGENT_BIAS], row.plane
    kind, merge = step[KIND], 0 if is_relu else step[MERGE]
    by_weight = by_bias = by_parameter = by_tangent_weight = by_tangent_bias = zero = splat(type(weight)(0))
    for column in range(columns[LAST_ENTRY] - columns[FIRST_ENTRY]):
        entry = address(entries, (columns[FIRST_ENTRY] + column, 0))
        position, tangent_column = entry[POSITION], row.spare_plane + column
        i, j = row.own + entry[PIXEL] * count, row.other + entry[OTHER_PIXEL] * count
        total, tangent_total = load(row.totals, column), load(row.totals, tangent_column) if ntk else zero
        k, t = weight * total + bias, weight * tangent_total + (tangent_weight * total + tangent_bias)
        by_k, by_t = load(row.by_held, position), load(row.by_held, plane + position) if ntk else zero
        by_held_k, by_held_t = (by_k, by_t) if merge else (zero, zero)
        if is_relu:
            by_k, by_t = pull_relu(k, t, by_k, by_t, factors, i, j, ntk)
        elif kind != NO_ACTIVATION:
            by_k, by_t, by_own = pull_activation(k, t, by_k, by_t, kind, factors, i, j, count, parameter)
            by_parameter += by_own
        elif merge == MULTIPLY:
            held_k, held_t = load(row.held, position), load(row.held, plane + position) if ntk else zero
            by_held_k, by_held_t = by_k * k + by_t * t, by_t * k
            by_k, by_t = by_k * held_k + by_t * held_t, by_t * held_k
        store(row.by_held, position, by_held_k)
        by_weight += by_k * total
        by_bias += by_k
        if ntk:
            store(row.by_held, plane + position, by_held_t)
            store(row.by_totals, tangent_column, weight * by_t)
            by_weight += by_t * tangent_total
            by_tangent_weight += by_t * total
            by_tangent_bias += by_t
        store(row.by_totals, column, weight * by_k + tangent_weight * by_t if ntk else weight * by_k)
    by_numbers[WEIGHT] += lane_sum(by_weight)
    by_numbers[BIAS] += lane_sum(by_bias)
    by_numbers[PARAMETER] += lane_sum(by_parameter)
    by_numbers[TANGENT_WEIGHT] += lane_sum(by_tangent_weight)
    by_numbers[TANGENT_BIAS] += lane_sum(by_tangent_bias)


@inline
def _window_totals(
    source: Pointer,
    pitch: int,
    row: Pointer,
    columns: Pointer,
    entries: Array,
    taps: Array,
    sums: Pointer,
    out: Pointer,
) -> None:
    """Write the sums over windows of one row of a step's target, in one plane."""
    low, high, first, size = columns[LOW], columns[HIGH], columns[FIRST_ENTRY], columns[SLIDING]
    row_taps, inside = address(taps, (row[FIRST_TAP],)), advanced(sums, columns[PADDING] - low)
    clear(inside, low - columns[PADDING], low)
    clear(inside, high, high + size)
    row_sum(source, pitch, row_taps, row[LAST_TAP] - row[FIRST_TAP], low, high, inside)
    for column in range(columns[LAST_ENTRY] - first):
        if size == 3:
            store(out, column, window_sum(sums, column, 3))
        else:
            entry = address(entries, (first + column, 0))
            store(out, column, column_sum(inside, address(taps, (0,)), entry[FIRST_TAP], entry[LAST_TAP]))


@inline
def _spread(
    by_source: Pointer,
    pitch: int,
    row: Pointer,
    columns: Pointer,
    entries: Array,
    taps: Array,
    weights: Array,
    by_sums: Pointer,
    by_totals: Pointer,
) -> None:
    """Pass the derivatives by one row's sums over windows on to the source: the transpose of `_window_totals`."""
    low, high, first = columns[LOW], columns[HIGH], columns[FIRST_ENTRY]
    by_sums = advanced(by_sums, -low)
    clear(by_sums, low, high)
    for column in range(first, columns[LAST_ENTRY]):
        by_total = load(by_totals, column - first)
        for tap in range(entries[column, FIRST_TAP], entries[column, LAST_TAP]):
            add_to_vector(by_sums, taps[tap], weights[tap] * by_total)
    for tap in range(row[FIRST_TAP], row[LAST_TAP]):
        by_row, weight = advanced(by_source, taps[tap] * pitch), weights[tap]
        for j in range(low, high):
            add_to_vector(by_row, j, weight * load(by_sums, j))


@inline
def _spread_sliding(
    by_source: Pointer, pitch: int, taps: Pointer, count: int, columns: Pointer, size: int, by_totals: Pointer
) -> None:
    """Do as `_spread` does for a window that slides one pixel at a time, whose transpose is another such window."""
    n, low = columns[LAST_ENTRY] - columns[FIRST_ENTRY], columns[LOW]
    clear(by_totals, 1 - size, 0)
    clear(by_totals, n, n + size - 1)
    for j in range(low, columns[HIGH]):
        by_sum = window_sum(by_totals, j - low + columns[PADDING] + 1 - size, size)
        for tap in range(count):
            add_to_vector(by_source, taps[tap] * pitch + j, by_sum)


@pasted
def _pull_step(
    work: Array,
    by_work: Array,
    spare: Array,
    tables: Any,
    s: int,
    rows: Pointer,
    columns: Pointer,
    by_numbers: Array,
    factors: Any,
    reads: bool,
) -> None:
    """Reverse one step on one group. Unless it `reads` its source, that has not been computed, and is not needed."""
    step, numbers, by_own = address(tables.steps, (s, 0)), address(tables.numbers, (s, 0)), address(by_numbers, (s, 0))
    start, count = tables.layouts[step[ACTIVATION], 0], tables.layouts[step[ACTIVATION], 1]
    pitch, ntk = step[SOURCE_PITCH], len(work) == 2
    entries, taps, tap_weights = tables.entries, tables.taps, tables.tap_weights
    for index in range(rows[FIRST_ENTRY], rows[LAST_ENTRY]):
        entry = address(entries, (index, 0))
        for plane in range(len(work) if reads else 0):
            sums, totals = address(spare, (plane, _SUMS, 0, 0)), address(spare, (plane, _TOTALS, 0, 0))
            _window_totals(address(work, (plane, step[SOURCE], 0)), pitch, entry, columns, entries, taps, sums, totals)
        target = step[TARGET] + entry[POSITION] * step[TARGET_PITCH]
        row = _Row(
            address(work, (0, target, 0)),
            address(by_work, (0, target, 0)),
            address(spare, (0, _TOTALS, 0, 0)),
            address(spare, (0, _BY_TOTALS, 0, 0)),
            work.shape[1],
            spare.shape[1] * spare.shape[2],
            start + entry[PIXEL] * step[WIDTH] * count,
            start + entry[OTHER_PIXEL] * step[WIDTH] * count,
        )
        if step[KIND] != RELU:
            _pull_entries(row, step, entries, columns, numbers, by_own, factors, count, False, ntk)
        elif ntk:
            _pull_entries(row, step, entries, columns, numbers, by_own, factors, count, True, True)
        else:
            _pull_entries(row, step, entries, columns, numbers, by_own, factors, count, True, False)
        for plane in range(len(work)):
            by_sums, by_totals = address(spare, (plane, _BY_SUMS, 0, 0)), address(spare, (plane, _BY_TOTALS, 0, 0))
            by_source, row_taps = address(by_work, (plane, step[SOURCE], 0)), address(taps, (entry[FIRST_TAP],))
            size, n_taps = 0 if step[WEIGHTED] else columns[SLIDING], entry[LAST_TAP] - entry[FIRST_TAP]
            if size == 3 and n_taps == 3:
                _spread_sliding(by_source, pitch, row_taps, 3, columns, 3, by_totals)
            elif size:
                _spread_sliding(by_source, pitch, row_taps, n_taps, columns, size, by_totals)
            else:
                _spread(by_source, pitch, entry, columns, entries, taps, tap_weights, by_sums, by_totals)


@inline
def _pull_products(by_work: Pointer, tables: Any, rows: Pointer, columns: Pointer, pixels: Any, channels: int) -> None:
    """Reverse the first step, which takes the inner products of pixels. With no channels, y holds them already."""
    step, weight, entries = address(tables.steps, (0, 0)), tables.numbers[0, WEIGHT], tables.entries
    for row in range(rows[FIRST_ENTRY], rows[LAST_ENTRY]):
        by_row = advanced(by_work, step[TARGET] + entries[row, POSITION] * step[TARGET_PITCH])
        own, other = entries[row, PIXEL] * step[WIDTH], entries[row, OTHER_PIXEL] * step[WIDTH]
        for column in range(columns[FIRST_ENTRY], columns[LAST_ENTRY]):
            entry = address(entries, (column, 0))
            i, j = (own + entry[PIXEL]) * channels, (other + entry[OTHER_PIXEL]) * channels
            by_product = weight * load(by_row, entry[POSITION])
            store(by_row, entry[POSITION], splat(type(weight)(0)))
            if channels == 0:
                store(pixels.by_y, 0, by_product)
            for c in range(channels):
                pull_product(pixels, i + c, j + c, by_product)


@pasted
def _pull_segment(
    work: Array,
    by_work: Array,
    spare: Array,
    tables: Any,
    segment: int,
    reads: Array,
    by_numbers: Array,
    pixels: Any,
    factors: Any,
    channels: int,
) -> None:
    """Reverse the steps between two poolings, one group at a time."""
    bounds = address(tables.segments, (segment, 0))
    first, last = bounds[FIRST_STEP], bounds[LAST_STEP]
    for row_group in range(bounds[ROW_GROUPS]):
        for column_group in range(bounds[COLUMN_GROUPS]):
            groups, is_computed = (range(row_group, row_group + 1), range(column_group, column_group + 1)), False
            for s in range(last - 1, first - 1, -1):
                step = address(tables.steps, (s, 0))
                if reads[s] and (step[MERGE] == MULTIPLY or not is_computed):  # A product overwrites its operand.
                    inputs = pixels.x, pixels.y, factors.x, factors.y
                    run_steps(work, tables, range(first, s), *groups, *inputs, channels, pixels.paired)
                    is_computed = True
                rows = address(tables.spans, (step[ROW_SPANS] + row_group, 0))
                columns = address(tables.spans, (step[COLUMN_SPANS] + column_group, 0))
                if s == 0:
                    _pull_products(address(by_work, (0, 0, 0)), tables, rows, columns, pixels, channels)
                else:
                    _pull_step(work, by_work, spare, tables, s, rows, columns, by_numbers, factors, reads[s])
    for plane in range(len(by_work)):
        clear(address(by_work, (plane, 0, 0)), bounds[CLEAR_FROM], bounds[CLEAR_TO])


@inline
def _sides(arrays: Any, i: int, j: int, paired: bool, wants_x: bool, wants_y: bool) -> Sides:
    x, y, by_x, by_y = arrays
    rows = address(x, (i, 0)), address(y, (j, 0)), address(by_x, (i, 0)), address(by_y, (j, 0))
    return Sides(*rows, paired, wants_x, wants_y)


@loop(
    lambda real: (
        read(real, 3),
        *[write(real, 3)] * 2,
        write(real, 4),
        *table_types(real),
        read(types.boolean, 1),
        write(types.float64, 2),
        *[read(real, 2), read(real, 2), write(real, 2), write(real, 2)] * 2,
        types.intp,
        *[types.boolean] * 3,
    )
)
def run(
    weights: Array,
    work: Array,
    by_work: Array,
    spare: Array,
    segments: Array,
    steps: Array,
    spans: Array,
    entries: Array,
    taps: Array,
    tap_weights: Array,
    numbers: Array,
    layouts: Array,
    reads: Array,
    by_numbers: Array,
    X: Array,
    Y: Array,
    by_x: Array,
    by_y: Array,
    fx: Array,
    fy: Array,
    by_fx: Array,
    by_fy: Array,
    channels: int,
    paired: bool,
    wants_x: bool,
    wants_y: bool,
) -> None:
    """Reverse `spatial.run`, given the derivatives by the last plane of its result, indexed [i, position, lane].

    The derivatives by its operands are added to the arrays named after them. `reads` says of each step whether
    reversing it takes its source's values; `by_numbers` means nothing for the weights of the others.
    """
    tables = Tables(segments, steps, spans, entries, taps, tap_weights, numbers, layouts)
    kept = 0  # The segments that have to be computed beforehand.
    for segment in range(len(segments)):
        for s in range(segments[segment, FIRST_STEP], segments[segment, LAST_STEP]):
            kept = segment if reads[s] else kept
    for i in range(len(weights)):
        pixels = _sides((X, Y, by_x, by_y), i, 0 if channels else i, paired, wants_x, wants_y)
        factors = _sides((fx, fy, by_fx, by_fy), i, 0, paired, wants_x, wants_y)
        run_segments(work, tables, kept, pixels.x, pixels.y, factors.x, factors.y, channels, paired)
        by_result = address(by_work, (len(work) - 1, steps[len(steps) - 1, TARGET], 0))
        for j in range(weights.shape[1]):
            store(by_result, j, load(address(weights, (i, 0, 0)), j))
        for segment in range(len(segments) - 1, -1, -1):
            _pull_segment(work, by_work, spare, tables, segment, reads, by_numbers, pixels, factors, channels)
