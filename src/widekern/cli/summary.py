"""What the commands say about a fitted model."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from widekern._errors import InputError, MemoryLimitError
from widekern.cli import console
from widekern.cli.flags import with_flags
from widekern.io.model_file import load
from widekern.models.base import KernelModel, example_shape, n_training_rows
from widekern.models.choice import is_committee
from widekern.models.gp.base import GaussianProcess
from widekern.models.gp.inference.selection import STATE_SPACE
from widekern.models.images.base import ImageModel
from widekern.models.scaling import InputScaler
from widekern.models.tables import describe_table
from widekern.models.tables.model import TableModel

_FITTED_NUMBERS = ("ridge", "noise_variance", "log_marginal_likelihood", "mistakes", "mistake_bound")
_MOST_ERRORS, _MOST_ROWS_FOR_ERRORS, _MOST_FILTERED_ROWS_FOR_ERRORS = 16, 2500, 200_000
_MOST_INPUTS_WEIGHED = 100  # beyond these, importances are left to `widekern explain`


def steps(model: Any) -> list[Any]:
    """Return a pipeline's estimators, or a list of the model alone. The last one is the learner."""
    return [step for _, step in model.steps] if isinstance(model, Pipeline) else [model]


def load_model(path: Path) -> Any:
    """Load a file that must hold a fitted model, rather than a kernel or a scaler."""
    model = load(path)
    if is_committee(steps(model)[-1]):
        raise InputError(f"{path} holds a committee without the names of its columns; save a TableModel instead")
    if not isinstance(steps(model)[-1], KernelModel | TableModel | ImageModel):
        raise InputError(f"{path} holds a {type(steps(model)[-1]).__name__}, not a fitted model")
    return model


def kernel_text(kernel: Any) -> str:
    """Return the kernel's description on one line, with its numbers shortened."""
    with np.printoptions(precision=3):
        return re.sub(r"\d+\.\d{5,}", lambda number: f"{float(number[0]):.4g}", " ".join(str(kernel).split()))


def scaling_text(scalers: list[Any]) -> str:
    """Return the names of the scalers that come before a learner."""
    names = [scaler.method_ if isinstance(scaler, InputScaler) else type(scaler).__name__ for scaler in scalers]
    return ", ".join(names) or "none"


def note_approximation(model: Any) -> None:
    """Say what is approximate in a model, for a command whose output has no report."""
    learner = model.model_ if isinstance(model, TableModel) else steps(model)[-1]
    if "approximate" in learner.report_:
        console.say(f"Approximate in this model: {learner.report_.approximate}. 'widekern info' says how.")


def describe(model: Any) -> dict[str, Any]:
    """Return the summary that `fit` and `info` print."""
    if isinstance(steps(model)[-1], ImageModel):
        return _describe_image_model(steps(model)[-1])
    if isinstance(model, TableModel):
        return _describe_table_model(model)
    return _describe_learner(model) | _hyperparameters(steps(model)[-1], steps(model)[-1])


def _describe_image_model(model: ImageModel) -> dict[str, Any]:
    summary = {
        "model": type(model).__name__,
        "task": "classification" if is_classifier(model) else "regression",
        "effort": model.effort,
        "n_train": model.n_images_,
        "input_shape": list(model.image_shape_),
    }
    classes = {"classes": model.classes_.tolist()} if is_classifier(model) else {}
    return summary | classes | {"report": dict(model.report_)}


def _describe_table_model(model: TableModel) -> dict[str, Any]:
    table = describe_table(model)
    for sentence in table.keys() & {"task_reason", "model_reason", "dropped"}:
        table[sentence] = with_flags(table[sentence])
    if is_committee(model.model_):
        found = {"importances": model.importances()} if len(model.columns_) <= _MOST_INPUTS_WEIGHED else {}
        return {"target": model.target} | _describe_committee(model.model_) | table | found
    learner = _describe_learner(model.model_)
    del learner["scaling"], learner["input_shape"]
    if isinstance(model.kernel, str):
        learner["kernel"] = " ".join(str(model.kernel).split())
    return {"target": model.target} | learner | table | _hyperparameters(model, model.model_)


def _describe_committee(committee: Any) -> dict[str, Any]:
    summary = {
        "model": type(committee).__name__,
        "task": "classification" if is_classifier(committee) else "regression",
        "kernel": f"a committee of {', '.join(committee.weights_)}",
        "effort": committee.effort,
        "n_train": len(committee.X_train_),
    }
    classes = {"classes": committee.classes_.tolist()} if is_classifier(committee) else {}
    weights = {name: float(weight) for name, weight in committee.weights_.items()}
    return summary | classes | {"weights": weights, "report": dict(committee.report_)}


def _hyperparameters(model: Any, learner: Any) -> dict[str, Any]:
    """Return a Gaussian process's likelihood and hyperparameters, with their errors where those take little time."""
    if not isinstance(learner, GaussianProcess):
        return {}
    summary = model.summary(errors=False)
    most_rows = _MOST_FILTERED_ROWS_FOR_ERRORS if learner.report_.solver == STATE_SPACE else _MOST_ROWS_FOR_ERRORS
    is_small = learner.report_.get("search_rows", n_training_rows(learner)) <= most_rows
    n_hyperparameters = sum(not name.startswith("mean.") for name in summary.parameters)
    if is_small and n_hyperparameters <= _MOST_ERRORS and learner.X_train_.ndim == 2:
        with contextlib.suppress(MemoryLimitError):  # the model may have been fitted on a larger machine
            summary = model.summary()
    likelihood = {} if is_classifier(learner) else {"likelihood": summary.likelihood}
    return likelihood | {"hyperparameters": summary.parameters}


def _describe_learner(model: Any) -> dict[str, Any]:
    *scalers, learner = steps(model)
    summary = {
        "model": type(learner).__name__,
        "task": "classification" if is_classifier(learner) else "regression",
        "kernel": kernel_text(learner.kernel_),
        "scaling": scaling_text(scalers),
        "n_train": n_training_rows(learner),
        "input_shape": list(example_shape(learner)),
    }
    if is_classifier(learner):
        summary["classes"] = learner.classes_.tolist()
    if hasattr(learner, "support_"):
        summary["n_support"] = len(learner.support_)
    if np.isfinite(getattr(learner, "C", np.inf)):
        summary["C"] = learner.C
    for name in _FITTED_NUMBERS:
        value = np.asarray(getattr(learner, f"{name}_", np.inf))
        if np.isfinite(value).all():
            summary[name] = value.tolist()
    return summary | {"report": dict(learner.report_)}
