"""The general engine: any architecture, on pairs of pixels, with a different pair of images in each lane.

A node holds the covariance between pixel (y, x) of one image and pixel (y', x') of the other, as a matrix
whose rows are the pairs (y, y') and whose columns are the pairs (x, x'). Convolution, pooling and flattening
each sum a few rows and then a few columns, so one kind of step covers them all:

    target (+)= activation(weight * (sums of the source's rows, then columns) + bias)

A step that has no activation may also multiply its target.

Between two poolings the pairs on each axis fall into groups that never mix: those of one displacement. The
steps of such a segment run on one group of rows and one group of columns at a time, which stays in cache.
`widekern.layers.program` builds the tables.
"""

from typing import Any, NamedTuple

from numba import types

from widekern._types import Array
from widekern.compute.duals import RELU, gap_of, shape
from widekern.compute.jit import Pointer, address, inline, loop, pasted, read, subroutine, write
from widekern.compute.lane_duals import INNER, OUTER, dual_and_slope, first_factor, relu_and_slope
from widekern.compute.vectors import Lanes, advanced, load, splat, store

FIRST_STEP, LAST_STEP, ROW_GROUPS, COLUMN_GROUPS, CLEAR_FROM, CLEAR_TO = range(6)
"""Columns of `segments`. The last two bound the node that the segment adds into."""
ROW_SPANS, COLUMN_SPANS, SOURCE, SOURCE_PITCH, TARGET, TARGET_PITCH = range(6)
MERGE, KIND, ACTIVATION, WIDTH, WEIGHTED = range(6, 11)
"""Columns of `steps`. WIDTH is that of the target's images. A WEIGHTED step multiplies each term by its entry in
`tap_weights`, and has no bias or activation. The first step of all reads the images themselves."""
ADD, MULTIPLY = 1, 2
"""The values of MERGE for a step that combines its result with what its target holds. Otherwise it is 0."""
FIRST_ENTRY, LAST_ENTRY, LOW, HIGH, SLIDING, PADDING = range(6)
"""Columns of `spans`: one step's entries for one group on one axis, and the source positions that they read.
If they are one window that slides a pixel at a time, SLIDING is its size, and PADDING how far it starts outside."""
POSITION, FIRST_TAP, LAST_TAP, PIXEL, OTHER_PIXEL = range(5)
"""Columns of `entries`: where a sum goes, which `taps` it adds, and the pair that it stands for."""
WEIGHT, BIAS, PARAMETER, TANGENT_WEIGHT, TANGENT_BIAS = range(5)
"""Columns of `numbers`, one row for each step. With the last two, the sums of the NNGP are added to the NTK."""
NO_ACTIVATION = -1


class Tables(NamedTuple):
    """A network as data. `layouts` has, for each activation, where its factors start and how many a pixel has."""

    segments: Array
    steps: Array
    spans: Array
    entries: Array
    taps: Array
    tap_weights: Array
    numbers: Array
    layouts: Array


def table_types(real: Any) -> tuple[Any, ...]:
    """Return the types of the arrays in `Tables`."""
    return *[read(types.int64, 2)] * 4, read(types.int64, 1), read(real, 1), read(real, 2), read(types.int64, 2)


@inline
def clear(vectors: Pointer, start: int, stop: int) -> None:
    """Set a run of vectors to zero."""
    for j in range(start, stop):
        store(vectors, j, splat(type(vectors[0])(0)))


@inline
def _products(
    work: Pointer,
    step: Pointer,
    rows: Pointer,
    columns: Pointer,
    entries: Array,
    x: Pointer,
    y: Pointer,
    channels: int,
    weight: Any,
    paired: bool,
) -> None:
    """Write the first node, which holds the inner products of pixels over their channels."""
    for row in range(rows[FIRST_ENTRY], rows[LAST_ENTRY]):
        target = advanced(work, step[TARGET] + entries[row, POSITION] * step[TARGET_PITCH])
        own, other = entries[row, PIXEL] * step[WIDTH], entries[row, OTHER_PIXEL] * step[WIDTH]
        for column in range(columns[FIRST_ENTRY], columns[LAST_ENTRY]):
            entry = address(entries, (column, 0))
            i, j = (own + entry[PIXEL]) * channels, (other + entry[OTHER_PIXEL]) * channels
            total = first_factor(x, i, paired) * load(y, j)
            for c in range(1, channels):
                total += first_factor(x, i + c, paired) * load(y, j + c)
            store(target, entry[POSITION], weight * total)


