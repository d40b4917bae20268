"""Progress of long jobs. The library reports it here; the command line supplies the display."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeAlias

Update: TypeAlias = Callable[[float], None]
"""Takes the fraction of a job that is done."""
Display: TypeAlias = Callable[[str], AbstractContextManager[Update]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)


@contextmanager
def shown_on(display: Display | None) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


@contextmanager
def track(description: str) -> Iterator[Update]:
    """Report one job. Jobs that start inside it are part of it, and are not shown."""
    display = _display.get()
    if display is None:
        yield lambda fraction: None
    else:
        with display(description) as update, shown_on(None):
            yield update
