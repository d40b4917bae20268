"""Error and cost of random features for the stochastic kernel: orthogonal weights against independent ones."""

import time

import numpy as np
from sklearn.datasets import load_digits

import widekern as wk
from common import header, row
from widekern import kernels

X, kernel = wk.InputScaler("unit").fit_transform(load_digits().data), kernels.Stochastic()
exact = kernel(X)
header("Features", "Method", "Relative error", "Fit, s", "Transform, s")
for count in 256, 1024:
    for method in "gaussian", "orthogonal":
        results = []
        for seed in range(10):
            start = time.perf_counter()
            model = wk.RandomFeatures(kernel, count, method, seed).fit(X)
            fitted = time.perf_counter()
            features = model.transform(X)
            done = time.perf_counter()
            results.append(
                (np.linalg.norm(features @ features.T - exact) / np.linalg.norm(exact), fitted - start, done - fitted)
            )
        row(count, method, *map(float, np.mean(results, axis=0)))
