"""Writes that either finish or leave the old file whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from widekern._errors import InputError


def check_writable(path: str | os.PathLike[str]) -> Path:
    """The file that `path` stands for, checked so that a long job need not fail at its last step."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it exists and is not a regular file")
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: its folder does not exist")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"cannot write {path}: its folder is read-only")
    return target


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a temporary file beside `path`, and move it into place once the block has succeeded."""
    target = check_writable(path)
    temporary = target.with_name(f".widekern-{secrets.token_hex(8)}.part")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
