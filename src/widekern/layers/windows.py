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


def check_size(name: str, value: Size) -> None:
    """Require a number of pixels, or one for each of up to two axes."""
    numbers = value if isinstance(value, tuple | list) and len(value) in (1, 2) else [value]
    for number in numbers:
        check_integer(name, number, 1, _LONGEST)


def check_window(size: Size, stride: Size, padding: str) -> None:
    """Refuse a window that suits no input."""
    check_choice("padding", padding, ("same", "valid", "circular"))
    check_size("size", size)
    check_size("stride", stride)


def axes_of(size: Size) -> int | None:
    """Return the number of spatial axes that a size implies, if any."""
    return len(size) if isinstance(size, tuple | list) else None


def check_axes(axes: int, *sizes: Size) -> None:
    """Refuse inputs that have no pixels, or another number of spatial axes than the sizes imply."""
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


def for_each_axis(value: Size, axes: int) -> list[int]:
    """Return a size for rows and one for columns. A signal is one row."""
    return [1] * (2 - axes) + np.broadcast_to(value, axes).tolist()


def windows(shape: tuple[int, ...], axes: int, size: Size, stride: Size, padding: str) -> tuple[Array, Array]:
    """Return, for rows and for columns, the input pixels that each output pixel reads. Padding is -1."""
    check_axes(axes, size, stride)
    sizes, strides = for_each_axis(size, axes), for_each_axis(stride, axes)
    return _window(shape[0], sizes[0], strides[0], padding), _window(shape[1], sizes[1], strides[1], padding)


def whole_image(shape: tuple[int, int]) -> tuple[Array, Array]:
    """Return the one window that covers an image."""
    return np.arange(shape[0])[None], np.arange(shape[1])[None]


def tap_counts(window: Array, length: int) -> Array:
    """Count how often each output pixel of a window reads each input pixel."""
    counts = np.zeros((len(window), length + 1))
    np.add.at(counts, (np.arange(len(window))[:, None], window), 1)
    return counts[:, :length].copy()


def shifted_copies(x: Array, rows: Array, columns: Array) -> Iterator[Array]:
    """Yield, for each tap of a window, the pixels of x that it reads."""
    padded = np.pad(x, [(0, 0), (0, 1), (0, 1), (0, 0)])
    for row in rows.T:
        for column in columns.T:
            yield padded[:, row[:, None], column]
