"""Many small Gaussian processes at once, one in each vector lane, for kernels that are sums of radial profiles.

A block is some neighbours followed by some targets. Its covariance is factorised as L L', with its values appended as
further rows, so that those come out whitened. The targets' log density given the neighbours has the differential
sum_ij W_ij dK_ij, where 2 W = a a' - a0 a0' - count G G'. Here a is K^-1 times the values, a0 is the same for the
neighbours alone, and G holds the targets' columns of L'^-1.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from widekern._types import Array
from widekern.compute.jit import Pointer, address, inline, loop, read, subroutine, write
from widekern.compute.radial import profile
from widekern.compute.vectors import Lanes, advanced, aligned, lane_count, load, select, splat, store

GRAIN = 4
"""The numbers of neighbours and of targets are multiples of this."""
LANES = lane_count(np.dtype(np.float64))
PREDICT, WHITEN, SOLVE, DIFFERENTIATE = range(4)
"""How far to go. To `PREDICT`, each target is conditioned on the neighbours alone, and else on earlier targets too."""

_NEGLIGIBLE = 1e-40  # smaller correlations are dropped, since their products would be slow subnormal numbers
_LEAST_PIVOT = 2e-15  # of the diagonal


class Profiles(NamedTuple):
    """The kernel sum_t amplitudes[t] profile(kinds[t], |(x - y) @ maps[t]|^2)."""

    kinds: Array
    amplitudes: Array
    maps: Array
    mixes: bool
    """Whether a map's column may combine several inputs. If not, its zeros' derivatives are not computed."""


class Solved(NamedTuple):
    """What the blocks give. The arrays that the stage did not reach hold nothing."""

    errors: Array
    """The targets' values less their conditional means, indexed [block, target, column]."""
    variances: Array
    """The targets' conditional variances, indexed [block, target]."""
    sums: Array
    """For each [block, slot]: the diagonal of W, that of G G', and then a - a0 for each column."""


@subroutine
def _subtract(out: Pointer, a: Pointer, b: Pointer, stride: int, a_turned: bool, b_turned: bool, count: int) -> None:
    """Take sum_k a[i, k] b[j, k] from 4 by 2 entries out[i, j]. A matrix that is turned is stored by columns."""
    a_row, a_step = (1, stride) if a_turned else (stride, 1)
    b_row, b_step = (1, stride) if b_turned else (stride, 1)
    s00 = s01 = s10 = s11 = s20 = s21 = s30 = s31 = splat(0.0)
    for _ in range(count):
        b0, b1 = load(b, 0), load(b, b_row)
        a0, a1, a2, a3 = load(a, 0), load(a, a_row), load(a, 2 * a_row), load(a, 3 * a_row)
        s00, s01, s10, s11 = s00 + a0 * b0, s01 + a0 * b1, s10 + a1 * b0, s11 + a1 * b1
        s20, s21, s30, s31 = s20 + a2 * b0, s21 + a2 * b1, s30 + a3 * b0, s31 + a3 * b1
        a, b = advanced(a, a_step), advanced(b, b_step)
    _take_pair(out, s00, s01)
    _take_pair(advanced(out, stride), s10, s11)
    _take_pair(advanced(out, 2 * stride), s20, s21)
    _take_pair(advanced(out, 3 * stride), s30, s31)


@inline
def _take_pair(out: Pointer, first: Lanes, second: Lanes) -> None:
    store(out, 0, load(out, 0) - first)
    store(out, 1, load(out, 1) - second)


@inline
def _square(points: Pointer, i: int, j: int, k: int) -> Lanes:
    """Return the squared distance between two slots, each of which has k consecutive coordinates."""
    total = splat(0.0)
    for axis in range(k):
        gap = load(points, i * k + axis) - load(points, j * k + axis)
        total += gap * gap
    return total


