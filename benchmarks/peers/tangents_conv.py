"""Neural Tangents' seconds per entry on 32 x 32 x 3 images. Arguments: network, kind, then batch sizes to try."""

import json
import sys
from functools import partial

import jax
import numpy as np

from common import best_time
from peers.tangents_networks import kernel_of, run

name, kind, *batches = sys.argv[1:]
kernel = kernel_of(name)
times = {}
for batch in map(int, batches):
    X, Y = jax.numpy.asarray(np.random.default_rng(0).standard_normal((2, batch, 32, 32, 3), dtype=np.float32))
    compiled = jax.jit(lambda X, Y: kernel(X, Y, kind)).lower(X, Y).compile()
    times[batch] = best_time(partial(run, compiled, X, Y), repeats=2) / batch**2
print(json.dumps(min((seconds, batch) for batch, seconds in times.items())))
