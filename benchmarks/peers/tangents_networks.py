"""The convolutional networks that the benchmarks share, as Neural Tangents spells them."""

from neural_tangents import stax


def kernel_of(name):
    block, pool = [stax.Conv(1, (3, 3), padding="SAME", W_std=2**0.5), stax.Relu()], stax.AvgPool((2, 2), (2, 2))
    layers = {
        "myrtle5": [*block, *block, pool, *block, pool, *block, stax.GlobalAvgPool()],
        "seven": [*block * 7, stax.Flatten()],
    }[name]
    return stax.serial(*layers, stax.Dense(1, W_std=2**0.5))[2]


def run(compiled, X, Y):
    compiled(X, Y).block_until_ready()
