"""Low-rank ridge regression from a memory-mapped file of 20 inputs, beside scikit-learn's Nystroem and Ridge."""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import widekern as wk
from common import header, peak_gigabytes, row

D, LANDMARKS, LENGTH, RIDGE, NOISE = 20, 4000, 5.0, 0.1, 0.1


def examples(n, seed):
    rng = np.random.default_rng(seed)
    X, directions = rng.standard_normal((n, D)), np.random.default_rng(0).standard_normal((D, 8)) / D**0.5
    return X, np.sin(X @ directions).sum(axis=1) + NOISE * rng.standard_normal(n)


def measure(method, folder, n):
    """Runs in a process of its own, so that the peak memory is this fit's."""
    X, y = (np.load(folder / f"{name}.npy", mmap_mode="r")[:n] for name in "Xy")
    X_test, y_test = examples(10_000, seed=2)
    if method == "widekern":
        model = wk.KernelRidgeRegressor(wk.kernels.RBF(LENGTH), RIDGE, "low-rank", n_landmarks=LANDMARKS)
    else:
        features = Nystroem(gamma=0.5 / LENGTH**2, n_components=LANDMARKS, random_state=0)
        model = make_pipeline(features, Ridge(RIDGE, fit_intercept=False, copy_X=False))
    start = time.perf_counter()
    model.fit(X, y)
    seconds, rmse = time.perf_counter() - start, np.sqrt(np.mean((model.predict(X_test) - y_test) ** 2))
    return seconds, 1e6 * seconds / n, getattr(model, "n_iter_", ""), f"{rmse:.4f}", peak_gigabytes()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 300_000, 1_000_000])
    parser.add_argument("--peer-rows", type=int, default=100_000, help="the most rows to give scikit-learn")
    arguments = parser.parse_args()
    header("Rows", "Method", "Seconds", "Microseconds a row", "Iterations", "Test RMSE", "Peak GB")
    with tempfile.TemporaryDirectory() as name:
        for letter, values in zip("Xy", examples(max(arguments.rows), seed=1), strict=True):
            np.save(Path(name) / f"{letter}.npy", values)
        for n in arguments.rows:
            fits = n <= arguments.peer_rows and 2.2 * 8 * n * LANDMARKS < psutil.virtual_memory().available
            for method in ["widekern", "scikit-learn"] if fits else ["widekern"]:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    row(f"{n:,}", method, *process.submit(measure, method, Path(name), n).result())
