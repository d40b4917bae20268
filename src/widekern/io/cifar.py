"""The binary batches in which CIFAR-10 and CIFAR-100 are published.

A record is a label byte and then 32 x 32 pixels of red, of green and of blue. CIFAR-100 has a coarse label byte first.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from widekern._errors import InputError
from widekern._types import Array

_NAME = re.compile(r"(?:data_batch_\d+|test_batch|(train|test))\.bin", re.IGNORECASE)
_PLANES = (3, 32, 32)
_CLASSES = {1: (10, "batches.meta.txt"), 2: (100, "fine_label_names.txt")}  # by the number of label bytes


def part_of_batch(file: Path) -> str | None:
    """Return "train" or "test" for a file that is named as a batch is, and otherwise None."""
    if not _NAME.fullmatch(file.name):
        return None
    return "test" if file.name.lower().startswith("test") else "train"


def _label_bytes(file: Path) -> int:
    return 1 if "batch" in file.name.lower() else 2


def _records(file: Path) -> Array:
    length = _label_bytes(file) + int(np.prod(_PLANES))
    content = np.fromfile(file, np.uint8)
    if not len(content) or len(content) % length:
        raise InputError(f"{file} is cut short, or is no CIFAR batch: its size is not a multiple of {length:,} bytes")
    return content.reshape(-1, length)


def read_batch_images(files: Sequence[Path]) -> Array:
    """Return the images of these batches, of shape (n, 32, 32, 3)."""
    planes = (_records(file)[:, _label_bytes(file) :].reshape(-1, *_PLANES) for file in files)
    return np.ascontiguousarray(np.concatenate([images.transpose(0, 2, 3, 1) for images in planes]))


def _labels(file: Path) -> Array:
    labels = _records(file)[:, _label_bytes(file) - 1].copy()
    count, list_name = _CLASSES[_label_bytes(file)]
    if labels.max() >= count:
        raise InputError(f"{file} is damaged, or is no CIFAR batch: it has the label {labels.max()}")
    if not (list_file := file.with_name(list_name)).is_file():
        return labels
    names = [line.strip() for line in list_file.read_text("utf-8-sig", "replace").splitlines() if line.strip()]
    if labels.max() >= len(names):
        raise InputError(f"{list_file} names {len(names)} classes, but {file.name} has the label {labels.max()}")
    return np.asarray(np.array(names)[labels])


def read_batch_labels(files: Sequence[Path]) -> Array:
    """Return the labels of these batches: the classes' names if their list lies beside them, or else numbers."""
    return np.concatenate([_labels(file) for file in files])
