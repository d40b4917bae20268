"""Time per entry of two convolutional kernels on 32 x 32 x 3 images in float32, beside Neural Tangents."""

import argparse
import tracemalloc
from functools import partial

import numpy as np

from common import best_time, header, peer, row
from widekern import kernels, layers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--neural-tangents", metavar="PYTHON", help="the interpreter of an environment that has it")
parser.add_argument("--only", choices=["myrtle5", "seven"])
parser.add_argument("--device", default="cpu")
arguments = parser.parse_args()
python = arguments.neural_tangents

SEVEN = [*[layers.Conv(3, 2.0), layers.Relu()] * 7, layers.Flatten(), layers.Dense(2.0)]
header("Network", "Kernel", "Images", "ms per entry", "Peak MB", "Neural Tangents, ms", "Its best batch", "Speed-up")
for name, network, count, batches in [
    ("myrtle5", kernels.myrtle5(), 128, (1, 2, 4)),
    ("myrtle5", kernels.myrtle5("ntk"), 128, (1, 2, 4)),
    ("seven", kernels.Network(SEVEN), 2048, (16, 32, 64, 128)),
]:
    if arguments.only not in (None, name):
        continue
    X, Y = np.random.default_rng(0).standard_normal((2, count, 32, 32, 3), dtype=np.float32)
    ours = best_time(partial(network, X, Y, device=arguments.device), repeats=2) / count**2
    tracemalloc.start()
    network(X, Y, device=arguments.device)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    theirs, batch = peer(python, "tangents_conv", name, network.kind, *batches) if python else (None, "")
    compared = (1e3 * theirs, batch, theirs / ours) if theirs else ("", "", "")
    row(name, network.kind, f"{count} x {count}", 1e3 * ours, round(peak / 1e6), *compared)
