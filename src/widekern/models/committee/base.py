"""What the committees for regression and for classes share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from widekern._checks import check_choice, check_integer
from widekern._errors import InputError
from widekern._progress import track
from widekern._state import State
from widekern._types import Array, MemoryLimit
from widekern.gram import memory, threads, tiles
from widekern.kernels.rows import column_positions
from widekern.models.base import take_feature_names
from widekern.models.committee.assembly import MOST_COLUMNS, Job, LeftOut, assemble
from widekern.models.committee.cells import largest_solve
from widekern.models.committee.encoding import Coded
from widekern.models.committee.members import Member
from widekern.models.committee.panel import Panel
from widekern.models.committee.recipes import EFFORTS, Effort
from widekern.models.committee.repeats import Repeats
from widekern.solvers.report import Report

FEWEST_ROWS = 10
_SMALLEST_CELL = 256
_NUMBERS_AT_A_TIME = 2**23
_BYTES_FOR_A_NUMBER = 64  # of a band, with all that is made from it
_INPUTS: dict[str, Any] = {"dtype": np.float64, "order": "C", "ensure_all_finite": "allow-nan"}


class Committee(BaseEstimator, ABC):
    """A weighted committee of an additive model and of kernels whose scales, warps and metric are learned."""

    X_train_: Array
    y_train_: Array
    leave_one_out_: Array
    report_: Report
    _panel: Panel
    _repeats: Repeats
    _rows: Array
    """The training rows without their copies, to which the members are fitted."""

    def __init__(
        self,
        effort: str = "default",
        categorical: Sequence[int] = (),
        memory_limit: MemoryLimit = None,
        random_state: Any = 0,
    ) -> None:
        self.effort = effort
        self.categorical = categorical
        self.memory_limit = memory_limit
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "report_")

    @abstractmethod
    def _weights(self) -> Array:
        """Return each member's weight."""

    @abstractmethod
    def _combined(self, outputs: Array) -> Array:
        """Return the prediction or the probabilities, indexed [row, output], from the members' outputs."""

    @abstractmethod
    def _known(self, positions: Array) -> Array:
        """Return the targets of these training rows, in the form of `_combined`."""

    @property
    def members_(self) -> list[Member]:
        """The members, each with its `name` and its learned `kernel`."""
        check_is_fitted(self)
        return list(self._panel.members)

    @property
    def weights_(self) -> dict[str, float]:
        """Each member's share of the prediction, by its name."""
        names, weights = [member.name for member in self.members_], self._weights()
        return dict(zip(names, (weights / (weights.sum() or 1.0)).tolist(), strict=True))

    def _training_data(self, X: ArrayLike, y: ArrayLike, **options: Any) -> Array:
        """Forget the last fit, and keep the rows and their targets. Return the targets of `_rows`."""
        self.__dict__.pop("report_", None)
        check_choice("effort", self.effort, EFFORTS)
        rows, targets = validate_data(self, X, y, copy=True, ensure_min_samples=FEWEST_ROWS, **_INPUTS, **options)
        self.X_train_, self.y_train_ = rows, targets.copy()
        self._repeats = Repeats.of(rows, targets)
        self._rows = self._repeats.merged(rows)
        return self._repeats.merged(self.y_train_)

    def _affordable_effort(self, n_outputs: int) -> Effort:
        """Return the effort, with smaller cells if the memory limit needs them."""
        effort, (n_rows, n_columns) = EFFORTS[self.effort], self.X_train_.shape
        n_features = min(n_columns, MOST_COLUMNS) + 20 * min(len(np.atleast_1d(self.categorical)), 40)
        copies = 3 if n_rows < 3 * effort.checked_rows else 1
        held = n_rows * (8 * n_columns + 32 * n_features + (len(effort.recipes) + 2) * copies * 48 * n_outputs) + 2**25

        def needed(cell_rows: int) -> int:
            return held + threads.thread_count() * 10 * largest_solve(n_rows, cell_rows) ** 2

        budget, cell_rows = memory.budget(self.memory_limit), effort.cell_rows
        while cell_rows > _SMALLEST_CELL and needed(cell_rows) > budget:
            cell_rows = cell_rows * 3 // 4
        memory.require(needed(cell_rows), budget, f"a committee on {n_rows:,} rows", "use fewer rows or columns")
        return effort._replace(cell_rows=cell_rows)

    def _fit_panel(self, targets: Array, *, classify: bool) -> tuple[LeftOut, Report]:
        """Fit the members, and start the report."""
        X = self._rows
        categorical = np.asarray(self.categorical).ravel().tolist()
        for column in categorical:
            check_integer("each position in categorical", column, 0, X.shape[1] - 1)
        effort = self._affordable_effort(targets.shape[1])
        random = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        with track("Fitting the committee") as update:
            self._panel, left_out = assemble(Job(X, targets, categorical, classify, effort, random), update)
        size = largest_solve(len(X), effort.cell_rows)
        report = Report(
            solver="cholesky", dtype="float32", exact=True, converged=True, checked_rows=len(left_out.checked)
        )
        if size < len(X):
            report.solver = "local"
            report.note_approximation(cell_rows=size)
        if n_copies := len(self.X_train_) - len(X):
            report.n_copies = n_copies
        return left_out, report

    def _test_rows(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        return np.asarray(validate_data(self, X, reset=False, **_INPUTS))

    def _split(self, n_rows: int, numbers_in_row: int) -> list[slice]:
        """Divide new rows into bands that suit the memory limit."""
        most = min(_NUMBERS_AT_A_TIME, memory.budget(self.memory_limit) // _BYTES_FOR_A_NUMBER)
        return tiles.split_rows(n_rows, numbers_in_row, most)

    def _bands(self, X: Array) -> Iterator[tuple[Coded, Array]]:
        """Yield many rows at a time, encoded, with the members' outputs for them."""
        panel = self._panel
        n_features = len(panel.training_features(self._rows, by_rank=True).groups)
        n_outputs = len(panel.members) * len(panel.amplitudes)
        for band in self._split(len(X), max(n_features, X.shape[1]) + 8 * n_outputs):
            coded = panel.encoding.apply(X[band])
            yield coded, panel.outputs(self._rows, coded, self._weights() > 0)

    def _responses(self, X: Array) -> Array:
        with threads.team():
            return np.vstack([self._combined(outputs) for _, outputs in self._bands(X)])

    def _recalled(self, X: Array, responses: Array) -> Array:
        return self._repeats.recall(self.X_train_, X, responses, self._known)

    def _averages(self, X: ArrayLike, columns: int | Sequence[int], values: ArrayLike) -> tuple[Array, Array]:
        """Return the mean response over the rows, and its variance, when the columns take each of the values."""
        rows = self._test_rows(X)
        positions = column_positions(columns, rows)
        settings = np.asarray(values, float)
        if (
            not settings.size
            or settings.shape[1:] not in ((len(positions),), ())
            or settings.size != len(settings) * len(positions)
        ):
            raise InputError(
                f"values needs a row of {len(positions)} for each setting, but its shape is {settings.shape}"
            )
        changed = np.repeat(rows[None], len(settings), axis=0)
        changed[:, :, positions] = settings.reshape(len(settings), 1, -1)
        changed = np.concatenate(changed)
        outputs = np.concatenate([outputs for _, outputs in self._bands(changed)], axis=1)
        mean = self._combined(outputs).reshape(len(settings), len(rows), -1).mean(axis=1)
        each = outputs.reshape(len(outputs), len(settings), len(rows), -1).mean(axis=2)
        shares = np.array(list(self.weights_.values()))
        disagreement = np.tensordot(shares, (each - np.tensordot(shares, each, 1)) ** 2, 1)
        posterior = self._panel.variance_of_averages(self._rows, self._panel.encoding.apply(changed), len(settings))
        return mean, posterior + disagreement

    def _common_state(self) -> dict[str, Any]:
        check_is_fitted(self)
        names = "X_train_", "y_train_", "leave_one_out_", "report_", "feature_names_in_"
        parts = {"panel": self._panel, "repeats": self._repeats}
        return {name: vars(self)[name] for name in names if name in vars(self)} | parts

    def _load_common_state(self, state: State) -> None:
        """Take the entries of `_common_state`, after the subclass's own, and check that they can predict."""
        self.X_train_, self.y_train_ = state.take("X_train_", np.ndarray), state.take("y_train_", np.ndarray)
        self.leave_one_out_, self._panel = state.take_floats("leave_one_out_"), state.take("panel", Panel)
        self._repeats, self.report_ = state.take("repeats", Repeats), Report(**state.take("report_", dict))
        if self.X_train_.ndim != 2 or not len(self.X_train_) == len(self.y_train_) == len(self.leave_one_out_):
            raise InputError("the targets do not match the training rows")
        self.n_features_in_ = self.X_train_.shape[1]
        self.__dict__.update(take_feature_names(state, self.n_features_in_))
        try:
            self._rows, first = self._repeats.merged(self.X_train_), self.X_train_[:1]
            sound = bool(np.isfinite(self._recalled(first, self._responses(first))).all())
        except (AttributeError, LookupError, TypeError, ValueError):
            sound = False
        if not sound:
            raise InputError("the committee's members do not match its training rows")
