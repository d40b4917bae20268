"""`widekern fit` and `widekern demo`."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from scipy.linalg import norm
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
from widekern.kernels.base import as_rows, mean_diagonal
from widekern.models.logistic import KernelLogisticClassifier
from widekern.models.passive_aggressive import PassiveAggressiveClassifier
from widekern.models.ridge import KernelRidgeClassifier, KernelRidgeRegressor
from widekern.models.scaling import ZCA, InputScaler, looks_like_images

_CLASSIFIERS = {
    "ridge": KernelRidgeClassifier,
    "logistic": KernelLogisticClassifier,
    "passive-aggressive": PassiveAggressiveClassifier,
}
_RELATIVE_C = 1000.0
_FEW_CLASSES = 20
_ZCA_IMAGES = 10_000  # with fewer, the covariance is noisy and gets more regularisation
_EXAMPLES_PER_CLASS = 10


def _are_whole(y: Array) -> bool:
    return y.dtype.kind != "f" or bool(np.all((y == np.floor(y)) & (np.abs(y) < 2**53)))


def _is_classification(y: Array, task: str, *, images: bool) -> bool:
    """Text is labels. So are whole numbers, if they are few, or if they name well-filled classes of images."""
    text = y.dtype.kind == "U"
    labels = y.ndim == 1 and (text or _are_whole(y))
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
    learner = _learner(kernel, options, classify=classify)
    if options.scale == "none":
        return Pipeline([("model", learner)])
    scaler = _scaler(options.scale, name, kernel, X, images=images, classify=classify)
    return Pipeline([("scale", scaler), ("model", learner)])


def _learner(kernel: kernels.Kernel | None, options: FitOptions, *, classify: bool) -> Any:
    if not classify and options.model != "ridge":
        raise InputError(f"--model {options.model} classifies, but these targets are for regression; see --task")
    learner = _CLASSIFIERS[options.model](kernel) if classify else KernelRidgeRegressor(kernel, center_y=True)
    names = "ridge", "C", "solver", "tol", "max_iter", "dtype", "memory_limit"
    given = {name: value for name in names if (value := getattr(options, name)) not in (None, "auto")}
    if unused := sorted(given.keys() - learner.get_params().keys()):
        raise InputError(f"--{unused[0]} does not apply to --model {options.model}")
    return learner.set_params(**given)


def _choose_c(model: Pipeline, X: Array) -> None:
    """C means nothing without the kernel's size, so the default is relative to that."""
    size = 1.0
    if model[-1].kernel is not None:
        sample = X[:: max(len(X) // 200, 1)]
        size = mean_diagonal(
            model[-1].kernel, as_rows("X", model[:-1].fit_transform(sample) if len(model) > 1 else sample)
        )
    model[-1].set_params(C=_RELATIVE_C / size)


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
    if is_classifier(model) and test is not None and test.y is not None and not _are_whole(test.y):
        raise InputError("the training targets look like classes, but the test targets are fractions; see --task")
    if options.model == "logistic" and options.C is None:
        _choose_c(model, X)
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
            result["test_rmse"] = float(norm((predicted - test.y).ravel()) / predicted.size**0.5)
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
