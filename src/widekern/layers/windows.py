"""Sliding windows, as convolution and pooling use them."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from widekern._checks import check_choice, check_integer
from widekern._errors import InputError
from widekern._types import Array

Size: TypeAlias = int | tuple[int, ...] | list[int]
"""One number for every axis, or one for each."""

_LONGEST = 4096


def check_window(size: Size, stride: Size, padding: str) -> None:
    check_choice("padding", padding, ("same", "valid", "circular"))
    for name, value in ("size", size), ("stride", stride):
        numbers = value if isinstance(value, tuple | list) and len(value) in (1, 2) else [value]
        for number in numbers:
            check_integer(name, number, 1, _LONGEST)


def axes_of(size: Size) -> int | None:
    """The number of spatial axes that a size implies, if any."""
    return len(size) if isinstance(size, tuple | list) else None


def check_axes(axes: int, *sizes: Size) -> None:
    if axes == 0:
        raise InputError(
            "it needs pixels: signals of shape (n, length, channels), or images (n, height, width, channels)"
        )
    if any(axes_of(size) not in (None, axes) for size in sizes):
        raise InputError(f"its size or stride is not for inputs with {axes} spatial axes")


def _window(length: int, size: int, stride: int, padding: str) -> Array:
    if size > (length if padding == "valid" else 2 * length - 1):  # with padding: if a tap could never meet a pixel
        raise InputError(f"its window of {size} pixels is larger than its input, which has {length}")
    count = (length - size) // stride + 1 if padding == "valid" else -(-length // stride)
    before = max((count - 1) * stride + size - length, 0) // 2  # an odd pixel of padding goes at the end
    taps = stride * np.arange(count)[:, None] + np.arange(size) - before
    return taps % length if padding == "circular" else np.where((taps >= 0) & (taps < length), taps, -1)


def windows(shape: tuple[int, ...], axes: int, size: Size, stride: Size, padding: str) -> tuple[Array, Array]:
    """For rows and for columns, the input pixels that each output pixel reads; -1 is padding."""
    sizes, strides = ([1] * (2 - axes) + np.broadcast_to(value, axes).tolist() for value in (size, stride))
    return _window(shape[0], sizes[0], strides[0], padding), _window(shape[1], sizes[1], strides[1], padding)


def whole_image(shape: tuple[int, int]) -> tuple[Array, Array]:
    return np.arange(shape[0])[None], np.arange(shape[1])[None]


def shifted_copies(x: Array, rows: Array, columns: Array) -> Iterator[Array]:
    """For each tap of a window, the pixels of x that it reads."""
    padded = np.pad(x, [(0, 0), (0, 1), (0, 1), (0, 0)])
    for row in rows.T:
        for column in columns.T:
            yield padded[:, row[:, None], column]
