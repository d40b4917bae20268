"""The choices that the commands offer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple


class FitOptions(NamedTuple):
    kernel: str | None = None
    model: str = "auto"
    task: str = "auto"
    scale: str = "auto"
    ridge: float | None = None
    C: float | None = None
    solver: str = "auto"
    tol: float | None = None
    max_iter: int | None = None
    dtype: str = "auto"
    n_landmarks: int | None = None

    def learner_settings(self) -> dict[str, Any]:
        """The learner's own parameters that were given."""
        names = "ridge", "C", "solver", "tol", "max_iter", "dtype", "n_landmarks"
        return {name: value for name in names if (value := getattr(self, name)) not in (None, "auto")}


class ResourceOptions(NamedTuple):
    memory_limit: str | None = None
    cache: Path | None = None
    scheduler: str | None = None
    workers: int | None = None
    device: str = "cpu"


class TableOptions(NamedTuple):
    target: str | None = None
    ignore: Sequence[str] = ()
    log: Sequence[str] = ()
    categorical: Sequence[str] = ()
    error: str | None = None
    additive: Sequence[str] = ()
    multiplicative: Sequence[str] = ()
    delimiter: str | None = None
    skip_rows: int | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    missing: Sequence[str] = ()
    holdout: float = 0.2
    seed: int = 0
    plot: Path | None = None
    plot_kind: str = "auto"


def gathered(kind: Any, arguments: dict[str, Any]) -> Any:
    """One of the tuples above, from those of a command's arguments that it has and that were given."""
    return kind(**{name: value for name, value in arguments.items() if name in kind._fields and value is not None})
