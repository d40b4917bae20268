"""`widekern predict`."""

import math
from pathlib import Path
from typing import Any

from sklearn.base import is_classifier

from widekern._atomic import check_writable
from widekern._errors import InputError
from widekern._types import Array
from widekern.cli import console, resources
from widekern.cli.options import ResourceOptions, TableOptions
from widekern.cli.summary import load_model, note_approximation, steps
from widekern.cli.tables import predict_table
from widekern.io.datasets import Dataset
from widekern.io.predictions import class_columns, write_predictions
from widekern.io.tables import is_table
from widekern.models.gp.regressor import GPRegressor
from widekern.models.tables.model import TableModel


def check_not_input(out: Path, *inputs: Path | None) -> None:
    if out.exists() and any(path is not None and path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"{out.name} would overwrite one of the command's inputs")


def in_shape(X: Array, shape: tuple[int, ...]) -> Array:
    """The examples in the shape of the training examples, if they are those flattened, or the reverse."""
    found = X.shape[1:]
    alike = 1 in (len(found), len(shape)) or [n for n in found if n > 1] == [n for n in shape if n > 1]
    if not alike or math.prod(found) != math.prod(shape):
        raise InputError(f"the training examples have shape {shape}, but these have shape {found}")
    return X.reshape(len(X), *shape)


def check_no_table_options(options: TableOptions) -> None:
    for name, value in options._asdict().items():
        if (value or None) != (TableOptions._field_defaults[name] or None):
            raise InputError(f"--{name.replace('_', '-')} is for tables, not for arrays")


def run_predict(
    path: Path, data: Path, out: Path | None, keep: list[str], options: TableOptions, where: ResourceOptions
) -> None:
    if out is not None:
        check_not_input(check_writable(out), path, data)
    model = load_model(path)
    with resources.place(where) as place:
        steps(model)[-1].set_params(memory_limit=resources.room(where.memory_limit), **place)
        _predict(model, data, out, keep, options)
    note_approximation(model)


def _predict(model: Any, data: Path, out: Path | None, keep: list[str], options: TableOptions) -> None:
    learner = steps(model)[-1]
    if isinstance(model, TableModel) != is_table(data):
        wanted = "a table" if isinstance(model, TableModel) else "an .npz file or a folder of IDX files"
        raise InputError(f"this model needs {wanted}, like the data that it was fitted on")
    if isinstance(model, TableModel):
        write_predictions(predict_table(model, data, keep, options), out)
        return
    check_no_table_options(options)
    if keep:
        raise InputError("--keep is for tables, not for arrays")
    shape = (learner.n_features_in_,) if learner._precomputed else learner.X_train_.shape[1:]
    X = in_shape(Dataset(data).held_out(need_targets=False).X, shape)
    with console.interruptible():
        if is_classifier(learner):
            columns = class_columns(model, X)
        elif isinstance(learner, GPRegressor) and not learner._precomputed:
            mean, std = model.predict(X, return_std=True, include_noise=True)
            columns = _columns("prediction", mean) | _columns("std", std)
        else:
            columns = _columns("prediction", model.predict(X))
    write_predictions([columns], out)


def _columns(name: str, values: Array) -> dict[str, Array]:
    if values.ndim == 1:
        return {name: values}
    return {f"{name}_{k}": column for k, column in enumerate(values.reshape(len(values), -1).T, start=1)}