@inline
def _add_rows(source: Pointer, pitch: int, taps: Pointer, count: int, low: int, high: int, out: Pointer) -> None:
    """Add up to seven rows of the source into `out`. With a constant count, their addresses stay in registers."""
    last = count - 1
    a, b, c = taps[0] * pitch, taps[min(1, last)] * pitch, taps[min(2, last)] * pitch
    d, e = taps[min(3, last)] * pitch, taps[min(4, last)] * pitch
    f, g = taps[min(5, last)] * pitch, taps[last] * pitch
    for j in range(low, high):
        column = advanced(source, j)
        total = load(column, a)
        total = total + load(column, b) if count > 1 else total
        total = total + load(column, c) if count > 2 else total
        total = total + load(column, d) if count > 3 else total
        total = total + load(column, e) if count > 4 else total
        total = total + load(column, f) if count > 5 else total
        store(out, j, total + load(column, g) if count > 6 else total)


@subroutine
def row_sum(source: Pointer, pitch: int, taps: Pointer, count: int, low: int, high: int, out: Pointer) -> None:
    """Write the sum of `count` rows of the source into out[low:high]."""
    if count == 3:
        _add_rows(source, pitch, taps, 3, low, high, out)
    elif count == 7:
        _add_rows(source, pitch, taps, 7, low, high, out)
    elif 0 < count < 7:
        _add_rows(source, pitch, taps, count, low, high, out)
    else:
        for j in range(low, high):
            total = splat(type(source[0])(0))
            for t in range(count):
                total += load(source, taps[t] * pitch + j)
            store(out, j, total)


@inline
def column_sum(row: Pointer, taps: Pointer, first: int, last: int) -> Lanes:
    """Add the vectors of a row that some of the taps point to."""
    if last - first == 2:
        return load(row, taps[first]) + load(row, taps[first + 1])
    total = splat(type(row[0])(0))
    for t in range(first, last):
        total += load(row, taps[t])
    return total


@inline
def window_sum(row: Pointer, first: int, size: int) -> Lanes:
    """Add `size` consecutive vectors of a row."""
    total = load(row, first)
    for t in range(1, size):
        total += load(row, first + t)
    return total


@inline
def activated(
    k: Lanes,
    t: Lanes,
    kind: int,
    fx: Pointer,
    i: int,
    fy: Pointer,
    j: int,
    count: int,
    parameter: Any,
    paired: bool,
    ntk: bool,
) -> tuple[Lanes, Lanes]:
    """Return the NNGP and NTK after an activation, at the pixels whose factors start at fx[i] and fy[j]."""
    p, q = first_factor(fx, i + INNER, paired), load(fy, j + INNER)
    r = k * p * q
    if kind != RELU:
        value, slope = dual_and_slope(kind, r, fx, i, fy, j, count, parameter, paired, ntk)
        return value, t * p * q * slope
    outer = first_factor(fx, i + OUTER, paired) * load(fy, j + OUTER)
    if ntk:
        value, slope = relu_and_slope(r)
        return outer * value, t * slope * parameter  # a ReLU's parameter is inner(a) outer(a) inner(b) outer(b)
    return outer * shape(RELU, r, gap_of(r)), t


@inline
def merged(k: Lanes, t: Lanes, held_k: Lanes, held_t: Lanes, merge: int) -> tuple[Lanes, Lanes]:
    """Return the NNGP and NTK of the sum or the product of two independent branches."""
    if merge == ADD:
        return k + held_k, t + held_t
    return k * held_k, t * held_k + k * held_t


@inline
def _slide(
    sums: Pointer,
    target: Pointer,
    plane: int,
    n: int,
    size: int,
    numbers: Pointer,
    fx: Pointer,
    i: int,
    fy: Pointer,
    j: int,
    ntk: bool,
) -> None:
    """Compute a row of a convolution and ReLU whose window slides one pixel at a time. Most time is spent here."""
    weight, bias, parameter = numbers[WEIGHT], numbers[BIAS], numbers[PARAMETER]
    tangent_weight, tangent_bias = numbers[TANGENT_WEIGHT], numbers[TANGENT_BIAS]
    for column in range(n):
        total = window_sum(sums, column, size)
        k = t = weight * total + bias
        if ntk:
            t = weight * window_sum(sums, plane + column, size) + (tangent_weight * total + tangent_bias)
        k, t = activated(k, t, RELU, fx, i + 2 * column, fy, j + 2 * column, 2, parameter, False, ntk)
        store(target, column, k)
        if ntk:
            store(target, plane + column, t)


