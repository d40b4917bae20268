"""Gaussian processes on the first five standard splits of yacht, energy and concrete, beside scikit-learn's."""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

import widekern as wk
from common import header, row
from widekern import kernels

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "folder", type=Path, help="holds NAME.csv, target last, and NAME.splits.npz with train and test rows"
)
parser.add_argument("--default-only", action="store_true", help="skip the network kernels and the average")
arguments = parser.parse_args()
warnings.simplefilter("ignore", ConvergenceWarning)  # an irrelevant input's length scale ends on its bound


def predictions(X, y, X_test):
    """Yield each model's name and its predictions of new observations."""
    Z, Z_test, ones = (
        (X - X.mean(axis=0)) / X.std(axis=0),
        (X_test - X.mean(axis=0)) / X.std(axis=0),
        np.ones(X.shape[1]),
    )
    peer = GaussianProcessRegressor(1.0 * sk.Matern(ones, nu=2.5) + sk.WhiteKernel(0.1), normalize_y=True)
    yield "scikit-learn", peer.fit(Z, y).predict(Z_test, return_std=True)
    yield "`GPRegressor()`", wk.GPRegressor().fit(X, y).predict(X_test, return_std=True, include_noise=True)
    if arguments.default_only:
        return
    models = {}
    for name, kernel in {"stochastic": kernels.Stochastic(bias_variance=1.0), "NNGP": kernels.NNGP()}.items():
        # An amplitude and the input scales leave the weight variance nothing to do.
        model = wk.GPRegressor(1.0 * kernels.Scaled(kernel, ones), fixed=["kernel__k2__kernel__weight_variance"])
        models[name] = model.fit(Z, y)
        yield name, model.predict(Z_test, return_std=True, include_noise=True)
    models["Matern"] = wk.GPRegressor().fit(Z, y)
    yield "evidence-weighted average", wk.compare(models, n_samples=100).predict(Z_test, True, True, n_draws=16)


header("Data", "Model", "RMSE", "Negative log density", "Inside 95% interval", "Seconds")
for data in "yacht", "energy", "concrete":
    table = np.loadtxt(arguments.folder / f"{data}.csv", delimiter=",", skiprows=1)
    splits, scores = np.load(arguments.folder / f"{data}.splits.npz"), {}
    wk.GPRegressor().fit(table[:20, :-1], table[:20, -1])  # loads the compiled loops
    for train, test in zip(splits["train"][:5], splits["test"][:5], strict=True):
        start = time.perf_counter()
        for name, (mean, std) in predictions(table[train, :-1], table[train, -1], table[test, :-1]):
            seconds, errors = time.perf_counter() - start, table[test, -1] - mean
            density, inside = stats.norm.logpdf(errors, scale=std).mean(), np.mean(np.abs(errors) < 1.96 * std)
            scores.setdefault(name, []).append((np.sqrt(np.mean(errors**2)), -density, inside, seconds))
            start = time.perf_counter()
    for name, values in scores.items():
        *quality, seconds = np.mean(values, axis=0)
        row(data, name, *(f"{value:.3f}" for value in quality), seconds)
