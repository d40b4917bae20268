"""Neural Tangents' seconds per entry with attention or on graphs. Arguments: a problem, a kind, and batch sizes to try.

It also returns a corner of the matrix, by which the caller checks that both libraries compute the same kernel.
"""

import json
import sys
import warnings
from functools import partial

import jax
import numpy as np
from neural_tangents import stax

from common import best_time
from token_problems import PROBLEMS, examples, normalised_adjacency

warnings.simplefilter("ignore")
name, kind, *batches = sys.argv[1:]
problem = PROBLEMS[name]
dense = stax.Dense(1, W_std=2**0.5, b_std=0.1**0.5)
if problem.degree:
    block = [stax.Aggregate(aggregate_axis=1), dense, stax.Relu()]
else:
    block = [stax.GlobalSelfAttention(1, 1, 1, 1, W_out_std=2**0.5, b_std=0.1**0.5), stax.Relu()]
first, pooling = [] if problem.degree else [dense], [stax.GlobalAvgPool()] if problem.pooled else []
kernel = stax.serial(*first, *block * problem.depth, *pooling, dense)[2]


def padded(part):
    """Return the features, with NaN where an example has ended, and the dense adjacency matrices."""
    features = np.full((len(part), problem.longest, problem.channels), np.nan, np.float32)
    patterns = np.zeros((len(part), problem.longest, problem.longest), np.float32)
    for row, pattern, (tokens, edges) in zip(features, patterns, part, strict=True):
        row[: len(tokens)] = tokens
        pattern[: len(tokens), : len(tokens)] = normalised_adjacency(len(tokens), edges)
    return jax.numpy.asarray(features), jax.numpy.asarray(patterns)


def matrix(X, first_patterns, Y=None, second_patterns=None):
    mask = {"mask_constant": np.nan} if problem.shortest < problem.longest else {}
    return kernel(X, Y, kind, pattern=(first_patterns, second_patterns), **mask)


def run(compiled, inputs):
    return compiled(*inputs).block_until_ready()


times = {}
for batch in map(int, batches):
    inputs = padded(examples(problem, batch, seed=0))
    inputs += padded(examples(problem, batch, seed=1)) if problem.pooled else ()
    compiled = jax.jit(matrix).lower(*inputs).compile()
    times[batch] = best_time(partial(run, compiled, inputs), repeats=2) / batch**2
result = np.asarray(run(compiled, inputs))
corner = (result if problem.pooled else result[0, 0])[:2, :2]
print(json.dumps([*min((seconds, batch) for batch, seconds in times.items()), corner.tolist()]))
