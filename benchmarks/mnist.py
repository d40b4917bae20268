"""The whole command `widekern fit MNIST --kernel stochastic`, beside one n x n x 784 float32 product."""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from common import header, peak_gigabytes, product_time, row
from widekern.io.datasets import Dataset

parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to widekern fit.")
parser.add_argument("folder", type=Path, help="MNIST's four IDX files")
parser.add_argument("--svc", action="store_true", help="also run scikit-learn's SVC(C=10), which takes minutes")
arguments, options = parser.parse_known_args()

start = time.perf_counter()
command = [sys.executable, "-m", "widekern", "fit", arguments.folder, "--kernel", "stochastic", "--json", *options]
result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
seconds = time.perf_counter() - start
gigabytes = peak_gigabytes(resource.RUSAGE_CHILDREN)

(X, y), (X_test, y_test) = (Dataset(arguments.folder).split(part, need_targets=True) for part in ("train", "test"))
X, X_test = (images.reshape(len(images), -1) / np.float32(255) for images in (X, X_test))
floor = product_time(X)

header("Method", "Seconds", "Ratio to the product", "Test error", "Residual", "Iterations", "Peak GB")
row("One product", floor, 1.0, "", "", "", "")
report = result["report"]
row(
    "widekern",
    seconds,
    seconds / floor,
    f"{result['test_error']:.2%}",
    report["residual"],
    report["iterations"],
    gigabytes,
)
if arguments.svc:
    from sklearn.svm import SVC

    start = time.perf_counter()
    error = 1 - SVC(C=10).fit(X, y).score(X_test, y_test)
    seconds = time.perf_counter() - start
    row("`SVC(C=10)`", seconds, seconds / floor, f"{error:.2%}", "", "", "")
