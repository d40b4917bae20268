"""Time per entry of the NTK in float32, with attention and on graphs, beside Neural Tangents."""

import argparse
import time
from functools import partial

import numpy as np

import widekern as wk
from common import best_time, header, peer, row
from token_problems import PROBLEMS, examples
from widekern import kernels
from widekern.layers import Aggregate, Attention, Dense, GlobalAvgPool, Relu

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--neural-tangents", metavar="PYTHON", help="the interpreter of an environment that has it")
parser.add_argument("--only", nargs="+", choices=list(PROBLEMS), default=list(PROBLEMS))
parser.add_argument("--clock", choices=["perf_counter", "process_time"], default="perf_counter")
arguments = parser.parse_args()


def matrix(problem, X, Y):
    """Build the kernel anew, and the graph of a node kernel too, so that nothing is kept from an earlier call."""
    dense, attention = Dense(2.0, 0.1), Attention(2.0, 0.1, position_variance=float(problem.positions))
    if problem.degree:
        hidden = [Aggregate(), dense, Relu()] * problem.depth
    else:
        hidden = [dense, *[attention, Relu()] * problem.depth]
    if problem.pooled:
        return kernels.Network([*hidden, GlobalAvgPool(), dense], "ntk")(X, Y)
    nodes = np.arange(problem.longest, dtype=np.float32)[:, None]
    return kernels.Nodes(kernels.Network([*hidden, dense], "ntk"), wk.Graph(X[0].features, X[0].edges))(nodes)


def inputs(problem, seed):
    drawn = examples(problem, problem.count, seed)
    return [wk.Graph(features, edges) if problem.degree else features for features, edges in drawn]


python = arguments.neural_tangents
theirs = peer(python, "tangents_tokens", arguments.clock, *arguments.only) if python else {}
header("Problem", "Microseconds", "Neural Tangents", "Its best batch", "Speed-up", "Relative difference")
for name in arguments.only:
    compute = partial(matrix, PROBLEMS[name], inputs(PROBLEMS[name], 0), inputs(PROBLEMS[name], 1))
    entries = compute()
    ours = best_time(compute, 3, getattr(time, arguments.clock)) / entries.size
    compared = [""] * 4
    if theirs:
        seconds, batch, expected = theirs[name]
        compared = 1e6 * seconds, batch, seconds / ours, float(np.abs(entries[:2, :2] / expected - 1).max())
    row(name, 1e6 * ours, *compared)
