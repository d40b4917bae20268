"""The state of an infinitely wide network between two layers, in plain NumPy."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from widekern._types import Array
from widekern.layers.windows import as_images, unfolded_grid


class Channels(NamedTuple):
    """How many channels a layer's outputs have in a finite network."""

    number: int = 1
    stated: bool = False
    """Whether `number` counts the channels. Otherwise it counts multiples of the width that `finite` will be given."""

    @classmethod
    def of(cls, width: int | None) -> Channels:
        """Return the channels of a layer with weights, which may state its width."""
        return cls() if width is None else cls(width, stated=True)

    def times(self, factor: int) -> Channels:
        """Return that many times as many channels."""
        return self._replace(number=self.number * factor)


@dataclasses.dataclass(frozen=True, eq=False)
class Covariance:
    """Both kernels of a layer's outputs, for a batch of pairs of inputs. `Layer.limit` maps one to the next.

    The batch starts with the pair of each input with itself, so a layer that treats all pairs alike also keeps the
    variances up to date. Signals are images of height 1, and vectors are images of one pixel. A volume is a tall
    image, in which its slices lie one below another.

    Parameters
    ----------
    nngp : ndarray
        The covariance of one channel. Its axes are the pair, the row and column of a pixel of the first input, and
        the row and column of a pixel of the second. If no layer of the network `needs_all_pairs`, only equal pixels
        are carried, and the last two axes are absent.
    ntk : ndarray
        The neural tangent kernel, in the same shape.
    first, second : ndarray of int
        For each pair, the positions in the batch of its two inputs' pairs with themselves.
    axes : int
        The number of spatial axes: 3 for volumes, 2 for images, 1 for signals and 0 for vectors.
    depth : int, default=1
        The number of a volume's slices.
    channels : tuple, optional
        The number of channels in a finite network. `Dense` and the convolutions keep it up to date.
    standard : bool, default=False
        Whether the NTK is that of the standard parameterisation.
    same : ndarray of bool, optional
        For each pair, whether its two inputs are equal. By default only those of an input with itself are.
    """

    nngp: Array
    ntk: Array
    first: Array
    second: Array
    axes: int
    depth: int = 1
    channels: Channels = Channels()  # noqa: RUF009 (a tuple cannot change)
    standard: bool = False
    same: Array | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width of the layer's outputs."""
        return self.nngp.shape[1], self.nngp.shape[2]

    @property
    def grid(self) -> tuple[int, ...]:
        """The depth, height and width of a volume, or else the `shape`."""
        return unfolded_grid(self.shape, self.depth, self.axes)

    @property
    def equal_pixels(self) -> Array:
        """An array that broadcasts against `nngp`. It is 1 where an entry's two pixels are equal, and otherwise 0."""
        if self.nngp.ndim == 3:
            return np.ones((1, 1, 1))
        return np.eye(self.shape[0] * self.shape[1]).reshape(1, *self.shape, *self.shape)

    def replace(self, nngp: Array, ntk: Array, axes: int | None = None) -> Covariance:
        """Return new kernels for the same pairs of inputs.

        Parameters
        ----------
        nngp, ntk : ndarray
            The new kernels.
        axes : int, optional
            The new number of spatial axes, if it changes.

        Returns
        -------
        Covariance
            A copy. This object stays as it is.
        """
        return dataclasses.replace(self, nngp=nngp, ntk=ntk, axes=self.axes if axes is None else axes)

    def variances(self) -> tuple[Array, Array]:
        """Return the variances of the two pixels that each entry of `nngp` is about.

        Returns
        -------
        first, second : ndarray
            Two arrays that broadcast against `nngp`.
        """
        if self.nngp.ndim == 3:
            return self.nngp[self.first], self.nngp[self.second]
        own = np.einsum("pijij->pij", self.nngp)
        return own[self.first, :, :, None, None], own[self.second, None, None]

    def mixed(self, rows: Array, columns: Array) -> Covariance:
        """Return the kernels after each channel x of every image has become ``rows @ x @ columns.T``.

        Parameters
        ----------
        rows, columns : ndarray
            A matrix for each axis, with a row for each new pixel and a column for each old one.

        Returns
        -------
        Covariance
            The kernels of the mixed pixels.
        """

        def mix(kernel: Array) -> Array:
            for matrix in rows, columns, rows, columns:  # Each product moves the axis that it mixes to the end.
                kernel = np.tensordot(kernel, matrix, axes=(1, 1))
            return kernel

        return self.replace(mix(self.nngp), mix(self.ntk))

    def averaged(self, rows: Array, columns: Array) -> Covariance:
        """Return the kernels averaged over a window's taps, with the same tap in both inputs, as in a convolution.

        Parameters
        ----------
        rows, columns : ndarray of int
            For each axis, the old pixel that each new pixel reads at each tap. Padding is -1, and counts as zero.

        Returns
        -------
        Covariance
            The averaged kernels.
        """

        def average(kernel: Array) -> Array:
            for axis, window in (1, rows), (2, columns):
                moved = (axis,) if kernel.ndim == 3 else (axis, axis + 2)
                front = range(len(moved))
                kernel = np.moveaxis(kernel, moved, front)
                padded = np.pad(kernel, [(0, int(k in front)) for k in range(kernel.ndim)])
                total = sum(padded[np.ix_(*[tap] * len(moved))] for tap in window.T)
                kernel = np.moveaxis(total / window.shape[1], front, moved)
            return kernel

        return self.replace(average(self.nngp), average(self.ntk))


def input_covariance(
    images: Array, n_rows: int | None, axes: int, *, all_pairs: bool, standard: bool = False
) -> Covariance:
    """Return the covariance that enters a network, for images indexed [input, row, column, channel], or for volumes.

    After each input's pair with itself come the pairs of the first `n_rows` inputs with the others, row by row.
    """
    depth = images.shape[1] if axes == 3 else 1
    images = as_images(images)
    same = np.ones(len(images), bool)
    pattern = "{0}ijc,{1}klc->{2}ijkl" if all_pairs else "{0}ijc,{1}ijc->{2}ij"
    products = np.einsum(pattern.format("a", "a", "a"), images, images)
    first = second = np.arange(len(images))
    if n_rows is not None:
        cross = np.einsum(pattern.format("a", "b", "ab"), images[:n_rows], images[n_rows:], optimize=True)
        products = np.concatenate([products, cross.reshape(-1, *products.shape[1:])])
        rows, columns = np.indices(cross.shape[:2]).reshape(2, -1)
        first = np.concatenate([first, rows])
        second = np.concatenate([second, n_rows + columns])
        same = np.append(same, np.all(images[:n_rows, None] == images[n_rows:], axis=(2, 3, 4)))
    channels = Channels.of(images.shape[-1])
    nngp, ntk = products / channels.number, np.zeros(products.shape)
    return Covariance(nngp, ntk, first, second, axes, depth, channels, standard, same)
