"""Matching text to categories. Letter case and spacing do not matter, and `3.0` is `3`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from widekern.models.tables.frames import key
from widekern.models.tables.numbers import sole_value

_WHOLE_NUMBER_WITH_ZEROS = re.compile(r"([-+]?\d+)[.,]00?")  # three zeros could be a thousand
_BARE_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?")


def category_key(text: str) -> str:
    """Return the one spelling under which a category is known."""
    plain = key(text)
    whole = _WHOLE_NUMBER_WITH_ZEROS.fullmatch(plain)
    return whole[1] if whole else plain


def _value(category: str) -> float | None:
    if not _BARE_NUMBER.fullmatch(category):
        return None
    try:
        return float(category)
    except ValueError:
        return sole_value(category)


def spelling_matters(categories: Iterable[str]) -> bool:
    """Tell whether two of these different categories are the same number, as `1.1` and `1.10` are."""
    values = [value for value in map(_value, categories) if value is not None]
    return len(set(values)) < len(values)


def match_categories(texts: Sequence[str], known: Sequence[str]) -> list[str]:
    """Return the known category that each text stands for, or the key of a text that is new.

    A number that another program has respelt, such as `7` for `007`, matches by its value, unless the known categories
    show that spelling matters.
    """
    by_key = {category_key(name): name for name in known} | {key(name): name for name in known}
    by_value = {} if spelling_matters(map(key, known)) else {_value(key(name)): name for name in known}
    by_value.pop(None, None)

    def match(text: str) -> str:
        for spelling in key(text), category_key(text):
            if spelling in by_key:
                return by_key[spelling]
        return by_value.get(_value(key(text)), category_key(text))

    matches = {text: match(text) for text in set(texts)}
    return list(map(matches.__getitem__, texts))
