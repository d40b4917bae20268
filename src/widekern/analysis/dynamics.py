"""The outputs of infinitely wide networks at any time during gradient descent."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from widekern._checks import check_choice, check_positive, finite_array
from widekern._errors import InputError
from widekern._state import State
from widekern._types import Array, MemoryLimit
from widekern.analysis.flow import Flow
from widekern.analysis.kernel_pairs import ComputedRows, GivenRows, KernelPair, Matrices
from widekern.gram import memory, tiles
from widekern.kernels import Kernel
from widekern.kernels.base import check_kernel
from widekern.kernels.ragged import examples_for, packed_like
from widekern.kernels.rows import as_rows
from widekern.models.base import PRECOMPUTED, check_example_shape, encode_labels

_LOSSES = "squared", "cross-entropy"
_STATE_VERSION = 1
_BAND_BYTES = 2**28  # wider bands of test rows are no faster
_BAND_COPIES = 8  # both kernels, both in the modes, and what the covariance makes of those
_INTEGRATOR_COPIES = 24  # the stages of one step, and its interpolant


class TrainingDynamics(BaseEstimator):
    """Predicts the outputs of infinitely wide networks, or of any linearised model, during gradient descent.

    `fit` diagonalises the Gram matrix once. `predict` then gives any inputs at any times: the mean and the spread of
    an infinite ensemble of random starts, or the path of one network whose first outputs are known.

    The loss is averaged over examples and summed over outputs. Time is the learning rate times the number of steps,
    in the limit of small steps.

    Parameters
    ----------
    kernel : Kernel or "precomputed"
        The kernel that drives training. A network's NTK trains all its layers, and its NNGP only the last. With
        "precomputed", `fit` and `predict` take kernel matrices in place of examples.
    loss : {"squared", "cross-entropy"}, default="squared"
        Half the squared error, or the cross-entropy of the outputs taken as logits.
    ridge : float, default=0.0
        A penalty on the weights' distance from their start, relative to the mean of the Gram matrix's diagonal.
    initial_kernel : Kernel or None, default=None
        The covariance of the outputs before training. By default an NTK starts from its network's NNGP. Any other
        kernel then starts from itself, and each member of the ensemble sees targets with noise of the penalty's
        variance, so that the ensemble ends as the posterior of the Gaussian process.
    memory_limit : int, str or None, default=None
        Bytes, or a size such as "2GB", for the fit, the results and the work space. None allows most of the free
        memory. A fit needs 24 n^2 bytes with one kernel, and 40 n^2 with two.

    Attributes
    ----------
    eigenvalues_ : ndarray of shape (n,)
        The Gram matrix's eigenvalues, in rising order. Under the squared error, a mode takes a time of about
        n / eigenvalue to be learned. One whose eigenvalue is within rounding of 0 never is.
    classes_ : ndarray of shape (n_outputs,) or None
        The class of each output, if the cross-entropy was given labels.

    Examples
    --------
    >>> import numpy as np
    >>> from widekern import analysis, kernels
    >>> dynamics = analysis.TrainingDynamics(kernels.NTK()).fit([[-1.0], [0.0], [2.0]], [1.0, 0.0, 4.0])
    >>> mean, std = dynamics.predict([[1.0], [2.0]], t=[0, 10, np.inf], return_std=True)
    >>> mean[:, 1].round(2), std[:, 1].round(2)
    (array([0., 4., 4.]), array([2.9, 0. , 0. ]))
    """

    def __init__(
        self,
        kernel: Kernel | str,
        *,
        loss: str = "squared",
        ridge: float = 0.0,
        initial_kernel: Kernel | None = None,
        memory_limit: MemoryLimit = None,
    ) -> None:
        self.kernel = kernel
        self.loss = loss
        self.ridge = ridge
        self.initial_kernel = initial_kernel
        self.memory_limit = memory_limit

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_flow")

    @property
    def eigenvalues_(self) -> Array:
        """The eigenvalues of the Gram matrix."""
        check_is_fitted(self)
        return self._flow.eigenvalues

    def fit(self, X: ArrayLike | tuple[ArrayLike, ArrayLike], y: ArrayLike) -> Self:
        """Compute and diagonalise the Gram matrix, in float64.

        Parameters
        ----------
        X : array-like of shape (n, ...), or a tuple of two
            The training examples. If the kernel is "precomputed", the Gram matrix, or the pair (nngp, ntk) that
            `nngp_and_ntk` returns. A matrix that couples the outputs has a row for each entry of ``y.ravel()``.
        y : array-like of shape (n,) or (n, n_outputs)
            The targets. The cross-entropy takes labels, or a row of probabilities for each example. A single column
            of probabilities stands for one output with a sigmoid.

        Returns
        -------
        TrainingDynamics
            This predictor.
        """
        self.__dict__.pop("_flow", None)
        check_choice("loss", self.loss, _LOSSES)
        check_positive("ridge", self.ridge, zero=True)
        self._loss = self.loss
        self._targets, self.classes_ = _checked_targets(y, self.loss)
        self._set_kernels(clone(self.kernel, safe=False), clone(self.initial_kernel, safe=False))
        budget, n_examples = memory.budget(self.memory_limit), len(self._targets)
        if self._pair is None:
            given = Matrices.checked(X)
            self._check_size(len(given.driving), (n_examples, self._targets.size), given.initial is None, budget)
            gram, initial = given.driving.astype(np.float64), given.initial
            precision = np.finfo(given.driving.dtype).eps
        else:
            self.X_train_ = examples_for(self.kernel_, "X", X).astype(np.float64)
            self._check_size(len(self.X_train_), (n_examples,), self._pair.is_single, budget)
            gram, initial = self._pair.matrices(self.X_train_, None, budget)
            precision = np.finfo(np.float64).eps
        self._flow = Flow.of(gram, initial, n_examples, float(self.ridge), float(precision))
        return self

    def predict(
        self,
        X: ArrayLike | tuple[ArrayLike, ArrayLike] | None = None,
        t: ArrayLike = np.inf,
        *,
        return_std: bool = False,
        return_cov: bool = False,
        initial_train: ArrayLike | None = None,
        initial_test: ArrayLike | None = None,
        prior: ArrayLike | None = None,
    ) -> Any:
        """Give the outputs after training for a time t.

        Parameters
        ----------
        X : array-like of shape (m, ...), a tuple of two, or None, default=None
            The examples at which to give the outputs. None stands for the training examples. If the kernel is
            "precomputed", its values between the new examples and the training examples. The spread needs the pair
            (nngp, ntk) here if `fit` had it.
        t : float or array-like, default=inf
            The learning rate times the number of steps. With a list of times, each result gets a first axis for
            them. The cross-entropy needs finite times.
        return_std : bool, default=False
            Whether to add the standard deviation over random starts. Only the squared error has one.
        return_cov : bool, default=False
            Whether to add the covariance over random starts instead.
        initial_train : array-like or None, default=None
            One network's outputs on the training examples before training. None starts from 0, which under the
            squared error gives the ensemble's mean.
        initial_test : array-like or None, default=None
            That network's outputs on X before training.
        prior : array-like of shape (m, m) or (m,), or None, default=None
            Only for the spread of a precomputed kernel: the covariance of the outputs at X before training, which is
            a network's NNGP. Its diagonal is enough for `return_std`.

        Returns
        -------
        mean : ndarray of shape (m,) or (m, n_outputs)
            The outputs, which are logits under the cross-entropy.
        std : ndarray with the shape of `mean`
            Only with `return_std`.
        covariance : ndarray of shape (m, m)
            Only with `return_cov`. All outputs share it, unless the matrix couples them and has a row for each.
        """
        check_is_fitted(self)
        times, wants_spread = self._checked_times(t), return_std or return_cov
        if return_std and return_cov:
            raise InputError("ask for return_std or for return_cov, not both")
        if wants_spread and (self._loss != "squared" or initial_train is not None):
            raise InputError(
                "the spread is that of an ensemble under the squared error, so it goes with neither the cross-entropy "
                "nor initial outputs"
            )
        if (initial_test is not None) != (initial_train is not None and X is not None):
            raise InputError("one network's outputs need initial_train, and with X also initial_test")
        if prior is not None and self._pair is not None:
            raise InputError("prior is only for a precomputed kernel; set initial_kernel instead")
        rows = None if X is None else self._new_rows(X, prior, both=wants_spread)
        size = len(self.eigenvalues_) if rows is None else rows.size
        shape = self._output_shape(size)
        spare = self._spare_bytes(size, times.size, wants_spread, full=return_cov, is_training=X is None)
        start = _checked_outputs("initial_train", initial_train, self._targets.shape)
        first = start if X is None else _checked_outputs("initial_test", initial_test, shape)

        modes = self._modes(times.ravel(), start, spare)
        if rows is None:
            change, spread = self._at_training_rows(times.ravel(), modes, wants_spread, full=return_cov)
        else:
            before = rows.prior(spare + (8 * size**2 if return_cov else 0), full=return_cov) if wants_spread else None
            change, spread = self._at_new_rows(times.ravel(), modes, rows, before, spare)
        mean = change.reshape(size, times.size, -1).swapaxes(0, 1).reshape(*times.shape, *shape) + first
        if spread is None:
            return mean
        variances = np.einsum("tii->ti", spread) if return_cov else spread  # a view, either way
        np.maximum(variances, 0, out=variances)
        if return_cov:
            return mean, spread.reshape(*times.shape, size, size)
        return mean, np.sqrt(variances).repeat(mean.size // variances.size, axis=1).reshape(mean.shape)

    def max_learning_rate(self, momentum: float = 0.0) -> float:
        """Return the learning rate above which steps of gradient descent diverge.

        For the cross-entropy it is a safe bound, from the largest curvature that this loss can have.

        Parameters
        ----------
        momentum : float, default=0.0
            The momentum, from 0 to below 1, as PyTorch's `SGD` takes it.

        Returns
        -------
        float
            2 (1 + momentum) over the loss's largest curvature. `predict` is accurate for rates well below it.
        """
        check_is_fitted(self)
        check_positive("momentum", momentum, zero=True)
        if momentum >= 1:
            raise InputError(f"momentum must be below 1; got {momentum!r}")
        by_outputs = 1.0 if self._loss == "squared" else 0.25 if self._targets.shape[1] == 1 else 0.5
        curvature = float(by_outputs * self.eigenvalues_[-1] + self._flow.penalty) / len(self._targets)
        return 2 * (1 + momentum) / curvature if curvature else np.inf

    def _set_kernels(self, kernel: Any, initial: Any) -> None:
        self.kernel_, self._initial_kernel, self._pair = kernel, initial, None
        if isinstance(kernel, str) and kernel == PRECOMPUTED:
            if initial is not None:
                raise InputError("a precomputed kernel takes no initial_kernel; pass the pair (nngp, ntk) as X")
            self.__dict__.pop("X_train_", None)
            return
        check_kernel("kernel", kernel)
        if initial is not None:
            check_kernel("initial_kernel", initial)
        self._pair = KernelPair(kernel, initial)

    def _check_size(self, size: int, allowed: tuple[int, ...], is_single: bool, budget: int) -> None:
        if size not in allowed:
            raise InputError(f"y must have one row for each of the {size} rows of X, but it has {len(self._targets)}")
        remedy = "use KernelRidgeRegressor, which gives the mean at the end of training for any number of rows"
        memory.require((24 if is_single else 40) * size**2, budget, f"diagonalising {size:,} rows", remedy)

    def _checked_times(self, t: ArrayLike) -> Array:
        times = np.asarray(t)
        if times.dtype.kind not in "iuf" or times.ndim > 1 or not times.size or not np.all(times >= 0):
            raise InputError(f"t must be a time of at least 0, or a list of them; got {t!r}")
        if self._loss != "squared" and np.isinf(times).any():
            raise InputError("the cross-entropy has no formula for the end of training, so give a finite time t")
        return times.astype(np.float64)

    def _new_rows(self, X: Any, prior: ArrayLike | None, *, both: bool) -> ComputedRows | GivenRows:
        if self._pair is not None:
            rows = packed_like(self.kernel_, X, self.X_train_)
            if rows is None:
                rows = as_rows("X", X)
                check_example_shape(self.X_train_.shape[1:], rows)
            return ComputedRows(self._pair, rows.astype(np.float64, copy=False), self.X_train_, both=both)
        given = Matrices.checked(X, len(self.eigenvalues_))
        if both and (given.initial is None) != (self._flow.initial_covariance is None):
            raise InputError("for the spread, fit and predict must both be given the pair (nngp, ntk), or neither")
        return GivenRows(given, prior)

    def _output_shape(self, size: int) -> tuple[int, ...]:
        """Return the shape of the outputs for a kernel matrix with this many rows."""
        rows_per_example = len(self.eigenvalues_) // len(self._targets)
        if size % rows_per_example:
            raise InputError(f"the kernel needs {rows_per_example} rows for each new example, but it has {size} in all")
        return size // rows_per_example, *self._targets.shape[1:]

    def _spare_bytes(self, size: int, n_times: int, wants_spread: bool, *, full: bool, is_training: bool) -> int:
        """Refuse a prediction that does not fit. Otherwise return the bytes that are left for bands of test rows."""
        n, n_columns = len(self.eigenvalues_), self._targets.size // len(self.eigenvalues_)
        numbers = n**2 * (1 if self._flow.initial_covariance is None else 2)
        numbers += 4 * n_times * n_columns * (n + size)
        if self._loss != "squared":
            numbers += _INTEGRATOR_COPIES * self._targets.size
        if full:
            numbers += (n_times + 3) * size**2 + 5 * size * n
        elif wants_spread and is_training:
            numbers += 2 * n**2
        budget = memory.budget(self.memory_limit)
        remedy = "ask for return_std in place of return_cov" if full else "ask for fewer times or examples at once"
        memory.require(8 * (numbers + 2 * _BAND_COPIES * n), budget, "this prediction", remedy)
        return budget - 8 * numbers

    def _modes(self, times: Array, start: Array, spare: int) -> Array:
        """Return the coefficient of each mode, with a column for each time and output."""
        n = len(self.eigenvalues_)
        targets, start = self._targets.reshape(n, -1), start.reshape(n, -1)
        if self._loss == "squared":
            return self._flow.under_squared_error(times, targets, start).reshape(n, -1)
        return self._flow.under_cross_entropy(times, targets, start, spare).reshape(n, -1)

    def _at_training_rows(self, times: Array, modes: Array, wants_spread: bool, *, full: bool) -> tuple[Array, Any]:
        """Return how far the training outputs have moved, and their spread at each time if it is wanted."""
        flow, n = self._flow, len(modes)
        spread = np.empty((len(times), n, n) if full else (len(times), n)) if wants_spread else None
        for time, out in zip(times, () if spread is None else spread, strict=False):
            out[...] = flow.training_spread(time, full=full)
        return flow.eigenvectors @ (flow.eigenvalues[:, None] * modes), spread

    def _at_new_rows(
        self, times: Array, modes: Array, rows: ComputedRows | GivenRows, before: Array | None, spare: int
    ) -> tuple[Array, Any]:
        """Return the same for new rows, whose covariance or variances are `before` at first, a band at a time."""
        flow, n, size = self._flow, len(modes), rows.size
        coefficients, change = flow.eigenvectors @ modes, np.empty((size, modes.shape[1]))
        spread = None if before is None else np.repeat(before[None].astype(np.float64, copy=False), len(times), axis=0)
        full = before is not None and before.ndim == 2
        bands = [slice(0, size)] if full else tiles.split_rows(size, 8 * _BAND_COPIES * n, min(spare // 2, _BAND_BYTES))
        for band in bands:
            driving, initial = rows.cross(band, spare + 16 * size * n if full else spare)
            change[band] = driving @ coefficients
            if spread is not None:
                driving = driving @ flow.eigenvectors
                initial = None if initial is None else initial @ flow.eigenvectors
                for time, out in zip(times, spread, strict=True):
                    out[band] -= flow.spread_removed(time, driving, initial, full=full)
        return change, spread

    def __save_state__(self) -> State:
        check_is_fitted(self)
        entries = {
            "kernel": self.kernel_,
            "initial_kernel": self._initial_kernel,
            "loss": self._loss,
            "targets": self._targets,
            "classes": self.classes_,
            **vars(self._flow),
        }
        del entries["n_examples"]
        return State(_STATE_VERSION, entries | ({} if self._pair is None else {"rows": self.X_train_}))

    def __load_state__(self, state: State) -> None:
        state.check_version(_STATE_VERSION)
        self._set_kernels(state.take("kernel", object), state.take("initial_kernel", object))
        self._loss, self.classes_ = state.take("loss", str), state.take("classes", np.ndarray | None)
        check_choice("loss", self._loss, _LOSSES)
        self._targets = _checked_targets(state.take_floats("targets"), self._loss)[0]
        values, vectors = state.take_floats("eigenvalues"), state.take_floats("eigenvectors")
        initial = state.take("initial_covariance", np.ndarray | None)
        sizes = {len(self._targets), self._targets.size}
        if self._pair is not None:
            self.X_train_ = as_rows("X", state.take_floats("rows"))
            sizes = {len(self._targets)} & {len(self.X_train_)}
        matrices = [vectors] if initial is None else [vectors, finite_array("the initial covariance", initial)]
        if values.ndim != 1 or len(values) not in sizes or any(item.shape != values.shape * 2 for item in matrices):
            raise InputError("the modes do not match the training examples")
        penalty, rounding = state.take("penalty", float), state.take("rounding", float)
        for name, value in ("penalty", penalty), ("rounding", rounding), ("eigenvalue", float(values.min())):
            check_positive(name, value, zero=True)
        self._flow = Flow(values, vectors, initial, len(self._targets), penalty, rounding)


def _checked_targets(y: ArrayLike, loss: str) -> tuple[Array, Array | None]:
    """Return a copy of the targets with labels as rows of probabilities, and the classes of such labels."""
    if loss != "squared" and np.ndim(y) == 1:
        classes, labels = encode_labels(np.asarray(y))
        return (labels[:, None] == np.arange(len(classes))).astype(np.float64), classes
    targets = finite_array("y", y).copy()
    if targets.ndim not in (1, 2):
        raise InputError(f"y must have one row for each example, but its shape is {targets.shape}")
    if loss != "squared":
        sums_to_one = targets.shape[1] == 1 or np.allclose(targets.sum(axis=1), 1, rtol=0, atol=1e-5)
        if not (sums_to_one and 0 <= targets.min() <= targets.max() <= 1):
            raise InputError("for the cross-entropy, y must be a list of labels, or have probabilities in each row")
    return targets, None


def _checked_outputs(name: str, outputs: ArrayLike | None, shape: tuple[int, ...]) -> Array:
    """Return a network's outputs in this shape. One number stands for all, and None for 0."""
    values = finite_array(name, 0.0 if outputs is None else outputs)
    if values.ndim and values.shape not in (shape, (*shape, 1)):
        raise InputError(f"{name} must have the outputs' shape {shape}, but its shape is {values.shape}")
    return values.reshape(shape) if values.ndim else np.broadcast_to(values, shape)
