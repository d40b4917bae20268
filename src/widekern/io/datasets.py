"""Data sets stored as arrays: `.npz` files and folders of IDX files."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from widekern._checks import finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.io.archive import DAMAGE, read_array
from widekern.io.idx import read_idx

_IDX_NAME = re.compile(r".*(train|t10k|test)[-_](images|labels)[-._]idx\d[-._]ubyte(\.gz)?", re.IGNORECASE)
_NPZ_NAME = re.compile(r"([xy])(?:_(train|test))?\.npy", re.IGNORECASE)


class Split(NamedTuple):
    """Examples, with their targets if those are known."""

    X: Array
    y: Array | None


class Dataset:
    """The arrays x_train, y_train, x_test and y_test that a path holds. Each is read when it is asked for.

    Parameters
    ----------
    path : Path
        An .npz file, or a folder of IDX files that are named as MNIST's are.

    Attributes
    ----------
    files : list of Path
        The files that hold the arrays.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._sources: dict[str, tuple[str, Callable[[], Array]]] = {}
        self.files: list[Path] = []
        if path.is_dir():
            self._find_idx_files()
        elif path.is_file():
            self._find_npz_members()
            self.files.append(path)
        else:
            raise InputError(f"{path} does not exist")

    def _add(self, key: str, name: str, reader: Callable[[], Array]) -> None:
        if key in self._sources:
            raise InputError(f"{self.path} has both {self._sources[key][0]} and {name}; keep one of them")
        self._sources[key] = name, reader

    def _find_idx_files(self) -> None:
        for file in sorted(self.path.glob("[!.]*")):
            unpacked = file.suffix.lower() == ".gz" and file.with_suffix("").is_file()
            if file.is_file() and not unpacked and (match := _IDX_NAME.fullmatch(file.name.lower())):
                key = ("x_" if match[2] == "images" else "y_") + ("train" if match[1] == "train" else "test")
                self._add(key, file.name, partial(read_idx, file))
                self.files.append(file)

    def _find_npz_members(self) -> None:
        try:
            with zipfile.ZipFile(self.path) as archive:
                names = archive.namelist()
        except DAMAGE as error:
            raise InputError(
                f"cannot read {self.path}: it is truncated, or is neither an .npz file nor a folder of IDX files "
                f"({error})"
            ) from None
        for name in names:
            if match := _NPZ_NAME.fullmatch(name):
                key = f"{match[1]}_{match[2] or 'train'}".lower()
                self._add(key, name.removesuffix(".npy"), partial(self._read_member, name))

    def _read_member(self, name: str) -> Array:
        try:
            with zipfile.ZipFile(self.path) as archive:
                return read_array(archive, name)
        except DAMAGE as error:
            raise InputError(f"cannot read {self.path}: {error}") from None

    def has(self, part: str) -> bool:
        """Tell whether there are "train" or "test" arrays."""
        return f"x_{part}" in self._sources or f"y_{part}" in self._sources

    def _read(self, key: str, *, text: bool) -> Array:
        if key not in self._sources:
            prefix = "train" if key.endswith("train") else "t10k"
            kind = "images-idx3" if key.startswith("x") else "labels-idx1"
            wanted = f"file named like {prefix}-{kind}-ubyte.gz" if self.path.is_dir() else f"array named {key}"
            raise InputError(f"{self.path} has no {wanted}")
        name, reader = self._sources[key]
        array = reader()
        if array.ndim == 0 or array.size == 0:
            raise InputError(f"{name} in {self.path} is empty, or a single number: its shape is {array.shape}")
        if text and array.dtype.kind in "SU":
            try:
                return np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array
            except UnicodeDecodeError:
                raise InputError(f"the labels of {name} in {self.path} are bytes that are not UTF-8") from None
        return array if array.dtype.kind in "biu" else finite_array(f"{name} in {self.path}", array, keep_float32=True)

    def split(self, part: str, *, need_targets: bool) -> Split:
        """Return the "train" or "test" examples. A vector of inputs is one feature; a column of targets is a vector."""
        X = self._read(f"x_{part}", text=False)
        y = self._read(f"y_{part}", text=True) if need_targets or f"y_{part}" in self._sources else None
        if y is not None and (len(y) != len(X) or y.ndim > 2):
            raise InputError(f"{self.path} has {len(X):,} {part} examples, but targets of shape {y.shape}")
        return Split(X[:, None] if X.ndim == 1 else X, y[:, 0] if y is not None and y.shape[1:] == (1,) else y)

    def held_out(self, *, need_targets: bool) -> Split:
        """Return the test examples, or the only examples that there are."""
        return self.split("train" if self.has("train") and not self.has("test") else "test", need_targets=need_targets)
