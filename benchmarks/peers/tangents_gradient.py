"""Neural Tangents' seconds per entry for Myrtle-5 and for its gradient by the first images, each at its best batch.

Arguments: kind, clock, repeats, then batch sizes to try, among which is 1. Compiling is not counted.
"""

import json
import sys
import time
from functools import partial

import jax
import numpy as np

from common import best_time
from peers.tangents_networks import kernel_of, run

kind, clock, repeats, *batches = sys.argv[1:]
kernel = kernel_of("myrtle5")


def total(X, Y):
    return kernel(X, Y, kind).sum()


result = {"value": np.inf, "gradient": np.inf}
for batch in map(int, batches):
    X, Y = jax.numpy.asarray(np.random.default_rng(0).standard_normal((2, batch, 32, 32, 3), dtype=np.float32))
    for name, function in ("value", total), ("gradient", jax.grad(total)):
        compiled = jax.jit(function).lower(X, Y).compile()
        seconds = best_time(partial(run, compiled, X, Y), int(repeats), getattr(time, clock))
        result[name] = min(result[name], seconds / batch**2)
    if batch == 1:
        result["of_one_pair"] = compiled(X, Y).tolist()
print(json.dumps(result))
