"""The log marginal likelihood and its gradient at n = 4,000, beside LAPACK's potrf + potri and peers."""

import argparse
import time
import tracemalloc
from functools import partial

import numpy as np
from scipy.linalg import lapack
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

import widekern as wk
from common import best_time, header, peer, row
from widekern import kernels

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--device", default="cpu", help="for widekern and GPyTorch")
parser.add_argument("--gpytorch", metavar="PYTHON", help="the interpreter of an environment that has it")
arguments = parser.parse_args()

N, D = 4000, 8
rng = np.random.default_rng(0)
X = rng.standard_normal((N, D))
y, scales = np.sin(X).sum(axis=1) + 0.1 * rng.standard_normal(N), np.linspace(1, 3, D)
MATRIX = kernels.RBF(scales)(X) + 0.1 * np.eye(N)


def floor():
    copy = MATRIX.copy().T
    start = time.perf_counter()
    lapack.dpotri(lapack.dpotrf(copy, overwrite_a=True, clean=False)[0], overwrite_c=True)
    return time.perf_counter() - start


def measure(name, function, repeats):
    pairs = [(floor(), best_time(function, 1)) for _ in range(repeats)]
    least, seconds = np.min(pairs, axis=0)
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    row(name, least, seconds, seconds / least, peak / (8 * N**2))


header("Model", "potrf + potri, s", "Seconds", "Ratio", "Peak memory, n^2 floats")
for name, kernel in {
    "constant x RBF, 8 length scales": 1.0 * kernels.RBF(scales),
    "NNGP, depth 3": kernels.NNGP(3),
    "NNGP, depth 3, 8 length scales": kernels.Scaled(kernels.NNGP(3), scales),
}.items():
    model = wk.GPRegressor(kernel, noise_variance=0.1, optimize=False, device=arguments.device).fit(X, y)
    measure(name, partial(model.log_marginal_likelihood, eval_gradient=True), repeats=4)
theirs = GaussianProcessRegressor(1.0 * sk.RBF(scales) + sk.WhiteKernel(0.1), optimizer=None).fit(X, y)
measure("scikit-learn, the same RBF", partial(theirs.log_marginal_likelihood, theirs.kernel_.theta, True), repeats=1)
if arguments.gpytorch:
    for method, seconds in peer(arguments.gpytorch, "gpytorch_exact", "likelihood", N, D, arguments.device).items():
        row(f"GPyTorch, the same RBF, {method}", least := floor(), seconds, seconds / least, "")
