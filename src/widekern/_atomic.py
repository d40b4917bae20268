"""Writes that either finish or leave the old file whole."""

from __future__ import annotations

import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from widekern._errors import InputError

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Return the file that `path` stands for, checked so that a long job need not fail at its last step."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it exists and is not a regular file")
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: its folder does not exist")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"cannot write {path}: its folder is read-only")
    return target


@contextmanager
def _removed_if_stopped(path: Path) -> Iterator[None]:
    """Remove the file before a signal ends the process, which would run no `finally` block.

    A signal that the program handles itself is left alone.
    """

    def stop(number: int, frame: object) -> None:
        path.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    can_handle = threading.current_thread() is threading.main_thread()
    numbers = [number for number in _STOP_SIGNALS if can_handle and signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a temporary file beside `path`, and move it into place once the block has succeeded.

    A file that is replaced keeps its permissions. An `OSError` from the writing names `path`.
    """
    target = check_writable(path)
    temporary = target.with_name(f".widekern-{secrets.token_hex(8)}.part")
    with _removed_if_stopped(temporary):
        try:
            with temporary.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, temporary)
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        except OSError as error:
            if error.errno is not None and error.filename in (None, str(temporary)):
                raise OSError(error.errno, error.strerror, os.fspath(path)) from None
            raise
        finally:
            temporary.unlink(missing_ok=True)


def atomic_move(source: Path, path: Path) -> None:
    """Move a finished file to `path`, from any disk. A file that is replaced keeps its permissions."""
    target = check_writable(path)
    if source.stat().st_dev != target.parent.stat().st_dev:
        atomic_copy(source, target)
        source.unlink()
        return
    with source.open("r+b") as file:
        os.fsync(file.fileno())
    if target.exists():
        shutil.copymode(target, source)
    source.replace(target)


def atomic_copy(source: Path, path: Path) -> None:
    """Copy a file to `path`, which is replaced only by the whole copy."""
    with source.open("rb") as original, atomic_write(path) as copy:
        shutil.copyfileobj(original, copy)
