"""Small tables that the tests of `TableModel` share."""

from datetime import date, timedelta

import numpy as np
import pandas as pd

import widekern as wk
from widekern.models.tables.layout import Notation
from widekern.models.tables.measurements import ErrorNames
from widekern.models.tables.survey import Roles, survey_table


def make_sales(n=60):
    rng = np.random.default_rng(0)
    size, town = rng.uniform(1, 9, n).round(2), rng.choice(["Köln", "Nice, sud", "Oslo"], n)
    days = rng.integers(0, 600, n)
    price = (1000 + 90 * size + 200 * (town == "Oslo") + 0.2 * days + 10 * rng.standard_normal(n)).round(1)
    sold = [date(2020, 1, 1) + timedelta(int(day)) for day in days]
    return pd.DataFrame({"size": size, "town": town, "sold": sold, "price": price})


SALES = make_sales()


def quick(target="price", **options):
    """Return a model with one kernel, which fits in half the time."""
    return wk.TableModel(target, kernel=wk.kernels.RBF(), **options)


def parse(table, target="y", task="auto", decimal=None, date_format=None, missing=(), error=None, **roles):
    """Return a training table's layout and typed rows, without fitting anything."""
    errors = ErrorNames.of(error, roles.pop("additive", ()), roles.pop("multiplicative", ()))
    return survey_table(table, Roles(target, errors=errors, **roles), Notation.of(decimal, date_format, missing), task)


def with_target(**columns):
    """Return these columns with a target that is no copy of them."""
    n = len(next(iter(columns.values())))
    return columns | {"y": np.sqrt(np.arange(n) + 2.0)}
