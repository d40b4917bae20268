"""Seconds for the empirical NTK in float32, beside plain torch.func and beside Neural Tangents.

A peer's Jacobians would not fit in memory for all the examples, so each peer computes one block of a size that does.
Its time is that block's, times the number of blocks in the lower triangle of the matrix.
"""

import argparse
import time
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.func import functional_call, jacrev, vmap

from common import best_time, header, peer, row
from widekern.torch import EmpiricalNTK


def perceptron(outputs):
    return nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, outputs))


def convolutional(outputs):
    blocks = [[nn.Conv2d(a, b, 3, stride=2, padding=1), nn.ReLU()] for a, b in ((3, 32), (32, 64), (64, 128))]
    return nn.Sequential(*(layer for block in blocks for layer in block), nn.Flatten(), nn.Linear(2048, outputs))


def contracted_jacobians(module, X, Y):
    """Compute the kernel in the plain way: each example's whole Jacobian, and then their products."""
    weights = {name: value.detach() for name, value in module.named_parameters()}
    jacobians = vmap(jacrev(lambda weights, x: functional_call(module, weights, x[None])[0]), (None, 0))
    first = jacobians(weights, torch.from_numpy(X))
    second = first if Y is X else jacobians(weights, torch.from_numpy(Y))
    total = sum(first[name].flatten(1) @ second[name].flatten(1).T for name in weights)
    return total.numpy() / module[-1].out_features


def seconds(function):
    return best_time(function, arguments.repeats, getattr(time, arguments.clock))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--neural-tangents", metavar="PYTHON", help="the interpreter of an environment that has it")
parser.add_argument("--clock", choices=["perf_counter", "process_time"], default="perf_counter")
parser.add_argument("--repeats", type=int, default=2)
arguments = parser.parse_args()

header(
    "Network", "Outputs", "Examples", "Ours", "torch.func", "Its block", "Difference", "Neural Tangents", "Its method"
)
for build, shape, outputs, count, block in [
    (perceptron, (784,), 1, 2048, 256),
    (perceptron, (784,), 10, 2048, 32),
    (convolutional, (3, 32, 32), 1, 512, 512),
    (convolutional, (3, 32, 32), 10, 512, 128),
]:
    torch.manual_seed(0)
    module = build(outputs)
    X = np.random.default_rng(0).standard_normal((count, *shape), dtype=np.float32)
    kernel, few = EmpiricalNTK(module), X[:8]
    difference = float(np.abs(kernel(few) / contracted_jacobians(module, few, few) - 1).max())
    ours = seconds(partial(kernel, X))

    n_blocks = count // block
    rows, columns = X[:block], X[-block:]
    plain = n_blocks * seconds(partial(contracted_jacobians, module, rows, rows))
    if n_blocks > 1:
        plain += n_blocks * (n_blocks - 1) / 2 * seconds(partial(contracted_jacobians, module, rows, columns))

    tangents = ["", ""]
    if arguments.neural_tangents:
        settings = build.__name__, outputs, count, block, arguments.clock, arguments.repeats
        tangents = peer(arguments.neural_tangents, "tangents_empirical", *settings)
    row(build.__name__, outputs, count, ours, plain, block, difference, *tangents)
