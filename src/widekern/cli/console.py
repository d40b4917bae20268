"""Results on standard output; progress and messages on standard error."""

import json
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from widekern._progress import Update
from widekern.cli.flags import with_flags

_SECONDS_BETWEEN_LINES = 10


def say(message: str) -> None:
    print(message, file=sys.stderr)


def show_warning(message: Warning | str, *where: Any, **options: Any) -> None:
    say(f"Warning: {with_flags(str(message))}")


@contextmanager
def interruptible() -> Iterator[None]:
    """Let Ctrl-C end the process at once, even inside a long LAPACK call. No file may be open for writing."""
    before = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, signal.SIG_DFL if before is signal.default_int_handler else before)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


@contextmanager
def progress_bar(description: str) -> Iterator[Update]:
    """A bar with the time remaining; in a log or a pipe, a line every few seconds."""
    if not sys.stderr.isatty():
        yield _progress_lines(description)
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        progress.console.show_cursor(True)  # Ctrl-C may leave no chance to bring it back
        task = progress.add_task(description, total=None)
        yield lambda fraction: progress.update(task, total=1, completed=fraction)


def _progress_lines(description: str) -> Update:
    start = last = time.monotonic()

    def update(fraction: float) -> None:
        nonlocal last
        now = time.monotonic()
        if now - last >= _SECONDS_BETWEEN_LINES and 0 < fraction < 1:
            say(f"{description}: {fraction:.0%}, about {(now - start) * (1 / fraction - 1):.0f} s remaining")
            last = now

    return update


def _format(name: str, value: Any) -> str:
    if name in ("test_error", "baseline_error", "coverage_95", "std_error"):
        return f"{value:.2%}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(_format(name, item) for item in value)
    text = f"{value:.{6 if name == 'log_marginal_likelihood' else 3}g}" if isinstance(value, float) else str(value)
    return text if text.isprintable() else repr(text)


def show(result: dict[str, Any], *, as_json: bool) -> None:
    """Print a command's result as one JSON object, or as a table of names and values."""
    if as_json:
        print(json.dumps(result, allow_nan=False))
        return
    rows: dict[str, Any] = {}
    for name, value in result.items():
        rows |= value if isinstance(value, dict) else {name: value}
    width = max(map(len, rows))
    for name, value in rows.items():
        print(f"{name.replace('_', ' '):<{width}}  {_format(name, value)}")
