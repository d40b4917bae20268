"""Telling class labels from quantities."""

import numpy as np

from widekern._errors import InputError
from widekern._types import Array

TASKS = ("auto", "classification", "regression")

_FEW_CLASSES = 20
_EXAMPLES_PER_CLASS = 10


def are_whole(y: Array) -> bool:
    return y.dtype.kind != "f" or bool(np.all((y == np.floor(y)) & (np.abs(y) < 2**53)))


def is_classification(y: Array, task: str, *, images: bool = False) -> bool:
    """Text is labels. So are whole numbers, if they are few, or if they name well-filled classes of images."""
    text = y.dtype.kind == "U"
    labels = y.ndim == 1 and are_whole(y)
    if task == "classification" and not labels:
        raise InputError("classification needs one label per example: text or a whole number")
    if text and (task == "regression" or not labels):
        raise InputError("the targets are text, so they must be one class label per example")
    if task != "auto" or not labels:
        return task == "classification"
    count = len(np.unique(y))
    few = count <= max(2, min(_FEW_CLASSES, len(y) / 2))
    return text or few or (images and count * _EXAMPLES_PER_CLASS <= len(y))
