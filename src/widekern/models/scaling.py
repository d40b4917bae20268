"""Bringing inputs to the size that kernels expect."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import eigh
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from widekern._checks import check_choice, check_positive
from widekern._errors import InputError
from widekern._state import State
from widekern._types import Array
from widekern.compute.dense import squared_norms
from widekern.gram import memory, tiles
from widekern.kernels.rows import flat
from widekern.models.base import check_example_shape, take_feature_names
from widekern.solvers.factor import square

METHODS = ("standard", "unit", "global", "max")
_FEWEST_PIXELS = 64
_ROWS_AT_A_TIME = 2048
_STATE_VERSION = 2  # version 1 had no output format, and left the method and the norm to the parameters


def looks_like_images(X: Array) -> bool:
    """Tell whether examples have several axes, or many features that mostly run from 0 to one common maximum."""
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
        """Return each example as a vector. Bytes fit float32 exactly, which halves the size of a set of images."""
        if not reset:
            check_is_fitted(self)
        dtype = np.float32 if getattr(X, "dtype", None) == np.uint8 else [np.float64, np.float32]
        examples = validate_data(self, X, reset=reset, allow_nd=True, order="C", dtype=dtype)
        if reset:
            self.shape_ = examples.shape[1:]
        check_example_shape(self.shape_, examples)
        return flat(examples)

    def _common_state(self) -> dict[str, Any]:
        """Return the entries that every such transformer saves, which include the format that `set_output` chose."""
        check_is_fitted(self)
        entries = {
            name: vars(self)[name] for name in ("shape_", "n_features_in_", "feature_names_in_") if name in vars(self)
        }
        if output := getattr(self, "_sklearn_output_config", {}).get("transform"):
            entries["output"] = output
        return entries

    def _load_common_state(self, state: State) -> None:
        """Take the entries of `_common_state`, and set the attributes."""
        self.shape_ = state.take("shape_", tuple)
        self.n_features_in_ = state.take("n_features_in_", int)
        if not all(type(size) is int and size >= 0 for size in self.shape_) or self.shape_[:1] != (
            self.n_features_in_,
        ):
            raise InputError("the number of features does not match the shape of an example")
        self.__dict__.update(take_feature_names(state, self.n_features_in_))
        if output := state.take("output", str, ""):
            check_choice("its output", output, ("default", "pandas", "polars"))
            self.set_output(transform=output)


class InputScaler(OneToOneFeatureMixin, ExampleTransformer):
    """Scales examples so that their root-mean-square length is `norm`. They keep their shape.

    Parameters
    ----------
    method : {"standard", "unit", "global", "max"}, default="standard"
        "standard" centres each feature and gives all the same spread, for tables. "unit" gives each example the same
        length, for images whose brightness does not matter. "global" divides everything by one number. "max" does
        too, but makes the largest entry `norm`.
    norm : float, default=1.0
        The size to scale to.

    Attributes
    ----------
    shift_, scale_ : ndarray of shape (n_values,)
        What each value of an example is reduced by and then divided by, to reach a size of 1.
    method_ : str
        The method that was fitted.
    norm_ : float
        The size that was fitted.
    shape_ : tuple of int
        The shape of one example.
    n_features_in_ : int
        The length of X's second axis.

    Examples
    --------
    >>> import widekern as wk
    >>> wk.InputScaler("unit").fit_transform([[3.0, 4.0], [0.0, 2.0]])
    array([[0.6, 0.8],
           [0. , 1. ]])
    """

    def __init__(self, method: str = "standard", norm: float = 1.0) -> None:
        self.method = method
        self.norm = norm

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Measure the size of the examples.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            The examples.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted scaler.
        """
        check_choice("method", self.method, METHODS)
        check_positive("norm", self.norm)
        rows = self._rows(X, reset=True)
        self.method_, self.norm_ = self.method, self.norm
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
        """Scale examples as the fitted ones were scaled.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            Examples of the shape that `fit` saw.

        Returns
        -------
        ndarray of the shape of X
            The result. It is float32 if X is float32 or bytes, and otherwise float64.
        """
        rows = self._rows(X, reset=False)
        if self.method_ == "unit":
            scaled = _with_length(rows, self.norm_)
        else:
            scaled, factors = np.empty_like(rows), self.norm_ / self.scale_
            for band in tiles.split(len(rows), _ROWS_AT_A_TIME):
                scaled[band] = (rows[band] - self.shift_) * factors
        return scaled.reshape(len(rows), *self.shape_)

    def __save_state__(self) -> State:
        entries = self._common_state()
        entries.update(shift_=self.shift_, scale_=self.scale_, method_=self.method_, norm_=self.norm_)
        return State(_STATE_VERSION, entries)

    def __load_state__(self, state: State) -> None:
        state.check_version(_STATE_VERSION)
        self._load_common_state(state)
        if state.version == 1:
            state.entries.update(method_=self.method, norm_=self.norm)
        self.method_, self.norm_ = state.take("method_", str), state.take("norm_", int | float)
        self.shift_, self.scale_ = state.take_floats("shift_"), state.take_floats("scale_")
        check_choice("method", self.method_, METHODS)
        check_positive("norm", self.norm_)
        if not self.shift_.shape == self.scale_.shape == (np.prod(self.shape_),) or not np.all(self.scale_ > 0):
            raise InputError("the input scales do not match the shape of an example")


