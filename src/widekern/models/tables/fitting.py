"""The steps of a fit that follow from the arguments of a `TableModel`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from widekern._checks import check_choice
from widekern._errors import InputError
from widekern.kernels import Kernel
from widekern.models import choice
from widekern.models.committee import EFFORTS
from widekern.models.gp.regressor import GPRegressor
from widekern.models.tables import advice, places, predictions, training
from widekern.models.tables.frames import as_list, as_table
from widekern.models.tables.layout import Layout, Notation, Rows
from widekern.models.tables.measurements import ErrorNames
from widekern.models.tables.seasons import with_season
from widekern.models.tables.survey import Roles, survey_table

if TYPE_CHECKING:
    from widekern.models.tables.model import TableModel


def argument_for_one_kernel(model: TableModel) -> str | None:
    """Return the name of an argument that the committee has no use for, if one was given."""
    errors = ErrorNames.of(model.error, model.additive, model.multiplicative)
    given = {
        "kernel": model.kernel is not None,
        **errors._asdict(),
        **dict.fromkeys(choice.regression_settings(model.likelihood, model.mean, log_target=False), True),
        "lonlat": bool(as_list(model.lonlat)),
        "cache": model.cache is not None,
        "client": model.client is not None,
        "device": model.device != "cpu",
    }
    return choice.argument_for_one_kernel(model.model, [name for name in given if given[name]], model.settings or {})


def parse(model: TableModel, table: Any, *, coded: bool = False) -> tuple[Layout, Rows, bool]:
    """Return the table's layout, its typed rows, and whether the target holds classes."""
    check_choice("task", model.task, choice.TASKS)
    check_choice("model", model.model, choice.MODELS)
    check_choice("effort", model.effort, EFFORTS)
    if model.target is None:
        raise InputError("name the column to predict with `target`")
    errors = ErrorNames.of(model.error, model.additive, model.multiplicative)
    if model.likelihood == "poisson" and errors.columns:
        raise InputError('`likelihood="poisson"` cannot be combined with error columns: counts have their own scatter')
    if model.exposure is not None and model.likelihood != "poisson":
        raise InputError('an `exposure` needs `likelihood="poisson"`')
    task = choice.task_for(model.task, choice.regression_settings(model.likelihood, model.mean, log_target=False))
    roles = Roles(model.target, model.ignore, model.log, model.categorical, errors, model.exposure)
    notation = Notation.of(model.decimal, model.date_format, model.missing)
    layout, rows = survey_table(table, roles, notation, task, coded=coded)
    layout = places.with_lonlat(layout, rows, as_table(table), model.lonlat)
    return layout, rows, training.has_classes(layout, rows, task)


def regression_settings(model: TableModel, layout: Layout) -> dict[str, Any]:
    """Return the likelihood and the mean as settings of a Gaussian process on these columns."""
    settings = choice.regression_settings(model.likelihood, model.mean, log_target=layout.target.log)
    return training.with_mean_of_numbers(settings, layout)


def fit_committee(model: TableModel, layout: Layout, rows: Rows, classify: bool) -> tuple[Layout, Any, None]:
    """Return what `fit_one_kernel` does, for a committee."""
    layout, examples = training.encode(layout, rows, model.memory_limit, classify=classify, coded=True)
    if not classify:
        advice.warn_of_wild_targets(layout.target.name, examples.y, rows.positions)
    settings = {name: getattr(model, name) for name in ("effort", "memory_limit", "random_state")}
    settings |= dict(model.settings or {}) | {"categorical": training.code_features(layout)}
    return layout, choice.fit_committee(examples, settings), None


def encode_for(
    model: TableModel, layout: Layout, rows: Rows, classify: bool, kernels: Any
) -> tuple[Layout, choice.Examples]:
    """Encode the rows for these kernels, each of which is a `Kernel`, a formula or None."""
    formulas = [kernel for kernel in kernels if isinstance(kernel, str)]
    if layout.lonlat and any(isinstance(kernel, Kernel) for kernel in kernels):
        raise InputError('with `lonlat`, write the kernel as a formula, such as "matern(nu=0.5)"')
    solver = (model.settings or {}).get("solver", "auto")
    return training.encode(layout, rows, model.memory_limit, classify=classify, formulas=formulas, solver=solver)


def fit_one_kernel(
    model: TableModel, layout: Layout, rows: Rows, classify: bool
) -> tuple[Layout, Any, GPRegressor | None]:
    """Return the layout with its encodings, the fitted learner, and any process that supplies its error bars."""
    kernel, formulas = (None, [model.kernel]) if isinstance(model.kernel, str) else (model.kernel, [])
    if layout.lonlat and classify and model.kernel is None:
        formulas = ["matern"]
    layout, examples = encode_for(model, layout, rows, classify, formulas or [kernel])
    of_regression = regression_settings(model, layout)
    if layout.lonlat and not formulas:
        of_regression["lonlat"] = places.lonlat_features(layout)
    name = choice.model_for(model.model, of_regression, has_formula=bool(formulas))
    settings = predictions.resource_settings(model) | of_regression | dict(model.settings or {})
    if formulas:
        settings = training.with_formula(formulas[0], layout, examples, settings)
    learner, spread_model = choice.fit_chosen(examples, name, kernel, settings, model.random_state)
    return layout, with_season(learner, layout, examples), spread_model
