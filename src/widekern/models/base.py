"""What all kernel models share: checked inputs, the choice of kernel, and sums over the training rows."""

from __future__ import annotations

import copy
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from widekern._checks import check_choice
from widekern._errors import InputError
from widekern._state import State
from widekern._types import Array
from widekern.kernels import Kernel, Matern
from widekern.kernels.base import check_kernel
from widekern.kernels.operations import checked_diag, warn_if_collapsed
from widekern.kernels.precomputed import Precomputed, check_symmetric, indices
from widekern.kernels.ragged import packed_if_ragged, packed_like
from widekern.kernels.rows import feature_variances, floats
from widekern.models.resources import ResourceMixin
from widekern.solvers.plan import DTYPES
from widekern.solvers.problem import Problem, cross_job
from widekern.solvers.report import Report

PRECOMPUTED = "precomputed"
MAX_CLASSES = 10_000
_Model = TypeVar("_Model", bound="KernelModel")
_ALWAYS_FITTED = ("kernel_", "X_train_", "dual_coef_", "report_", "n_features_in_")
_SOMETIMES_FITTED = ("feature_names_in_", "landmarks_", "n_seen_")
_ARRAYS: dict[str, Any] = {"dtype": [np.float64, np.float32], "order": "C", "allow_nd": True}
_MAPPED: dict[str, Any] = {"allow_nd": True}  # a file's mapping is read where it lies, in its own type and order


def _names_precomputed(kernel: object) -> bool:
    return isinstance(kernel, str) and kernel == PRECOMPUTED


def _validation_options(X: object) -> dict[str, Any]:
    return _MAPPED if isinstance(X, np.memmap) and X.dtype.kind in "iuf" else _ARRAYS


