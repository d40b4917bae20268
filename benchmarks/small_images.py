"""Test error of three kernels on the first 1,000 training and 1,000 test images of MNIST and of CIFAR-10."""

import argparse
import time
from pathlib import Path

from sklearn.pipeline import make_pipeline

import widekern as wk
from common import header, row
from widekern import kernels
from widekern.io.datasets import Dataset

COUNT = 1000
KERNELS = {"stochastic": kernels.Stochastic, "conv_stochastic": kernels.conv_stochastic, "myrtle5": kernels.myrtle5}
# ZCA's regularisation is the best of 0.1, 1, 10 and 10,000 for conv_stochastic on training images 1,000 to 2,999.
SCALERS = {"mnist": lambda: wk.InputScaler("unit"), "cifar10": lambda: wk.ZCA(regularization=10.0)}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--mnist", type=Path, help="a folder of IDX files")
parser.add_argument("--cifar10", type=Path, help="an .npz file with x_train, y_train, x_test and y_test")
arguments = parser.parse_args()

header("Data", "Kernel", "Ridge", "Test error", "Standard error", "Processor seconds")
for data, scaler in SCALERS.items():
    if (path := getattr(arguments, data)) is None:
        continue
    (X, y), (X_test, y_test) = (Dataset(path).split(part, need_targets=True) for part in ("train", "test"))
    for name, kernel in KERNELS.items():
        start = time.process_time()
        model = make_pipeline(scaler(), wk.KernelRidgeClassifier(kernel(), dtype="float32")).fit(X[:COUNT], y[:COUNT])
        error = 1 - model.score(X_test[:COUNT], y_test[:COUNT])
        spread = (error * (1 - error) / COUNT) ** 0.5
        row(data, name, model[-1].ridge_, f"{error:.1%}", f"{spread:.1%}", round(time.process_time() - start))
