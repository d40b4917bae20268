"""`widekern predict`."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from widekern._errors import InputError
from widekern._types import Array
from widekern.cli import resources
from widekern.cli.arrays import predict_arrays
from widekern.cli.options import Request, is_table
from widekern.cli.outputs import check_outputs
from widekern.cli.summary import load_model, note_approximation, steps
from widekern.io.predictions import write_predictions
from widekern.models.images.base import ImageModel
from widekern.models.tables.model import TableModel


def run_predict(model_file: Path, request: Request) -> None:
    """Write a saved model's predictions as CSV."""
    check_outputs({"--out": request.out}, [model_file, request.data])
    level = request.extras.interval
    if level is not None and not 0 < level < 1:
        raise InputError(f"--interval takes a probability between 0 and 1, such as 0.95; got {level:g}")
    model = load_model(model_file)
    with resources.place(request.resources) as place:
        learner = steps(model)[-1]
        if isinstance(learner, ImageModel) and place.pop("cache") is not None:
            raise InputError("--cache does not apply to an image model")
        learner.set_params(memory_limit=resources.room(request.resources.memory_limit), **place)
        write_predictions(_batches(model, request), request.out)
    note_approximation(model)


def _batches(model: Any, request: Request) -> Iterable[dict[str, Array]]:
    """Return the output's columns in batches of rows, by the route that suits the kind of model."""
    if isinstance(model, TableModel) != is_table(request.data):
        wanted = "a table" if isinstance(model, TableModel) else "an .npz file or a folder of IDX files or images"
        raise InputError(f"this model needs {wanted}, like the data that it was fitted on")
    if isinstance(model, TableModel):
        from widekern.cli.tables import predict_table

        return predict_table(model, request)
    return [predict_arrays(model, request)]
