"""Land temperatures under clouds: the competition of Heaton et al. (2019), with no settings and beside GPBoost.

Both tables have a header, and the columns longitude, latitude and temperature. With --blocks, sums of scales compete on
held-out blocks of the training rows, and only the winner sees the test rows. Three blocks are the training grid's own
gaps, mirrored, so they have the shapes of clouds, and four are strips along its edges. Each candidate's hyperparameters
are fitted once, on all the training rows.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.stats import norm
from threadpoolctl import threadpool_limits

import widekern as wk
from common import header, peak_gigabytes, peer, row
from widekern import means
from widekern.kernels import Matern, Oblique

SCALES = {
    "One scale": 4.0 * Matern(0.3, nu=0.5),
    "Two scales": 4.0 * Matern([1.0, 1.0], nu=0.5) + 2.0 * Matern([0.02, 0.02], nu=1.5),
    "Two oblique scales": 4.0 * Oblique([1.0, 1.0], nu=0.5) + 2.0 * Oblique([0.02, 0.02], nu=1.5),
    "Three oblique scales": (
        4.0 * Oblique([1.0, 1.0], nu=1.5) + 1.0 * Oblique([0.2, 0.2], nu=0.5) + 2.0 * Oblique([0.02, 0.02], nu=1.5)
    ),
}
STRIP = 1 / 6  # of the map's side
TRENDS = {"constant": 0, "linear": 1}


def scores(y, mean, std):
    """Return the RMSE, the continuous ranked probability score, and the share inside the 95% intervals."""
    z = (y - mean) / std
    crps = std * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)
    return np.array([np.sqrt(np.mean((y - mean) ** 2)), crps.mean(), np.mean(np.abs(z) < norm.ppf(0.975))])


def cells(rmse, crps, coverage):
    return f"{rmse:.3f}", f"{crps:.3f}", f"{coverage:.1%}"


def fitted(train, **settings):
    return wk.GPRegressor(**settings).fit(train[:, :2], train[:, 2])


def scores_of(model, test):
    return scores(test[:, 2], *model.predict(test[:, :2], return_std=True, include_noise=True))


def blocks(X):
    """Return masks of the rows under the grid's gaps, mirrored in three ways, and of those along each edge."""
    places = tuple(np.unique(column, return_inverse=True)[1] for column in X.T)
    is_gap = np.ones([place.max() + 1 for place in places], bool)
    is_gap[places] = False
    shares = ((X - X.min(axis=0)) / np.ptp(X, axis=0)).T
    return [*(np.flip(is_gap, axes)[places] for axes in (0, 1, (0, 1))), *(shares < STRIP), *(shares > 1 - STRIP)]


def with_no_settings(train, test, python, threads, clock):
    header("Method", "RMSE", "CRPS", "Coverage", "Seconds", "Peak GB")
    scores_of(fitted(train[::200], solver="vecchia"), test[:50])  # loads the compiled loops
    start = getattr(time, clock)()
    ours = scores_of(fitted(train), test)
    row("`GPRegressor()`", *cells(*ours), getattr(time, clock)() - start, peak_gigabytes())
    if python:
        with tempfile.TemporaryDirectory() as folder:
            np.savez(path := Path(folder, "map.npz"), X=train[:, :2], y=train[:, 2], new=test[:, :2])
            theirs = peer(python, "gpboost_map", path, threads, clock)
        row("GPBoost", *cells(*scores(test[:, 2], theirs["mean"], theirs["std"])), theirs["seconds"], "")


def chosen_on_blocks(train, test):
    header("Kernel", "Trend", "Log likelihood", "Rows", "RMSE", "CRPS", "Coverage")
    centre, masks, entries = [0, 0, train[:, 2].mean()], blocks(train[:, :2]), []
    train, test = train - centre, test - centre
    for name, kernel in SCALES.items():
        for trend, degree in TRENDS.items():
            settings = {"mean": means.Polynomial(degree), "normalize_y": False}
            model = fitted(train, kernel=kernel, **settings)
            settings |= {"kernel": model.kernel_, "noise_variance": model.noise_variance_, "optimize": False}
            held_out = np.mean([scores_of(fitted(train[~mask], **settings), train[mask]) for mask in masks], axis=0)
            labels = name, trend, f"{model.log_marginal_likelihood_:,.0f}"
            entries.append((held_out[0], labels, model))
            row(*labels, "Held-out blocks", *cells(*held_out))
    _, labels, winner = min(entries, key=lambda entry: entry[0])
    row(*labels, "Test", *cells(*scores_of(winner, test)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--gpboost", metavar="PYTHON", help="the interpreter of an environment that has it")
    parser.add_argument("--blocks", action="store_true", help="choose a sum of scales on held-out blocks")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--clock", choices=["perf_counter", "process_time"], default="perf_counter")
    arguments = parser.parse_args()

    tables = [np.loadtxt(path, delimiter=",", skiprows=1) for path in (arguments.train, arguments.test)]
    with threadpool_limits(arguments.threads):
        if arguments.blocks:
            chosen_on_blocks(*tables)
        else:
            with_no_settings(*tables, arguments.gpboost, arguments.threads, arguments.clock)
