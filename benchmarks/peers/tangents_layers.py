"""Neural Tangents' seconds per entry of the NTK, and four entries, for some of `layer_problems`.

Arguments: the name of a clock in `time`, then the names of the problems.
"""

import json
import sys
import time
from functools import partial

import jax
from neural_tangents import stax

from common import best_time
from layer_problems import PROBLEMS, examples

CONVOLUTIONS = {"Conv": stax.Conv, "ConvTranspose": stax.ConvTranspose, "LocalConv": stax.ConvLocal}
FAN_INS = {"sum": stax.FanInSum, "product": stax.FanInProd, "concat": stax.FanInConcat}


def layer(name, keywords, problem):
    axes = len(problem.shape) - 1
    if name == "Parallel":
        branches = [serial(branch, problem) for branch in keywords["branches"]]
        return stax.serial(stax.FanOut(len(branches)), stax.parallel(*branches), FAN_INS[keywords["combine"]]())
    if name == "Dropout":
        return stax.Dropout(1 - keywords["rate"])
    if name == "AvgPool":
        return stax.AvgPool((keywords["size"],) * axes, (keywords["size"],) * axes)
    if not keywords:
        return getattr(stax, name)()
    scales = {"W_std": keywords["weight_variance"] ** 0.5, "b_std": keywords["bias_variance"] ** 0.5}
    if name == "Dense":
        return stax.Dense(keywords["width"], **scales, parameterization=problem.parameterization)
    window = (keywords["size"],) * axes, (keywords.get("stride", 1),) * axes, "SAME"
    return CONVOLUTIONS[name](keywords["width"], *window, **scales, parameterization=problem.parameterization)


def serial(layers, problem):
    return stax.serial(*(layer(*item, problem) for item in layers))


def run(compiled, X, Y):
    return compiled(X, Y).block_until_ready()


def measure(problem, clock):
    kernel, times = jax.jit(partial(serial(problem.layers, problem)[2], get="ntk")), []
    for batch in problem.batches:
        X, Y = jax.numpy.asarray(examples(problem.shape, problem.count)[:, :batch])
        entries = run(kernel, X, Y)[:2, :2].tolist()
        times.append((best_time(partial(run, kernel, X, Y), clock=clock) / batch**2, batch))
    return *min(times), entries


clock, *names = sys.argv[1:]
print(json.dumps({name: measure(PROBLEMS[name], getattr(time, clock)) for name in names}))
