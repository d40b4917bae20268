"""The choices that `widekern fit` offers."""

from typing import NamedTuple


class FitOptions(NamedTuple):
    kernel: str | None = None
    model: str = "ridge"
    task: str = "auto"
    scale: str = "auto"
    ridge: float | None = None
    solver: str = "auto"
    tol: float | None = None
    max_iter: int | None = None
    dtype: str = "auto"
    memory_limit: str | None = None
    C: float | None = None
