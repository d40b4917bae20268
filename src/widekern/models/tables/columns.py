"""Turning a table's columns into features."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.models.tables.cells import Cells
from widekern.models.tables.frames import find, key

MAX_CATEGORIES = 200
MAX_FEATURES = 5000

_OFTEN_MISSING = 0.05
_YEARS_FOR_SEASONS = 2.0
_FEWEST_FOR_IDENTIFIER = 20
_ERROR_NAME = re.compile(
    r"(?<![a-z])(err|errors?|stat|sys|syst|systematic|sigma|unc|uncertainty|std|stdev|stderr)(?![a-z])"
)
_IDENTIFIER_NAME = re.compile(
    r"(?<![a-z])(id|uuid|identifier|key)$|^(index|idx|row|rowid|no\.?|#|unnamed: 0|column0+|)$"
)


@dataclass(frozen=True)
class Column:
    """How one input column becomes features. A missing number or date becomes `typical`, the training median."""

    name: str
    kind: str
    """"number", "date" or "category"."""
    spelling: str = ""
    """The decimal mark or date format of the training table."""
    log: bool = False
    typical: float = 0.0
    centre: float = 0.0
    scale: float = 1.0
    flags_missing: bool = False
    seasonal: bool = False
    categories: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return len(self.categories) if self.kind == "category" else 1 + self.flags_missing + 2 * self.seasonal

    def is_usable(self) -> bool:
        finite = math.isfinite(self.typical + self.centre + self.scale) and self.scale > 0
        return (
            finite and isinstance(self.log, bool) and (self.kind in ("date", "category") or self.spelling in (".", ","))
        )

    def read(self, cells: Cells) -> Array:
        """The column's numbers, years, or positions among `categories` (-1 if new), from any table that has it."""
        name = find(cells.table, self.name)
        if self.kind == "category":
            positions = {text: k for k, text in enumerate(self.categories)}
            return np.array([positions.get(text, -1) for text in cells.texts(name)], dtype=np.float64)
        if self.kind == "date":
            return cells.years(name, cells.date_format(name, self.spelling) or self.spelling)
        values = cells.numbers(name, cells.decimal_mark(name, self.spelling))
        if self.log and np.any(values <= 0):
            raise InputError(f"column {name!r} is on a log scale, but holds {np.nanmin(values):g}")
        return values

    def features(self, values: Array) -> Array:
        if self.kind == "category":
            return (values[:, None] == np.arange(len(self.categories))).astype(np.float64)
        filled = np.where(np.isnan(values), self.typical, values)
        parts = [((np.log(filled) if self.log else filled) - self.centre) / self.scale]
        parts += [np.isnan(values)] if self.flags_missing else []
        parts += [np.cos(math.tau * filled), np.sin(math.tau * filled)] if self.seasonal else []
        return np.column_stack(parts)


def features(columns: Sequence[Column], values: Sequence[Array]) -> Array:
    return np.hstack([column.features(own) for column, own in zip(columns, values, strict=True)])


def _warn(message: str) -> None:
    warnings.warn(message, UserWarning, stacklevel=4)


def _categories(cells: Cells, name: str, *, asked: bool) -> Column | None:
    counts, present = Counter(cells.texts(name)), sum(map(bool, cells.texts(name)))
    if not asked and present >= _FEWEST_FOR_IDENTIFIER and len(counts) > 0.9 * present:
        _warn(f"column {name!r} has other text in nearly every row, like an identifier, so it is left out")
        return None
    if len(counts) > MAX_CATEGORIES:
        raise InputError(
            f"column {name!r} has {len(counts):,} categories, and the limit is {MAX_CATEGORIES}. "
            "Group them, or --ignore it."
        )
    return Column(name, "category", categories=tuple(text for text, _ in counts.most_common()))


def _quantity(cells: Cells, name: str, form: str | None, usual: str | None, *, log: bool) -> Column:
    column = Column(name, "date", form) if form else Column(name, "number", cells.decimal_mark(name, usual), log)
    values = column.read(cells)
    known = values[~np.isnan(values)]
    counts_rows = len(known) >= _FEWEST_FOR_IDENTIFIER and np.all(np.diff(known) == 1) and known[0] in (0, 1)
    if _ERROR_NAME.search(key(name)):
        _warn(
            f"column {name!r} looks like an error, which as an input leaks the target. "
            "See --error, --additive, --multiplicative and --ignore."
        )
    elif _IDENTIFIER_NAME.search(key(re.sub("(?<=[a-z])I[Dd]$", " id", name))) or counts_rows:
        _warn(f"column {name!r} looks like an identifier, which as an input can leak the target. See --ignore.")
    scaled = np.log(known) if column.log else known
    size = np.abs(scaled).max() or 1.0
    return replace(
        column,
        typical=float(np.median(known)),
        centre=float(size * np.mean(scaled / size)),
        scale=float(size * np.std(scaled / size)) if np.ptp(scaled) > 0 else float(size),
        flags_missing=bool(len(known) < (1 - _OFTEN_MISSING) * len(values)),
        seasonal=bool(form and np.ptp(known) >= _YEARS_FOR_SEASONS),
    )


def fit_columns(
    cells: Cells,
    names: Sequence[str],
    logs: Collection[str],
    categorical: Collection[str],
    spellings: Mapping[str, str],
) -> list[Column]:
    """An encoding for each of these columns that varies. `spellings` settle marks and formats that are ambiguous."""
    columns = []
    for name in names:
        if len(set(cells.texts(name))) < 2 or not cells.distinct(name):
            continue
        form = None if name in categorical or name in logs else cells.date_format(name, spellings.get(name))
        if name not in categorical and (form or name in logs or cells.numeric_share(name) >= 0.5):
            columns.append(_quantity(cells, name, form, spellings.get(name), log=name in logs))
        elif column := _categories(cells, name, asked=name in categorical):
            columns.append(column)
    if not columns:
        raise InputError("no input column is left that varies from row to row")
    if (width := sum(column.width for column in columns)) > MAX_FEATURES:
        raise InputError(
            f"the columns make {width:,} features, and the limit is {MAX_FEATURES:,}. Leave some out with --ignore."
        )
    return columns
