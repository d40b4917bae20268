"""The full posterior of a parton distribution: against quadrature, in closure tests, and against a network's kernel.

    python benchmarks/parton.py DATA.npz [--replicas 100]

The file holds a `grid` in x, an `operator` that maps x T3 on it to the `data`, their `covariance`, and a `truth` for
closure tests. The model is after Candido, Del Debbio, Giani and Petrillo (2024).
"""

import argparse
import time
import warnings

import numpy as np
from scipy import linalg, special, stats
from sklearn.exceptions import ConvergenceWarning

import widekern as wk
from common import header, row
from widekern import kernels

AMPLITUDE = stats.powerlaw(0.5, scale=10**2)  # a variance whose square root is flat from 0 to 10
LENGTH = stats.uniform(0, 10)
POWER = stats.uniform(-0.9, 0.9)
NODES = 80, 60, 24  # of the quadrature, along those three
SEEDS = 5


def fitted(kernel, priors, experiment, data):
    """Fit T3 with the constraint T3(1) = 0. A flat prior's end is a real limit, so the best fit may lie on it."""
    x = experiment["grid"]
    model = wk.GPRegressor(kernel.named("T3"), priors=priors, normalize_y=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* ended on its", ConvergenceWarning)
        return model.fit_linear(x, data, experiment["operator"] * x, experiment["covariance"], ([x == 1], [0.0]))


def gibbs_model(experiment, data):
    priors = {"T3.variance": AMPLITUDE, "T3.length_scale": LENGTH, "T3.a": POWER}
    return fitted(1.0 * kernels.Envelope(kernels.Gibbs(), a=-0.5), priors, experiment, data)


def network_model(activation, experiment, data):
    """Put the stochastic kernel in the place of Gibbs's. Its own hyperparameters have their default priors."""
    network = kernels.Scaled(kernels.Stochastic(activation, bias_variance=1.0))
    return fitted(1.0 * kernels.Envelope(network, a=-0.5), {"T3.variance": AMPLITUDE, "T3.a": POWER}, experiment, data)


def nodes(prior, count, crowding):
    """Return Gauss-Legendre nodes and weights over a prior's quantiles, crowded towards the low end by a power."""
    roots, weights = special.roots_sh_legendre(count)
    return prior.ppf(roots**crowding), weights * crowding * roots ** (crowding - 1)


def quadrature(experiment):
    """Return the log evidence, and the mean and standard deviation of T3 on the grid. This uses none of widekern."""
    x, lower = experiment["grid"], linalg.cholesky(experiment["covariance"], lower=True)
    operator = linalg.solve_triangular(lower, experiment["operator"] * x, lower=True)
    data = linalg.solve_triangular(lower, experiment["data"], lower=True)
    variances, variance_weights = nodes(AMPLITUDE, NODES[0], 2)
    parts = []
    for length, length_weight in zip(*nodes(LENGTH, NODES[1], 2), strict=True):
        local = length * (x + 1e-6)
        total = np.add.outer(local**2, local**2)
        gram = np.sqrt(2 * np.outer(local, local) / total) * np.exp(-(np.subtract.outer(x, x) ** 2) / total)
        eigenvalues, vectors = np.linalg.eigh(gram - gram[:, x == 1] * gram[x == 1])
        for power, power_weight in zip(*nodes(POWER, NODES[2], 1), strict=True):
            # In this basis both the prior and the likelihood are diagonal, so all the amplitudes cost one SVD.
            basis = x[:, None] ** power * vectors * np.sqrt(eigenvalues.clip(0))
            left, gains, right = np.linalg.svd(operator @ basis, full_matrices=False)
            basis, pulls = basis @ right.T, gains * (data @ left)
            remaining = variances[:, None] / (1 + variances[:, None] * gains**2)
            log_likelihoods = (remaining @ pulls**2 + np.log(remaining / variances[:, None]).sum(axis=1)) / 2
            log_weights = log_likelihoods + np.log(variance_weights * length_weight * power_weight)
            parts.append((log_weights, remaining * pulls @ basis.T, remaining @ basis.T**2))
    log_weights, means, spreads = map(np.concatenate, zip(*parts, strict=True))
    weights = special.softmax(log_weights)
    mean = weights @ means
    log_evidence = special.logsumexp(log_weights) + stats.norm.logpdf(data).sum() - np.log(np.diagonal(lower)).sum()
    return log_evidence, mean, np.sqrt(weights @ (spreads + (means - mean) ** 2))


def against_quadrature(experiment):
    x, model = experiment["grid"], gibbs_model(experiment, experiment["data"])
    log_evidence, mean, std = quadrature(experiment)
    shown = (x > 0.01) & (x < 1)
    narrowing = std[x < 1] / model.predict(x[x < 1], return_std=True)[1]
    print(f"By quadrature the log evidence is {log_evidence:.2f}.")
    print(f"The best fit's band is too narrow by up to {narrowing[shown[x < 1]].max():.3g} times above x = 0.01,")
    print(f"and by up to {narrowing.max():.3g} times on the whole grid.\n")
    header("seed", "error of log evidence", "worst error of band", "worst error of mean, in bands", "processor s")
    for seed in range(SEEDS):
        start = time.process_time()
        evidence = wk.evidence(model, random_state=seed)
        own_mean, own_std = evidence.predict(x[shown], return_std=True)
        errors = np.abs(own_std / std[shown] - 1).max(), np.abs((own_mean - mean[shown]) / std[shown]).max()
        row(seed, evidence.log_evidence - log_evidence, *errors, time.process_time() - start)


def against_networks(experiment):
    models = {"Gibbs": gibbs_model(experiment, experiment["data"])}
    models |= {f"stochastic, {name}": network_model(name, experiment, experiment["data"]) for name in ("relu", "erf")}
    print(f"\n{wk.compare(models)}\n")


def compressed(experiment):
    """Return an experiment with one independent measurement for each grid point, and the same posteriors."""
    lower = linalg.cholesky(experiment["covariance"], lower=True)
    operator = np.linalg.qr(linalg.solve_triangular(lower, experiment["operator"], lower=True), mode="r")
    return experiment | {"operator": operator, "covariance": np.eye(len(operator)), "data": None}


def closure(experiment, replicas):
    """Refit noisy copies of a known truth, and count how often it lies within one and two standard deviations."""
    x, rng = experiment["grid"][experiment["grid"] < 1], np.random.default_rng(0)
    truth = experiment["truth"][experiment["grid"] < 1] / x
    exact = experiment["operator"] @ experiment["truth"]
    pulls = {"best fit": [], "averaged": []}
    for data in rng.multivariate_normal(exact, experiment["covariance"], replicas, method="cholesky"):
        model = gibbs_model(experiment, data)
        for name, posterior in zip(pulls, [model, wk.evidence(model, n_samples=128)], strict=True):
            mean, std = posterior.predict(x, return_std=True)
            pulls[name].append(np.abs(mean - truth) / std)
    header("band", "x", "within 1", "within 2")
    for name, values in pulls.items():
        for low, high in (0, 0.01), (0.01, 0.1), (0.1, 0.75), (0.75, 1):
            region = np.array(values)[:, (low < x) & (x <= high)]
            row(name, f"{low} to {high}", np.mean(region < 1), np.mean(region < 2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path")
    parser.add_argument("--replicas", type=int, default=100)
    arguments = parser.parse_args()
    measurements = dict(np.load(arguments.path))
    against_quadrature(measurements)
    against_networks(measurements)
    closure(compressed(measurements), arguments.replicas)
