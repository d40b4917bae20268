"""What the commands say about a fitted model."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from widekern._errors import InputError
from widekern.cli import console
from widekern.io.model_file import load
from widekern.models.base import KernelModel
from widekern.models.scaling import InputScaler
from widekern.models.tables.model import TableModel


def steps(model: Any) -> list[Any]:
    return [step for _, step in model.steps] if isinstance(model, Pipeline) else [model]


def load_model(path: Path) -> Any:
    model = load(path)
    if not isinstance(steps(model)[-1], KernelModel | TableModel):
        raise InputError(f"{path} holds a {type(steps(model)[-1]).__name__}, not a fitted model")
    return model


def kernel_text(kernel: Any) -> str:
    with np.printoptions(precision=3):
        return re.sub(r"\d+\.\d{5,}", lambda number: f"{float(number[0]):.4g}", " ".join(str(kernel).split()))


def scaling_text(scalers: list[Any]) -> str:
    return ", ".join(s.method if isinstance(s, InputScaler) else type(s).__name__ for s in scalers) or "none"


def note_approximation(model: Any) -> None:
    """For output that has no report of its own."""
    learner = model.model_ if isinstance(model, TableModel) else steps(model)[-1]
    if "approximate" in learner.report_:
        console.say(f"Approximate in this model: {learner.report_.approximate}. 'widekern info' gives the errors.")


def describe(model: Any) -> dict[str, Any]:
    if isinstance(model, TableModel):
        summary = {"target": model.target} | describe(model.model_)
        del summary["scaling"], summary["input_shape"]
        inputs = [f"{column.name} ({'log ' * column.log}{column.kind})" for column in model.columns_]
        return summary | {"inputs": inputs, "n_dropped": model.n_dropped_}
    *scalers, learner = steps(model)
    summary = {
        "model": type(learner).__name__,
        "task": "classification" if is_classifier(learner) else "regression",
        "kernel": kernel_text(learner.kernel_),
        "scaling": scaling_text(scalers),
        "n_train": learner._n_train,
        "input_shape": list(learner.X_train_.shape[1:]),
    }
    if is_classifier(learner):
        summary["classes"] = learner.classes_.tolist()
    if hasattr(learner, "support_"):
        summary["n_support"] = len(learner.support_)
    if np.isfinite(getattr(learner, "C", np.inf)):
        summary["C"] = learner.C
    for name in "ridge", "noise_variance", "log_marginal_likelihood", "mistakes", "mistake_bound":
        if np.all(np.isfinite(getattr(learner, f"{name}_", np.inf))):
            summary[name] = np.asarray(getattr(learner, f"{name}_")).tolist()
    return summary | {"report": dict(learner.report_)}