@subroutine
def _slide_any(
    sums: Pointer,
    target: Pointer,
    plane: int,
    n: int,
    size: int,
    numbers: Pointer,
    fx: Pointer,
    i: int,
    fy: Pointer,
    j: int,
    ntk: bool,
) -> None:
    """Call `_slide` with the usual sizes as constants, so that its sums are unrolled."""
    if ntk and size == 3:
        _slide(sums, target, plane, n, 3, numbers, fx, i, fy, j, True)
    elif ntk:
        _slide(sums, target, plane, n, size, numbers, fx, i, fy, j, True)
    elif size == 3:
        _slide(sums, target, plane, n, 3, numbers, fx, i, fy, j, False)
    elif size == 7:
        _slide(sums, target, plane, n, 7, numbers, fx, i, fy, j, False)
    else:
        _slide(sums, target, plane, n, size, numbers, fx, i, fy, j, False)


@inline
def _step(
    work: Pointer,
    plane: int,
    step: Pointer,
    rows: Pointer,
    columns: Pointer,
    entries: Array,
    taps: Array,
    numbers: Pointer,
    fx: Pointer,
    fy: Pointer,
    layout: Pointer,
    paired: bool,
    ntk: bool,
) -> None:
    """Run one step on one group. The NTK lies `plane` vectors beyond the NNGP. A plane starts with a spare row."""
    weight, bias, all_taps = numbers[WEIGHT], numbers[BIAS], address(taps, (0,))
    tangent_weight, tangent_bias = numbers[TANGENT_WEIGHT], numbers[TANGENT_BIAS]
    source, pitch, merge, kind = advanced(work, step[SOURCE]), step[SOURCE_PITCH], step[MERGE], step[KIND]
    start, count = layout[0], layout[1]
    low, high, first, last = columns[LOW], columns[HIGH], columns[FIRST_ENTRY], columns[LAST_ENTRY]
    size = columns[SLIDING] if kind == RELU and not paired else 0
    padding = columns[PADDING] if size else 0
    if size:  # with zeros on both sides of the spare row, the windows at its ends are like the others
        for offset in range(0, 2 * plane if ntk else 1, plane):
            for j in range(size):
                store(work, offset + j, splat(type(weight)(0)))
                store(work, offset + padding + high - low + j, splat(type(weight)(0)))
    for row in range(rows[FIRST_ENTRY], rows[LAST_ENTRY]):
        row_taps, tap_count = (
            address(taps, (entries[row, FIRST_TAP],)),
            entries[row, LAST_TAP] - entries[row, FIRST_TAP],
        )
        if tap_count == 1 and not size:
            sums = advanced(source, row_taps[0] * pitch)
        else:
            sums = advanced(work, padding - low)
            row_sum(source, pitch, row_taps, tap_count, low, high, sums)
            if ntk:
                row_sum(advanced(source, plane), pitch, row_taps, tap_count, low, high, advanced(sums, plane))
        target = advanced(work, step[TARGET] + entries[row, POSITION] * step[TARGET_PITCH])
        own = start + entries[row, PIXEL] * step[WIDTH] * count
        other = start + entries[row, OTHER_PIXEL] * step[WIDTH] * count
        if size:
            i, j = own + entries[first, PIXEL] * count, other + entries[first, OTHER_PIXEL] * count
            place = advanced(target, entries[first, POSITION])
            _slide_any(work, place, plane, last - first, size, numbers, fx, i, fy, j, ntk)
            continue
        for column in range(first, last):
            entry = address(entries, (column, 0))
            position = entry[POSITION]
            total = column_sum(sums, all_taps, entry[FIRST_TAP], entry[LAST_TAP])
            k = t = weight * total + bias
            if ntk:
                t = weight * column_sum(advanced(sums, plane), all_taps, entry[FIRST_TAP], entry[LAST_TAP])
                t += tangent_weight * total + tangent_bias
            if kind != NO_ACTIVATION:
                i, j = own + entry[PIXEL] * count, other + entry[OTHER_PIXEL] * count
                k, t = activated(k, t, kind, fx, i, fy, j, count, numbers[PARAMETER], paired, ntk)
            elif merge:
                k, t = merged(k, t, load(target, position), load(target, plane + position) if ntk else t, merge)
            store(target, position, k)
            if ntk:
                store(target, plane + position, t)


