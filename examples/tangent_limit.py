"""A finite network's tangent kernel approaches the limit

The tangent kernel of a finite network is the inner product of two inputs' gradients by its weights. It is random, and
it moves during training. Both effects fade as the layers widen, which is why one fixed kernel describes a wide network.

The first panel follows the kernel around a circle of inputs. The second shows its distance from the exact limit on
handwritten digits, which falls as one over the square root of the width, for dense and for convolutional networks. The
third shows how far training moves it. The script needs the extra `torch`.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import torch
from sklearn.datasets import load_digits

from widekern import kernels
from widekern.layers import Conv, Dense, GlobalAvgPool, Relu
from widekern.torch import EmpiricalNTK, as_module

parser = argparse.ArgumentParser()
parser.add_argument("--networks", type=int, default=8, help="the number of random networks at each width")
seeds = range(parser.parse_args().networks)
figure, (circle, limit, training) = plt.subplots(1, 3, figsize=(11, 3.3), layout="constrained")

dense = kernels.NTK(depth=2)
angles = np.linspace(-np.pi, np.pi, 201)
points = np.column_stack([np.cos(angles), np.sin(angles)])
for width, colour in (32, "C1"), (1024, "C0"):
    curves = [EmpiricalNTK(as_module(dense, 2, width, random_state=seed))(points, [[1, 0]])[:, 0] for seed in seeds]
    circle.plot(angles, np.transpose(curves), color=colour, linewidth=0.8)[0].set_label(f"width {width}")
circle.plot(angles, dense(points, [[1, 0]]), "k--", label="exact limit")
circle.set(title="Random networks' kernels", xlabel="angle between the inputs", ylabel="tangent kernel")

digits = load_digits()
images = np.float32(digits.images[:16, :, :, None] / 8 - 0.6)
targets = torch.tensor(digits.target[:16, None] % 2 - 0.5)


def distance(kernel, reference):
    return np.linalg.norm(kernel - reference) / np.linalg.norm(reference)


def train(module, learning_rate):
    optimizer = torch.optim.SGD(module.parameters(), learning_rate)
    for _ in range(100):
        optimizer.zero_grad()
        ((module(images) - targets).square().mean() / 2).backward()
        optimizer.step()


convolutional = kernels.Network([*[Conv(3, 2.0, 0.1), Relu()] * 2, GlobalAvgPool(), Dense(2.0, 0.1)], kind="ntk")
errors, movements = {}, []
for name, network, widths in (
    ("dense", dense, 4 ** np.arange(2, 6)),
    ("convolutional", convolutional, 4 ** np.arange(1, 5)),
):
    exact, errors[name] = network(images), []
    for width in widths:
        modules = [as_module(network, (8, 8, 1), width, random_state=seed) for seed in seeds]
        starts = [EmpiricalNTK(module)(images) for module in modules]
        errors[name].append(np.mean([distance(start, exact) for start in starts]))
        if network is dense:
            for module in modules:
                train(module, learning_rate=0.3)
            movements.append(
                np.mean([distance(EmpiricalNTK(m)(images), k) for m, k in zip(modules, starts, strict=True)])
            )
    limit.loglog(widths, errors[name], "o-", label=name)
limit.loglog([4, 1024], [1, 1 / 16], "k:", label="slope -1/2")
limit.set(title="Distance from the limit", xlabel="width", ylabel="relative distance")
training.loglog(4 ** np.arange(2, 6), movements, "o-", label="dense")
training.set(title="Change over 100 steps of training", xlabel="width", ylabel="relative distance")
for panel in figure.axes:
    panel.legend(fontsize="small")

figure.savefig("tangent-limit.png")
