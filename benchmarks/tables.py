"""`TableModel` with no settings, beside default CatBoost, LightGBM and xRFM on the same rows.

Each fit has a process of its own, which gives its peak memory. Times cover encoding, fitting and predicting, but not
imports or reading the file. Run one small table first, so that widekern's loops are compiled.
"""

import argparse
import csv
import os
import sys
from pathlib import Path

from scipy.stats import gmean

from common import header, peer, row

PEERS = "catboost", "lightgbm", "xrfm"
ALL_ROWS = 10**9

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument(
    "folder", type=Path, help="holds index.csv (name, task) and each NAME.csv.gz, shuffled, target last"
)
parser.add_argument("--python", default=sys.executable, help="an interpreter that has the peers and pandas")
parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="ratios are to the first of them")
parser.add_argument("--tables", nargs="+", metavar="NAME", help="by default, all in the index")
parser.add_argument("--all-rows", action="store_true", help="train on all other rows, rather than at most 12,000")
parser.add_argument("--effort", choices=("quick", "default", "best"), default="default")
parser.add_argument("--threads", type=int, default=os.cpu_count(), help="for every learner")
parser.add_argument("--clock", choices=("seconds", "processor_seconds"), default="seconds")
options = parser.parse_args()

with (options.folder / "index.csv").open(encoding="utf-8") as index:
    tasks = {entry["name"]: entry["task"] for entry in csv.DictReader(index)}
if unknown := set(options.tables or ()) - tasks.keys():
    parser.error(f"the index has no table {min(unknown)}")
for library in "OMP", "OPENBLAS", "MKL", "NUMBA":
    os.environ[f"{library}_NUM_THREADS"] = str(options.threads)


def run_all(name):
    """Return the figures of widekern and then of each peer."""
    path = (options.folder / f"{name}.csv.gz").resolve()
    job = path, tasks[name], ALL_ROWS if options.all_rows else 12_000, options.threads
    ours = peer(sys.executable, "table_widekern", options.effort, *job)
    return [ours, *(peer(options.python, "table_learners", own, *job) for own in options.peers)]


def coverage_text(ours):
    if "coverage" not in ours:
        return ""
    error = (0.95 * 0.05 / ours["test_rows"]) ** 0.5
    return f"{ours['coverage']:.1%} +- {error:.1%} ({ours['interval_seconds']:.1f} s)"


header("Table", "Rows", "Loss", "widekern", *options.peers, "Ratio", "Inside 95%", "Peak GB")
results, ratios = [], []
for name in options.tables or tasks:
    results.append(found := run_all(name))
    ours, reference = found[0], found[min(1, len(options.peers))]
    ratios.append([own["loss"] / reference["loss"] for own in found])
    cells = (f"{own['loss']:.4g} ({own[options.clock]:.1f} s)" for own in found)
    measure = "log loss" if tasks[name] == "classification" else "RMSE"
    row(name, f"{ours['rows']:,}", measure, *cells, f"{ratios[-1][0]:.3f}", coverage_text(ours), ours["gigabytes"])

blanks = "", "", ""
row("Geometric mean of the ratios", "", "", *(f"{mean:.3f}" for mean in gmean(ratios, axis=0)), *blanks)
row("Worst ratio", "", "", *(f"{max(own):.3f}" for own in zip(*ratios, strict=True)), *blanks)
totals = (sum(one[options.clock] for one in own) for own in zip(*results, strict=True))
row("Total time", "", "", *(f"{total:.1f} s" for total in totals), *blanks)
