"""A model of one column of a table, given the others."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from widekern._checks import check_choice
from widekern._errors import InputError, MemoryLimitError
from widekern._state import State
from widekern._types import Array, Folder, MemoryLimit
from widekern.kernels import Kernel
from widekern.models import choice
from widekern.models.base import KernelModel
from widekern.models.committee import CommitteeClassifier, CommitteeRegressor
from widekern.models.gp.evidence import Comparison, compare
from widekern.models.gp.inference.selection import LINEAR_TIME
from widekern.models.gp.regressor import GPRegressor
from widekern.models.resources import ResourceMixin
from widekern.models.tables import advice, fitting, predictions, saving, smooth, training
from widekern.models.tables.columns import Column, features
from widekern.models.tables.frames import as_table, length
from widekern.models.tables.layout import Layout, Reader, Rows
from widekern.models.tables.regression import PosteriorMethods
from widekern.models.tables.remedies import in_table_terms

_STATE_VERSION = 2
_EVIDENCE_SAMPLES = 100
_EARLIER_FILE = "it was saved by an earlier release"


class TableModel(PosteriorMethods, ResourceMixin):
    """Predict one column of a table from the others, making every choice that is not given.

    A table is a pandas or Polars frame, or a dictionary of columns. Its cells may be numbers, dates or text. A name
    matches a column exactly or, failing that, in any letter case. Where several names can be given, each may hold the
    wildcards * and ?. `widekern fit` runs this model, and most parameters are its options of the same name.

    Parameters
    ----------
    target : str
        The column to predict. Rows that have no value in it are dropped.
    task : {"auto", "classification", "regression"}, default "auto"
        With "auto", text is classes, and so are whole numbers with at most 20 different values.
    ignore : list of str, default ()
        Columns to leave out.
    log : list of str, default ()
        Positive columns to put on a log scale. The target may be one of them.
    categorical : list of str, default ()
        Columns to treat as categories, even if they hold numbers. If the target is one of them, each word in it is a
        class, including words such as `NA`.
    error : str or list of str, optional
        The columns of independent errors, which are added in quadrature. A pair such as `stat +` and `stat -` counts
        once, and can be named as `stat`. Errors are in the target's units, or are percentages of it such as `5%`.
    additive : list of str, default ()
        The columns of systematic errors, each of which shifts all rows together.
    multiplicative : list of str, default ()
        The columns of systematic errors that scale with the target. They too are given in the target's units.
    model : {"auto", "committee", "gp", "ridge", "logistic", "passive-aggressive"}, default "auto"
        The learner. With "auto", it is a committee of kernels with learned scales. But small tables, curves and maps
        get one Gaussian process, as does a call with errors, a kernel, a mean, a likelihood, a solver or a place for
        the tiles (`cache`, `client` or `device`).
    kernel : Kernel or str, optional
        A kernel for standardised features. In regression and under "gp", it gains a fitted amplitude and fitted input
        scales. By default, the marginal likelihood chooses between a Matern and a stochastic network's kernel. Text
        is a formula such as `"rbf + periodic(period=1, name=season)"`, as `widekern fit --kernel` takes it. Its lengths
        and periods are in the columns' own units, with dates in years, and each term has an amplitude.
    settings : dict, optional
        Further parameters of the learner, such as `{"ridge": 1e-3}` or `{"n_restarts": 5}`.
    decimal : {".", ","}, optional
        The decimal mark of numbers that are written as text. By default, the cells show it.
    date_format : str, optional
        The `strptime` format of dates that are written as text. By default, the cells show it.
    missing : list of str or numbers, default ()
        Further words or codes that mean no value. A code such as -200 matches however it is spelt.
    random_state : int, RandomState or None, default 0
        Seeds the choice of the rows on which kernels and hyperparameters are chosen.
    memory_limit : int or str, optional
        Bytes, or a size such as "2GB". By default, most of the free memory.
    cache : str or path, optional
        A folder in which the learner keeps the kernel's tiles.
    client : distributed.Client, optional
        A Dask client on whose workers the learner computes tiles.
    device : str, default "cpu"
        Where the learner computes tiles: "cpu" or "cuda".
    likelihood : {"gaussian", "student-t", "poisson", "heteroscedastic"}, default "gaussian"
        How the target scatters, as for `GPRegressor`. Any but the default implies a regression by a Gaussian process.
    exposure : str, optional
        Under "poisson", the column with the time, area or population behind each count. Predictions are expected counts
        for a table that has this column, and rates for one that does not.
    mean : str, float or `widekern.means.Polynomial`, optional
        The prior mean: "zero" or a number in the target's units; or, to be fitted, "constant", "linear", "quadratic" or
        "polynomial:degree=N" in the numbers and dates. It implies a regression by a Gaussian process. By default, the
        mean of the target.
    effort : {"quick", "default", "best"}, default "default"
        How much time the committee may take.
    lonlat : pair of str, optional
        The columns that are a longitude and a latitude in degrees. One Gaussian process then measures distance on the
        globe, in kilometres. A `kernel` must be a formula, and its `rbf`, `matern` and `rational_quadratic` do so.

    Attributes
    ----------
    task_ : str
        "classification" or "regression".
    classes_ : ndarray or None
        The classes, or None in regression.
    columns_ : list of Column
        The name, kind and encoding of each input.
    layout_ : Layout
        All that the model knows of the table: its target, inputs and errors, and why any column was left out.
    log_target_ : bool
        Whether the learner models the target's logarithm.
    n_rows_ : int
        The number of rows that were used.
    n_dropped_ : int
        The number of rows that had no target.
    n_copies_ : int
        The number of rows that repeat an earlier one in every input and the target.
    model_ : estimator
        The fitted learner, which takes the features of `transform`. A committee has its members' `weights_`.
    model_reason_ : str or None
        Why the learner is not the committee, or None if it is.
    spread_model_ : GPRegressor or None
        Where the learner has no error bars, the Gaussian process on a sample of the rows that supplies them.
    file_format_ : dict
        The options with which the command line read the training file. It is empty after a fit from Python.

    Examples
    --------
    >>> import widekern as wk
    >>> sizes = [30, 45, 50, 62, 70, 85, 90, 110]
    >>> rents = ["$610", "$890", "$1,020", "$1,230", "$1,410", "$1,690", "$1,810", "$2,190.00"]
    >>> model = wk.TableModel("rent").fit({"size": sizes, "rent": rents})
    >>> model.task_
    'regression'
    >>> model.predict({"size": [80]}).round(-2)
    array([1600.])
    """

    _warns_of_novelties = True
    _smooth: TableModel | None = None

    def __init__(
        self,
        target: str,
        task: str = "auto",
        ignore: Sequence[str] = (),
        log: Sequence[str] = (),
        categorical: Sequence[str] = (),
        error: str | Sequence[str] | None = None,
        additive: Sequence[str] = (),
        multiplicative: Sequence[str] = (),
        model: str = "auto",
        kernel: Kernel | str | None = None,
        settings: Mapping[str, Any] | None = None,
        decimal: str | None = None,
        date_format: str | None = None,
        missing: Sequence[str | float] = (),
        random_state: Any = 0,
        memory_limit: MemoryLimit = None,
        *,
        cache: Folder = None,
        client: Any = None,
        device: str = "cpu",
        likelihood: str = "gaussian",
        exposure: str | None = None,
        mean: Any = None,
        effort: str = "default",
        lonlat: Sequence[str] | None = None,
    ) -> None:
        self.target = target
        self.task = task
        self.ignore = ignore
        self.log = log
        self.categorical = categorical
        self.error = error
        self.additive = additive
        self.multiplicative = multiplicative
        self.model = model
        self.kernel = kernel
        self.settings = settings
        self.decimal = decimal
        self.date_format = date_format
        self.missing = missing
        self.random_state = random_state
        self.memory_limit = memory_limit
        self.cache = cache
        self.client = client
        self.device = device
        self.likelihood = likelihood
        self.exposure = exposure
        self.mean = mean
        self.effort = effort
        self.lonlat = lonlat

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    @property
    def task_(self) -> str:
        """Either "classification" or "regression"."""
        return "regression" if self.classes_ is None else "classification"

    @property
    def columns_(self) -> list[Column]:
        """The name, kind and encoding of each input."""
        return list(self.layout_.inputs)

    @property
    def log_target_(self) -> bool:
        """Whether the learner models the target's logarithm."""
        return self.layout_.target.log

    def fit(self, table: Any) -> Self:
        """Read the table, choose a learner and fit it.

        Parameters
        ----------
        table : data frame or dict
            The target and the inputs.

        Returns
        -------
        TableModel
            This model, fitted.
        """
        for name in [name for name in vars(self) if name.endswith("_")]:  # a failed fit leaves no earlier model
            delattr(self, name)
        self._resources()  # a wrong device or cache is refused before any work
        table = as_table(table)
        argument = fitting.argument_for_one_kernel(self)
        layout, rows, classify = fitting.parse(self, table, coded=argument is None)
        learn = partial(self._learn, layout, rows, classify, length(table))
        reason = argument and f"`{argument}` is given"
        if argument is None:
            if self.model == choice.COMMITTEE:
                return learn(None)
            shape = training.shape_of(layout, rows, classify=classify)
            reason = choice.reason_for_one_kernel(shape)
        if reason:
            if self.effort != "default":
                advice.warn(f"`effort` has no effect: it is for the committee, which is not used since {reason}")
            return learn(reason)
        try:
            learn(None)
        except MemoryLimitError:
            if self.effort != "default":
                raise
            return learn("the committee needs more memory than the limit")
        with suppress(MemoryLimitError):
            if choice.is_beaten_by_one_process(self.model_, shape, lambda: smooth.one_process(self).model_):
                learn("the target is so smooth that one process predicts it better")
        return self

    def _learn(self, layout: Layout, rows: Rows, classify: bool, n_rows_in_table: int, reason: str | None) -> Self:
        """Fit the committee or, if there is a reason for that, a learner with one kernel."""
        fit = fitting.fit_committee if reason is None else fitting.fit_one_kernel
        with warnings.catch_warnings(record=True, action="always") as caught:
            layout, learner, spread_model = fit(self, layout, rows, classify)
        self._smooth = None
        self.layout_ = layout
        self.model_reason_ = reason
        self.classes_: Array | None = learner.classes_ if classify else None
        self.n_rows_ = len(rows.y)
        self.n_dropped_ = n_rows_in_table - len(rows.y)
        self.n_copies_ = rows.copies().count
        self.file_format_: dict[str, str | int | bool] = {}
        self.spread_model_ = spread_model
        self.model_ = learner
        for warning in caught or ():
            warnings.warn(in_table_terms(warning.message, self, rows.positions), stacklevel=3)
        return self

    def compare(self, table: Any, kernels: Mapping[str, Kernel | str] | None = None) -> Comparison:
        """Rank kernels by their evidence. The model itself is not fitted.

        This takes a sample of at most 1,200 rows. But it takes every row if all the kernels have a state-space form, or
        if `settings` name that solver or Vecchia's.

        Parameters
        ----------
        table : data frame or dict
            The target and the inputs.
        kernels : dict of Kernel or dict of str, optional
            The kernels or formulas, by name. By default, three stationary kernels and three of networks; with `lonlat`
            or one of those solvers, three Materns.

        Returns
        -------
        Comparison
            The evidence and the probability of each kernel.
        """
        layout, rows, classify = fitting.parse(self, table)
        given = dict(self.settings or {})
        needs_materns = layout.lonlat or given.get("solver") in LINEAR_TIME
        rivals = kernels or ({own: own for own in choice.USUAL_FORMULAS} if needs_materns else choice.usual_kernels())
        if len({isinstance(rival, str) for rival in rivals.values()}) > 1:
            raise InputError("compare takes either kernels or formulas, which see the inputs in different units")
        layout, examples = fitting.encode_for(self, layout, rows, classify, rivals.values())
        settings = {"memory_limit": self.memory_limit, "random_state": self.random_state}
        settings |= fitting.regression_settings(self, layout) | given
        fitted = training.fit_rivals(rivals, layout, examples, settings)
        return compare(fitted, n_samples=_EVIDENCE_SAMPLES, random_state=self.random_state)

    def _new_rows(self, table: Any) -> tuple[list[Array], Array | None]:
        check_is_fitted(self)
        inputs = Reader(self.layout_).inputs(table)
        warn_of_novelties(self, inputs)
        return inputs, Reader(self.layout_).exposure(table)

    def transform(self, table: Any) -> Array:
        """Return the features that the learner takes.

        Parameters
        ----------
        table : data frame or dict
            The inputs, which are matched by name. Other columns are not read.

        Returns
        -------
        ndarray of shape (n_rows, n_features)
            The features of each row. A category that is new matches none of the known ones. For a committee, numbers
            keep their units, a category is its position among its column's `categories`, and a blank is NaN.
        """
        check_is_fitted(self)
        return features(self.columns_, Reader(self.layout_).inputs(table))

    def predict(self, table: Any, return_std: bool = False) -> Any:
        """Predict the target of each row.

        A warning counts unseen categories, and blanks in columns that had none in training.

        Parameters
        ----------
        table : data frame or dict
            The inputs, which are matched by name. Other columns are not read.
        return_std : bool, default False
            Whether to return the standard deviation too, in regression.

        Returns
        -------
        prediction : ndarray of shape (n_rows,)
            The class or the value. On a log scale, it is the median, and for counts, the expected count.
        std : ndarray of shape (n_rows,)
            Only with `return_std`: the standard deviation of a new observation, which is wider where an input is blank
            or unseen. On a log scale, it is the median times the logarithm's standard deviation.
        """
        predict = predictions.predict_with_std if return_std else predictions.predict_values
        inputs, exposure = self._new_rows(table)
        return predict(self, inputs, exposure)

    def predict_proba(self, table: Any) -> Array:
        """Predict the probability of each class.

        Parameters
        ----------
        table : data frame or dict
            The inputs, which are matched by name. Other columns are not read.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return predictions.predict_probabilities(self, self._new_rows(table)[0])

    def __save_state__(self) -> State:
        check_is_fitted(self)
        names = "classes_", "n_rows_", "n_dropped_", "n_copies_", "file_format_", "model_", "spread_model_"
        entries = {name: vars(self)[name] for name in (*names, "model_reason_")}
        return State(_STATE_VERSION, saving.layout_entries(self.layout_) | entries)

    def __load_state__(self, state: State) -> None:
        state.check_version(_STATE_VERSION)
        self.classes_ = state.take("classes_", np.ndarray | None)
        if state.version == 1:
            check_choice("task_", state.take("task_", str), [self.task_])
            self.layout_ = saving.take_first_layout(state, self, self.classes_)
        else:
            self.layout_ = saving.take_layout(state)
        self.n_rows_ = state.take("n_rows_", int)
        self.n_dropped_ = state.take("n_dropped_", int)
        self.n_copies_ = state.take("n_copies_", int, 0)
        self.file_format_ = state.take("file_format_", dict, {})
        self.spread_model_ = state.take("spread_model_", GPRegressor | None)
        self.model_ = state.take("model_", KernelModel | CommitteeRegressor | CommitteeClassifier)
        self.model_reason_ = state.take("model_reason_", str | None, _EARLIER_FILE)
        if not all(isinstance(value, str | int) for value in (*self.file_format_, *self.file_format_.values())):
            raise ValueError("its file_format_ is of the wrong type")
        if self.classes_ is None:
            suits_task = isinstance(self.spread_model_ or self.model_, GPRegressor | CommitteeRegressor)
            suits_task &= not hasattr(self.model_, "classes_")
        else:
            suits_task = np.array_equal(self.classes_, getattr(self.model_, "classes_", ())) and not self.log_target_
        suits_coding = {column.coded for column in self.columns_} == {choice.is_committee(self.model_)}
        suits_width = self.model_.n_features_in_ == sum(column.width for column in self.columns_)
        if not (suits_task and suits_coding and suits_width):
            raise ValueError("the columns do not match the model")


def warn_of_novelties(model: TableModel, inputs: Sequence[Array]) -> None:
    """Warn of typed values that are unlike any in training, unless the model is a copy made by `refit`."""
    if model._warns_of_novelties:
        predictions.Novelties(model).count(inputs).warn()


def refit(model: TableModel, table: Any) -> TableModel:
    """Fit a copy of a fitted model to some of its rows, for scoring on the others.

    The copy reads cells as the whole table showed them to be, and is a committee if the model is. It learns its
    encodings, kernels and hyperparameters afresh. It gives no warnings, since the model has given them.
    """
    copy = clone(model)
    copy._warns_of_novelties = False
    table = as_table(table)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        rows = Reader(model.layout_).examples(table)
        return copy._learn(model.layout_, rows, model.classes_ is not None, length(table), model.model_reason_)
