"""`GPRegressor()` on kin40k, pol and elevators, with fold 0 for testing; on pol, beside GPyTorch's exact GP."""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

import widekern as wk
from common import header, peer, row
from widekern import kernels

PUBLISHED = {"pol": 0.117, "elevators": 0.364, "kin40k": 0.099}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="holds NAME.csv, target last, and NAME.folds.csv with each row's fold")
parser.add_argument("--only", choices=PUBLISHED)
parser.add_argument("--solver", default="auto")
parser.add_argument("--gpytorch", metavar="PYTHON", help="the interpreter of an environment that has it")
parser.add_argument("--patience", type=float, default=8, help="stop GPyTorch after this many times our seconds")
arguments = parser.parse_args()
warnings.filterwarnings("ignore", ".* ended on its", ConvergenceWarning)  # as an irrelevant input's length scale does


def standardised(name):
    """Training and test rows, in the training rows' units."""
    table, folds = (
        np.loadtxt(arguments.folder / f"{name}{end}.csv", delimiter=",", skiprows=1) for end in ("", ".folds")
    )
    train = table[folds != 0]
    table = (table - train.mean(axis=0)) / np.where(np.ptp(train, axis=0) > 0, train.std(axis=0), 1)
    return table[folds != 0], table[folds == 0]


def measure(name, label, kernel):
    train, test = standardised(name)
    wk.GPRegressor(kernel).fit(train[:20, :-1], train[:20, -1])  # loads the compiled loops
    start = time.perf_counter()
    model = wk.GPRegressor(kernel, solver=arguments.solver).fit(train[:, :-1], train[:, -1])
    mean, std = model.predict(test[:, :-1], return_std=True, include_noise=True)
    seconds, errors, report = time.perf_counter() - start, test[:, -1] - mean, model.report_
    rmse, inside = np.sqrt(np.mean(errors**2)), np.mean(np.abs(errors) < 1.96 * std)
    stated = ", ".join(f"{key} {value:.2g}" for key, value in report.items() if key.endswith("error"))
    scores = f"{rmse:.4f}", PUBLISHED[name], -stats.norm.logpdf(errors, scale=std).mean(), f"{inside:.1%}"
    row(name, len(train), label, report.solver, *scores, seconds, stated)
    return rmse, seconds


header(
    "Data", "Rows", "Kernel", "Solver", "RMSE", "Published", "Negative log density", "Inside 95%", "Seconds", "Stated"
)
results = {name: measure(name, "default", None) for name in PUBLISHED if arguments.only in (None, name)}
if "elevators" in results:  # this kernel did better there on folds 1 and 2, when trained on folds 3 to 9
    measure("elevators", "stochastic", 1.0 * kernels.Scaled(kernels.Stochastic(bias_variance=1.0), np.ones(18)))

if arguments.gpytorch and "pol" in results:
    rmse, seconds = results["pol"]
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder) / "pol.npz", *standardised("pol"))
        steps = peer(arguments.gpytorch, "gpytorch_exact", "train", path, rmse, arguments.patience * seconds)
    print()
    header("GPyTorch on pol", "Adam steps", "RMSE", "Seconds", "Ratio to ours")
    for label, goal in ("to the published RMSE", PUBLISHED["pol"]), ("to our RMSE", rmse):
        step = next((step for step in steps if step["rmse"] <= goal), steps[-1])
        label += "" if step["rmse"] <= goal else ": not reached"
        row(label, step["step"], f"{step['rmse']:.4f}", round(step["seconds"]), step["seconds"] / seconds)
