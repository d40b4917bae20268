"""The image regressor."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from widekern._checks import finite_array
from widekern._errors import InputError
from widekern._state import State
from widekern._types import Array
from widekern.models.images.base import STATE_VERSION, ImageModel


class ImageRegressor(RegressorMixin, ImageModel):
    """Predicts one number or several from each image, with no settings needed.

    It is the method of `ImageClassifier`, with its choices made by squared error.

    Parameters
    ----------
    effort : {"quick", "default", "best"}, default="default"
        How wide to make the sketch. A wider one takes longer, and is usually more accurate.
    random_state : int, RandomState or None, default=0
        The seed of the samples and of the landmarks.
    memory_limit : int, str or None, default=None
        Bytes, or a size such as "2GB". None allows most of the free memory.
    client : dask.distributed.Client or None, default=None
        A cluster whose workers compute the features and the kernel's tiles.
    device : {"cpu", "cuda"}, default="cpu"
        Where the exact solve and its predictions run.

    Attributes
    ----------
    image_shape_ : tuple of int
        The typical height and width of the training images, and their channels.
    n_images_ : int
        The number of training images.
    left_out_rows_ : ndarray of shape (n_left_out,)
        The positions of up to 3,000 random training images.
    left_out_predictions_ : ndarray of shape (n_left_out,) or (n_left_out, n_outputs)
        The prediction for each of those from all the other training images.
    report_ : Report
        How the solve ended, and what was chosen: `architecture`, `working_size`, `mirroring`, `ridge`,
        `n_landmarks` and `n_components`. Its `loo_rmse` scores the leave-one-out predictions.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from widekern import ImageRegressor
    >>> images = load_digits().images[:300]
    >>> ink = images.sum(axis=(1, 2))
    >>> model = ImageRegressor(effort="quick").fit(images[:200], ink[:200])
    >>> model.score(images[200:], ink[200:]) > 0.8
    True
    """

    _tolerance = 1e-3

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Choose an architecture, and fit it on all the images.

        Parameters
        ----------
        X : array-like of shape (n, height, width) or (n, height, width, channels)
            Images of bytes or floats. Those in a list may differ in size.
        y : array-like of shape (n,) or (n, n_outputs)
            The targets.

        Returns
        -------
        ImageRegressor
            This model.
        """
        images, values = self._training_images(X, y), finite_array("y", y)
        if values.ndim > 2:
            raise InputError(f"y must have one or two axes, but its shape is {values.shape}")
        spread = values.std(axis=0)
        self._mean, self._spread = np.asarray(values.mean(axis=0)), np.where(spread > 0, spread, 1.0)
        targets = ((values - self._mean) / self._spread).reshape(len(values), -1)

        def loss(rows: Array, predictions: Array) -> Array:
            return np.asarray(np.mean((predictions - targets[rows]) ** 2, axis=1))

        scores, report = self._fit(images, targets, loss)
        self.left_out_predictions_ = self._in_units(scores)
        errors = self.left_out_predictions_ - values[self.left_out_rows_]
        report.update(loo_rmse=float(np.sqrt(np.mean(errors**2))))
        self.report_ = report
        return self

    def _in_units(self, scores: Array) -> Array:
        return np.asarray(scores.reshape(len(scores), *self._mean.shape) * self._spread + self._mean)

    def predict(self, X: ArrayLike) -> Array:
        """Predict the targets.

        Parameters
        ----------
        X : array-like of shape (n, height, width) or (n, height, width, channels)
            Images of any size, with the channels and the units of the training images.

        Returns
        -------
        ndarray of shape (n,) or (n, n_outputs)
            The predictions, in the layout of the training targets.
        """
        return self._in_units(self._scores(X))

    def __save_state__(self) -> State:
        check_is_fitted(self)
        return self._saved(target_mean=self._mean, target_spread=self._spread)

    def __load_state__(self, state: State) -> None:
        state.check_version(STATE_VERSION)
        self._mean, self._spread = state.take_floats("target_mean"), state.take_floats("target_spread")
        if self._mean.ndim > 1 or self._spread.shape != self._mean.shape:
            raise ValueError("its targets' means do not match their spreads")
        self._load(state, self._mean.size)
