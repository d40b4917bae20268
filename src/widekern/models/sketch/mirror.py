"""What mirroring an image does to its features, and principal axes that respect it.

If every step of a sketch treats left and right alike, the features of a mirrored image are those of the image itself,
in another order and with some signs changed. Mirrored images then cost nothing to compute. Any covariance of such
features also splits into an even block and an odd block, which are decomposed apart at a quarter of the cost.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

from widekern._types import Array

WIDEST_COVARIANCE = 4096  # for fewer vectors than features; beyond it their singular vectors are cheaper to find


class Subspace(NamedTuple):
    """An orthonormal basis of the even or of the odd vectors. Each basis vector combines a feature with its partner."""

    parity: int
    features: Array
    partners: Array
    weights: Array
    partner_weights: Array

    def coordinates(self, vectors: Array) -> Array:
        """Express each row of `vectors` in this basis."""
        own = vectors.take(self.features, axis=1) * self.weights
        own += vectors.take(self.partners, axis=1) * self.partner_weights
        return own

    def vectors(self, coordinates: Array, width: int) -> Array:
        """Turn each column of `coordinates` into a column of `width` features."""
        out = np.zeros((width, coordinates.shape[1]), coordinates.dtype)
        out[self.features] = self.weights[:, None] * coordinates
        out[self.partners] += self.partner_weights[:, None] * coordinates
        return out


class Mirror(NamedTuple):
    """Feature k of a mirrored image is `signs[k]` times feature `order[k]` of the image, at the opposite pixel."""

    order: Array
    signs: Array

    @classmethod
    def of_parities(cls, parities: Array) -> Self:
        """Return the mirror of features that are each even (1) or odd (-1)."""
        return cls(np.arange(len(parities)), np.asarray(parities, np.int8))

    @classmethod
    def joined(cls, mirrors: list["Mirror"]) -> Self:
        """Return the mirror of several sets of features side by side."""
        starts = np.cumsum([0, *(len(mirror.order) for mirror in mirrors[:-1])])
        orders = [start + mirror.order for start, mirror in zip(starts, mirrors, strict=True)]
        return cls(np.concatenate(orders), np.concatenate([mirror.signs for mirror in mirrors]))

    def __call__(self, vectors: Array) -> Array:
        return vectors[:, self.order] * self.signs

    def of_patches(self, height: int, width: int, constants: int) -> "Mirror":
        """Return the mirror of patches of these features, followed by some constant features."""
        places = np.arange(height * width * len(self.order)).reshape(height, width, -1)
        order = np.append(places[:, ::-1, self.order], places.size + np.arange(constants))
        return Mirror(order, np.append(np.tile(self.signs, height * width), np.ones(constants, np.int8)))

    def subspaces(self, dtype: np.dtype) -> list[Subspace]:
        """Return the even subspace, and the odd one unless it is empty."""
        places, found = np.arange(len(self.order)), []
        for parity in 1, -1:
            features = places[(places < self.order) | ((places == self.order) & (self.signs == parity))]
            partners = self.order[features]
            weights = np.where(features == partners, 0.5, 0.5**0.5).astype(dtype)
            if len(features):
                found.append(Subspace(parity, features, partners, weights, parity * self.signs[features] * weights))
        return found


class Spectrum(NamedTuple):
    """Eigenvalues from the largest down, their eigenvectors as columns, and whether each is even (1) or odd (-1)."""

    values: Array
    vectors: Array
    parities: Array

    def leading(self, count: int) -> "Spectrum":
        """Return the first `count` eigenpairs."""
        return Spectrum(self.values[:count], self.vectors[:, :count], self.parities[:count])


def _spectrum(
    matrix: Array, mirror: Mirror | None, decompose: Callable[[Subspace], tuple[Array, Array]], count: int
) -> Spectrum:
    """Merge the leading eigenpairs that `decompose` finds in each subspace of the matrix's columns."""
    width = matrix.shape[1]
    subspaces = (mirror or Mirror.of_parities(np.ones(width))).subspaces(matrix.dtype)
    pairs = [decompose(subspace) for subspace in subspaces]
    values = np.concatenate([own for own, _ in pairs])
    owners = np.repeat(np.arange(len(pairs)), [len(own) for own, _ in pairs])
    columns = np.concatenate([np.arange(len(own)) for own, _ in pairs])
    order = np.argsort(-values, kind="stable")[:count]
    vectors = np.empty((width, len(order)), matrix.dtype)
    for index, (subspace, (_, coordinates)) in enumerate(zip(subspaces, pairs, strict=True)):
        is_own = owners[order] == index
        vectors[:, is_own] = subspace.vectors(coordinates[:, columns[order[is_own]]], width)
    parities = np.array([subspace.parity for subspace in subspaces])[owners[order]]
    return Spectrum(np.maximum(values[order], 0), vectors, parities)


def _eigenpairs(matrix: Array) -> tuple[Array, Array]:
    values, vectors = linalg.eigh(matrix, driver="evd", overwrite_a=True, check_finite=False)
    return values, vectors


def symmetric_spectrum(matrix: Array, mirror: Mirror | None) -> Spectrum:
    """Decompose a positive semidefinite matrix that mirroring leaves as it is."""

    def decompose(subspace: Subspace) -> tuple[Array, Array]:
        return _eigenpairs(subspace.coordinates(subspace.coordinates(matrix).T))

    return _spectrum(matrix, mirror, decompose, len(matrix))


def symmetric_mean(vectors: Array, mirror: Mirror | None) -> Array:
    """Return the mean of the rows of `vectors` and of their mirror images."""
    mean = vectors.mean(axis=0, dtype=np.float64)
    return np.asarray(mean if mirror is None else (mean + mirror(mean[None])[0]) / 2, vectors.dtype)


def principal_axes(vectors: Array, mirror: Mirror | None, count: int, centre: Array | None = None) -> Spectrum:
    """Find the axes along which the rows of `vectors`, and their mirror images, lie farthest from a centre or zero."""

    def decompose(subspace: Subspace) -> tuple[Array, Array]:
        rows = subspace.coordinates(vectors)
        if centre is not None:
            rows -= subspace.coordinates(centre[None])
        rows /= len(rows) ** 0.5
        if rows.shape[1] <= max(len(rows), WIDEST_COVARIANCE):
            return _eigenpairs(rows.T @ rows)
        _, spreads, axes = linalg.svd(rows, full_matrices=False, overwrite_a=True, check_finite=False)
        return spreads**2, axes.T

    return _spectrum(vectors, mirror, decompose, count)