def encode_labels(y: Array) -> tuple[Array, Array]:
    """Return the classes, and each example's index among them."""
    try:
        check_classification_targets(y)
    except TypeError:
        raise InputError("the labels must all be numbers or all be text, with none missing") from None
    classes, labels = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise InputError(f"classification needs at least two classes, but y has only one class: {classes[0]}")
    if len(classes) > MAX_CLASSES:
        raise InputError(f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. Is this a regression?")
    return classes, labels.astype(np.int64)


def probability_columns(classes: Array, probabilities: Array) -> dict[str, Array]:
    """Return the column of the most probable classes, followed by a column for each class's probability."""
    by_class = {f"probability_{name}": column for name, column in zip(classes, probabilities.T, strict=True)}
    return {"prediction": classes[probabilities.argmax(axis=1)]} | by_class


def check_example_shape(shape: tuple[int, ...], X: Array) -> None:
    """Refuse examples whose shape is not the one that the model was fitted on."""
    if X.shape[1:] != shape:
        raise InputError(f"the model was fitted on examples of shape {shape}, but these have {X.shape[1:]}")


def own_copy(rows: Array) -> Array:
    """Return the rows as floating-point numbers that share no memory with the caller's array."""
    converted = floats(rows)
    return converted.copy() if np.may_share_memory(converted, rows) else converted


def take_feature_names(state: State, n_features: int) -> dict[str, Array]:
    """Remove the names of the features from a saved state. Return them as attributes to set, if there are any."""
    names = state.take("feature_names_in_", np.ndarray | None, None)
    if names is None:
        return {}
    if names.shape != (n_features,) or not all(isinstance(name, str) for name in names):
        raise InputError("the names of the features do not match their number")
    return {"feature_names_in_": names}


class KernelModel(ResourceMixin):
    """A model whose predictions are sums of a kernel over training rows."""

    kernel: Kernel | str | None
    kernel_: Kernel | str
    X_train_: Array
    dual_coef_: Array
    report_: Report

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = _names_precomputed(self.kernel)
        tags.input_tags.three_d_array = not tags.input_tags.pairwise
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return all(hasattr(self, name) for name in _ALWAYS_FITTED)

    @property
    def _precomputed(self) -> bool:
        """Whether the inputs are kernel values. Once there is a fit, later changes to `kernel` do not count."""
        return _names_precomputed(getattr(self, "kernel_", self.kernel))

    @property
    def _n_train(self) -> int:
        """The number of examples that the model has seen, which may be more than it keeps."""
        return int(getattr(self, "n_seen_", len(self.X_train_)))

    def _default_kernel(self, X: Array) -> Kernel:
        """Return Matern 5/2 at the typical distance between rows, which suits inputs in any one unit."""
        return Matern(float(np.sqrt(2 * feature_variances(X).sum())) or 1.0)

    def _training_rows(self, X: ArrayLike, *targets: ArrayLike, **options: Any) -> Any:
        """Forget the last fit, so that a failure leaves no halves of two models. Return X checked, and y if given."""
        for name in (*_ALWAYS_FITTED, *_SOMETIMES_FITTED):
            self.__dict__.pop(name, None)
        X = packed_if_ragged(self.kernel, "X", X)
        return validate_data(self, X, *targets, **_validation_options(X), **options)

    def _fitting_kernel(self, rows: Array, *, keep: bool = True, typical: Array | None = None) -> Kernel:
        """Return the kernel to fit with. Set `kernel_`, and set `X_train_` to its inputs, which `keep` copies.

        The default kernel is sized to the `typical` rows, if those are not all of them.
        """
        if self._precomputed:
            check_symmetric("a precomputed kernel", rows)
            self.kernel_, self.X_train_ = PRECOMPUTED, indices(len(rows))
            return Precomputed(rows)
        if rows[0].size == 0:
            raise InputError(f"X has no features: its shape is {rows.shape}")
        if self.kernel is None:
            kernel = self._default_kernel(rows if typical is None else typical)
        else:
            check_kernel("kernel", self.kernel)
            kernel = clone(self.kernel)
        self.kernel_ = kernel
        self.X_train_ = own_copy(rows) if keep else rows
        warn_if_collapsed(kernel, rows)
        return kernel

    def _training_data(self, X: ArrayLike, y: ArrayLike) -> tuple[Kernel, Array, Array]:
        """Check the training data, and return the kernel to fit with, its inputs, and y."""
        rows, targets = self._training_rows(X, y)
        return self._fitting_kernel(rows), self.X_train_, targets

    def _problem(self, kernel: Kernel, dtype: str) -> tuple[Problem, str]:
        """Return the training rows' Gram matrix and its precision. In a cache, "auto" means that of the rows."""
        check_choice("dtype", dtype, DTYPES)
        problem = Problem.of(kernel, self.X_train_, self._resources().less_on_host(self.X_train_.nbytes))
        if problem.resources.cache is not None:
            dtype = self.X_train_.dtype.name if dtype == "auto" else dtype
            checked_diag(kernel, problem.X, dtype)
        return problem.cached(dtype), dtype

    def _test_rows(self, X: ArrayLike) -> Array:
        """Check new inputs against those that the model was fitted on."""
        check_is_fitted(self)
        if (packed := packed_like(self.kernel_, X, self.X_train_)) is not None:
            return packed
        rows = validate_data(self, X, reset=False, **_validation_options(X))
        check_example_shape(example_shape(self), rows)
        return rows

    def _test_data(self, X: ArrayLike, dtype: str) -> tuple[Kernel, Array]:
        """Return the kernel to predict with, and its checked inputs."""
        rows = self._test_rows(X)
        if not isinstance(self.kernel_, Kernel):
            return Precomputed(rows), indices(len(rows))
        checked_diag(self.kernel_, rows, dtype)
        return self.kernel_, rows

    def _product(self, kernel: Kernel, X: Array, Y: Array, vectors: Array, dtype: str) -> Array:
        """Compute K(X, Y) @ vectors, tile by tile within the memory limit."""
        return cross_job(kernel, X, Y, dtype, self._resources(), held=8 * len(X) * vectors.shape[1]).product(vectors)

    def _weighted_sum(self, X: ArrayLike, dtype: str) -> Array:
        """Compute K(X, training rows) @ dual_coef_."""
        kernel, rows = self._test_data(X, dtype)
        sums = self._product(kernel, rows, self.X_train_, self.dual_coef_.reshape(len(self.X_train_), -1), dtype)
        return sums.reshape(len(rows), *self.dual_coef_.shape[1:])

    def _common_state(self) -> dict[str, Any]:
        """Return the entries that every kernel model saves, for a subclass's `__save_state__` to add its own to."""
        check_is_fitted(self)
        return {name: vars(self)[name] for name in (*_ALWAYS_FITTED, *_SOMETIMES_FITTED) if name in vars(self)}

    def _load_common_state(self, state: State) -> None:
        """Take the entries of `_common_state` and set the attributes. Follow this with `_check_arrays`."""
        self.kernel_ = state.take("kernel_", object)
        self.X_train_ = state.take_floats("X_train_")
        self.dual_coef_ = state.take_floats("dual_coef_")
        self.n_features_in_ = state.take("n_features_in_", int)
        self.report_ = Report(**state.take("report_", dict))
        if not all(isinstance(entry, str | int | float) for entry in self.report_.values()):
            raise InputError("its report_ is of the wrong type")
        for name, kind in ("landmarks_", np.ndarray), ("n_seen_", int):
            if name in state.entries:
                setattr(self, name, state.take(name, kind))
        self.__dict__.update(take_feature_names(state, self.n_features_in_))

    def _check_arrays(self, kernel: object, n_coefficients: int) -> None:
        """Refuse a loaded kernel, rows, coefficients and landmarks that do not belong together."""
        if not self._precomputed:
            check_kernel("kernel_", kernel)
        for array in self.X_train_, self.dual_coef_:
            if array.dtype not in (np.float32, np.float64) or not array.size or not np.isfinite(array).all():
                raise InputError("an array is not of finite floating-point numbers")
        if self.X_train_.ndim < 2 or self.dual_coef_.ndim > 2 or len(self.dual_coef_) != n_coefficients:
            raise InputError("the coefficients do not match the training rows")
        if not self._precomputed and self.n_features_in_ != self.X_train_.shape[1]:
            raise InputError("the number of features does not match the training rows")
        if "landmarks_" in vars(self):
            positions = vars(self)["landmarks_"]
            if positions.shape != (len(self.X_train_),) or not 0 <= positions.min() <= positions.max() < self._n_train:
                raise InputError("the landmarks do not match the training rows")
        self.X_train_, self.report_ = np.ascontiguousarray(self.X_train_), Report(**self.report_)


def is_precomputed(model: KernelModel) -> bool:
    """Tell whether a model takes kernel values in place of examples."""
    return model._precomputed


def n_training_rows(model: KernelModel) -> int:
    """Return the number of examples that a fitted model has seen, which may be more than it keeps."""
    return model._n_train


def example_shape(model: KernelModel) -> tuple[int, ...]:
    """Return the shape of one input to a fitted model."""
    return (model.n_features_in_,) if model._precomputed else model.X_train_.shape[1:]


def kernel_and_inputs(model: KernelModel, X: ArrayLike, dtype: str = "float64") -> tuple[Kernel, Array]:
    """Return the kernel that a fitted model predicts with, and X checked as that kernel's inputs."""
    return model._test_data(X, dtype)


def without_feature_names(model: _Model) -> _Model:
    """Return a shallow copy of a fitted model that takes plain arrays without a warning."""
    plain = copy.copy(model)
    plain.__dict__.pop("feature_names_in_", None)
    return plain
