"""Reproduce published MNIST results: Lee et al. (2018), and Garriga-Alonso et al. (2019)."""

import argparse
import time
from pathlib import Path

import numpy as np

import widekern as wk
from common import header, row
from widekern import kernels
from widekern.io.datasets import Dataset

# training images: (depth, weight variance, bias variance), published test error
LEE = {1000: ((20, 1.45, 0.28), 0.0721), 10_000: ((7, 0.61, 0.07), 0.0235), 50_000: ((1, 0.10, 0.48), 0.0125)}


def balanced(labels, count):
    """The first examples of each class, as equally many as the data allow."""
    rank = np.empty(len(labels), int)
    for label in np.unique(labels):
        rank[labels == label] = np.arange(np.sum(labels == label))
    return np.sort(np.argsort(rank, kind="stable")[:count])


def standardised(images):
    rows = images.reshape(len(images), -1).astype(np.float64)
    return (rows - rows.mean(axis=1, keepdims=True)) / rows.std(axis=1, keepdims=True)


def report(name, model, X, y, X_test, published):
    start = time.process_time()
    error = 1 - model.fit(X, y).score(X_test, y_test)
    distance = (error - published) / (published * (1 - published) / len(y_test)) ** 0.5
    seconds = round(time.process_time() - start)
    row(name, len(X), f"{error:.2%}", f"{published:.2%}", f"{distance:+.1f}", model.report_.residual, seconds)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="MNIST's four IDX files")
parser.add_argument("paper", choices=["lee", "garriga-alonso"])
parser.add_argument(
    "--cache", default="convnet-tiles", help="a folder for the ConvNet's 12 GB of tiles, to resume from"
)
arguments = parser.parse_args()
(images, labels), (test_images, y_test) = (
    Dataset(arguments.folder).split(p, need_targets=True) for p in ("train", "test")
)

header("Paper", "Images", "Test error", "Published", "Standard errors apart", "Residual", "Processor seconds")
if arguments.paper == "lee":
    for count, ((depth, weight, bias), published) in LEE.items():
        rows = balanced(labels, count)
        # The paper adds almost no noise, and these kernels are nearly constant: both call for float64.
        model = wk.KernelRidgeClassifier(kernels.NNGP(depth, "relu", weight, bias), ridge=1e-10, dtype="float64")
        report("Lee et al.", model, standardised(images[rows]), labels[rows], standardised(test_images), published)
else:
    X, y, X_test = images[5000:55_000] / np.float32(255), labels[5000:55_000], test_images / np.float32(255)
    # The paper adds no noise. This is the least ridge that float32's rounding allows for so many rows.
    model = wk.KernelRidgeClassifier(kernels.convnet(), ridge=5e-5, tol=1e-3, dtype="float32", cache=arguments.cache)
    report("Garriga-Alonso et al.", model, X, y, X_test, 0.0103)
