"""`widekern fit` and `widekern demo`."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from widekern import kernels
from widekern._atomic import check_writable
from widekern._errors import InputError
from widekern._types import Array
from widekern.cli import console
from widekern.cli.kernel_spec import make_kernel, read_spec
from widekern.cli.options import FitOptions
from widekern.cli.predict import check_not_input, in_shape
from widekern.cli.summary import describe
from widekern.io.datasets import Dataset, Split
from widekern.io.model_file import save
from widekern.models.ridge import KernelRidgeClassifier, KernelRidgeRegressor
from widekern.models.scaling import ZCA, InputScaler, looks_like_images

_FEW_CLASSES = 20
_ZCA_IMAGES = 10_000  # with fewer, the covariance is noisy and gets more regularisation
_EXAMPLES_PER_CLASS = 10


def _is_classification(y: Array, task: str, *, images: bool) -> bool:
    """Text is labels. So are whole numbers, if they are few, or if they name well-filled classes of images."""
    text = y.dtype.kind == "U"
    labels = y.ndim == 1 and (text or bool(np.all(y == np.floor(y.astype(float)))))
    if task == "classification" and not labels:
        raise InputError("classification needs one label per example: text or a whole number")
    if text and (task == "regression" or not labels):
        raise InputError("the targets are text, so they must be one class label per example")
    if task != "auto" or not labels:
        return task == "classification"
    count = len(np.unique(y))
    return (
        text
        or count <= 2
        or count <= min(_FEW_CLASSES, len(y) / 2)
        or (images and count * _EXAMPLES_PER_CLASS <= len(y))
    )


def _scaler(
    scale: str, name: str | None, kernel: kernels.Kernel | None, X: Array, *, images: bool, classify: bool
) -> Any:
    if scale == "auto":
        usual = "unit" if images and classify else "global" if images or name == "brownian" else "standard"
        scale = "max" if name == "convnet" else usual
    if scale == "zca":
        return ZCA(max(1.0, _ZCA_IMAGES / len(X)))
    averaging = isinstance(kernel, kernels.NNGP | kernels.NTK | kernels.Network)  # these start from x.y / d
    return InputScaler(scale, X[0].size ** 0.5 if averaging and scale != "max" else 1.0)


def _build(X: Array, y: Array, options: FitOptions) -> Pipeline:
    images = looks_like_images(X)
    classify = _is_classification(y, options.task, images=images)
    spec = options.kernel or ("stochastic" if images else None)
    name, parameters = read_spec(spec) if spec else (None, {})
    kernel = make_kernel(name, parameters, bias=not (images and classify)) if name else None
    settings: dict[str, Any] = {
        "kernel": kernel,
        "ridge": "auto" if options.ridge is None else options.ridge,
        "solver": options.solver,
        "tol": "auto" if options.tol is None else options.tol,
        "memory_limit": options.memory_limit,
        "dtype": options.dtype,
        "max_iter": options.max_iter,
    }
    learner = KernelRidgeClassifier(**settings) if classify else KernelRidgeRegressor(**settings, center_y=True)
    if options.scale == "none":
        return Pipeline([("model", learner)])
    scaler = _scaler(options.scale, name, kernel, X, images=images, classify=classify)
    return Pipeline([("scale", scaler), ("model", learner)])


def _fit_and_score(train: Split, test: Split | None, out: Path | None, options: FitOptions) -> dict[str, Any]:
    X, y = train
    assert y is not None
    if test is not None:
        test = Split(in_shape(test.X, X.shape[1:]), test.y)
        if test.y is not None and (
            test.y.shape[1:] != y.shape[1:] or (test.y.dtype.kind == "U") != (y.dtype.kind == "U")
        ):
            raise InputError(
                "the test targets differ from the training targets in their kind or their number per example"
            )
    model = _build(X, y, options)
    start = time.perf_counter()
    model.fit(X, y)
    result = describe(model) | {"fit_seconds": time.perf_counter() - start}
    if out is not None:
        save(model, out)
        console.say(f"Saved the model to {out}")
    if test is not None and test.y is not None:
        predicted = model.predict(test.X)
        result["n_test"] = len(predicted)
        if is_classifier(model):
            result["test_error"] = float(np.mean(predicted != test.y))
        else:
            result["test_rmse"] = float(np.sqrt(np.mean((predicted - test.y) ** 2)))
    return result


def run_fit(data: Path, test: Path | None, out: Path | None, options: FitOptions) -> dict[str, Any]:
    if out is not None:
        check_not_input(check_writable(out), data, test)
    dataset = Dataset(data)
    train = dataset.split("train", need_targets=True)
    if test is not None:
        return _fit_and_score(train, Dataset(test).held_out(need_targets=True), out, options)
    return _fit_and_score(
        train, dataset.split("test", need_targets=False) if dataset.has("test") else None, out, options
    )


def run_demo() -> dict[str, Any]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    held_out = np.random.default_rng(0).permutation(len(digits.target)) % 4 == 0
    console.say("Classifying scikit-learn's 8 x 8 handwritten digits with an infinitely wide two-layer network.")
    train, test = (Split(digits.images[rows], digits.target[rows]) for rows in (~held_out, held_out))
    return _fit_and_score(train, test, None, FitOptions(kernel="stochastic"))
