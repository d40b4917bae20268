"""A model of one column of a table, given the others."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from widekern._checks import check_choice
from widekern._errors import InputError
from widekern._types import Array, Folder, MemoryLimit
from widekern.kernels import Kernel
from widekern.kernels.base import check_kernel
from widekern.models.base import KernelModel
from widekern.models.gp.evidence import Comparison, compare
from widekern.models.gp.likelihood import NOISE
from widekern.models.gp.regressor import GPRegressor
from widekern.models.resources import MACHINE_SETTINGS, ResourceMixin
from widekern.models.tables import choice
from widekern.models.tables.cells import Cells, label
from widekern.models.tables.columns import Column, features, fit_columns
from widekern.models.tables.frames import Table, as_table, find, find_all, key, length, rows_of
from widekern.models.tables.targets import TASKS, is_classification

_FEWEST_ROWS = 3
_MOST_CLASSES = 1000


class Examples(NamedTuple):
    """The rows of a table that have a target."""

    rows: Array
    """Their positions in the table."""
    y: Array
    errors: dict[str, Array]
    """The arguments for `GPRegressor.fit`."""


class TableModel(ResourceMixin):
    """Predicts one column of a table from the others, making every choice that is not given. `widekern fit` runs it.

    A table is a pandas or Polars frame, or a dictionary of columns. Names match in any letter case, and lists of them
    may hold the wildcards * and ?. Each parameter is the command's option of the same name.

    Parameters
    ----------
    target : the column to predict. Rows without it are dropped.
    task : "classification", "regression", or "auto": text, and whole numbers with at most 20 values, are classes.
    ignore, log, categorical : columns to leave out, to put on a log scale, and to treat as categories.
    error, additive, multiplicative : the column of statistical errors, and those of correlated systematic errors. All
        are in the target's units.
    model : "gp", "ridge", "logistic", "passive-aggressive", or "auto": a Gaussian process where that is affordable.
    kernel : its amplitude and input scales are fitted. By default, the better of Matern and stochastic.
    settings : further parameters of the learner, such as {"ridge": 1e-3}.
    decimal, date_format, missing : for text: the decimal mark, a `strptime` format, and more words for "no value".
    memory_limit, cache, client, device : as for `KernelRidgeRegressor`.

    Attributes
    ----------
    task_, classes_, columns_, n_rows_, n_dropped_
    model_ : the fitted learner, which takes `transform`'s features.
    spread_model_ : where the learner has no error bars, the Gaussian process on a sample of rows that supplies them.
    """

    _state = ("task_", "classes_", "columns_", "n_rows_", "n_dropped_", "model_", "spread_model_", "log_target_")
    _spellings: Mapping[str, str] = MappingProxyType({})

    def __init__(
        self,
        target: str,
        task: str = "auto",
        ignore: Sequence[str] = (),
        log: Sequence[str] = (),
        categorical: Sequence[str] = (),
        error: str | None = None,
        additive: Sequence[str] = (),
        multiplicative: Sequence[str] = (),
        model: str = "auto",
        kernel: Kernel | None = None,
        settings: Mapping[str, Any] | None = None,
        decimal: str | None = None,
        date_format: str | None = None,
        missing: Sequence[str] = (),
        random_state: Any = 0,
        memory_limit: MemoryLimit = None,
        *,
        cache: Folder = None,
        client: Any = None,
        device: str = "cpu",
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

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    @property
    def _classifies(self) -> bool:
        return self.task_ == "classification"

    def _resource_settings(self) -> dict[str, Any]:
        """What every learner takes from this model."""
        return {name: getattr(self, name) for name in ("memory_limit", *MACHINE_SETTINGS)}

    def _cells(self, table: Any, first_row: int = 1) -> Cells:
        return Cells(as_table(table), self.decimal, self.date_format, self.missing, first_row)

    def _error_columns(self, table: Table) -> dict[str, list[str]]:
        named = {"y_std": [find(table, self.error)] if self.error else []}
        named |= {
            "systematics": find_all(table, self.additive),
            "relative_systematics": find_all(table, self.multiplicative),
        }
        if both := set(named["systematics"]) & set(named["relative_systematics"]):
            raise InputError(f"column {min(both)!r} cannot be both additive and multiplicative")
        return {argument: names for argument, names in named.items() if names}

    def _examples(self, cells: Cells, *, with_errors: bool = True) -> Examples:
        """Labels take the spelling that they first had, or that the model knows."""
        name = find(cells.table, self.target)
        texts = np.array(cells.texts(name), dtype=object)
        rows = np.flatnonzero(texts != "")
        known = getattr(self, "classes_", None)
        as_text = cells.numeric_share(name) < 0.5 or name in find_all(
            cells.table, self.categorical if known is None else ()
        )
        if self.task != "regression" and (as_text if known is None else known.dtype.kind == "U"):
            spellings = {
                key(text): text
                for text in [*map(label, cells.table[name][rows][::-1].tolist()), *(() if known is None else known)]
            }
            y = np.array([spellings[text] for text in texts[rows]], dtype=str)
        else:
            y = cells.numbers(name, cells.decimal_mark(name))[rows]
        errors = {}
        for argument, names in self._error_columns(cells.table).items() if with_errors else ():
            values = np.column_stack([cells.numbers(own, cells.decimal_mark(own))[rows] for own in names])
            if np.isnan(values).any():
                row, column = np.argwhere(np.isnan(values))[0]
                raise InputError(f"the error in row {rows[row] + 1:,} of column {names[column]!r} is missing")
            errors[argument] = values[:, 0] if argument == "y_std" else values
        return Examples(rows, y, errors)

    def _prepare(self, table: Any) -> tuple[Array, Array, dict[str, Array]]:
        """Settle the task and the encoding. Returns the features, the targets and their errors."""
        for name in self._state:
            self.__dict__.pop(name, None)
        check_choice("task", self.task, TASKS)
        check_choice("model", self.model, choice.MODELS)
        cells = self._cells(table)
        rows, y, errors = self._examples(cells)
        target, logs = find(cells.table, self.target), find_all(cells.table, self.log)
        if len(rows) < _FEWEST_ROWS:
            raise InputError(f"only {len(rows)} rows have a value in {target!r}; a fit needs at least {_FEWEST_ROWS}")
        self.log_target_ = target in logs
        classify = is_classification(
            y, "regression" if self.task == "auto" and (errors or self.log_target_) else self.task
        )
        self.task_ = "classification" if classify else "regression"
        if classify:
            y = y if y.dtype.kind == "U" else y.astype(np.int64)
            if errors or self.log_target_:
                raise InputError("errors and a log scale apply to a quantity, but the target holds classes")
        self.classes_ = np.unique(y) if classify else None
        if self.classes_ is not None and len(self.classes_) > min(_MOST_CLASSES, max(2, 0.9 * len(y))):
            raise InputError(
                f"{target!r} has {len(self.classes_):,} different labels in {len(y):,} rows, too many to be classes"
            )
        if self.log_target_:
            if errors or y.min() <= 0:
                raise InputError("a target on a log scale must be positive, and cannot have error columns")
            y = np.log(y)
        if "relative_systematics" in errors:
            if not y.all():
                raise InputError("a multiplicative error is a share of the target, so the target cannot be 0")
            errors["relative_systematics"] /= y[:, None]
        unused = {
            target,
            *find_all(cells.table, self.ignore),
            *(n for names in self._error_columns(cells.table).values() for n in names),
        }
        names = [name for name in cells.table if name not in unused]
        self.columns_ = fit_columns(cells, names, logs, find_all(cells.table, self.categorical), self._spellings)
        self.n_rows_, self.n_dropped_ = len(rows), length(cells.table) - len(rows)
        for name in names:
            if cells.texts(name) == cells.texts(target):
                raise InputError(f"column {name!r} is a copy of the target; leave it out with --ignore")
        return self._features(cells)[rows], y, errors

    def _searched(self, kernels: Mapping[str, Kernel], X: Array, y: Array, errors: dict[str, Array]) -> dict[str, Any]:
        rows = choice.sample(y, check_random_state(self.random_state), classify=self._classifies)
        for kernel in kernels.values():
            check_kernel("kernel", kernel)
        data = X[rows], y[rows], rows_of(errors, rows), self.memory_limit
        return {name: choice.searched(kernel, *data, classify=self._classifies) for name, kernel in kernels.items()}

    def fit(self, table: Any) -> Self:
        X, y, errors = self._prepare(table)
        classes = 0 if self.classes_ is None else len(self.classes_)
        settings, model = {**self._resource_settings(), **(self.settings or {})}, self.model
        self._resources()  # a wrong place is refused before the search
        if model == "auto":
            model = choice.automatic_model(len(X), classes, settings, has_errors=bool(errors))
        if errors and model != "gp":
            raise InputError(f"error columns need --model gp, not {model}")
        made, self.spread_model_ = choice.learner(model, self.kernel, settings, classify=self._classifies), None
        if model == "gp" or not classes:
            kernels = dict(list(choice.usual_kernels().items())[:2]) if self.kernel is None else {"given": self.kernel}
            best = max(self._searched(kernels, X, y, errors).values(), key=lambda gp: gp.log_marginal_likelihood_)
            made.set_params(kernel=best.kernel_)
            if model != "gp":
                self.spread_model_ = best
            elif len(best.X_train_) == len(X) and not self.settings:
                self.model_ = best
                return self
            else:
                made.set_params(optimize=False, noise_variance=best.hyperparameters_[NOISE])
        elif model == "logistic" and "C" not in settings:
            made.set_params(C=choice.relative_c(self.kernel, X))
        self.model_ = made.fit(X, y, **errors)
        if (model == "gp" or not classes) and len(best.X_train_) < len(X):
            made.report_.note_search(len(best.X_train_))
        return self

    def compare(self, table: Any, kernels: Mapping[str, Kernel] | None = None) -> Comparison:
        """Rank kernels by their evidence, on a sample of at most 1,200 rows. The model itself is not fitted."""
        fresh = type(self)(**self.get_params(deep=False))
        data = fresh._prepare(table)
        return compare(
            fresh._searched(kernels or choice.usual_kernels(), *data), n_samples=100, random_state=self.random_state
        )

    def _features(self, cells: Cells) -> Array:
        if not length(cells.table):
            raise InputError("the table has no rows")
        return features(self.columns_, [column.read(cells) for column in self.columns_])

    def transform(self, table: Any) -> Array:
        """The features of each row. Columns are matched by name; a category that is new matches none of the known."""
        check_is_fitted(self)
        return self._features(self._cells(table))

    def _predicted(self, X: Array, *, std: bool) -> Any:
        for model in self.model_, self.spread_model_ or self.model_:
            model.set_params(**self._resource_settings())
        if not std:
            return np.exp(self.model_.predict(X)) if self.log_target_ else self.model_.predict(X)
        if self._classifies:
            raise InputError("classes have no standard deviation; use predict_proba")
        mean, spread = (self.spread_model_ or self.model_).predict(X, return_std=True, include_noise=True)
        mean = mean if self.spread_model_ is None else self.model_.predict(X)
        return (np.exp(mean), np.exp(mean) * spread) if self.log_target_ else (mean, spread)

    def predict(self, table: Any, return_std: bool = False) -> Any:
        """A prediction for each row, and with `return_std` the standard deviation of a new observation.

        On a log scale they are the median, and the median times the logarithm's standard deviation.
        """
        return self._predicted(self.transform(table), std=return_std)

    def predict_proba(self, table: Any) -> Array:
        """The probability of each of `classes_`."""
        X = self.transform(table)
        self.model_.set_params(**self._resource_settings())
        if not hasattr(self.model_, "predict_proba"):
            raise InputError(f"a {type(self.model_).__name__} gives no probabilities")
        return np.asarray(self.model_.predict_proba(X))

    def _check_state(self) -> None:
        check_choice("task_", self.task_, ["classification" if hasattr(self.model_, "classes_") else "regression"])
        columns_fit = all(isinstance(column, Column) and column.is_usable() for column in self.columns_)
        models_fit = isinstance(self.model_, KernelModel) and isinstance(self.spread_model_, GPRegressor | None)
        models_fit &= self._classifies or isinstance(self.spread_model_ or self.model_, GPRegressor)
        if not (columns_fit and models_fit) or self.model_.n_features_in_ != sum(
            column.width for column in self.columns_
        ):
            raise InputError("the columns do not match the model")
