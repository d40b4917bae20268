"""Data sets of arrays: `.npz` files, folders of IDX files, CIFAR's binary batches, and image files."""

from __future__ import annotations

import re
import warnings
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from widekern._checks import finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.io import cifar, image_files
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
        An .npz file, a CIFAR batch or an image. Or a folder of IDX files that are named as MNIST's are, of CIFAR
        batches, or of images with a subfolder for each class, perhaps inside train/ and test/.
    shape : tuple of int or None, default=None
        The shape in which to read image files. By default the first images that are read settle it.

    Attributes
    ----------
    files : list of Path
        The files that hold the arrays.
    """

    def __init__(self, path: Path, shape: tuple[int, ...] | None = None) -> None:
        self.path = path
        self._shape = shape
        self._listings: dict[str, image_files.Listing] = {}
        self._sources: dict[str, tuple[str, Callable[[], Array]]] = {}
        self.files: list[Path] = []
        if path.is_dir():
            self._find_idx_files()
            if not self._sources:
                self._find_batches(sorted(path.glob("[!.]*")))
            if not self._sources:
                for part, folder in image_files.find_parts(path).items():
                    self._add_images(part, image_files.list_images(folder))
        elif not path.is_file():
            raise InputError(f"{path} does not exist")
        elif image_files.is_image_file(path):
            self._add_images("train", image_files.Listing([path], [None], []))
        elif cifar.part_of_batch(path):
            self._find_batches([path])
        else:
            self._find_npz_members()
            self.files.append(path)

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

    def _find_batches(self, files: list[Path]) -> None:
        for part in "train", "test":
            if batches := [file for file in files if cifar.part_of_batch(file) == part and file.is_file()]:
                self._add(f"x_{part}", batches[0].name, partial(cifar.read_batch_images, batches))
                self._add(f"y_{part}", batches[0].name, partial(cifar.read_batch_labels, batches))
                self.files += batches

    def _add_images(self, part: str, listing: image_files.Listing) -> None:
        if not listing.files:
            return
        self._listings[part] = listing
        self.files += listing.files
        labelled = listing.in_classes()
        self._add(f"x_{part}", "the images", partial(self._read_images, labelled))
        if any(labelled.labels):
            self._add(f"y_{part}", "the subfolders", partial(np.array, labelled.labels))

    def _read_images(self, listing: image_files.Listing) -> Array:
        if strays := listing.strays:
            others = f" and {len(strays) - 1:,} more" if len(strays) > 1 else ""
            warnings.warn(f"left out {strays[0]}{others}: not an image, or in no class's subfolder", stacklevel=2)
        images = image_files.read_images(listing.files, self._shape)
        self._shape = images.shape[1:]
        return images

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
            others = ", no CIFAR batches and no images" if self.path.is_dir() and not self._sources else ""
            raise InputError(f"{self.path} has no {wanted}{others}")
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
        if need_targets and self._listings and f"y_{part}" not in self._sources:
            raise InputError(f"{self.path} needs a subfolder of images for each class")
        X = self._read(f"x_{part}", text=False)
        y = self._read(f"y_{part}", text=True) if need_targets or f"y_{part}" in self._sources else None
        if y is not None and (len(y) != len(X) or y.ndim > 2):
            raise InputError(f"{self.path} has {len(X):,} {part} examples, but targets of shape {y.shape}")
        return Split(X[:, None] if X.ndim == 1 else X, y[:, 0] if y is not None and y.shape[1:] == (1,) else y)

    @property
    def _held_out_part(self) -> str:
        return "train" if self.has("train") and not self.has("test") else "test"

    def to_predict(self) -> tuple[Array, list[str] | None]:
        """Return the examples of `held_out`, and for image files, which need not be in classes, their paths."""
        if (listing := self._listings.get(self._held_out_part)) is None:
            return self.held_out(need_targets=False).X, None
        root = self.path if self.path.is_dir() else self.path.parent
        return self._read_images(listing), [file.relative_to(root).as_posix() for file in listing.files]

    def held_out(self, *, need_targets: bool) -> Split:
        """Return the test examples, or the only examples that there are."""
        return self.split(self._held_out_part, need_targets=need_targets)
