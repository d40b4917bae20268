"""Time per entry of the NTK in float32, for branches, dropout and each kind of convolution, beside Neural Tangents."""

import argparse
import time
from functools import partial

import numpy as np

from common import best_time, header, peer, row
from layer_problems import PROBLEMS, examples
from widekern import kernels, layers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--neural-tangents", metavar="PYTHON", help="the interpreter of an environment that has it")
parser.add_argument("--only", nargs="+", choices=list(PROBLEMS), default=list(PROBLEMS))
parser.add_argument("--clock", choices=["perf_counter", "process_time"], default="perf_counter")
arguments = parser.parse_args()


def layer(name, keywords):
    if name == "Parallel":
        keywords = keywords | {"branches": [[layer(*item) for item in branch] for branch in keywords["branches"]]}
    return getattr(layers, name)(**keywords)


python = arguments.neural_tangents
theirs = peer(python, "tangents_layers", arguments.clock, *arguments.only) if python else {}
header("Network", "Examples", "Microseconds", "Neural Tangents", "Its best batch", "Speed-up", "Relative difference")
for name in arguments.only:
    problem = PROBLEMS[name]
    network = kernels.Network([layer(*item) for item in problem.layers], "ntk", problem.parameterization)
    X, Y = examples(problem.shape, problem.count)
    entries = network(X[:2], Y[:2])
    ours = best_time(partial(network, X, Y), repeats=2, clock=getattr(time, arguments.clock)) / problem.count**2
    compared = [""] * 4
    if theirs:
        seconds, batch, expected = theirs[name]
        compared = 1e6 * seconds, batch, seconds / ours, float(np.abs(entries / expected - 1).max())
    row(name, " x ".join(map(str, problem.shape)), 1e6 * ours, *compared)
