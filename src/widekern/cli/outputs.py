"""The files that the commands write, and the checks that keep them from doing harm."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from widekern._atomic import atomic_write, check_writable
from widekern._errors import InputError
from widekern.cli import console
from widekern.cli.kernel_spec import kernel_file
from widekern.io.datasets import Dataset
from widekern.io.model_file import save

_PICTURE_ENDINGS = (".png", ".pdf", ".svg")


def check_outputs(
    outputs: Mapping[str, Path | None], inputs: Iterable[Path | None], kernels: Iterable[str | None] = ()
) -> None:
    """Refuse, before the work, an output that could not be written or that would replace an input or another output.

    Parameters
    ----------
    outputs : dict
        The path given for each flag, such as "--out", or None.
    inputs : iterable of Path or None
        The files and folders that the command reads.
    kernels : iterable of str or None
        The values of `--kernel`, which may name files.
    """
    given = {flag: check_writable(path) for flag, path in outputs.items() if path is not None}
    if (plot := outputs.get("--plot")) is not None and plot.suffix.lower() not in _PICTURE_ENDINGS:
        raise InputError(f"--plot needs a name that ends in {', '.join(_PICTURE_ENDINGS)}")
    for first, second in itertools.combinations(given, 2):
        if given[first] == given[second]:
            raise InputError(f"{first} and {second} name the same file")
    existing = {flag: path for flag, path in given.items() if path.exists()}
    sources = [*inputs, *(kernel_file(kernel) for kernel in kernels if kernel)] if existing else []
    for source in _files_in(filter(None, sources)):
        for flag, path in existing.items():
            if path.samefile(source):
                raise InputError(f"{flag} {outputs[flag]} would overwrite one of the command's inputs")


def _files_in(sources: Iterable[Path]) -> Iterator[Path]:
    for source in sources:
        if source.is_dir():
            yield from Dataset(source).files
        elif source.exists():
            yield source


def save_model(model: Any, path: Path | None) -> None:
    """Save the model and say so, if a path was given."""
    if path is not None:
        save(model, path)
        console.say(f"Saved the model to {path}")


def draw(figure: Any, path: Path) -> None:
    """Write a Matplotlib figure in the format that the path's ending names."""
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix.lower()[1:], dpi=130)
    console.say(f"Drew {path}")