@loop(
    lambda real: (
        *(read(real, 3), read(types.intp, 1), read(real, 1), read(real, 3), read(types.intp, 2)),
        *(types.intp, real, types.intp, write(real, 3)),
        *(write(real, 3), write(real, 3), write(real, 3), write(real, 3), write(real, 2), write(real, 3)),
        write(real, 3),
    )
)
def _solve(
    table: Array,
    kinds: Array,
    amplitudes: Array,
    maps: Array,
    pairs: Array,
    stage: int,
    count: float,
    m: int,
    mapped: Array,
    given: Array,
    matrix: Array,
    vectors: Array,
    slopes: Array,
    variances: Array,
    errors: Array,
    sums: Array,
) -> bool:
    (n_blocks, size, n_fields), (n_terms, d, n_axes) = table.shape, maps.shape
    b, c, stride, n_vectors = size - m, n_fields - d - 1, matrix.shape[1], len(vectors) // 2
    inputs, noise, reciprocals = address(given, (0, 0, 0)), address(given, (d, 0, 0)), address(given, (d + 1, 0, 0))
    lower, back, signed = address(matrix, (0, 0, 0)), address(vectors, (0, 0, 0)), address(vectors, (n_vectors, 0, 0))
    width, prior = m if stage == PREDICT else size, 0.0
    for term in range(n_terms):
        prior += amplitudes[term]

    for first in range(0, n_blocks, LANES):
        used = min(LANES, n_blocks - first)
        for lane in range(LANES):
            for i in range(size):
                fields = address(table, (first + min(lane, used - 1), i, 0))
                for field in range(d + 1):
                    given[field, i, lane] = fields[field]
                for column in range(c):
                    matrix[size + column, i, lane] = fields[d + 1 + column]
        for term in range(n_terms):
            for i in range(size):
                for axis in range(n_axes):
                    entry = splat(0.0)
                    for field in range(d):  # from the first slot, so that a far origin costs no digits
                        gap = load(inputs, field * stride + i) - load(inputs, field * stride)
                        entry += gap * maps[term, field, axis]
                    store(address(mapped, (term, 0, 0)), i * n_axes + axis, entry)

        # Fill and factorise four rows at a time, while they are in the nearest cache.
        for top in range(0, len(matrix), GRAIN):
            for i in range(top, min(top + GRAIN, size)):
                row = advanced(lower, i * stride)
                for term in range(n_terms):
                    kind, amplitude, own = kinds[term], amplitudes[term], address(mapped, (term, 0, 0))
                    for j in range(min(i, width)):
                        value = profile(kind, _square(own, i, j, n_axes))[0]
                        value = select(value > _NEGLIGIBLE, value * amplitude, 0.0)
                        store(row, j, value + load(row, j) if term else value)
                store(row, min(i, width), load(noise, i) + prior)
            for left in range(0, min(top + GRAIN, width), 2):
                rows = advanced(lower, top * stride)
                _subtract(advanced(rows, left), rows, advanced(lower, left * stride), stride, False, False, left)
                for j in range(left, left + 2):
                    for i in range(max(top, j), top + GRAIN):
                        entry = load(lower, i * stride + j)
                        if j > left:
                            entry = entry - load(lower, i * stride + left) * load(lower, j * stride + left)
                        if i == j:
                            store(reciprocals, j, entry - (load(noise, j) + prior) * _LEAST_PIVOT)
                            for lane in range(LANES):
                                if given[d + 1, j, lane] <= 0:
                                    return False
                            store(reciprocals, j, 1.0 / math.sqrt(entry))
                        store(lower, i * stride + j, entry * load(reciprocals, j))

        for i in range(m, size):
            row, spare = advanced(lower, i * stride), address(given, (d + 2, 0, 0))
            for column in range(c + 1):  # the last turn finds the variance
                other = row if column == c else advanced(lower, (size + column) * stride)
                if stage == PREDICT:
                    entry = load(other, m if column == c else i)
                    for k in range(m):
                        entry = entry - load(row, k) * load(other, k)
                else:
                    entry = load(row, i) * load(other, i)
                store(spare, 0, entry)
                out = address(variances, (first, i - m)) if column == c else address(errors, (first, i - m, column))
                for lane in range(used):
                    out[lane * (b if column == c else b * c)] = given[d + 2, 0, lane]
        if stage < SOLVE:
            continue

        # Substitute backwards for G, then for a0, and then for a.
        for v in range(n_vectors):
            for j in range(size):
                entry = splat(1.0 if v < b and j == m + v else 0.0)
                if b <= v < b + 2 * c and (j < m or v >= b + c):
                    entry = load(lower, (size + (v - b) % c) * stride + j)
                store(back, v * stride + j, entry)
        for top in range(0, n_vectors, GRAIN):
            rows, end = advanced(back, top * stride), m + top + GRAIN if top < b else size
            for left in range(end - 2, -1, -2):
                below = advanced(lower, (left + 2) * stride + left)
                _subtract(advanced(rows, left), advanced(rows, left + 2), below, stride, False, True, end - left - 2)
                for v in range(GRAIN):
                    pair = advanced(rows, v * stride + left)
                    second = load(pair, 1) * load(reciprocals, left + 1)
                    store(pair, 1, second)
                    store(pair, 0, (load(pair, 0) - second * load(below, -stride)) * load(reciprocals, left))
        for v in range(b + 2 * c):
            factor = 0.5 * count if v < b else 0.5 if v < b + c else -0.5
            for j in range(size):
                store(signed, v * stride + j, load(back, v * stride + j) * factor)
        for j in range(size):
            squares = splat(0.0)
            for v in range(b):
                squares += load(back, v * stride + j) * load(back, v * stride + j)
            store(reciprocals, j, squares)
            for lane in range(used):
                out = address(sums, (first + lane, j, 0))
                out[0], out[1] = -0.5 * count * given[d + 1, j, lane], given[d + 1, j, lane]
                for column in range(c):
                    without, whole = vectors[b + column, j, lane], vectors[b + c + column, j, lane]
                    out[0] += 0.5 * (whole - without) * (whole + without)
                    out[2 + column] = whole - without
        if stage < DIFFERENTIATE:
            continue

        # Form four rows of W at a time, in place of the factor's first rows, and contract them.
        for lane in range(LANES):
            given[d + 2, 0, lane] = 2.0 if lane < used else 0.0  # an entry also stands for its mirror image
        twice = load(address(given, (d + 2, 0, 0)), 0)
        for top in range(0, size, GRAIN):
            for i in range(GRAIN):
                for j in range(top + GRAIN):
                    store(lower, i * stride + j, splat(0.0))
            for left in range(0, top + GRAIN, 2):
                ours, theirs = advanced(signed, top), advanced(back, left)
                _subtract(advanced(lower, left), ours, theirs, stride, True, True, b + 2 * c)
            for term in range(n_terms):
                kind, own, totals = kinds[term], address(mapped, (term, 0, 0)), address(slopes, (term, 0, 0))
                for i in range(top, top + GRAIN):
                    row = advanced(lower, (i - top) * stride)
                    by_amplitude = load(row, i) * 0.5
                    for j in range(i):
                        value, slope = profile(kind, _square(own, i, j, n_axes))
                        by_amplitude += load(row, j) * select(value > _NEGLIGIBLE, value, 0.0)
                        store(reciprocals, j, load(row, j) * select(value > _NEGLIGIBLE, slope, 0.0))
                    store(totals, len(pairs), load(totals, len(pairs)) + by_amplitude * twice)
                    for index in range(len(pairs)):
                        xs, ys = advanced(inputs, pairs[index, 0] * stride), advanced(inputs, pairs[index, 1] * stride)
                        x, y, moment = load(xs, i), load(ys, i), splat(0.0)
                        for j in range(i):
                            moment += (x - load(xs, j)) * (y - load(ys, j)) * load(reciprocals, j)
                        store(totals, index, load(totals, index) + moment * twice)
    return True


