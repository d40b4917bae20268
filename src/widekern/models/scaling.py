"""Bringing inputs to the size that kernels expect."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import eigh
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from widekern._checks import check_choice, check_positive
from widekern._errors import InputError
from widekern._types import Array
from widekern.compute.dense import squared_norms
from widekern.gram import memory, tiles
from widekern.kernels.base import flat
from widekern.models.base import check_example_shape
from widekern.solvers.factor import square

METHODS = ("standard", "unit", "global", "max")
_FEWEST_PIXELS = 64


def looks_like_images(X: Array) -> bool:
    """Whether examples have several axes, or many features that mostly run from 0 to one common maximum."""
    if X.ndim > 2:
        return True
    return bool(X.shape[1] >= _FEWEST_PIXELS and X.min() >= 0 and np.median(X.max(axis=0)) >= 0.9 * X.max())


class ExampleTransformer(TransformerMixin, BaseEstimator):
    """A transformer whose examples may have several axes, and keep their shape and precision."""

    shape_: tuple[int, ...]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _rows(self, X: ArrayLike, *, reset: bool) -> Array:
        """Each example as a vector. Bytes fit float32 exactly, which halves the size of a set of images."""
        if not reset:
            check_is_fitted(self)
        dtype = np.float32 if getattr(X, "dtype", None) == np.uint8 else [np.float64, np.float32]
        examples = validate_data(self, X, reset=reset, allow_nd=True, order="C", dtype=dtype)
        if reset:
            self.shape_ = examples.shape[1:]
        check_example_shape(self.shape_, examples)
        return flat(examples)

    def _check_state(self) -> None:
        if self.n_features_in_ != self.shape_[0]:
            raise InputError("the number of features does not match the shape of an example")


class InputScaler(ExampleTransformer):
    """Scales examples so that their root-mean-square length is `norm`. They keep their shape.

    Parameters
    ----------
    method : "standard" centres each feature and gives all the same spread, for tables. "unit" gives each
        example the same length, for images whose brightness does not matter. "global" divides everything
        by one number. "max" does too, but makes the largest entry `norm`.
    """

    _state = ("shift_", "scale_", "shape_", "n_features_in_")

    def __init__(self, method: str = "standard", norm: float = 1.0) -> None:
        self.method = method
        self.norm = norm

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        check_choice("method", self.method, METHODS)
        check_positive("norm", self.norm)
        rows = self._rows(X, reset=True)
        self.shift_, self.scale_ = np.zeros(rows.shape[1]), np.ones(rows.shape[1])
        if self.method == "standard":
            varies = rows.min(axis=0) < rows.max(axis=0)
            self.shift_ = rows.mean(axis=0, dtype=np.float64)
            self.scale_ = np.where(varies, rows.std(axis=0, dtype=np.float64), 1) * np.sqrt(max(varies.sum(), 1))
        elif self.method == "global":
            self.scale_ *= np.sqrt(squared_norms(rows).mean()) or 1.0
        elif self.method == "max":
            self.scale_ *= max(rows.max(), -rows.min()) or 1.0
        return self

    def transform(self, X: ArrayLike) -> Array:
        rows = self._rows(X, reset=False)
        if self.method == "unit":
            scaled = _with_length(rows, self.norm)
        else:
            scaled = ((rows - self.shift_) * (self.norm / self.scale_)).astype(rows.dtype, copy=False)
        return scaled.reshape(len(rows), *self.shape_)

    def _check_state(self) -> None:
        super()._check_state()
        check_choice("method", self.method, METHODS)
        check_positive("norm", self.norm)
        if not self.shift_.shape == self.scale_.shape == (np.prod(self.shape_),) or not np.all(self.scale_ > 0):
            raise InputError("the input scales do not match the shape of an example")


class ZCA(ExampleTransformer):
    """Whitens images while keeping them images, which helps convolutional kernels on photographs.

    It removes the mean image, divides each principal component by sqrt(variance + regularization * the mean
    variance), and gives each result pixels of mean square 1. Use a larger `regularization` with few images.
    """

    _state = ("mean_", "whitening_", "shape_", "n_features_in_")

    def __init__(self, regularization: float = 1.0) -> None:
        self.regularization = regularization

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        check_positive("regularization", self.regularization)
        rows = self._rows(X, reset=True)
        size = rows.shape[1]
        memory.require(32 * size**2, memory.budget(None), f"whitening {size:,} pixels", "use smaller images")
        self.mean_, covariance = rows.mean(axis=0, dtype=np.float64), np.zeros((size, size))
        for band in tiles.split(len(rows), 2048):
            centred = rows[band] - self.mean_
            covariance += square(centred.T)
        values, vectors = eigh(covariance / (np.trace(covariance) / size or 1.0), driver="evd")
        self.whitening_ = (vectors / np.sqrt(np.maximum(values, 0) + self.regularization)) @ vectors.T
        return self

    def transform(self, X: ArrayLike) -> Array:
        rows = self._rows(X, reset=False)
        white = np.empty_like(rows)
        for band in tiles.split(len(rows), 2048):
            white[band] = _with_length((rows[band] - self.mean_) @ self.whitening_, rows.shape[1] ** 0.5)
        return white.reshape(len(rows), *self.shape_)

    def _check_state(self) -> None:
        super()._check_state()
        if self.mean_.shape != (np.prod(self.shape_),) or self.whitening_.shape != self.mean_.shape * 2:
            raise InputError("the whitening does not match the shape of an example")


def _with_length(rows: Array, length: float) -> Array:
    lengths = np.sqrt(squared_norms(rows))
    return rows * (length / np.where(lengths > 0, lengths, 1)).astype(rows.dtype)[:, None]
