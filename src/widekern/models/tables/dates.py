"""Dates in the usual spellings, as years with a fraction."""

from __future__ import annotations

import calendar
import re
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

from widekern._types import Array

ISO = "iso"
STRPTIME_FIRST_YEAR = 1969
"""`strptime` reads a two-digit year as one of the hundred years from this one."""

_DAYS = (
    "%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d", "%Y-%m", "%d.%m.%Y", "%d.%m.%y",
    "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y",
    "%b %Y", "%B %Y", "%b-%Y", "%Y %b",
    "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y",
)  # fmt: skip
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_FORMATS = (ISO, *(day + clock for day in _DAYS for clock in _CLOCKS))
_COMPACT_DATE = re.compile(r"(18|19|20|21)\d{6}")
_PROBES = 8
_USUAL_FIRST_YEAR = 1940


def _moment(text: str, form: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text.upper()) if form == ISO else datetime.strptime(text, form)
    except (ValueError, re.error):
        return None


def read_year(text: str, form: str, first_year: int = STRPTIME_FIRST_YEAR) -> float | None:
    """Return a date in this format, or in ISO's, as a year with a fraction; or None if the text is neither.

    A two-digit year is one of the hundred years from `first_year`.
    """
    moment = _moment(text, form)
    shift = 0
    if moment is None:
        moment = _moment(text, ISO)
    elif "%y" in form:
        shift = first_year + (moment.year - first_year) % 100 - moment.year
    if moment is None:
        return None
    if moment.tzinfo:
        moment = moment.astimezone(UTC).replace(tzinfo=None)
    seconds = (moment - datetime(moment.year, 1, 1)).total_seconds()
    return moment.year + shift + seconds / (86400 * (365 + calendar.isleap(moment.year)))


def days_of(years: Array) -> Array:
    """Return years with a fraction as days since the start of 1970, to the second. NaN stays NaN."""
    whole = np.floor(np.nan_to_num(years)).astype(int)
    start, end = (
        (whole + later - 1970).astype("datetime64[Y]").astype("datetime64[D]").astype(int) for later in (0, 1)
    )
    return np.round((start + (years - whole) * (end - start)) * 86400) / 86400


def moments_of(years: Array) -> Array:
    """Return years with a fraction as NumPy dates, which have a time of day only if some of them need one."""
    moments = np.round(days_of(years) * 86400).astype("datetime64[s]")
    days = moments.astype("datetime64[D]")
    return days if np.array_equal(days, moments, equal_nan=True) else moments


def is_compact_date(text: str) -> bool:
    """Tell whether a number is a date such as 20240131."""
    return bool(_COMPACT_DATE.fullmatch(text) and _moment(text, ISO))


def order_of(form: str) -> list[str]:
    """Return the letters of a format's day, month and year, in order."""
    return re.findall("%([dmy])", form.replace("%Y", "%y"))


def reads_some(texts: Sequence[str], form: str) -> bool:
    """Tell whether any of the first few texts is a date in this format."""
    return any(_moment(text, form) for text in texts[:_PROBES] if not text.isalpha())


def likely_formats(texts: Sequence[str]) -> list[str]:
    """Return the formats that read the most of these different texts, and at least half of them.

    Where day and month could be either way round, an order that gives the firsts of months in several years is taken.
    """
    moments = {form: [_moment(text, form) for text in texts] for form in _FORMATS if reads_some(texts, form)}
    dates = {form: list(filter(None, found)) for form, found in moments.items()}
    most = max(map(len, dates.values()), default=0)
    best = [form for form in dates if len(dates[form]) == most >= len(texts) / 2]
    return [form for form in best if _are_monthly(dates[form])] or best


def _are_monthly(dates: list[datetime]) -> bool:
    return all(date.day == 1 for date in dates) and len({date.year for date in dates}) > 1


def first_year_for(texts: Sequence[str], form: str) -> int:
    """Choose the hundred years in which two-digit years lie, so that the century turns where there are no dates.

    The dates fall from 1940 to 2039, unless that would tear them apart. The hundred years are centred on them, which
    leaves room for earlier and later dates when predicting.
    """
    if "%y" not in form:
        return STRPTIME_FIRST_YEAR
    found = [read_year(text, form, _USUAL_FIRST_YEAR) for text in texts if _moment(text, form)]
    years = np.unique(np.array(found or [_USUAL_FIRST_YEAR + 50], float).astype(int))
    gaps = np.diff(years, append=years[0] + 100)
    first, last = years[0], years[-1]
    if gaps[-1] < gaps.max() / 2:
        widest = gaps.argmax()
        first, last = years[widest + 1] - 100, years[widest]
        if first + last < 2 * _USUAL_FIRST_YEAR:
            first, last = first + 100, last + 100
    return int(first - (99 - (last - first)) // 2)
