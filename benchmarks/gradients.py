"""The cost of Myrtle-5's gradients on 32 x 32 x 3 images in float32, beside its values and beside Neural Tangents."""

import argparse
import time
import tracemalloc
from functools import partial

import numpy as np

from common import best_time, header, peer, row
from widekern import kernels

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--neural-tangents", metavar="PYTHON", help="the interpreter of an environment that has it")
parser.add_argument("--images", type=int, default=32, help="on each side of the matrix")
parser.add_argument("--clock", choices=["perf_counter", "process_time"], default="perf_counter")
parser.add_argument("--repeats", type=int, default=2)
arguments = parser.parse_args()
python, count = arguments.neural_tangents, arguments.images


def images(count):
    """The same images as the peer's."""
    return np.random.default_rng(0).standard_normal((2, count, 32, 32, 3), dtype=np.float32)


def milliseconds_per_entry(function, X, Y):
    seconds = best_time(partial(function, X, Y), arguments.repeats, getattr(time, arguments.clock))
    return 1e3 * seconds / (len(X) * len(Y))


ours = ["Kernel", "Value, ms", "By inputs, ms", "Ratio", "By all variances, ms", "Peak MB"]
header(*ours, "Neural Tangents: value, ms", "By inputs, ms", "Speed-up", "Difference")
for kind in "nngp", "ntk":
    network, (X, Y) = kernels.myrtle5(kind), images(count)
    of_one_pair = network.input_gradient(*images(1))  # This also compiles.
    value, by_inputs, by_variances = (
        milliseconds_per_entry(function, X, Y) for function in (network, network.input_gradient, network.gradient)
    )
    tracemalloc.start()
    network.input_gradient(X, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    compared = [""] * 4
    if python:
        theirs = peer(python, "tangents_gradient", kind, arguments.clock, arguments.repeats, 1, 2)
        difference = np.linalg.norm(of_one_pair - theirs["of_one_pair"]) / np.linalg.norm(of_one_pair)
        compared = [1e3 * theirs["value"], 1e3 * theirs["gradient"], 1e3 * theirs["gradient"] / by_inputs, difference]
    row(kind, value, by_inputs, by_inputs / value, by_variances, round(peak / 1e6), *compared)
