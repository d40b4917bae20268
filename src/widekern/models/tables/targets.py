"""Temporary: the command line's old imports."""

from widekern.models.choice import are_whole, is_classification  # noqa: F401
