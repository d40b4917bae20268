"""The general engine's steps for networks on vectors, where a node is one number for each pair of inputs.

With no pixels to loop over, each step runs over a strip of the tile instead, so that the processor has independent
work. It reads the tables of `widekern.compute.spatial`.
"""

from numba import types

from widekern._types import Array
from widekern.compute import spatial
from widekern.compute.duals import RELU
from widekern.compute.jit import Pointer, address, inline, loop, read, write
from widekern.compute.spatial import activated, merged
from widekern.compute.vectors import advanced, load, store

STRIP = 8
"""The number of vectors in a strip."""


@inline
def _step(
    work: Pointer,
    plane: int,
    n: int,
    step: Pointer,
    kind: int,
    numbers: Pointer,
    layout: Pointer,
    fx: Pointer,
    fy: Pointer,
    places: int,
    paired: bool,
) -> None:
    """Run one step on n vectors. The NTK lies `plane` vectors beyond the NNGP, or is not wanted if that is 0."""
    source, target = advanced(work, STRIP * step[spatial.SOURCE]), advanced(work, STRIP * step[spatial.TARGET])
    weight, bias, parameter = numbers[spatial.WEIGHT], numbers[spatial.BIAS], numbers[spatial.PARAMETER]
    tangent_weight, tangent_bias = numbers[spatial.TANGENT_WEIGHT], numbers[spatial.TANGENT_BIAS]
    start, count, merge = layout[0], layout[1], step[spatial.MERGE]
    for v in range(n):
        before = load(source, v)
        k, t = weight * before + bias, weight * load(source, plane + v) + (tangent_weight * before + tangent_bias)
        if kind != spatial.NO_ACTIVATION:
            j = start + v * places
            k, t = activated(k, t, kind, fx, j if paired else start, fy, j, count, parameter, paired, plane > 0)
        elif merge:
            k, t = merged(k, t, load(target, v), load(target, plane + v), merge)
        store(target, plane + v, t)  # Without an NTK, the next line overwrites this.
        store(target, v, k)


@loop(
    lambda real: (
        *[write(real, 3)] * 2,
        *[read(types.int64, 2)] * 2,
        *[read(real, 2)] * 2,
        read(real, 3),
        types.boolean,
    )
)
def run(
    out: Array, work: Array, steps: Array, layouts: Array, numbers: Array, fx: Array, fy: Array, paired: bool
) -> None:
    """Turn the inner products in out[0] into the NNGP, and write the NTK into out[1] if there is one.

    `work` is indexed [plane, position, lane], with a strip for each node, and starts as zeros. The factors are indexed
    [row, place] and [vector, place, lane]. If `paired`, `out` has one row, in which each column meets itself.
    """
    n_vectors, places, lanes = fy.shape
    base, plane = address(work, (0, 0, 0)), work.shape[1] * (len(work) - 1)
    first, last = (advanced(base, STRIP * steps[0, spatial.TARGET]), advanced(base, STRIP * steps[-1, spatial.TARGET]))
    for start in range(0, n_vectors, STRIP):
        n, other = min(STRIP, n_vectors - start), address(fy, (start, 0, 0))
        for i in range(out.shape[1]):
            own = other if paired else address(fx, (i, 0))
            for v in range(n):
                store(first, v, numbers[0, spatial.WEIGHT] * load(address(out, (0, i, start * lanes)), v))
            for s in range(1, len(steps)):
                step, row = address(steps, (s, 0)), address(numbers, (s, 0))
                kind, layout = step[spatial.KIND], address(layouts, (step[spatial.ACTIVATION], 0))
                if kind == spatial.NO_ACTIVATION:
                    _step(base, plane, n, step, spatial.NO_ACTIVATION, row, layout, own, other, places, paired)
                elif kind == RELU:
                    _step(base, plane, n, step, RELU, row, layout, own, other, places, paired)
                else:
                    _step(base, plane, n, step, kind, row, layout, own, other, places, paired)
            for k in range(len(out)):
                for v in range(n):
                    store(address(out, (k, i, start * lanes)), v, load(last, k * plane + v))
