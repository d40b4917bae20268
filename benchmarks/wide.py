"""The default Gaussian process on many inputs, most of which do not matter."""

import time
import warnings

import numpy as np

import widekern as wk
from common import header, row

TEST_ROWS = 500


def first_input(rng, rows, width):
    X = rng.standard_normal((rows, width))
    return X, X[:, 0]


def friedman(rng, rows, width):
    X = rng.uniform(size=(rows, width))
    return X, 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]


def scores(function, rows, width, seed):
    """The RMSE against the noise-free function, the share of new observations in the 95% interval, and the time."""
    rng = np.random.default_rng(seed)
    X, truth = function(rng, rows + TEST_ROWS, width)
    y = truth + rng.standard_normal(len(X))
    start = time.process_time()
    model = wk.GPRegressor().fit(X[:rows], y[:rows])
    seconds = time.process_time() - start
    mean, std = model.predict(X[rows:], return_std=True, include_noise=True)
    return np.sqrt(np.mean((mean - truth[rows:]) ** 2)), np.mean(np.abs(mean - y[rows:]) < 1.96 * std), seconds


warnings.simplefilter("ignore")
scores(first_input, 20, 2, 0)  # loads the compiled loops
header("Function", "Rows", "Inputs", "Seeds", "RMSE", "Inside the 95% interval", "Seconds")
cases = [(first_input, rows, width, 20) for rows, width in [(30, 10), (50, 20), (100, 30)]]
cases += [(friedman, 400, width, 2) for width in (32, 33, 300)]
for function, rows, width, seeds in cases:
    means = np.mean([scores(function, rows, width, 1000 + seed) for seed in range(seeds)], axis=0)
    row(function.__name__.replace("_", " "), rows, width, seeds, *means)