@subroutine
def _weighted_step(
    work: Pointer, step: Pointer, rows: Pointer, columns: Pointer, entries: Array, taps: Array, tap_weights: Array
) -> None:
    """Run a pooling whose taps have unequal weights on one group, in one plane of the work space."""
    zero = splat(type(work[0])(0))
    source = advanced(work, step[SOURCE])
    sums = advanced(work, -columns[LOW])
    for row in range(rows[FIRST_ENTRY], rows[LAST_ENTRY]):
        for j in range(columns[LOW], columns[HIGH]):
            total = zero
            for t in range(entries[row, FIRST_TAP], entries[row, LAST_TAP]):
                total += tap_weights[t] * load(source, taps[t] * step[SOURCE_PITCH] + j)
            store(sums, j, total)
        target = advanced(work, step[TARGET] + entries[row, POSITION] * step[TARGET_PITCH])
        for column in range(columns[FIRST_ENTRY], columns[LAST_ENTRY]):
            position = entries[column, POSITION]
            total = load(target, position) if step[MERGE] else zero
            for t in range(entries[column, FIRST_TAP], entries[column, LAST_TAP]):
                total += tap_weights[t] * load(sums, taps[t])
            store(target, position, total)


@subroutine
def run_steps(
    work: Array,
    tables: Tables,
    chosen: range,
    row_groups: range,
    column_groups: range,
    x: Pointer,
    y: Pointer,
    fx: Pointer,
    fy: Pointer,
    channels: int,
    paired: bool,
) -> None:
    """Run some steps of one segment on some of its groups. With no channels, y holds the inner products already."""
    base, plane, ntk = address(work, (0, 0, 0)), work.shape[1], len(work) == 2
    _, steps, spans, entries, taps, tap_weights, numbers, layouts = tables
    for row_group in row_groups:
        for column_group in column_groups:
            for s in chosen:
                step, own = address(steps, (s, 0)), address(numbers, (s, 0))
                rows = address(spans, (step[ROW_SPANS] + row_group, 0))
                columns = address(spans, (step[COLUMN_SPANS] + column_group, 0))
                layout = address(layouts, (step[ACTIVATION], 0))
                if s == 0 and channels == 0:
                    store(base, step[TARGET], own[WEIGHT] * load(y, 0))
                elif s == 0:
                    _products(base, step, rows, columns, entries, x, y, channels, own[WEIGHT], paired)
                elif step[WEIGHTED]:
                    for offset in range(0, len(work) * plane, plane):
                        _weighted_step(advanced(base, offset), step, rows, columns, entries, taps, tap_weights)
                elif ntk:
                    _step(base, plane, step, rows, columns, entries, taps, own, fx, fy, layout, paired, True)
                else:
                    _step(base, plane, step, rows, columns, entries, taps, own, fx, fy, layout, paired, False)


@pasted
def run_segments(
    work: Array,
    tables: Tables,
    count: int,
    x: Pointer,
    y: Pointer,
    fx: Pointer,
    fy: Pointer,
    channels: int,
    paired: bool,
) -> None:
    """Run the first `count` segments for one vector of image pairs."""
    for segment in range(count):
        bounds = address(tables.segments, (segment, 0))
        for plane in range(len(work)):
            clear(address(work, (plane, 0, 0)), bounds[CLEAR_FROM], bounds[CLEAR_TO])
        chosen = range(bounds[FIRST_STEP], bounds[LAST_STEP])
        run_steps(
            work,
            tables,
            chosen,
            range(bounds[ROW_GROUPS]),
            range(bounds[COLUMN_GROUPS]),
            x,
            y,
            fx,
            fy,
            channels,
            paired,
        )


@loop(
    lambda real: (write(real, 4), write(real, 3), *table_types(real), *[read(real, 2)] * 4, types.intp, types.boolean)
)
def run(
    out: Array,
    work: Array,
    segments: Array,
    steps: Array,
    spans: Array,
    entries: Array,
    taps: Array,
    tap_weights: Array,
    numbers: Array,
    layouts: Array,
    X: Array,
    Y: Array,
    fx: Array,
    fy: Array,
    channels: int,
    paired: bool,
) -> None:
    """Write the last node into out[plane, i], for each row i of X against one vector of images.

    `work` is indexed [plane, position, lane], with a second plane for the NTK. Y and fy have one row, or
    with no channels Y has the inner products for each i.
    """
    tables = Tables(segments, steps, spans, entries, taps, tap_weights, numbers, layouts)
    result = steps[len(steps) - 1, TARGET]
    for i in range(out.shape[1]):
        x, y = address(X, (i, 0)), address(Y, (0 if channels else i, 0))
        own, other = address(fx, (i, 0)), address(fy, (0, 0))
        run_segments(work, tables, len(segments), x, y, own, other, channels, paired)
        for plane in range(len(work)):
            for j in range(out.shape[2]):
                store(address(out, (plane, i, 0, 0)), j, load(address(work, (plane, result, 0)), j))
