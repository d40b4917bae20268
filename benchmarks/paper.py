"""Hazan and Jaakkola's experiment: their kernel and learners on MNIST, beside one layer and Cho and Saul's."""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
from scipy.stats import binomtest
from sklearn.exceptions import ConvergenceWarning

import widekern as wk
from common import header, peak_gigabytes, product_time, row
from widekern import kernels
from widekern.io.datasets import Dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="MNIST's four IDX files")
dataset = Dataset(parser.parse_args().folder)
(X, y), (X_test, y_test) = (dataset.split(part, need_targets=True) for part in ("train", "test"))
X, X_test = (wk.InputScaler("unit").fit_transform(images).reshape(len(images), -1) for images in (X, X_test))
warnings.simplefilter("ignore", ConvergenceWarning)  # the tables show how far each fit got


def logistic(kernel, relative_c, **settings):
    return wk.KernelLogisticClassifier(kernel, relative_c / float(kernel.diag(X[:1])[0]), max_iter=50, **settings)


def timed(model, X, y, X_new, y_new):
    """Which new examples the model gets wrong, and the seconds to fit and predict."""
    start = time.perf_counter()
    return model.fit(X, y).predict(X_new) != y_new, time.perf_counter() - start


def held_out(alpha, relative_c, **settings):
    """The error on the last sixth of the training images, after fitting the first quarter."""
    fitted, checked = slice(len(X) // 4), slice(-len(X) // 6, None)
    model = logistic(kernels.Stochastic(alpha=alpha), relative_c, dtype="float32", **settings)
    wrong, seconds = timed(model, X[fitted], y[fitted], X[checked], y[checked])
    row(alpha, relative_c, model.solver, model.n_iter_, seconds, f"{wrong.mean():.2%}")
    return wrong.mean()


header("alpha", "C k(x, x)", "Solver", "Passes", "Seconds", "Held-out error")
relative_c = min([300, 3000, 30_000], key=lambda value: held_out(10, value))
alpha = min([1, 10, 100], key=lambda value: held_out(value, relative_c))
held_out(alpha, relative_c, solver="coordinate-ascent")

floor = product_time(X)
print(f"\nOne product takes {floor:.1f} s.\n")
candidates = {
    f"stochastic, alpha = {alpha}": kernels.Stochastic(alpha=alpha),
    "single layer": kernels.Stochastic(depth=1),
    "Cho and Saul, depth 2": kernels.ArcCosine(depth=2),
}
header("Learner", "Kernel", "Passes", "Separated after", "Test error", "Paired p", "Seconds", "Ratio to the product")
for learner in "logistic", "passive-aggressive":
    first = None
    for name, kernel in candidates.items():
        model = logistic(kernel, relative_c) if learner == "logistic" else wk.PassiveAggressiveClassifier(kernel)
        wrong, seconds = timed(model, X, y, X_test, y_test)
        errors, first = model.history_["training_error"], wrong if first is None else first
        separated = int(np.argmin(errors)) + 1 if errors.min() == 0 else f"never: {round(errors[-1] * len(X))} wrong"
        # McNemar's exact test against the stochastic kernel, on the images that only one of the two gets wrong.
        p = binomtest(int(np.sum(wrong & ~first)), int(np.sum(wrong != first))).pvalue if np.any(wrong != first) else ""
        row(learner, name, model.n_iter_, separated, f"{wrong.mean():.2%}", p, seconds, seconds / floor)
        del model
# Separating the training set takes less regularisation than predicting does.
model = logistic(kernels.Stochastic(alpha=alpha), 100 * relative_c, tol=1e-5).fit(X, y)
wrong = np.rint(model.history_["training_error"] * len(X))
print(f"\nWith 100 times that C, logistic regression has {wrong.min():.0f} wrong after {wrong.argmin() + 1} passes.")
print(f"Peak memory: {peak_gigabytes():.2f} GB.")
