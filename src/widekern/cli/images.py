"""What the commands do with images, unless a flag asks for another model."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from widekern._errors import InputError
from widekern.cli import arrays, console, outputs, resources
from widekern.cli.flags import flag_of
from widekern.cli.options import FitOptions, Request
from widekern.io.datasets import Split
from widekern.models import choice
from widekern.models.images.base import ImageModel
from widekern.models.images.classifier import ImageClassifier
from widekern.models.images.preparation import as_images
from widekern.models.images.regressor import ImageRegressor

_SHORTEST_SIDE = 8  # below it, an array of shape (n, length, channels) is more likely to hold signals
_MOST_CHANNELS = 16
_NAMING_FLAGS = ("--kernel", "--model", "--scale")


def _are_images(shape: tuple[int, ...]) -> bool:
    if len(shape) == 3 and shape[2] > _MOST_CHANNELS:
        return False
    return len(shape) in (2, 3) and min(shape[:2]) >= _SHORTEST_SIDE


def _flags_for_other_models(request: Request) -> list[str]:
    """List the flags that were given and that an image model has no use for."""
    options = request.options._replace(task="auto", effort=None)._asdict()
    names = [name for name, value in options.items() if value != FitOptions._field_defaults[name]]
    return [flag_of(name) for name in names] + (["--cache"] if request.resources.cache else [])


def wants_image_model(train: Split, request: Request) -> bool:
    """Tell whether to fit an image model, and refuse `--effort` if not."""
    flags, shape = _flags_for_other_models(request), train.X.shape[1:]
    if request.options.effort is not None:
        if flags:
            raise InputError(f"--effort is for the image model, which {flags[0]} does not apply to")
        if len(shape) < 2:
            raise InputError(f"--effort is for images, but these examples have the shape {shape}")
        return True
    return _are_images(shape) and not flags


def note_passed_over(train: Split, request: Request) -> None:
    """Say so if a flag that names no model has kept images from the image model."""
    flags = _flags_for_other_models(request)
    if _are_images(train.X.shape[1:]) and not set(flags) & set(_NAMING_FLAGS):
        console.say(f"{flags[0]} selects a dense kernel. Without it, the image model is usually far more accurate.")


def fit_images(train: Split, test: Split | None, request: Request, place: dict[str, Any]) -> dict[str, Any]:
    """Fit, save, score and draw an image model, and return its summary. `place` is from `resources.place`."""
    X, y = train
    assert y is not None
    classify = choice.kind_of(X, y, request.options.task).classify
    test = None if test is None or test.y is None else arrays.like_training(test, X, y, classify=classify)
    model = (ImageClassifier if classify else ImageRegressor)(
        request.options.effort or "default",
        random_state=request.table.seed,
        memory_limit=resources.room(request.resources.memory_limit),
        client=place["client"],
        device=place["device"],
    )
    result = arrays.fit_and_save(model, X, y, request.out)
    if test is None:
        judged, predictions = Split(X[model.left_out_rows_], y[model.left_out_rows_]), model.left_out_predictions_
    else:
        judged, predictions = test, _outputs(model, test)
        predicted = model.classes_[predictions.argmax(axis=1)] if classify else predictions
        result |= arrays.scores_of(model, predicted, np.asarray(test.y))
    if request.table.plot is not None:
        from widekern.plots.images import draw_hardest

        outputs.draw(draw_hardest(model, as_images(judged.X), judged.y, predictions), request.table.plot)
    return result


def _outputs(model: ImageModel, test: Split) -> Any:
    """Return a classifier's probabilities, or a regressor's predictions."""
    with console.interruptible():
        return np.asarray(model.predict_proba(test.X) if is_classifier(model) else model.predict(test.X))
