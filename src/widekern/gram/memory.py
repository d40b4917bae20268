"""How much memory a job may use."""

import math
import re
import time
from functools import lru_cache
from numbers import Real
from pathlib import Path

import psutil

from widekern._errors import InputError, MemoryLimitError
from widekern._types import MemoryLimit

_SHARE_OF_FREE = 0.8
_FRESH_SECONDS = 0.02  # how long one reading of the free memory serves, since it costs more than a small kernel matrix
_CONTROL_GROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# By controller (none in cgroup version 2): the files of limit and usage, and the statistic of droppable cache.
_CONTROL_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def _free_in(folder: Path, limit: str, usage: str, cache: str) -> float:
    """Return the bytes that one control group still allows, given the names of its files and of its cache statistic."""
    try:
        free = int((folder / limit).read_text()) - int((folder / usage).read_text())
        counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    except (OSError, ValueError):  # no such control group, or its limit is "max"
        return math.inf
    return free + int(counts.get(cache, 0))


def _free_in_container() -> float:
    """Return the bytes that the tightest of this process's control groups, and of their ancestors, still allows."""
    free = math.inf
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller in _CONTROL_FILES:
            group = Path(path.lstrip("/"))
            for folder in group, *group.parents:
                free = min(free, _free_in(_CONTROL_GROUPS / controller / folder, *_CONTROL_FILES[controller]))
    return free


@lru_cache(maxsize=1)
def _free_during(interval: int) -> float:
    """Return the free bytes, which are read once in each numbered interval of time."""
    return float(min(psutil.virtual_memory().available, _free_in_container()))


def budget(limit: MemoryLimit) -> int:
    """Return the number of bytes that a limit allows. With no limit, that is most of the free memory."""
    if limit is None:
        return int(_SHARE_OF_FREE * _free_during(int(time.monotonic() / _FRESH_SECONDS)))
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
    """Write a number of bytes with three digits and a decimal unit."""
    power = min(int(math.log10(max(count, 1))) // 3, 4)
    return f"{count / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def require(needed: int, available: int, job: str, remedy: str) -> None:
    """Refuse a job that needs more memory than is available."""
    if needed > available:
        limit = format_bytes(available) if available >= 0 else "too small even for the data"
        raise MemoryLimitError(
            f"{job} needs {needed:,} bytes ({format_bytes(needed)}), but the memory limit is {limit}. "
            f"Raise the limit, or {remedy}."
        )