def whole_grains(count: int) -> int:
    """Round a count up to a multiple of `GRAIN`."""
    return -(-count // GRAIN) * GRAIN


def solve(table: Array, m: int, profiles: Profiles, stage: int, count: float) -> tuple[Solved, Array, Array]:
    """Condition each block's targets on its first `m` slots. Also return the derivatives by amplitudes and maps.

    `table` is indexed [block, slot, field], and the fields are the inputs, the noise variance, and the columns of
    values. `count` is the number of times that the determinant enters the density.
    """
    kinds, amplitudes, maps, mixes = profiles
    (n_blocks, size, n_fields), (n_terms, d, n_axes) = table.shape, maps.shape
    pairs = np.argwhere(np.tri(d) if mixes else np.eye(d)).copy()
    b, c, real = size - m, n_fields - d - 1, table.dtype
    stride = size + 1  # odd, so that the rows do not compete for the same places in the cache
    given = aligned((d + 3, stride, LANES), real)
    matrix = aligned((size + whole_grains(c), stride, LANES), real)
    vectors = aligned((2 * whole_grains(b + 2 * c) if stage >= SOLVE else 2, stride, LANES), real)
    mapped = aligned((n_terms, size * n_axes, LANES), real)
    slopes = aligned((n_terms, len(pairs) + 1, LANES), real)
    out = Solved(
        np.empty((n_blocks, b, c)), np.empty((n_blocks, b)), np.empty((n_blocks * (stage >= SOLVE), size, 2 + c))
    )
    arrays = mapped, given, matrix, vectors, slopes, out.variances, out.errors, out.sums
    if not _solve(table, kinds, amplitudes, maps, pairs, stage, count, m, *arrays):
        raise np.linalg.LinAlgError("a block's covariance is not positive definite")
    totals, moments, (rows, columns) = slopes.sum(axis=2), np.zeros((n_terms, d, d)), pairs.T
    moments[:, rows, columns] = moments[:, columns, rows] = totals[:, :-1]
    return out, totals[:, -1], 2 * amplitudes[:, None, None] * moments @ maps
