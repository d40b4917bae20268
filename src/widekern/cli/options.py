"""The commands' options, grouped by what they are for. Each field is named after its flag."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from widekern.io import IMAGE_ENDINGS

LOGISTIC_SOLVERS = ("coordinate-ascent", "exponentiated-gradient")
"""Logistic regression solves no linear system, so its solvers are not in the registry."""


class FitOptions(NamedTuple):
    """Which model to fit, and how."""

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
    effort: str | None = None
    likelihood: str = "gaussian"
    mean: str | None = None

    def learner_settings(self) -> dict[str, Any]:
        """Return the learner's own parameters that were given."""
        names = "ridge", "C", "solver", "tol", "max_iter", "dtype", "n_landmarks"
        return {name: value for name in names if (value := getattr(self, name)) not in (None, "auto")}


class ResourceOptions(NamedTuple):
    """Where the work runs, and what it may use."""

    memory_limit: str | None = None
    cache: Path | None = None
    scheduler: str | None = None
    workers: int | None = None
    device: str = "cpu"


class TableOptions(NamedTuple):
    """How to read a table, what its columns are for, and how to score and draw its model."""

    target: str | None = None
    ignore: Sequence[str] = ()
    log: Sequence[str] = ()
    categorical: Sequence[str] = ()
    error: Sequence[str] = ()
    additive: Sequence[str] = ()
    multiplicative: Sequence[str] = ()
    exposure: str | None = None
    lonlat: str | None = None
    keep: Sequence[str] = ()
    delimiter: str | None = None
    skip_rows: int | None = None
    encoding: str | None = None
    header: bool | None = None
    sheet: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    missing: Sequence[str] = ()
    holdout: float = 0.2
    seed: int = 0
    plot: Path | None = None
    plot_kind: str = "auto"


class PredictOptions(NamedTuple):
    """The further columns that `predict` is asked for."""

    interval: float | None = None
    derivative: bool = False
    components: bool = False
    replicas: int | None = None


class Request(NamedTuple):
    """Everything that a command was asked to do. What the command has no flag for keeps its default."""

    data: Path
    test: Path | None = None
    out: Path | None = None
    options: FitOptions = FitOptions()
    table: TableOptions = TableOptions()
    resources: ResourceOptions = ResourceOptions()
    extras: PredictOptions = PredictOptions()


def request_from(arguments: Mapping[str, Any]) -> Request:
    """Sort a command's arguments into the groups above."""

    def gathered(group: Any) -> Any:
        return group(**{name: arguments[name] for name in group._fields if arguments.get(name) is not None})

    return Request(
        data=arguments["data"],
        test=arguments.get("test"),
        out=arguments.get("out"),
        options=gathered(FitOptions),
        table=gathered(TableOptions),
        resources=gathered(ResourceOptions),
        extras=gathered(PredictOptions),
    )


def is_table(path: Path) -> bool:
    """Tell a table from arrays, which are in a folder, an .npz file, a CIFAR batch or an image file."""
    return not path.is_dir() and path.suffix.lower() not in (".npz", ".bin", *IMAGE_ENDINGS)
