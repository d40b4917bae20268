"""Results on standard output; progress and messages on standard error."""

from __future__ import annotations

import io
import json
import math
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from widekern._progress import Update
from widekern.cli.flags import with_flags

_SECONDS_BETWEEN_LINES = 10
_MOST_ESTIMATES = 40  # --json lists any number
_MOST_BLOCK_ROWS = 10
_BLOCKS = {
    "weights": "Weight of each member",
    "importances": "Inputs that matter most: the standard deviation of the prediction as each one varies",
}
_PERCENTAGES = ("test_error", "baseline_error", "coverage_95", "std_error", "loo_error", "loo_coverage")


def say(message: str) -> None:
    """Print a message on standard error."""
    print(message, file=sys.stderr)


def show_warning(message: Warning | str, *where: Any, **options: Any) -> None:
    """Print a warning without its place in the source. This replaces `warnings.showwarning`."""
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
    """Show a bar with the time remaining, or in a log or a pipe, a line every few seconds."""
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
    if name in _PERCENTAGES and isinstance(value, float):
        return f"{value:.2%}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return ", ".join(_format(name, item) for item in value)
    if isinstance(value, dict):
        parts_by_text: dict[str, list[Any]] = {}
        for part, item in value.items():
            parts_by_text.setdefault(_format(name, item), []).append(part)
        return "; ".join(f"{_format(name, parts)}: {text}" for text, parts in parts_by_text.items())
    digits = 6 if name == "log_marginal_likelihood" else 3
    text = f"{value:.{digits}g}" if isinstance(value, float) else str(value)
    return text if text.isprintable() else repr(text)


def _for_json(value: Any) -> Any:
    """Replace the numbers that JSON cannot hold, such as infinity, by null."""
    if hasattr(value, "_asdict"):
        return _for_json(value._asdict())
    if isinstance(value, dict):
        return {name: _for_json(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_for_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def show(result: dict[str, Any], *, as_json: bool) -> None:
    """Print a command's result as one JSON object, or as a table in which each entry of the report has a line."""
    if as_json:
        print(json.dumps(_for_json(result), allow_nan=False))
        return
    rows: dict[str, Any] = {}
    for name, value in result.items():
        rows |= value if name == "report" else {name: value}
    estimates = rows.pop("hyperparameters", {})
    blocks = {name: rows.pop(name) for name in _BLOCKS if name in rows}
    width = max(map(len, rows))
    _allow_any_letter()
    for name, value in rows.items():
        print(f"{name.replace('_', ' '):<{width}}  {_format(name, value)}")
    if 0 < len(estimates) <= _MOST_ESTIMATES:
        width = max(width, *map(len, estimates))
        print()
        for name, estimate in estimates.items():
            print(f"{_format(name, name):<{width}}  {_format(name, str(estimate))}")
    for name, block in blocks.items():
        print()
        show_rows(_BLOCKS[name], dict(islice(block.items(), _MOST_BLOCK_ROWS)))


def show_rows(title: str, rows: dict[str, Any]) -> None:
    """Print a title, and below it each name beside its value."""
    _allow_any_letter()
    print(_format("", title))
    width = max(len(_format("", name)) for name in rows)
    for name, value in rows.items():
        text = f"{float(_format('', value)):.10g}" if isinstance(value, float) else _format("", value)
        print(f"  {_format('', name):<{width}}  {text}")


def _allow_any_letter() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may have letters that the terminal's encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
