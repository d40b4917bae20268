"""`widekern fit` and `widekern demo`."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline

from widekern import kernels
from widekern._atomic import check_writable
from widekern._errors import InputError
from widekern._types import Array
from widekern.analysis.scoring import rmse
from widekern.cli import console, resources
from widekern.cli.options import FitOptions, ResourceOptions, TableOptions
from widekern.cli.predict import check_no_table_options, check_not_input, in_shape
from widekern.cli.recipe import recipe
from widekern.cli.summary import describe
from widekern.cli.tables import check_picture, fit_table
from widekern.io.datasets import Dataset, Split
from widekern.io.model_file import save
from widekern.io.tables import is_table
from widekern.kernels.base import as_rows
from widekern.models.tables import choice
from widekern.models.tables.targets import are_whole


def _build(X: Array, y: Array, options: FitOptions, place: dict[str, Any]) -> Pipeline:
    kernel, scaler, classify = recipe(X, y, options)
    settings, model = options.learner_settings() | place, "ridge" if options.model == "auto" else options.model
    if model == "logistic" and "C" not in settings:
        rows = X[:: max(len(X) // 200, 1)]
        settings["C"] = choice.relative_c(kernel, as_rows("X", clone(scaler).fit_transform(rows) if scaler else rows))
    kernel = kernels.Constant() * kernel if model == "gp" and kernel is not None else kernel
    learner = "model", choice.learner(model, kernel, settings, classify=classify)
    return Pipeline([learner] if scaler is None else [("scale", scaler), learner])


def _fit_and_score(
    train: Split, test: Split | None, out: Path | None, options: FitOptions, limit: str | None, place: dict[str, Any]
) -> dict[str, Any]:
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
    model = _build(X, y, options, place)
    scaled = X.size * (4 if X.dtype in (np.uint8, np.float32) else 8)
    model.set_params(model__memory_limit=resources.room(limit, scaled))
    if is_classifier(model) and test is not None and test.y is not None and not are_whole(test.y):
        raise InputError("the training targets look like classes, but the test targets are fractions; see --task")
    start = time.perf_counter()
    with console.interruptible():
        model.fit(X, y)
    result = describe(model) | {"fit_seconds": time.perf_counter() - start}
    if out is not None:
        save(model, out)
        console.say(f"Saved the model to {out}")
    if test is not None and test.y is not None:
        with console.interruptible():
            predicted = model.predict(test.X)
        result["n_test"] = len(predicted)
        if is_classifier(model):
            result["test_error"] = float(np.mean(predicted != test.y))
        else:
            result["test_rmse"] = rmse(predicted - test.y)
    return result


def check_outputs(out: Path | None, plot: Path | None, *inputs: Path | None) -> None:
    """Refuse now what could only fail, or do harm, after the work."""
    for path in filter(None, (out, plot)):
        check_not_input(check_writable(path), *inputs)
    if plot is not None:
        check_picture(plot)
        if out is not None and out.resolve() == plot.resolve():
            raise InputError("--out and --plot name the same file")


def run_fit(
    data: Path, test: Path | None, out: Path | None, options: FitOptions, columns: TableOptions, where: ResourceOptions
) -> dict[str, Any]:
    check_outputs(out, columns.plot, data, test)
    if options.n_landmarks is not None:
        if options.solver not in ("auto", "low-rank"):
            raise InputError(f"--n-landmarks is for --solver low-rank, not {options.solver}")
        options = options._replace(solver="low-rank")
    with resources.place(where) as place:
        if is_table(data):
            return fit_table(data, test, out, options, columns, where.memory_limit, place)
        check_no_table_options(columns)
        dataset = Dataset(data)
        train = dataset.split("train", need_targets=True)
        if test is not None:
            held_out: Split | None = Dataset(test).held_out(need_targets=True)
        else:
            held_out = dataset.split("test", need_targets=False) if dataset.has("test") else None
        return _fit_and_score(train, held_out, out, options, where.memory_limit, place)


def run_demo() -> dict[str, Any]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    held_out = np.random.default_rng(0).permutation(len(digits.target)) % 4 == 0
    console.say("Classifying scikit-learn's 8 x 8 handwritten digits with an infinitely wide two-layer network.")
    train, test = (Split(digits.images[rows], digits.target[rows]) for rows in (~held_out, held_out))
    return _fit_and_score(train, test, None, FitOptions(kernel="stochastic"), None, {})
