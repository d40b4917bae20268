"""Neural Tangents' seconds for an empirical NTK by structured derivatives, from one block on and one off the diagonal.

Arguments: network, outputs, examples, examples in a block, clock, repeats. Compiling is not counted.
"""

import json
import sys
import time
import timeit

import jax
import neural_tangents as nt
import numpy as np
from neural_tangents import stax

name, outputs, count, block, clock, repeats = (int(text) if text.isdigit() else text for text in sys.argv[1:])
if name == "perceptron":
    shape, hidden = (784,), [stax.Dense(512, b_std=1.0), stax.Relu()] * 2
else:
    blocks = [[stax.Conv(width, (3, 3), (2, 2), "SAME", b_std=1.0), stax.Relu()] for width in (32, 64, 128)]
    shape, hidden = (32, 32, 3), [*(layer for pair in blocks for layer in pair), stax.Flatten()]
initialise, apply, _ = stax.serial(*hidden, stax.Dense(outputs, b_std=1.0))
_, weights = initialise(jax.random.PRNGKey(0), (-1, *shape))
kernel = jax.jit(nt.empirical_ntk_fn(apply, vmap_axes=0, implementation=nt.NtkImplementation.STRUCTURED_DERIVATIVES))
X, Y = jax.numpy.asarray(np.random.default_rng(0).standard_normal((2, block, *shape), dtype=np.float32))


def seconds(columns):
    compiled = kernel.lower(X, columns, weights).compile()
    timer = timeit.Timer(lambda: compiled(X, columns, weights).block_until_ready(), timer=getattr(time, clock))
    return min(timer.repeat(repeats, number=1))


n_blocks = count // block
print(json.dumps(n_blocks * seconds(None) + n_blocks * (n_blocks - 1) / 2 * seconds(Y)))
