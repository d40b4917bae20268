"""Keeping a few cases of a long sweep in the quick tests."""

import pytest


def slow_except(cases, *quick):
    """Return the cases as parameters, all marked as slow but those given."""
    assert all(case in cases for case in quick)
    return [pytest.param(case, marks=() if case in quick else pytest.mark.slow) for case in cases]
