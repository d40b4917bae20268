"""The search for hyperparameters, beside the best of 20 scikit-learn starts on the same model and objective."""

import argparse
import json
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

import widekern as wk
from common import header, row
from search_problems import EASY, KINDS, problem
from widekern import kernels

STARTS = 20
NATS = 2.0
KERNELS = {
    "default": None,
    "periodic": 1.0 * kernels.Periodic(),
    "trend + periodic": 1.0 * kernels.RBF() + 1.0 * kernels.Periodic(),
    "two scales": 1.0 * kernels.RBF() + 1.0 * kernels.RBF(),
}


def penalty(log_scales, X):
    """The default kernel's penalty on its length scales, and the gradient by their logarithms."""
    if X.shape[1] == 1:
        return 0.0, 0.0
    from widekern.models.gp.search.pooling import pooling_penalty  # an earlier version, run for its times, has none

    return pooling_penalty(log_scales - np.log(X.std(axis=0)), len(X))


def peer_kernel(model, X):
    """The same model in scikit-learn, whose random starts are drawn between bounds that suit the inputs."""
    spans = np.ptp(X, axis=0)
    gaps = np.median(np.diff(np.sort(X, axis=0), axis=0), axis=0)
    amplitude = sk.ConstantKernel(1.0, (1e-3, 1e4))
    noise = sk.WhiteKernel(0.1, (1e-6, 2))
    if model == "default":
        return amplitude * sk.Matern(X.std(axis=0), np.column_stack([gaps / 2, 1000 * spans]), nu=2.5) + noise
    smooth = amplitude * sk.RBF(X.std(), (gaps[0] / 2, 100 * spans[0]))
    periodic = amplitude * sk.ExpSineSquared(1.0, spans[0] / 10, (0.05, 100), (2 * gaps[0], spans[0]))
    return {"periodic": periodic, "trend + periodic": smooth + periodic, "two scales": smooth + smooth}[model] + noise


def peer_optimum(X, y, model):
    """The highest value of the objective that scikit-learn reaches, in y's own units."""

    def optimizer(cost, start, bounds):
        def penalised(theta):
            value, gradient = cost(theta)
            if model == "default":
                extra, slopes = penalty(theta[1:-1], X)
                value += extra
                gradient[1:-1] += slopes
            return value, gradient

        result = minimize(penalised, start, jac=True, method="L-BFGS-B", bounds=bounds)
        return result.x, result.fun

    kernel = clone(peer_kernel(model, X))  # so that terms which share a part get one each
    peer = GaussianProcessRegressor(
        kernel, optimizer=optimizer, n_restarts_optimizer=STARTS - 1, normalize_y=True, random_state=0
    )
    return peer.fit(X - X.mean(axis=0), y).log_marginal_likelihood_value_ - len(y) * np.log(y.std())


def fitted(X, y, model):
    """The log likelihood, the default kernel's length scales, and the processor time of the quickest of three fits."""
    seconds = []
    for _ in range(3):
        start = time.process_time()
        gp = wk.GPRegressor(KERNELS[model]).fit(X, y)
        seconds.append(time.process_time() - start)
    scales = np.ravel(gp.kernel_.k2.length_scale).tolist() if model == "default" else None
    return {"likelihood": gp.log_marginal_likelihood_, "scales": scales, "seconds": min(seconds)}


def fits_by(source, seeds):
    """The results of `fitted` for every problem, from the version of widekern in this source folder."""
    command = [sys.executable, __file__, "--fits-only", "--seeds", *map(str, seeds)]
    environment = os.environ | {"PYTHONPATH": str(source)}
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def shortfall(fit, optimum, X):
    return optimum - fit["likelihood"] + (penalty(np.log(fit["scales"]), X)[0] if fit["scales"] else 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3], help="one problem of each kind for each")
    parser.add_argument("--earlier", type=Path, help="the src folder of another version, to run beside this one")
    parser.add_argument("--optima", type=Path, help="a JSON file that keeps scikit-learn's results between runs")
    parser.add_argument("--fits-only", action="store_true", help="print this version's fits as JSON")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    problems = {f"{kind.__name__} {seed}": problem(kind, seed) for kind in KINDS for seed in arguments.seeds}
    if arguments.fits_only:
        print(json.dumps({name: fitted(*case) for name, case in problems.items()}))
        return

    optima = json.loads(arguments.optima.read_text()) if arguments.optima and arguments.optima.exists() else {}
    for name in sorted(problems.keys() - optima.keys()):
        optima[name] = peer_optimum(*problems[name])
        if arguments.optima:
            arguments.optima.write_text(json.dumps(optima))

    sources = {"this version": Path(wk.__file__).parents[1]}
    if arguments.earlier:
        sources["earlier"] = arguments.earlier
    fits = {version: fits_by(source, arguments.seeds) for version, source in sources.items()}
    columns = (f"Within {NATS:g} nats", "Worst shortfall", "Seconds")
    header("Problems", *(f"{column}, {version}" for version in fits for column in columns))
    groups = {kind.__name__.replace("_", " "): [kind] for kind in KINDS} | {"all easy": EASY, "all": KINDS}
    for label, kinds in groups.items():
        names = [f"{kind.__name__} {seed}" for kind in kinds for seed in arguments.seeds]
        cells = []
        for results in fits.values():
            shortfalls = np.array([shortfall(results[name], optima[name], problems[name].X) for name in names])
            cells.append(f"{np.sum(shortfalls <= NATS)} of {len(names)}")
            cells.append(f"{shortfalls.max():.1f}")
            cells.append(sum(results[name]["seconds"] for name in names))
        row(label, *cells)


if __name__ == "__main__":
    main()
