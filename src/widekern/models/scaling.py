"""Bringing inputs to the size that kernels expect."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from widekern._checks import check_choice, check_positive
from widekern._errors import InputError
from widekern._types import Array
from widekern.compute.dense import squared_norms
from widekern.kernels.base import flat

METHODS = ("standard", "unit", "global")
_FEWEST_PIXELS = 64


def looks_like_images(X: Array) -> bool:
    """Whether examples have several axes, or many features that mostly run from 0 to one common maximum."""
    if X.ndim > 2:
        return True
    return bool(X.shape[1] >= _FEWEST_PIXELS and X.min() >= 0 and np.median(X.max(axis=0)) >= 0.9 * X.max())


class InputScaler(TransformerMixin, BaseEstimator):
    """Scales examples so that their root-mean-square length is `norm`. They keep their shape.

    Parameters
    ----------
    method : "standard" centres each feature and gives all the same spread, for tables. "unit" gives each
        example the same length, for images whose brightness does not matter. "global" divides everything
        by one number.
    """

    _state = ("shift_", "scale_", "shape_", "n_features_in_")

    def __init__(self, method: str = "standard", norm: float = 1.0) -> None:
        self.method = method
        self.norm = norm

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _rows(self, X: ArrayLike, *, reset: bool) -> Array:
        """X in floating point. Bytes fit float32 exactly, which halves the size of a set of images."""
        single = getattr(X, "dtype", None) == np.uint8
        dtype = np.float32 if single else [np.float64, np.float32]
        return validate_data(self, X, reset=reset, allow_nd=True, order="C", dtype=dtype)

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        check_choice("method", self.method, METHODS)
        check_positive("norm", self.norm)
        examples = self._rows(X, reset=True)
        rows = flat(examples)
        self.shape_ = examples.shape[1:]
        self.shift_, self.scale_ = np.zeros(rows.shape[1]), np.ones(rows.shape[1])
        if self.method == "standard":
            varies = rows.min(axis=0) < rows.max(axis=0)
            self.shift_ = rows.mean(axis=0, dtype=np.float64)
            self.scale_ = np.where(varies, rows.std(axis=0, dtype=np.float64), 1) * np.sqrt(max(varies.sum(), 1))
        elif self.method == "global":
            self.scale_ *= np.sqrt(squared_norms(rows).mean()) or 1.0
        return self

    def transform(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        examples = self._rows(X, reset=False)
        if examples.shape[1:] != self.shape_:
            raise InputError(
                f"the model was fitted on examples of shape {self.shape_}, but these have {examples.shape[1:]}"
            )
        rows = flat(examples)
        if self.method == "unit":
            lengths = np.sqrt(squared_norms(rows))
            scaled = rows * (self.norm / np.where(lengths > 0, lengths, 1)).astype(rows.dtype)[:, None]
        else:
            scaled = ((rows - self.shift_) * (self.norm / self.scale_)).astype(rows.dtype, copy=False)
        return scaled.reshape(examples.shape)

    def _check_state(self) -> None:
        check_choice("method", self.method, METHODS)
        check_positive("norm", self.norm)
        if not self.shift_.shape == self.scale_.shape == (np.prod(self.shape_),) or not np.all(self.scale_ > 0):
            raise InputError("the input scales do not match the shape of an example")
