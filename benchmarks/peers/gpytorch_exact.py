"""GPyTorch's exact GP with its default solver settings. It prints JSON for `large_gp.py` and `likelihood.py`."""

import json
import sys
import time

import gpytorch
import numpy as np
import torch

from common import best_time


class Model(gpytorch.models.ExactGP):
    def __init__(self, X, y, kernel):
        super().__init__(X, y, gpytorch.likelihoods.GaussianLikelihood())
        self.mean, self.kernel = gpytorch.means.ConstantMean(), gpytorch.kernels.ScaleKernel(kernel)

    def forward(self, X):
        return gpytorch.distributions.MultivariateNormal(self.mean(X), self.kernel(X))

    def gradient(self):
        self.train().zero_grad()
        objective = gpytorch.mlls.ExactMarginalLogLikelihood(self.likelihood, self)
        (-objective(self(*self.train_inputs), self.train_targets)).backward()
        return self.kernel.raw_outputscale.grad.item()  # waits for a GPU


def train(path, goal, most_seconds):
    """After each step, the test RMSE, and the time of all steps so far plus one prediction of the means."""
    rows, test = (torch.tensor(part, dtype=torch.float32) for part in np.load(path).values())
    X, y = rows[:, :-1].contiguous(), rows[:, -1].contiguous()
    model = Model(X, y, gpytorch.kernels.MaternKernel(nu=1.5, ard_num_dims=X.shape[1]))
    optimiser, steps, trained = torch.optim.Adam(model.parameters(), lr=0.1), [], 0.0
    while trained < float(most_seconds) and not (steps and steps[-1]["rmse"] <= float(goal)):
        trained += best_time(lambda: (model.gradient(), optimiser.step()), 1)
        start = time.perf_counter()
        with torch.no_grad(), gpytorch.settings.skip_posterior_variances():
            rmse = (model.eval()(test[:, :-1]).mean - test[:, -1]).square().mean().sqrt().item()
        steps.append({"step": len(steps) + 1, "rmse": rmse, "seconds": trained + time.perf_counter() - start})
        print(steps[-1], file=sys.stderr)
    return steps


def likelihood(n, d, device):
    """Seconds for the value and gradient in float64: by Cholesky, and by the default stochastic estimate."""
    X = torch.randn(int(n), int(d), dtype=torch.float64, device=device)
    model = Model(X, X.sin().sum(axis=1), gpytorch.kernels.RBFKernel(ard_num_dims=int(d))).to(device, torch.float64)
    model.likelihood.noise, model.kernel.base_kernel.lengthscale = 0.1, torch.linspace(1, 3, int(d))
    with gpytorch.settings.max_cholesky_size(int(n)):
        exact = best_time(model.gradient)
    return {"exact": exact, "default": best_time(model.gradient)}


torch.manual_seed(0)
print(json.dumps({"train": train, "likelihood": likelihood}[sys.argv[1]](*sys.argv[2:])))
