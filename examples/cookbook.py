"""Trained networks inside the predicted band

This is the experiment of Neural Tangents' cookbook: five noisy points of a sine, and a network with two hidden layers.
The two kernels of the infinitely wide network say what gradient descent will do, before any network is trained: the
mean and the spread, over random starts, of the outputs and of the loss at every time.

`as_module` then draws real networks of width 512 from the same description, and PyTorch trains them. The bands are two
standard deviations of the prediction, and nothing in them is fitted to the thin lines. The script needs the extra
`torch`.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import torch

from widekern import analysis, kernels
from widekern.layers import Dense, Erf
from widekern.torch import as_module

parser = argparse.ArgumentParser()
parser.add_argument("--networks", type=int, default=30)
n_networks = parser.parse_args().networks

rng = np.random.default_rng(4)
X = rng.uniform(-np.pi, np.pi, (5, 1))
y = np.sin(X) + 0.1 * rng.standard_normal(X.shape)
grid = np.linspace(-np.pi, np.pi, 101)[:, None]

dense = Dense(weight_variance=1.5**2, bias_variance=0.05**2)
network = kernels.Network([dense, Erf(), dense, Erf(), dense], kind="ntk")
learning_rate = 0.1
steps = np.unique(np.geomspace(1, 500, 25).astype(int) - 1)
dynamics = analysis.TrainingDynamics(network).fit(X, y)


def train(seed):
    """Return one network's outputs on the training points and then on the grid, at each of the steps."""
    module = as_module(network, input_shape=1, width=512, random_state=seed)
    optimizer = torch.optim.SGD(module.parameters(), learning_rate)
    outputs = []
    for step in range(steps[-1] + 1):
        if step in steps:
            outputs.append(module(np.concatenate([X, grid])).detach().numpy()[:, 0])
        optimizer.zero_grad()
        ((module(X) - torch.tensor(y)).square().mean() / 2).backward()
        optimizer.step()
    return outputs


on_points, on_grid = np.split(np.array([train(seed) for seed in range(n_networks)]), [len(X)], axis=2)
times = learning_rate * steps
mean, std = (values[..., 0] for values in dynamics.predict(grid, times, return_std=True))
inside = np.mean(np.abs(on_grid[:, -1] - mean[-1]) <= 2 * std[-1])

figure, (before, after, losses) = plt.subplots(1, 3, figsize=(11, 3.3), layout="constrained")
for panel, index, title in (before, 0, "Before training"), (after, -1, f"After training: {inside:.0%} in the band"):
    panel.fill_between(grid[:, 0], mean[index] - 2 * std[index], mean[index] + 2 * std[index], alpha=0.25)
    panel.plot(grid, on_grid[:, index].T, color="k", linewidth=0.4, alpha=0.6)
    panel.plot(grid, mean[index], linewidth=2)
    panel.plot(X, y, "o", color="C3")
    panel.set(title=title, xlabel="x", ylabel="f(x)")

for name, inputs, targets, outputs in ("training", X, y, on_points), ("test", grid, np.sin(grid), on_grid):
    centre, spread = dynamics.predict(inputs, times, return_std=True)
    predicted = np.mean((centre - targets) ** 2 + spread**2, axis=(1, 2)) / 2
    measured = np.mean((outputs - targets[:, 0]) ** 2, axis=(0, 2)) / 2
    (curve,) = losses.loglog(times[1:], predicted[1:], label=f"{name}, predicted")
    losses.loglog(times[1:], measured[1:], ".", color=curve.get_color(), label=f"{name}, {n_networks} networks")
losses.set(title="The mean loss", xlabel="learning rate times steps", ylabel="half the squared error")
losses.legend(fontsize="small")

figure.savefig("cookbook.png")
