"""Telling class labels from quantities."""

from __future__ import annotations

import numpy as np

from widekern._errors import InputError
from widekern._types import Array

TASKS = ("auto", "classification", "regression")

_FEW_CLASSES = 20
_EXAMPLES_PER_CLASS = 10


def are_whole(y: Array) -> bool:
    """Tell whether the targets have no fractions, as labels do not."""
    return y.dtype.kind != "f" or bool(np.all((y == np.floor(y)) & (np.abs(y) < 2**53)))


def are_few(y: Array) -> bool:
    """Tell whether the targets take so few different values that they may be classes."""
    return len(np.unique(y)) <= max(2, min(_FEW_CLASSES, len(y) / 2))


def is_classification(y: Array, task: str, *, images: bool = False) -> bool:
    """Decide whether the targets are classes, and refuse a `task` that they do not suit.

    Text is classes. So are whole numbers, if they are few, or if they name well-filled classes of images.
    """
    text = y.dtype.kind == "U"
    labels = y.ndim == 1 and are_whole(y)
    if task == "classification" and not labels:
        raise InputError("classification needs one label per example: text or a whole number")
    if text and (task == "regression" or not labels):
        raise InputError("the targets are text, so they must be one class label per example")
    if task != "auto" or not labels:
        return task == "classification"
    return text or are_few(y) or (images and len(np.unique(y)) * _EXAMPLES_PER_CLASS <= len(y))
