"""A ReLU NNGP between two sets of 8,000 rows, beside the bare matrix product and Neural Tangents."""

import argparse
from functools import partial

import numpy as np

from common import best_time, header, peer, row
from widekern import kernels

ROWS, FEATURES = 8000, 784

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--neural-tangents", metavar="PYTHON", help="the interpreter of an environment that has it")
python = parser.parse_args().neural_tangents

header("Precision", "Depth", "Product, s", "widekern, s", "Ratio", "Neural Tangents, s", "Speed-up")
for dtype in "float32", "float64":
    X, Y = np.random.default_rng(0).standard_normal((2, ROWS, FEATURES)).astype(dtype)
    for depth in 2, 10:
        floor = best_time(partial(np.matmul, X, Y.T), 5)
        ours = best_time(partial(kernels.NNGP(depth), X, Y), 5)
        theirs = peer(python, "tangents_dense", ROWS, FEATURES, depth, dtype) if python else None
        row(dtype, depth, floor, ours, ours / floor, *((theirs, theirs / ours) if theirs else ("", "")))
