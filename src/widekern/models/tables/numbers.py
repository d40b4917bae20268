"""Numbers as people write them: with either decimal mark, thousands separators, currencies and percent signs."""

from __future__ import annotations

import math
import re
from functools import lru_cache

from price_parser import Price

MARKS = (".", ",")

_TO_PYTHON = {".": str.maketrans("", "", ", '\u2019"), ",": str.maketrans(",", ".", ". '\u2019")}
_GROUPINGS = {
    ".": r"[1-9]\d{0,2}(?:[, '\u2019]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}",  # the second is India's 1,23,456
    ",": r"[1-9]\d{0,2}(?:[. '\u2019]\d{3})+",
}
_NUMBERS = {
    mark: re.compile(rf"[-+]?(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?")
    for mark, grouped in _GROUPINGS.items()
}
_DIGITS = re.compile(r"\d[\d.,]*")
_PERCENT_SIGN = re.compile(r"^% *| *%(?=\)?$)")
_SPACE_AFTER_SIGN = re.compile(r"(?<=^[-+]) +")
_MINUS_SIGNS = str.maketrans("\u2212\u2013\u2014", "---")
_FORTRAN_EXPONENT = re.compile(r"(\.\d+)[dD](?=[-+]\d+$)")
_ACCOUNTANTS_NEGATIVE = re.compile(r"\(\s*([^-+]+?)\s*\)|([^-+]+[.,]\d+)-")


def currency_of(text: str) -> str | None:
    """Return the sign or code of the currency in a text, if it has one."""
    return _currency_in(_DIGITS.sub("1", text))  # all amounts of one shape then share a look-up


@lru_cache(maxsize=1024)
def _currency_in(shape: str) -> str | None:
    return Price.fromstring(shape).currency


def read_number(text: str, mark: str) -> float | None:
    """Return the finite number that a text spells with this decimal mark, or None if it spells none.

    A percentage is divided by 100. As in accounts, `($4.50)` and `4.50-` are negative, and `$-` is zero.
    """
    bare = text
    if not _NUMBERS[mark].fullmatch(bare):
        # price-parser finds the currency. Its amount is not used, as that drops signs and reads "Room 12" as 12.
        bare = _FORTRAN_EXPONENT.sub(r"\1e", text.translate(_MINUS_SIGNS))
        if currency := currency_of(bare):
            bare = bare.replace(currency, "", 1).strip()
            if bare == "-":
                return 0.0
        bare = _SPACE_AFTER_SIGN.sub("", _PERCENT_SIGN.sub("", bare))
        if negative := _ACCOUNTANTS_NEGATIVE.fullmatch(bare):
            bare = f"-{negative[1] or negative[2]}"
        if not _NUMBERS[mark].fullmatch(bare):
            return None
    value = float(bare.translate(_TO_PYTHON[mark]))
    if not math.isfinite(value):
        return None
    return value / 100 if "%" in text else value


def readings(text: str) -> dict[str, float]:
    """Return the value of a text under each decimal mark that makes it a number."""
    return {mark: value for mark in MARKS if (value := read_number(text, mark)) is not None}


def is_number(text: str) -> bool:
    """Tell whether a text is a number under either decimal mark."""
    return any(read_number(text, mark) is not None for mark in MARKS)


def is_ambiguous(text: str) -> bool:
    """Tell whether a text, such as 1,250, is another number under each decimal mark."""
    return len(set(readings(text).values())) > 1


def sole_value(text: str) -> float | None:
    """Return the value of a text that can be only one number, whichever the decimal mark."""
    values = set(readings(text).values())
    return values.pop() if len(values) == 1 else None
