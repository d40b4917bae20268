"""What the commands say about a fitted model."""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from widekern._errors import InputError
from widekern.io.model_file import load
from widekern.models.base import KernelModel
from widekern.models.scaling import InputScaler


def steps(model: Any) -> list[Any]:
    return [step for _, step in model.steps] if isinstance(model, Pipeline) else [model]


def load_model(path: Path) -> Any:
    model = load(path)
    if not isinstance(steps(model)[-1], KernelModel):
        raise InputError(f"{path} holds a {type(steps(model)[-1]).__name__}, not a fitted model")
    return model


def describe(model: Any) -> dict[str, Any]:
    *scalers, learner = steps(model)
    summary = {
        "model": type(learner).__name__,
        "task": "classification" if is_classifier(learner) else "regression",
        "kernel": " ".join(str(learner.kernel_).split()),
        "scaling": ", ".join(s.method if isinstance(s, InputScaler) else type(s).__name__ for s in scalers) or "none",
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
