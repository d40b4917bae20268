"""Neural Tangents' seconds per entry of the NTK, with attention or on graphs. Arguments: a clock, and some problems.

It also returns a corner of each matrix, by which the caller checks that both libraries compute the same kernel.
"""

import json
import sys
import time
import warnings
from functools import partial

import jax
import numpy as np
from neural_tangents import stax

from common import best_time
from token_problems import PROBLEMS, examples, normalised_adjacency


def network(problem):
    dense = stax.Dense(1, W_std=2**0.5, b_std=0.1**0.5)
    if problem.degree:
        block = [stax.Aggregate(aggregate_axis=1), dense, stax.Relu()]
    else:
        positions = {"pos_emb_type": "SUM", "val_pos_emb": True} if problem.positions else {}
        block = [stax.GlobalSelfAttention(1, 1, 1, 1, W_out_std=2**0.5, b_std=0.1**0.5, **positions), stax.Relu()]
    first, pooling = [] if problem.degree else [dense], [stax.GlobalAvgPool()] if problem.pooled else []
    return stax.serial(*first, *block * problem.depth, *pooling, dense)[2]


def padded(problem, part):
    """Return the features, a mask of where each example has ended, and the dense adjacency matrices."""
    features = np.zeros((len(part), problem.longest, problem.channels), np.float32)
    patterns = np.zeros((len(part), problem.longest, problem.longest), np.float32)
    for row, pattern, (tokens, edges) in zip(features, patterns, part, strict=True):
        row[: len(tokens)] = tokens
        pattern[: len(tokens), : len(tokens)] = normalised_adjacency(len(tokens), edges)
    return tuple(map(jax.numpy.asarray, (features, ~features.any(axis=2, keepdims=True), patterns)))


def matrix(problem, X, first_mask, first_patterns, Y=None, second_mask=None, second_patterns=None):
    if problem.shortest < problem.longest:  # Under jit, `mask_constant` works for one channel only.
        X, Y = stax.Identity()[2](X, Y, diagonal_spatial=False).mask(first_mask, second_mask), None
    return network(problem)(
        X, Y, "ntk", pattern=(first_patterns, second_patterns if problem.pooled else first_patterns)
    )


def run(compiled, inputs):
    return compiled(*inputs).block_until_ready()


warnings.simplefilter("ignore")
clock, *names = sys.argv[1:]
results = {}
for name in names:
    problem, times = PROBLEMS[name], []
    for batch in problem.batches:
        inputs = padded(problem, examples(problem, batch, seed=0))
        inputs += padded(problem, examples(problem, batch, seed=1)) if problem.pooled else ()
        compiled = jax.jit(partial(matrix, problem)).lower(*inputs).compile()
        entries = np.asarray(run(compiled, inputs))
        times.append((best_time(partial(run, compiled, inputs), 3, getattr(time, clock)) / entries.size, batch))
    results[name] = [*min(times), (entries if problem.pooled else entries[0, 0])[:2, :2].tolist()]
print(json.dumps(results))
