"""Neural Tangents' seconds for an empirical NTK, from one block on and one off the diagonal.

Arguments: network, outputs, examples, examples in a block, clock, repeats. It prints the time and the name of
the fastest implementation that runs with the installed JAX. Compiling is not counted.
"""

import json
import sys
import time

import jax
import neural_tangents as nt
import numpy as np
from neural_tangents import stax

from common import best_time

name, outputs, count, block, clock, repeats = (int(text) if text.isdigit() else text for text in sys.argv[1:])
if name == "perceptron":
    shape, hidden = (784,), [stax.Dense(512, b_std=1.0), stax.Relu()] * 2
else:
    blocks = [[stax.Conv(width, (3, 3), (2, 2), "SAME", b_std=1.0), stax.Relu()] for width in (32, 64, 128)]
    shape, hidden = (32, 32, 3), [*(layer for pair in blocks for layer in pair), stax.Flatten()]
initialise, apply, _ = stax.serial(*hidden, stax.Dense(outputs, b_std=1.0))
_, weights = initialise(jax.random.PRNGKey(0), (-1, *shape))


def seconds(implementation, block):
    kernel = jax.jit(nt.empirical_ntk_fn(apply, vmap_axes=0, implementation=implementation))
    X, Y = jax.numpy.asarray(np.random.default_rng(0).standard_normal((2, block, *shape), dtype=np.float32))

    def one_block(columns):
        compiled = kernel.lower(X, columns, weights).compile()
        return best_time(lambda: compiled(X, columns, weights).block_until_ready(), repeats, getattr(time, clock))

    n_blocks = count // block
    return n_blocks * one_block(None) + (n_blocks * (n_blocks - 1) / 2 * one_block(Y) if n_blocks > 1 else 0)


times = {}
blocks = {"JACOBIAN_CONTRACTION": block, "NTK_VECTOR_PRODUCTS": 16, "STRUCTURED_DERIVATIVES": min(4 * block, count)}
for method, size in blocks.items():
    try:
        times[method] = seconds(nt.NtkImplementation[method], size)
    except AttributeError as error:
        print(f"{method} does not run with JAX {jax.__version__}: {error}", file=sys.stderr)
fastest = min(times, key=times.get)
print(json.dumps([times[fastest], fastest.lower().replace("_", " ")]))
