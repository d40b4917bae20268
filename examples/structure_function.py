"""A structure function with correlated errors

The proton structure function F2(x, Q2) is published as a table of points, each with a statistical error and a shift for
every correlated systematic. This script fits such a table with five kernels, ranks them by evidence, and extrapolates.
Give it a CSV file, or let it simulate one. The manual's tutorial on fitting a structure function explains each step.

The pictures show the best fit along Q2, the evidence of each kernel, and the posterior of the best one's
hyperparameters.
"""

import argparse
from pathlib import Path

import numpy as np

import widekern as wk
from widekern import kernels, plots

ADDITIVE = 3  # the first systematics are additive; the others are normalisations


def simulated_table():
    """Return a stand-in with the table's layout: x, Q2, F2, the statistical error, then the systematics."""
    rng = np.random.default_rng(0)
    x, Q2 = (values.ravel() for values in np.meshgrid(np.linspace(0.07, 0.75, 8), np.geomspace(8, 200, 6)))
    truth = 0.7 * x**0.2 * (1 - x) ** 2 * Q2 ** (0.05 - 0.3 * x)
    sources = truth[:, None] * np.column_stack([0.02 * x, 0.01 * (1 - x), 0.002 * np.log(Q2), np.full(len(x), 0.03)])
    measured = truth * (1 + 0.02 * rng.standard_normal(len(x))) + sources @ rng.standard_normal(4)
    sources[:, ADDITIVE:] *= (measured / truth)[:, None]
    return np.column_stack([x, Q2, measured, 0.02 * truth, sources])


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "table", nargs="?", help="a CSV file with a header: x, Q2, F2, stat, sys_1, ...; by default, simulated"
)
parser.add_argument("--figures", type=Path, default=Path(), help="the folder to draw into")
arguments = parser.parse_args()

table = np.loadtxt(arguments.table, delimiter=",", skiprows=1) if arguments.table else simulated_table()
X, F2, stat, sources = table[:, :2], table[:, 2], table[:, 3], table[:, 4:]
errors = {
    "y_std": stat,
    "systematics": sources[:, :ADDITIVE],
    "relative_systematics": sources[:, ADDITIVE:] / F2[:, None],
}

scales = [0.3, 3.0]  # starting length scales in x and log Q2
candidates = {
    "RBF": kernels.RBF(scales),
    "Matern 5/2": kernels.Matern(scales),
    "RBF under x^a (1-x)^b": kernels.Envelope(kernels.RBF(scales), a=-0.2, b=1.0),
    "erf network": kernels.Scaled(kernels.NNGP(2, "erf", 2.0, 1.0), scales),
    "stochastic ReLU network": kernels.Scaled(kernels.Stochastic(bias_variance=1.0), scales),
}
models = {
    name: wk.GPRegressor(1.0 * kernels.Warped(kernel, "log", columns=[1])).fit(X, F2, **errors)
    for name, kernel in candidates.items()
}

comparison = wk.compare(models)
print(comparison)
best = models[comparison.best]
print(f"\nchi-squared per point: {best.chi2_per_point_:.2f}")
print(f"median fit / data: {np.median(best.predict(X) / F2):.3f}")
print("systematic shifts:", np.round(best.systematic_shifts_, 2))

points = np.array([[0.3, 40.0], [0.3, 1000.0], [0.3, 10_000.0], [0.01, 40.0]])
for (x, Q2), mean, std in zip(points, *comparison.predict(points, return_std=True), strict=True):
    print(f"F2(x = {x:g}, Q2 = {Q2:g}) = {mean:.4f} +- {std:.4f}")

figure = plots.fit(best, np.geomspace(1, 10_000, 200), column=1, at=[0.3, 40.0])
figure.axes[0].set(xscale="log", xlabel="$Q^2$ (GeV$^2$)", ylabel="$F_2(x = 0.3, Q^2)$")
figure.savefig(arguments.figures / "fit.png")
plots.model_evidence(comparison).savefig(arguments.figures / "evidence.png")
plots.hyperparameter_posterior(comparison.evidences[comparison.best]).savefig(arguments.figures / "posterior.png")
