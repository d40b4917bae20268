"""Gaussian process classification, as regression on Dirichlet-transformed labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from widekern._checks import check_positive
from widekern._errors import InputError
from widekern._state import State
from widekern._types import Array, Folder, MemoryLimit
from widekern.kernels import Kernel
from widekern.models import diagnostics
from widekern.models.base import encode_labels
from widekern.models.gp.base import GaussianProcess
from widekern.models.gp.designs.design import Design
from widekern.models.gp.likelihoods import dirichlet
from widekern.models.gp.likelihoods.gaussian import NOISE
from widekern.models.gp.protocols import Solution

_CALIBRATION_ROWS = 5000


class GPClassifier(ClassifierMixin, GaussianProcess):
    """Multiclass classification with calibrated probabilities.

    Each label is an observation of a Dirichlet distribution, and so, approximately, of one Gaussian log-rate for each
    class with a known noise (Milios et al. 2018). That makes the fit a regression. The scale of the log-rates is then
    calibrated on the leave-one-out predictions of up to 5,000 rows.

    Parameters
    ----------
    kernel : Kernel, "precomputed" or None, default=None
        The prior covariance of the log-rates. None is a constant times Matern 5/2 with a length scale for each feature.
    pseudocount : float, default=0.01
        The Dirichlet prior's count for each class.
    noise_variance : float or "auto", default="auto"
        The extra scatter of the log-rates, which allows for wrong labels. A number is a starting value unless it is
        `fixed`.
    priors : dict, default=None
        For any hyperparameter's name, a frozen SciPy distribution or a pair of bounds. A vector of length scales may
        instead be "pooled", which draws them towards each other as the default kernel's are.
    fixed : sequence of str, default=()
        The names of hyperparameters to leave as they are. "kernel" stands for all of the kernel's.
    optimize : bool, default=True
        Whether to fit the hyperparameters at all.
    n_restarts : int, default=0
        The number of further searches, each from a random draw of the priors.
    random_state : int, RandomState or None, default=0
        The seed for those draws, and for the choice of `search_rows`.
    memory_limit : int, str or None, default=None
        Bytes, or a size such as "2GB". None is most of the free memory.
    solver : {"auto", "cholesky", "state-space", "vecchia", "iterative", "low-rank"}, default="auto"
        The solvers are those of `GPRegressor`. Each class costs a solve, and with Cholesky an n x n matrix.
    n_landmarks : int or "auto", default="auto"
        The rank of the low-rank solver, which a number selects. "auto" is 2,000, or what memory allows.
    n_neighbours : int or "auto", default="auto"
        The number of earlier rows on which the Vecchia solver conditions each row. More are slower and more exact.
    search_rows : int or "auto", default="auto"
        How many rows the hyperparameters are fitted on. "auto" is all of them up to 5,000 rows or if `solver` is
        "cholesky", and otherwise 2,500, of which half are random and half lie in neighbourhoods.
    cache : str, path or None, default=None
        A folder in which the kernel's tiles survive an interruption, and serve later fits.
    client : dask.distributed.Client, default=None
        A cluster whose workers compute the tiles.
    device : {"cpu", "cuda"}, default="cpu"
        Where kernels are computed and factorised.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    kernel_ : Kernel
        The kernel with its fitted hyperparameters.
    hyperparameters_ : dict
        The value of every hyperparameter, by name.
    priors_ : dict
        A description of the prior of each free hyperparameter.
    sharpness_ : float
        The calibrated factor on the log-rates.
    log_marginal_likelihood_ : float
        The log marginal likelihood of the transformed labels.
    observations_ : Observations
        The transformed labels, with their errors.
    report_ : dict
        How the solve ended, what was approximated, and the checks of the fit. Its entries are also attributes.
    n_features_in_ : int
        The number of features.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from widekern import GPClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = GPClassifier().fit(X[::2], y[::2])
    >>> model.predict_proba(X[1::2]).shape
    (75, 3)
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        pseudocount: float = 0.01,
        noise_variance: float | str = "auto",
        priors: Mapping[str, Any] | None = None,
        fixed: Sequence[str] = (),
        optimize: bool = True,
        n_restarts: int = 0,
        random_state: Any = 0,
        memory_limit: MemoryLimit = None,
        *,
        solver: str = "auto",
        n_landmarks: int | str = "auto",
        n_neighbours: int | str = "auto",
        search_rows: int | str = "auto",
        cache: Folder = None,
        client: Any = None,
        device: str = "cpu",
    ) -> None:
        self.kernel = kernel
        self.pseudocount = pseudocount
        self.noise_variance = noise_variance
        self.priors = priors
        self.fixed = fixed
        self.optimize = optimize
        self.n_restarts = n_restarts
        self.random_state = random_state
        self.memory_limit = memory_limit
        self.solver = solver
        self.n_landmarks = n_landmarks
        self.n_neighbours = n_neighbours
        self.search_rows = search_rows
        self.cache = cache
        self.client = client
        self.device = device

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the hyperparameters, condition on the labels, and calibrate the probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The inputs, or the Gram matrix for a precomputed kernel.
        y : array-like of shape (n_samples,)
            The labels, as numbers or text.

        Returns
        -------
        self : GPClassifier
            The fitted model.
        """
        rows, targets = self._training_rows(X, y)
        kernel = self._fitting_kernel(rows, keep=False)
        self.classes_, self.labels_ = encode_labels(targets)
        self._remember_settings(pseudocount=self.pseudocount)
        design = self._label_design()
        fit = self._fit_round(design, kernel, self._chosen_inference(design, kernel))
        probabilities, labels = self._calibrate(fit.solution)
        self._adopt(fit, diagnostics.check_classification(probabilities, labels, self._remedies(fit)))
        return self

    def _label_design(self) -> Design:
        """Return the design of the regression on log-rates, in which all classes have the same unit."""
        observations = dirichlet.log_rates(self.labels_, len(self.classes_), self.given_["pseudocount"])
        offsets, ones, noise = observations.y.mean(axis=0), np.ones(len(self.classes_)), self.given_[NOISE]
        scales, start = (observations.y - offsets).std() * ones, None if noise == "auto" else float(noise)
        mean_values = np.broadcast_to(offsets, observations.y.shape)
        return Design(self.X_train_, observations, offsets, scales, start, ones, mean_values=mean_values)

    def _calibrate(self, solution: Solution) -> tuple[Array, Array]:
        """Choose the factor on the log-rates that best predicts each training label from the others.

        Return the probabilities that it gives the rows on which it was chosen, and those rows' labels.
        """
        rows = np.sort(np.random.default_rng(0).permutation(len(self.labels_))[:_CALIBRATION_ROWS])
        errors, variances = solution.leave_one_out(rows)
        process = solution.posterior.process
        observed = process.data.observations.subset(rows)
        assert observed.y_std is not None
        noise = observed.y_std**2 + process.parameters[NOISE]
        # A precomputed kernel gives no variances at new inputs, so none count here either.
        stds = np.zeros_like(noise) if self._precomputed else np.sqrt(np.maximum(variances - noise, 0))
        means, labels = observed.y - errors, self.labels_[rows]
        self.sharpness_ = dirichlet.best_sharpness(means, stds, labels)
        return dirichlet.probabilities(self.sharpness_ * means, self.sharpness_ * stds), labels

    def predict_proba(self, X: ArrayLike) -> Array:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The inputs. For a precomputed kernel they are its values against the training rows, and the probabilities
            then rest on the posterior mean alone.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.
        """
        rows = np.ascontiguousarray(self._test_rows(X), np.float64)
        if self._precomputed:
            means = self._predictor().latent_mean(rows)
            stds = np.zeros_like(means)
        else:
            means, stds = self._predictor().predict(rows, return_std=True, return_cov=False, include_noise=False)
        return dirichlet.probabilities(self.sharpness_ * means, self.sharpness_ * stds)

    def predict(self, X: ArrayLike) -> Array:
        """Predict the most probable class.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The inputs.

        Returns
        -------
        ndarray of shape (n_samples,)
            One of `classes_` for each row.
        """
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]

    def __save_state__(self) -> State:
        check_is_fitted(self)
        return self._saved_state(classes_=self.classes_, labels_=self.labels_, sharpness_=self.sharpness_)

    def __load_state__(self, state: State) -> None:
        self._load_shared_state(state)
        if state.version == 1:
            self.given_["pseudocount"] = self.pseudocount
        self.classes_ = state.take("classes_", np.ndarray)
        self.labels_ = state.take("labels_", np.ndarray)
        self.sharpness_ = state.take("sharpness_", int | float)
        check_positive("sharpness_", self.sharpness_)
        if self.labels_.shape != (self._n_train,) or self.classes_.ndim != 1:
            raise InputError("the labels do not match the training rows")
        self._restore(self._label_design(), state)
