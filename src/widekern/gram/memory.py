"""How much memory a job may use."""

import math
import re
from numbers import Real
from pathlib import Path

import psutil

from widekern._errors import InputError, MemoryLimitError
from widekern._types import MemoryLimit

_SHARE_OF_FREE = 0.8
_CONTROL_GROUPS = Path("/sys/fs/cgroup")
# For cgroup versions 2 and 1: the files of limit, usage and statistics, and the statistic of droppable cache.
_CONTROL_FILES = (
    ("memory.max", "memory.current", "memory.stat", "inactive_file"),
    (
        "memory/memory.limit_in_bytes",
        "memory/memory.usage_in_bytes",
        "memory/memory.stat",
        "total_inactive_file",
    ),
)


def _free_in_container() -> float:
    for limit, usage, statistics, cache in _CONTROL_FILES:
        try:
            free = int((_CONTROL_GROUPS / limit).read_text()) - int((_CONTROL_GROUPS / usage).read_text())
            counts = dict(line.split() for line in (_CONTROL_GROUPS / statistics).read_text().splitlines())
        except (OSError, ValueError):  # no such control group, or its limit is "max"
            continue
        return free + int(counts.get(cache, 0))
    return math.inf


def budget(limit: MemoryLimit) -> int:
    """The bytes that `limit` allows."""
    if limit is None:
        return int(_SHARE_OF_FREE * min(psutil.virtual_memory().available, _free_in_container()))
    size = float(limit) if isinstance(limit, Real) else math.nan
    if isinstance(limit, str) and (
        match := re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?))?b?", limit.strip().lower())
    ):
        number, prefix, binary = match.groups()
        size = float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " ")
    if not 1 <= size < math.inf:
        raise InputError(f"the memory limit must be a number of bytes or a size such as '2GB'; got {limit!r}")
    return int(size)


def format_bytes(count: float) -> str:
    power = min(int(math.log10(max(count, 1))) // 3, 4)
    return f"{count / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def require(needed: int, available: int, job: str, remedy: str) -> None:
    """Refuse a job that needs more memory than is available."""
    if needed > available:
        raise MemoryLimitError(
            f"{job} needs {needed:,} bytes ({format_bytes(needed)}), but the memory limit is "
            f"{format_bytes(available)}. Raise the limit, or {remedy}."
        )
