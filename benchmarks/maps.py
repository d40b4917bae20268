"""Whole fits of a map with a hundred thousand and a million points, and as many predictions with their variances.

The field is rough, with a Matern spectrum of smoothness 1, which none of the fitted kernels has. Each fit runs in a
process of its own, so that its peak memory is its own.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import widekern as wk
from common import header, peak_gigabytes, row
from widekern.kernels import Matern

SIDE, LENGTH, NOISE = 2048, 0.03, 0.1
KERNELS = {"Matern 3/2": 1.0 * Matern([1.0, 1.0], nu=1.5), "The default": None}


def field(n):
    """Return n random cells of a grid on the unit square, and noisy values there."""
    rng = np.random.default_rng(0)
    waves = np.hypot(np.fft.fftfreq(SIDE)[:, None], np.fft.rfftfreq(SIDE)) * 2 * np.pi * SIDE * LENGTH
    values = np.fft.irfft2(np.fft.rfft2(rng.standard_normal((SIDE, SIDE))) / (2 + waves**2))
    cells = np.divmod(rng.choice(SIDE**2, n, replace=False), SIDE)
    return np.column_stack(cells) / SIDE, values[cells] / values.std() + NOISE * rng.standard_normal(n)


def whole_fit(kernel, n, clock):
    """Fit n points and predict n others."""
    X, y = field(2 * n)
    wk.GPRegressor(solver="vecchia").fit(X[:500], y[:500]).predict(X[:50])  # loads the compiled loops
    start = getattr(time, clock)()
    model = wk.GPRegressor(kernel).fit(X[:n], y[:n])
    mean, std = model.predict(X[n:], return_std=True, include_noise=True)
    seconds, misses = getattr(time, clock)() - start, np.abs(mean - y[n:])
    return seconds, peak_gigabytes(), float(np.sqrt(np.mean(misses**2))), f"{np.mean(misses < 1.96 * std):.1%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernel", choices=KERNELS, help="by default, each of them")
    parser.add_argument("--clock", choices=["perf_counter", "process_time"], default="perf_counter")
    arguments = parser.parse_args()

    header("Kernel", "Points", "Seconds", "Peak GB", "RMSE", "Coverage")
    for name in [arguments.kernel] if arguments.kernel else KERNELS:
        for n in 100_000, 1_000_000:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                row(name, f"{n:,}", *pool.submit(whole_fit, KERNELS[name], n, arguments.clock).result())
