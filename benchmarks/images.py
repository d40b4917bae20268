"""The whole command `widekern fit IMAGES`, beside a small CNN that is trained for the same time.

Times are also given in units of F, one 60,000 x 60,000 x 784 float32 product.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from common import header, peak_gigabytes, peer, product_time, row
from widekern.io.datasets import Dataset

parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to widekern fit.")
parser.add_argument("data", type=Path, help="training and test images, in any form that widekern fit reads")
parser.add_argument("--images", nargs="+", default=["1000", "all"], help="numbers of random training images, or all")
parser.add_argument("--torch", metavar="PYTHON", help="an interpreter that has PyTorch")
arguments, options = parser.parse_known_args()


def timed_fit(data):
    """Return the command's summary, its seconds, and the most memory that any command has taken so far."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "widekern", "fit", data, "--json", *options]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return result, time.perf_counter() - start, peak_gigabytes(resource.RUSAGE_CHILDREN)


def write_subset(path, count):
    """Write `count` random training images and all test images, with a channel axis and numbered classes."""
    dataset = Dataset(arguments.data)
    (X, y), (X_test, y_test) = (dataset.split(part, need_targets=True) for part in ("train", "test"))
    rows, classes = np.random.default_rng(0).permutation(len(X))[:count], np.unique(y)
    X, X_test = (images.reshape(*images.shape[:3], -1) for images in (X[rows], X_test))
    np.savez(path, x_train=X, y_train=classes.searchsorted(y[rows]), x_test=X_test, y_test=classes.searchsorted(y_test))


floor = product_time(np.random.default_rng(0).random((60_000, 784), np.float32))
print(f"F = {floor:.1f} s\n")
header("Images", "Method", "Test error", "Seconds", "Time in F", "Peak GB", "Notes")
with tempfile.TemporaryDirectory() as folder:
    for count in arguments.images:
        subset = Path(folder) / "subset.npz"
        write_subset(subset, None if count == "all" else int(count))
        result, seconds, gigabytes = timed_fit(arguments.data if count == "all" else subset)
        report, images = result["report"], f"{result['n_train']:,}"
        notes = f"{report['architecture']}, mirroring {report['mirroring']:g}, leave-one-out {report['loo_error']:.2%}"
        method, error = f"widekern, {result['effort']}", f"{result['test_error']:.2%}"
        row(images, method, error, round(seconds), seconds / floor, gigabytes, notes)
        if arguments.torch:
            cnn = peer(arguments.torch, "torch_cnn", subset, seconds, int(report["mirroring"] > 0))
            row(
                images, "CNN", f"{cnn['error']:.2%}", round(seconds), seconds / floor, "", f"{cnn['epochs']:.0f} epochs"
            )
