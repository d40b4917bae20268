"""Neural Tangents' time for a ReLU NNGP. Arguments: rows, features, depth, dtype."""

import sys

import jax
import numpy as np
from neural_tangents import stax

from common import best_time

n, d, depth, dtype = *map(int, sys.argv[1:4]), sys.argv[4]
jax.config.update("jax_enable_x64", dtype == "float64")
X, Y = jax.numpy.asarray(np.random.default_rng(0).standard_normal((2, n, d)).astype(dtype))
dense = stax.Dense(1, W_std=2**0.5, b_std=0.1**0.5)
kernel = stax.serial(*[dense, stax.Relu()] * depth, dense)[2]
compiled = jax.jit(lambda X, Y: kernel(X, Y, "nngp")).lower(X, Y).compile()
print(best_time(lambda: compiled(X, Y).block_until_ready(), repeats=1 if depth > 2 else 2))
