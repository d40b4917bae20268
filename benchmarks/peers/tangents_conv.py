"""Neural Tangents' seconds per entry on 32 x 32 x 3 images. Arguments: network, kind, then batch sizes to try."""

import json
import sys
from functools import partial

import jax
import numpy as np
from neural_tangents import stax

from common import best_time

name, kind, *batches = sys.argv[1:]
block, pool = [stax.Conv(1, (3, 3), padding="SAME", W_std=2**0.5), stax.Relu()], stax.AvgPool((2, 2), (2, 2))
layers = {
    "myrtle5": [*block, *block, pool, *block, pool, *block, stax.GlobalAvgPool()],
    "seven": [*block * 7, stax.Flatten()],
}[name]
kernel = stax.serial(*layers, stax.Dense(1, W_std=2**0.5))[2]


def run(compiled, X, Y):
    compiled(X, Y).block_until_ready()


times = {}
for batch in map(int, batches):
    X, Y = jax.numpy.asarray(np.random.default_rng(0).standard_normal((2, batch, 32, 32, 3), dtype=np.float32))
    compiled = jax.jit(lambda X, Y: kernel(X, Y, kind)).lower(X, Y).compile()
    times[batch] = best_time(partial(run, compiled, X, Y), repeats=2) / batch**2
print(json.dumps(min((seconds, batch) for batch, seconds in times.items())))
