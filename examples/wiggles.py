"""Finite ensembles beside a Gaussian process

One way to put error bars on a neural network is to fit many networks, each to a replica of the data with fresh noise.
This script draws the bands of such ensembles beside that of a Gaussian process, for two widths and three penalties on
the weights.

With little penalty the networks wiggle between the data and scatter widely beyond them. A strong penalty removes the
wiggles, but it also removes much of the spread far from the data, where the ensemble then claims to know too much.
"""

import argparse

import numpy as np

import widekern as wk
from widekern import analysis, kernels, plots

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--replicas", type=int, default=30)
parser.add_argument("--out", default="wiggles.png")
arguments = parser.parse_args()

rng = np.random.default_rng(0)
X, x, error = np.sort(rng.uniform(-2, 2, 20))[:, None], np.linspace(-5, 5, 201), 0.15
y = np.sin(2 * X[:, 0]) + error * rng.standard_normal(20)

gp = wk.GPRegressor(1.0 * kernels.NNGP(1, "erf", 2.0, 1.0)).fit(X, y, y_std=error)
ensembles = {
    (width, penalty): analysis.replica_ensemble(X, y, error, x[:, None], width, penalty, n_replicas=arguments.replicas)
    for width in (5, 100)
    for penalty in (1e-4, 1e-2, 1.0)
}

spreads = {"Gaussian process": gp.predict(x[:, None], return_std=True)[1]}
spreads |= {
    f"width {width}, penalty {penalty:g}": members.std(axis=0) for (width, penalty), members in ensembles.items()
}
print(f"{'mean spread':<26} |x| < 2  |x| > 4")
for name, spread in spreads.items():
    print(f"{name:<26} {spread[np.abs(x) < 2].mean():7.3f}  {spread[np.abs(x) > 4].mean():7.3f}")
plots.ensemble_comparison(gp, x, ensembles).savefig(arguments.out)
