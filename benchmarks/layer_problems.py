"""The networks that `layers.py` times, as plain data that widekern and Neural Tangents can both build."""

from typing import NamedTuple

import numpy as np


class Problem(NamedTuple):
    layers: list
    """Each is a name in `widekern.layers` and its keywords."""
    shape: tuple
    count: int
    """widekern computes a matrix of this many rows and columns."""
    batches: tuple
    """The peer is timed on square matrices of these sizes, and its best time for an entry counts."""
    parameterization: str = "ntk"


def weighted(name, **keywords):
    return name, {"weight_variance": 1.5, "bias_variance": 0.1, "width": 64, **keywords}


def parallel(combine, *branches):
    return "Parallel", {"branches": branches, "combine": combine}


def examples(shape, count):
    """Return two sets of examples in float32."""
    return np.random.default_rng(0).standard_normal((2, count, *shape), dtype=np.float32)


DENSE, CONV, RELU, DROPOUT = weighted("Dense"), weighted("Conv", size=3), ("Relu", {}), ("Dropout", {"rate": 0.2})
POOLED, FLATTENED = [RELU, ("GlobalAvgPool", {}), DENSE], [RELU, ("Flatten", {}), DENSE]
GATED = parallel("product", [DENSE, ("Erf", {})], [DENSE])
INCEPTION = [weighted("Conv", size=1)], [CONV, RELU, CONV], [weighted("Conv", size=5)]
VECTORS, IMAGES = ((784,), 2048, (256, 1024, 2048)), ((16, 16, 3), 64, (2, 4, 8))

PROBLEMS = {
    "standard, dense": Problem([DENSE, RELU] * 3 + [DENSE], *VECTORS, "standard"),
    "standard, convolutions": Problem([CONV, RELU, CONV, *FLATTENED], (32, 32, 3), 512, (16, 64), "standard"),
    "dropout, dense": Problem([DENSE, RELU, DROPOUT] * 3 + [DENSE], *VECTORS),
    "dropout, convolutions": Problem([CONV, RELU, DROPOUT, CONV, *POOLED], *IMAGES),
    "product": Problem([GATED, GATED, DENSE], *VECTORS),
    "sum": Problem([CONV, RELU, parallel("sum", *INCEPTION), *POOLED], *IMAGES),
    "concatenation": Problem([parallel("concat", *INCEPTION), CONV, *POOLED], *IMAGES),
    "transposed": Problem([CONV, RELU, weighted("ConvTranspose", size=3, stride=2), *POOLED], (8, 8, 3), *IMAGES[1:]),
    "local": Problem([weighted("LocalConv", size=3), RELU, weighted("LocalConv", size=3), *POOLED], *IMAGES),
    "3-D, pooled": Problem([CONV, RELU, ("AvgPool", {"size": 2}), CONV, *POOLED], (8, 8, 8, 1), 64, (2, 4)),
    "3-D, flattened": Problem([CONV, RELU, CONV, *FLATTENED], (24, 24, 24, 1), 128, (4, 16)),
}
