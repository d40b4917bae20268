"""`widekern predict`."""

import math
from pathlib import Path

from widekern._atomic import check_writable
from widekern._errors import InputError
from widekern._types import Array
from widekern.cli.summary import load_model, steps
from widekern.io.datasets import Dataset
from widekern.io.predictions import write_predictions
from widekern.models.gp.regressor import GPRegressor


def check_not_input(out: Path, *inputs: Path | None) -> None:
    if out.exists() and any(path is not None and path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"--out {out.name} would overwrite one of the command's inputs")


def in_shape(X: Array, shape: tuple[int, ...]) -> Array:
    """The examples in the shape of the training examples, if they are those flattened, or the reverse."""
    found = X.shape[1:]
    alike = 1 in (len(found), len(shape)) or [n for n in found if n > 1] == [n for n in shape if n > 1]
    if not alike or math.prod(found) != math.prod(shape):
        raise InputError(f"the training examples have shape {shape}, but these have shape {found}")
    return X.reshape(len(X), *shape)


def run_predict(path: Path, data: Path, out: Path | None, memory_limit: str | None) -> None:
    if out is not None:
        check_not_input(check_writable(out), path, data)
    model = load_model(path)
    learner = steps(model)[-1].set_params(memory_limit=memory_limit)
    shape = (learner.n_features_in_,) if learner._precomputed else learner.X_train_.shape[1:]
    X = in_shape(Dataset(data).held_out(need_targets=False).X, shape)
    if isinstance(learner, GPRegressor) and not learner._precomputed:
        mean, std = model.predict(X, return_std=True, include_noise=True)
        columns = _columns("prediction", mean) | _columns("std", std)
    elif hasattr(model, "predict_proba"):
        probabilities = model.predict_proba(X)
        columns = {"prediction": learner.classes_[probabilities.argmax(axis=1)]}
        columns |= {
            f"probability_{name}": column for name, column in zip(learner.classes_, probabilities.T, strict=True)
        }
    else:
        columns = _columns("prediction", model.predict(X))
    write_predictions(columns, out)


def _columns(name: str, values: Array) -> dict[str, Array]:
    if values.ndim == 1:
        return {name: values}
    return {f"{name}_{k}": column for k, column in enumerate(values.reshape(len(values), -1).T, start=1)}
