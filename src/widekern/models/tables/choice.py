"""Temporary: the command line's old imports."""

from widekern.models.choice import SEARCH_ROWS  # noqa: F401
from widekern.models.choice.learners import make_learner as learner  # noqa: F401
from widekern.models.choice.learners import relative_c  # noqa: F401
