"""Each likelihood on data simulated from it: the fit's time beside the Gaussian's, its error, and its coverage."""

import argparse
import time

import numpy as np

import widekern as wk
from common import header, row

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=2000)
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

rng = np.random.default_rng(arguments.seed)
X, X_test = rng.uniform(0, 6, (arguments.rows, 2)), rng.uniform(0, 6, (5000, 2))


def signal(X):
    return np.sin(X[:, 0]) + np.cos(X[:, 0] * X[:, 1] / 5)


def with_outliers(X):
    gross = rng.uniform(size=len(X)) < 0.05
    return (
        signal(X) + 0.2 * rng.standard_normal(len(X)) + gross * rng.choice([-1, 1], len(X)) * rng.uniform(3, 30, len(X))
    )


def rate(X):
    return np.exp(1.5 + signal(X))


# The likelihood, how its data are drawn, and the function that `predict` should find.
CASES = {
    "Gaussian": ("gaussian", lambda X: signal(X) + 0.2 * rng.standard_normal(len(X)), signal),
    "Student-t, 3 degrees": ("student-t", lambda X: signal(X) + 0.2 * rng.standard_t(3, len(X)), signal),
    "Gaussian with 5% gross outliers": ("student-t", with_outliers, signal),
    "Counts": ("poisson", lambda X: rng.poisson(rate(X)), rate),
    "Noise from 0.03 to 0.6": (
        "heteroscedastic",
        lambda X: signal(X) + 0.03 * np.exp(X[:, 1] / 2) * rng.standard_normal(len(X)),
        signal,
    ),
}

wk.GPRegressor().fit(X[:50], signal(X[:50]))  # loads the compiled loops
header("Data", "Likelihood", "Processor seconds", "Over the Gaussian's", "RMSE of the function", "Inside 95% intervals")
gaussian_seconds = None
for name, (likelihood, draw, truth) in CASES.items():
    y, y_test, start = draw(X), draw(X_test), time.process_time()
    gp = wk.GPRegressor(likelihood=likelihood).fit(X, y)
    seconds = time.process_time() - start
    gaussian_seconds = gaussian_seconds or seconds
    low, high = gp.predict_interval(X_test)
    rmse = np.sqrt(np.mean((gp.predict(X_test) - truth(X_test)) ** 2))
    row(
        name,
        likelihood,
        seconds,
        seconds / gaussian_seconds,
        rmse,
        f"{np.mean((low <= y_test) & (y_test <= high)):.1%}",
    )