class ZCA(OneToOneFeatureMixin, ExampleTransformer):
    """Whitens images while keeping them images, which helps convolutional kernels on photographs.

    It removes the mean image, divides each principal component by sqrt(variance + regularization * the mean
    variance), and gives each result pixels of mean square 1.

    Parameters
    ----------
    regularization : float, default=1.0
        What is added to each variance, relative to their mean. Use a larger one with few images.

    Attributes
    ----------
    mean_ : ndarray of shape (n_values,)
        The mean image, as a vector.
    whitening_ : ndarray of shape (n_values, n_values)
        The symmetric matrix that whitens a centred image.
    shape_ : tuple of int
        The shape of one example.
    n_features_in_ : int
        The length of X's second axis.

    Examples
    --------
    >>> import widekern as wk
    >>> from sklearn.datasets import load_digits
    >>> white = wk.ZCA().fit_transform(load_digits().images)
    >>> white.shape, round(float((white[0] ** 2).mean()), 6)
    ((1797, 8, 8), 1.0)
    """

    def __init__(self, regularization: float = 1.0) -> None:
        self.regularization = regularization

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Find the mean and the principal components of the images.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            The examples.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted transformer.
        """
        check_positive("regularization", self.regularization)
        rows = self._rows(X, reset=True)
        size = rows.shape[1]
        memory.require(32 * size**2, memory.budget(None), f"whitening {size:,} pixels", "use smaller images")
        self.mean_, covariance = rows.mean(axis=0, dtype=np.float64), np.zeros((size, size))
        for band in tiles.split(len(rows), _ROWS_AT_A_TIME):
            centred = rows[band] - self.mean_
            covariance += square(centred.T)
        values, vectors = eigh(covariance / (np.trace(covariance) / size or 1.0), driver="evd")
        self.whitening_ = (vectors / np.sqrt(np.maximum(values, 0) + self.regularization)) @ vectors.T
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Whiten images.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            Examples of the shape that `fit` saw.

        Returns
        -------
        ndarray of the shape of X
            The result. It is float32 if X is float32 or bytes, and otherwise float64.
        """
        rows = self._rows(X, reset=False)
        white = np.empty_like(rows)
        for band in tiles.split(len(rows), _ROWS_AT_A_TIME):
            white[band] = _with_length((rows[band] - self.mean_) @ self.whitening_, rows.shape[1] ** 0.5)
        return white.reshape(len(rows), *self.shape_)

    def __save_state__(self) -> State:
        return State(_STATE_VERSION, self._common_state() | {"mean_": self.mean_, "whitening_": self.whitening_})

    def __load_state__(self, state: State) -> None:
        state.check_version(_STATE_VERSION)
        self._load_common_state(state)
        self.mean_, self.whitening_ = state.take_floats("mean_"), state.take_floats("whitening_")
        if self.mean_.shape != (np.prod(self.shape_),) or self.whitening_.shape != self.mean_.shape * 2:
            raise InputError("the whitening does not match the shape of an example")


def _with_length(rows: Array, length: float) -> Array:
    """Scale each row to this length. A row of zeros stays as it is."""
    lengths = np.sqrt(squared_norms(rows))
    return rows * (length / np.where(lengths > 0, lengths, 1)).astype(rows.dtype)[:, None]
