"""The image classifier."""

from __future__ import annotations

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d

from widekern._checks import check_positive
from widekern._state import State
from widekern._types import Array
from widekern.models.base import encode_labels
from widekern.models.images.base import STATE_VERSION, ImageModel
from widekern.models.images.held_out import calibrated


class ImageClassifier(ClassifierMixin, ImageModel):
    """Classifies images, with no settings needed.

    The convolutional layers of an infinitely wide network are sketched in linear time, and kernel ridge regression on
    top of them is solved exactly. The architecture, the mirroring and the ridge are chosen by leave-one-out predictions
    on a sample of the training images, and such predictions also calibrate the probabilities.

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
    classes_ : ndarray of shape (n_classes,)
        The labels, in the order of the probabilities' columns.
    image_shape_ : tuple of int
        The typical height and width of the training images, and their channels.
    n_images_ : int
        The number of training images.
    left_out_rows_ : ndarray of shape (n_left_out,)
        The positions of up to 3,000 random training images.
    left_out_predictions_ : ndarray of shape (n_left_out, n_classes)
        The probabilities that each of those gets from all the other training images.
    report_ : Report
        How the solve ended, and what was chosen: `architecture`, `working_size`, `mirroring`, `ridge`,
        `n_landmarks` and `n_components`. Its `loo_error` and `loo_log_loss` score the leave-one-out predictions.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from widekern import ImageClassifier
    >>> digits = load_digits()
    >>> model = ImageClassifier(effort="quick").fit(digits.images[:100], digits.target[:100])
    >>> model.predict(digits.images[100:105])
    array([4, 0, 5, 3, 6])
    """

    _tolerance = 1e-2

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Choose an architecture, fit it on all the images, and calibrate its probabilities.

        Parameters
        ----------
        X : array-like of shape (n, height, width) or (n, height, width, channels)
            Images of bytes or floats. Those in a list may differ in size.
        y : array-like of shape (n,)
            The labels.

        Returns
        -------
        ImageClassifier
            This model.
        """
        images = self._training_images(X, y)
        self.classes_, labels = encode_labels(column_or_1d(y, warn=True))
        targets = (labels[:, None] == np.arange(len(self.classes_))).astype(np.float64)
        self._shares = shares = targets.mean(axis=0)

        def loss(rows: Array, scores: Array) -> Array:
            return calibrated(scores + shares, labels[rows])[1]

        scores, report = self._fit(images, targets - shares, loss)
        rows = self.left_out_rows_
        self._slope, losses = calibrated(scores + shares, labels[rows])
        self.left_out_predictions_ = self._probabilities(scores)
        is_wrong = self.left_out_predictions_.argmax(axis=1) != labels[rows]
        report.update(loo_error=float(is_wrong.mean()), loo_log_loss=float(losses.mean()))
        self.report_ = report
        return self

    def _probabilities(self, scores: Array) -> Array:
        return np.asarray(softmax(self._slope * (scores + self._shares), axis=1))

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return the calibrated probability of each class.

        Parameters
        ----------
        X : array-like of shape (n, height, width) or (n, height, width, channels)
            Images of any size, with the channels and the units of the training images.

        Returns
        -------
        ndarray of shape (n, n_classes)
            A row for each image, in the order of `classes_`.
        """
        return self._probabilities(self._scores(X))

    def predict(self, X: ArrayLike) -> Array:
        """Return the most probable class of each image.

        Parameters
        ----------
        X : array-like of shape (n, height, width) or (n, height, width, channels)
            Images of any size, with the channels and the units of the training images.

        Returns
        -------
        ndarray of shape (n,)
            The labels.
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def __save_state__(self) -> State:
        check_is_fitted(self)
        return self._saved(classes=self.classes_, shares=self._shares, slope=self._slope)

    def __load_state__(self, state: State) -> None:
        state.check_version(STATE_VERSION)
        self.classes_, self._shares = state.take("classes", np.ndarray), state.take_floats("shares")
        self._slope = state.take("slope", float)
        check_positive("slope", self._slope)
        if self.classes_.ndim != 1 or self._shares.shape != self.classes_.shape:
            raise ValueError("its classes do not match their shares")
        self._load(state, len(self.classes_))
