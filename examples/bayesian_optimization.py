"""Bayesian optimisation with an infinite-width surrogate

A costly function is best searched with a cheap model of it that knows what it does not know. Here that model is an
infinitely wide network. `as_gpytorch` hands its kernel to BoTorch, which fits the network's variances and climbs the
expected improvement through the kernel's own gradients.

The left panel takes four steps on a function of one input, and shows the surrogate that chose the last of them. The
right one searches Hartmann's function of six inputs, beside BoTorch's default model and random search, from the same
first points. Thin lines are single runs, and differ by more than the two models do. The script needs the extra
`torch`, and the package `botorch`.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import torch
from botorch.acquisition import LogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf
from botorch.test_functions import Hartmann
from gpytorch.kernels import ScaleKernel
from gpytorch.mlls import ExactMarginalLogLikelihood

from widekern import kernels
from widekern.torch import as_gpytorch

parser = argparse.ArgumentParser()
parser.add_argument("--runs", type=int, default=3)
parser.add_argument("--steps", type=int, default=25)
arguments = parser.parse_args()
torch.manual_seed(0)


def suggest(X, y, method):
    """Fit a surrogate on the unit cube, and return it with the input that is most worth trying."""
    n_inputs = X.shape[1]
    cube = torch.tensor([[0.0], [1.0]]).expand(2, n_inputs).to(X)
    settings = {}
    if method == "wide network":
        network = kernels.NNGP(depth=3, activation="erf", weight_variance=10.0, bias_variance=1.0)
        settings["covar_module"] = ScaleKernel(as_gpytorch(network))
        settings["input_transform"] = Normalize(n_inputs, bounds=cube, center=0.0)  # A network likes centred inputs.
    model = SingleTaskGP(X, y[:, None], **settings)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    best, _ = optimize_acqf(LogExpectedImprovement(model, y.max()), cube, q=1, num_restarts=4, raw_samples=256)
    return model, best


def wave(x):
    return torch.sin(12 * x[:, 0]) * torch.exp(-4 * (x[:, 0] - 0.6) ** 2)


figure, (line, search) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
tried = torch.linspace(0.1, 0.9, 5).double()[:, None]
line.plot(tried, wave(tried), "ko", label="first inputs")
for _ in range(4):
    model, chosen = suggest(tried, wave(tried), "wide network")
    tried = torch.cat([tried, chosen])
line.plot(tried[5:], wave(tried[5:]), "o", color="C3", label="chosen inputs")
grid = torch.linspace(0, 1, 200).double()[:, None]
with torch.no_grad():
    posterior = model.posterior(grid)
    line.fill_between(grid[:, 0], *posterior.distribution.confidence_region(), alpha=0.25)
    line.plot(grid, posterior.mean, label="surrogate")
line.plot(grid, wave(grid), "k--", linewidth=1, label="function")
line.set(title="One input", xlabel="x", ylabel="f(x)")
line.legend(fontsize="small")

hartmann = Hartmann(dim=6, negate=True)
starts = torch.rand(arguments.runs, 10, 6).double()
histories = {}
for method, colour in ("wide network", "C0"), ("BoTorch's default", "C1"), ("random search", "C7"):
    histories[method] = []
    for X in starts:
        for _ in range(arguments.steps):
            chosen = torch.rand_like(X[:1]) if method == "random search" else suggest(X, hartmann(X), method)[1]
            X = torch.cat([X, chosen])
        histories[method].append(np.maximum.accumulate(hartmann(X).numpy()))
    evaluations = np.arange(1, len(X) + 1)
    search.plot(evaluations, np.transpose(histories[method]), color=colour, linewidth=0.6, alpha=0.6)
    search.plot(evaluations, np.mean(histories[method], axis=0), color=colour, linewidth=2.5, label=method)
search.axhline(hartmann.optimal_value, color="k", linestyle=":", label="the maximum")
search.set(title="Six inputs", xlabel="evaluations", ylabel="best value so far")
search.legend(fontsize="small")

figure.savefig("bayesian-optimization.png")
