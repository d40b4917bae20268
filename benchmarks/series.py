"""A long series: one likelihood beside celerite2's, and whole fits of a hundred thousand and a million points.

The series is a sum of two damped oscillators with an error for each point. Each fit runs in a process of its own, so
that its peak memory is its own.
"""

import argparse
import json
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import widekern as wk
from common import best_time, header, peak_gigabytes, peer, row
from widekern.kernels import SHO

OSCILLATORS = (1.0, 20.0, 1.0), (0.5, 1.3, 10.0)  # each has a standard deviation, a period and a quality
KERNEL = sum(sigma**2 * SHO(period, quality) for sigma, period, quality in OSCILLATORS)
AS_GIVEN = {"optimize": False, "normalize_y": False, "solver": "state-space"}


def series(n, regular=False):
    """Return sorted times, ten to a unit on average, with a draw of the process, its noisy values and their errors."""
    rng = np.random.default_rng(0)
    t = np.arange(n) / 10 if regular else np.sort(rng.uniform(0, n / 10, n))
    truth = wk.GPRegressor(KERNEL, **AS_GIVEN).fit([[0.0]], [0.0], 1.0).sample_prior(t[:, None])[:, 0]
    errors = rng.uniform(0.1, 0.3, n)
    return t, truth, truth + errors * rng.standard_normal(n), errors


def one_likelihood(regular, python, clock):
    t, _, y, errors = series(1_000_000, regular)
    model = wk.GPRegressor(KERNEL, **AS_GIVEN).fit(t[:, None], y, errors)
    value = best_time(model.log_marginal_likelihood, 7, getattr(time, clock))
    gradient = best_time(lambda: model.log_marginal_likelihood(eval_gradient=True), 3, getattr(time, clock))
    theirs = ["", "", ""]
    if python:
        with tempfile.TemporaryDirectory() as folder:
            np.save(path := Path(folder, "series.npy"), [t, y, errors])
            result = peer(python, "celerite_series", path, json.dumps(OSCILLATORS), clock)
        theirs = result["seconds"], value / result["seconds"], abs(model.log_marginal_likelihood_ / result["value"] - 1)
    row("Regular" if regular else "Irregular", value, *theirs, gradient)


def whole_fit(kernel, n, clock):
    """Fit n points and predict n others, which are held out at random, with their standard deviations."""
    t, truth, y, errors = series(2 * n)
    seen = np.random.default_rng(1).permutation(2 * n) < n
    wk.GPRegressor(KERNEL, solver="state-space").fit(t[:50, None], y[:50]).predict([[0.0]])  # loads the compiled loops
    start = getattr(time, clock)()
    model = wk.GPRegressor(kernel).fit(t[seen, None], y[seen], errors[seen])
    mean, std = model.predict(t[~seen, None], return_std=True)
    seconds, misses = getattr(time, clock)() - start, np.abs(mean - truth[~seen])
    return seconds, peak_gigabytes(), float(np.sqrt(np.mean(misses**2))), f"{np.mean(misses < 1.96 * std):.1%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--celerite", metavar="PYTHON", help="the interpreter of an environment that has celerite2")
    parser.add_argument("--clock", choices=["perf_counter", "process_time"], default="perf_counter")
    parser.add_argument("--only", choices=["likelihood", "fit"])
    arguments = parser.parse_args()

    if arguments.only != "likelihood":
        header("Kernel", "Points", "Seconds", "Peak GB", "RMSE", "Coverage")
        for name, kernel in {"Two oscillators": 1.0 * SHO() + 1.0 * SHO(), "The default": None}.items():
            for n in 100_000, 1_000_000:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    row(name, f"{n:,}", *pool.submit(whole_fit, kernel, n, arguments.clock).result())
    if arguments.only != "fit":
        header("Times", "widekern, s", "celerite2, s", "Ratio", "Relative difference", "With the gradient, s")
        for regular in False, True:
            one_likelihood(regular, arguments.celerite, arguments.clock)
