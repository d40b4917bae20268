"""Sliding windows, as convolution and pooling use them.

The kernels have two axes of pixels, rows and columns. A signal is one row, and a volume is a tall image in which the
slices lie one below another. A window has a table for each true axis, and is folded onto those two before it is used.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from widekern._checks import check_choice, check_integer
from widekern._errors import InputError
from widekern._types import Array

Size: TypeAlias = int | tuple[int, ...] | list[int]
"""One number for every axis, or one for each."""

_LONGEST = 4096
_LONGEST_ENLARGED = 2**14


def check_size(name: str, value: Size) -> None:
    """Require a number of pixels, or one for each of up to three axes."""
    numbers = value if isinstance(value, tuple | list) and len(value) in (1, 2, 3) else [value]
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
            "it needs pixels: signals of shape (n, length, channels), images (n, height, width, channels), "
            "or volumes (n, depth, height, width, channels)"
        )
    if any(axes_of(size) not in (None, axes) for size in sizes):
        raise InputError(f"its size or stride is not for inputs with {axes} spatial axes")


def _check_fit(length: int, size: int, padding: str, axes: int) -> None:
    """Refuse a window with a tap that could never meet a pixel. A padded signal may be as short as it likes."""
    if size > (length if padding == "valid" else _LONGEST if axes == 1 else 2 * length - 1):
        raise InputError(f"its window of {size} pixels is larger than its input, which has {length}")


def _window(length: int, size: int, stride: int, padding: str) -> Array:
    count = (length - size) // stride + 1 if padding == "valid" else -(-length // stride)
    before = max((count - 1) * stride + size - length, 0) // 2  # an odd pixel of padding goes at the end
    taps = stride * np.arange(count)[:, None] + np.arange(size) - before
    return taps % length if padding == "circular" else np.where((taps >= 0) & (taps < length), taps, -1)


def _transposed_window(length: int, size: int, stride: int, padding: str) -> Array:
    """Slide a window, one pixel at a time, over an input whose pixels have been moved `stride` apart."""
    count = length * stride + (max(size - stride, 0) if padding == "valid" else 0)
    if count > _LONGEST_ENLARGED:
        raise InputError(f"it would give {count:,} pixels along an axis, and at most {_LONGEST_ENLARGED:,} are allowed")
    before = size - 1 if padding == "valid" else min(size - 1, (size + stride - 1) // 2)
    pixels, between = np.divmod(np.arange(count)[:, None] + np.arange(size) - before, stride)
    pixels = pixels % length if padding == "circular" else pixels
    return np.where((between == 0) & (pixels >= 0) & (pixels < length), pixels, -1)


def for_each_axis(value: Size, axes: int) -> list[int]:
    """Return a size for the slices of a volume, one for rows and one for columns. A signal is one row."""
    return [1] * (2 - axes) + np.broadcast_to(value, axes).tolist()


def windows(
    grid: tuple[int, ...], axes: int, size: Size, stride: Size, padding: str, *, transposed: bool = False
) -> tuple[Array, ...]:
    """Return, for each axis of a grid, the input pixels that each output pixel reads. Padding is -1."""
    check_axes(axes, size, stride)
    sizes, strides = for_each_axis(size, axes), for_each_axis(stride, axes)
    for length, extent in () if transposed else zip(grid, sizes, strict=True):
        _check_fit(length, extent, padding, axes)
    along = _transposed_window if transposed else _window
    return tuple(along(*axis, padding) for axis in zip(grid, sizes, strides, strict=True))


def unfolded_grid(shape: tuple[int, int], depth: int, axes: int) -> tuple[int, ...]:
    """Return the pixels along each true axis, given the rows and columns and the number of slices among the rows."""
    return (depth, shape[0] // depth, shape[1]) if axes == 3 else shape


class Folded(NamedTuple):
    """A window's tables, or a pooling's matrices, for rows and for columns."""

    rows: Array
    columns: Array
    depth: int
    """The number of slices among the new rows."""


def folded_windows(tables: Sequence[Array], grid: tuple[int, ...]) -> Folded:
    """Merge a volume's windows over slices and over rows, so that each pair of their taps is one tap."""
    if len(tables) == 2:
        return Folded(tables[0], tables[1], 1)
    slices, rows = tables[0][:, None, :, None], tables[1][None, :, None, :]
    merged = np.where((slices < 0) | (rows < 0), -1, slices * grid[1] + rows)
    return Folded(merged.reshape(len(tables[0]) * len(tables[1]), -1), tables[2], len(tables[0]))


def folded_matrices(matrices: Sequence[Array]) -> Folded:
    """Merge a volume's pooling over slices with its pooling over rows."""
    if len(matrices) == 2:
        return Folded(matrices[0], matrices[1], 1)
    return Folded(np.kron(matrices[0], matrices[1]), matrices[2], len(matrices[0]))


def as_images(x: Array) -> Array:
    """Return a finite layer's inputs with four axes, which folds volumes."""
    return x.reshape(len(x), -1, *x.shape[-2:])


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
    padded = np.pad(as_images(x), [(0, 0), (0, 1), (0, 1), (0, 0)])
    for row in rows.T:
        for column in columns.T:
            yield padded[:, row[:, None], column]
