"""What the commands do with arrays, from .npz files, IDX files or image files."""

from __future__ import annotations

import math
import time
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from widekern._errors import InputError
from widekern._types import Array
from widekern.analysis.scoring import rmse
from widekern.cli import console, outputs, resources
from widekern.cli.array_extras import extra_columns, output_columns
from widekern.cli.estimate import announce_cost
from widekern.cli.flags import flag_of
from widekern.cli.kernel_spec import FORMULA_NEEDS_FIT, make_kernel, read_spec, spec_text
from widekern.cli.options import FitOptions, Request, TableOptions
from widekern.cli.summary import describe, scaling_text, steps
from widekern.io.datasets import Dataset, Split
from widekern.io.predictions import class_columns
from widekern.kernels import Kernel
from widekern.models import choice
from widekern.models.base import example_shape, is_precomputed
from widekern.models.choice import formulas
from widekern.models.gp.regressor import GPRegressor
from widekern.models.images.base import ImageModel


def check_no_table_options(options: TableOptions) -> None:
    """Refuse a flag that would have no effect on arrays."""
    for name, value in options._asdict().items():
        default = TableOptions._field_defaults[name]
        if value != default and value != []:
            flag = "--no-header" if name == "header" and not value else flag_of(name)
            users = "tables and the image model" if name in ("plot", "seed") else "tables"
            raise InputError(f"{flag} is for {users}, not for arrays")


def in_shape(X: Array, shape: tuple[int, ...]) -> Array:
    """Return the examples in the shape of the training examples, if they are those flattened, or the reverse."""
    found = X.shape[1:]
    is_alike = 1 in (len(found), len(shape)) or [n for n in found if n > 1] == [n for n in shape if n > 1]
    if not is_alike or math.prod(found) != math.prod(shape):
        raise InputError(f"the training examples have shape {shape}, but these have shape {found}")
    return X.reshape(len(X), *shape)


def _process_settings(options: FitOptions) -> dict[str, Any]:
    """Return the parameters of a Gaussian process that `--likelihood` and `--mean` give."""
    return choice.regression_settings(options.likelihood, options.mean, log_target=False)


def _formula(options: FitOptions) -> str | None:
    return spec_text(options.kernel) if options.kernel and read_spec(options.kernel) is None else None


def _recipe(X: Array, y: Array | None, options: FitOptions) -> choice.Recipe:
    """Choose the kernel and the scaling. `fit` and `gram` both do so here, so that they can share a cache."""
    kind = choice.kind_of(X, y, choice.task_for(options.task, _process_settings(options)))
    if formula := _formula(options):
        keeps_units = options.scale == "auto" and not kind.images and not formulas.needs_centring(formula)
        return choice.array_recipe(X, kind, scale="none" if keeps_units else options.scale)._replace(kernel=None)
    name, parameters = (options.kernel and read_spec(options.kernel)) or (None, {})
    kernel = make_kernel(name, parameters, bias=kind.wants_bias) if name else None
    # A fitted mean's coefficients are then those of the inputs themselves.
    keeps_units = options.scale == "auto" and options.mean is not None and kernel is None
    return choice.array_recipe(X, kind, kernel, scale="none" if keeps_units else options.scale, kernel_name=name)


def _unfitted_model(X: Array, y: Array, recipe: choice.Recipe, options: FitOptions, place: dict[str, Any]) -> Any:
    """Return the pipeline that the flags describe. Those that only a Gaussian process has select one."""
    settings, formula = _process_settings(options), _formula(options)
    model = choice.model_for(options.model, settings, has_formula=formula is not None)
    if formula is not None:
        rows = X if recipe.scaler is None else clone(recipe.scaler).fit_transform(X)
        inputs = [formulas.Input(str(k + 1), "number", range(k, k + 1)) for k in range(X[0].size)]
        variance = formulas.variance_of(y, settings, classify=recipe.classify)
        settings |= formulas.formula_settings(formula, inputs, np.asarray(rows, np.float64), variance)
    return choice.array_model(X, recipe, model=model, settings=options.learner_settings() | settings | place)


