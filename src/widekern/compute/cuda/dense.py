"""The passes that follow a matrix product, with one thread for each entry.

`out` is a tile of inner products whose corner is at (top, left). The other arrays belong to the whole matrix.
"""

from numba import cuda

from widekern._types import Array
from widekern.compute.cuda.retarget import kernel
from widekern.compute.dense import careful_value, tangent_step
from widekern.compute.duals import DERIVATIVE, gap_of, shape
from widekern.compute.jit import Float
from widekern.compute.radial import expand, profile, squared_distance
from widekern.compute.stages import KIND, OFFSET, OWN, SCALE, SINGULAR, TRAINABLE, nearness, trace_pair


@kernel
def network(
    out: Array,
    top: int,
    left: int,
    paths: Array,
    stages: Array,
    X: Array,
    Y: Array,
    fx: Array,
    fy: Array,
    rows: Array,
    columns: Array,
    ntk: bool,
    threshold: Float,
    rounding: float,
) -> None:
    """Run a dense network's stages. `rows` and `columns` are the factors fx and fy in the tile's precision."""
    real, thread, width = type(threshold), cuda.grid(1), out.shape[1]
    for index in range(thread, out.size, cuda.gridsize(1)):
        a, b = index // width, index % width
        i, j = top + a, left + b
        r, t, near = out[a, b], real(0), False
        for s in range(len(stages)):
            kind, scale, gap = stages[s, KIND], rows[s, SCALE, i] * columns[s, SCALE, j], gap_of(r)
            if stages[s, SINGULAR] and nearness(r, rows[s - 1, OWN, i], columns[s - 1, OWN, j], threshold) > 0:
                near = True
            after = scale * shape(kind, r, gap) + rows[s, OFFSET, i] * columns[s, OFFSET, j]
            if ntk:
                t = tangent_step(t, scale * shape(DERIVATIVE[kind], r, gap), after, real(stages[s, TRAINABLE]))
            r = after
        if near:
            trace_pair(paths[thread], stages, X, Y, fx, fy, i, j, rounding)
            nngp, tangent = careful_value(paths[thread], stages, fx, fy, i, j, ntk)
            r, t = real(nngp), real(tangent)
        out[a, b] = t if ntk else r


@kernel
def radial(
    out: Array, top: int, left: int, X: Array, Y: Array, a: Array, b: Array, inverse: Array, kind: int, threshold: Float
) -> None:
    """Turn inner products into a profile of the distance. a and b are the rows' squared lengths."""
    width = out.shape[1]
    for index in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        entry, i, j = out[index // width, index % width :], top + index // width, left + index % width
        if expand(entry, a[i], b[j:], 1, threshold):
            entry[0] = squared_distance(X[i], Y[j], inverse, len(inverse))
        entry[0] = profile(kind, entry[0])[0]