def gram_inputs(request: Request, *, with_test: bool) -> tuple[Kernel, list[Array], str]:
    """Return the kernel, the training and perhaps the test examples as `fit` scales them, and the scaling's name."""
    check_no_table_options(request.table)
    if _formula(request.options):
        raise InputError(FORMULA_NEEDS_FIT)
    dataset = Dataset(request.data)
    X, y = dataset.split("train", need_targets=False)
    examples = [X]
    if with_test:
        examples.append(in_shape(dataset.split("test", need_targets=False).X, X.shape[1:]))
    recipe = _recipe(X, y, request.options)
    assert recipe.kernel is not None
    if recipe.scaler is None:
        return recipe.kernel, examples, scaling_text([])
    recipe.scaler.fit(X)
    return recipe.kernel, [recipe.scaler.transform(rows) for rows in examples], scaling_text([recipe.scaler])


def read_splits(request: Request) -> tuple[Split, Split | None]:
    """Return the training examples, and the test examples of `--test` or else of the same data set."""
    dataset = Dataset(request.data)
    train = dataset.split("train", need_targets=True)
    if request.test is not None:
        return train, Dataset(request.test, train.X.shape[1:]).held_out(need_targets=True)
    return train, dataset.split("test", need_targets=False) if dataset.has("test") else None


def like_training(test: Split, X: Array, y: Array, *, classify: bool) -> Split:
    """Return the test examples in the shape of the training examples, and refuse targets of another kind."""
    reshaped = in_shape(test.X, X.shape[1:])
    if test.y is not None and (test.y.shape[1:] != y.shape[1:] or (test.y.dtype.kind == "U") != (y.dtype.kind == "U")):
        raise InputError("the test targets differ from the training targets in their kind or their number per example")
    if classify and test.y is not None and not choice.are_whole(test.y):
        raise InputError("the training targets look like classes, but the test targets are fractions; see --task")
    return Split(reshaped, test.y)


def fit_arrays(train: Split, test: Split | None, request: Request, place: dict[str, Any]) -> dict[str, Any]:
    """Fit, save and score a model, and return its summary. `place` is from `resources.place`."""
    X, y = train
    assert y is not None
    options = request.options
    check_no_table_options(request.table)
    recipe = _recipe(X, y, options)
    test = None if test is None else like_training(test, X, y, classify=recipe.classify)
    model = _unfitted_model(X, y, recipe, options, place)
    scaled_bytes = X.size * (4 if X.dtype in (np.uint8, np.float32) else 8)
    steps(model)[-1].set_params(memory_limit=resources.room(request.resources.memory_limit, scaled_bytes))
    announce_cost(recipe.kernel, X, 0 if test is None else len(test.X), options.dtype)
    result = fit_and_save(model, X, y, request.out)
    if test is None or test.y is None:
        return result
    with console.interruptible():
        return result | scores_of(model, model.predict(test.X), test.y)


def fit_and_save(model: Any, X: Array, y: Array, out: Path | None) -> dict[str, Any]:
    """Fit a model and save it if a file is named. Return its summary, with the time that the fit took."""
    start = time.perf_counter()
    with console.interruptible():
        model.fit(X, y)
    result = describe(model) | {"fit_seconds": time.perf_counter() - start}
    outputs.save_model(model, out)
    return result


def scores_of(model: Any, predicted: Array, y: Array) -> dict[str, Any]:
    """Return the error of a model's predictions for test examples, under the names that the summary gives it."""
    if is_classifier(model):
        return {"n_test": len(y), "test_error": float(np.mean(predicted != y))}
    return {"n_test": len(y), "test_rmse": rmse(predicted - y)}


def predict_arrays(model: Any, request: Request) -> dict[str, Array]:
    """Return the output's columns, for the test examples or else the only examples that there are."""
    check_no_table_options(request.table._replace(seed=0))
    learner = steps(model)[-1]
    shape = learner.image_shape_ if isinstance(learner, ImageModel) else example_shape(learner)
    X, names = Dataset(request.data, shape).to_predict()
    takes_any_size = isinstance(learner, ImageModel) and X.ndim > 2
    with console.interruptible():
        X = X if takes_any_size else in_shape(X, shape)
        columns = _predictions(model, X) | extra_columns(model, X, request)
    return columns if names is None else {"file": np.array(names)} | columns


def _predictions(model: Any, X: Array) -> dict[str, Array]:
    learner = steps(model)[-1]
    if is_classifier(learner):
        return class_columns(model, X)
    if isinstance(learner, GPRegressor) and not is_precomputed(learner):
        mean, std = model.predict(X, return_std=True, include_noise=True)
        return output_columns("prediction", mean) | output_columns("std", std)
    return output_columns("prediction", model.predict(X))
