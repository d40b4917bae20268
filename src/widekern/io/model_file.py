"""Model files: a zip archive of `model.json` and NumPy arrays, described in docs/model-files.md."""

import json
import os
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np

from widekern._atomic import atomic_write
from widekern._errors import InputError, MemoryLimitError, MissingCodeError, NewerFormatError
from widekern._types import Array
from widekern._version import __version__
from widekern.io.archive import DAMAGE, read_array
from widekern.io.encoding import Decoder, encode
from widekern.kernels import Kernel

FORMAT = "widekern-model"
VERSION = 3
_HEADER = "model.json"
_MAX_HEADER_BYTES = 16 * 2**20
MAX_FILE_BYTES = 32 * 10**9


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"the model file takes {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}")


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model, a kernel, or a `Pipeline` that ends in a model, to one file.

    The file holds arrays and plain values, and no code. It replaces an existing file only once it is complete.
    """
    arrays: list[Array] = []
    document = {
        "format": FORMAT,
        "version": VERSION,
        "widekern": __version__,
        "model": encode(model, arrays),
    }
    if not hasattr(model, "get_params"):
        raise InputError(f"save takes a model and then a path, but the model is a {type(model).__name__}")
    header = json.dumps(document, allow_nan=False).encode()
    if len(header) > _MAX_HEADER_BYTES:
        raise InputError(f"the model's names and labels take {len(header):,} bytes; the limit is {_MAX_HEADER_BYTES:,}")
    _check_size(len(header) + sum(array.nbytes + 1024 for array in arrays))
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), header)
        for index, array in enumerate(arrays):
            with archive.open(f"arrays/{index}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _header(archive: zipfile.ZipFile) -> dict[str, Any]:
    members = archive.infolist()
    if _HEADER not in archive.namelist():
        raise ValueError(f"it has no {_HEADER}")
    if archive.getinfo(_HEADER).file_size > _MAX_HEADER_BYTES:
        raise ValueError(f"its {_HEADER} is larger than {_MAX_HEADER_BYTES:,} bytes")
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ValueError("it has compressed members")
    document: dict[str, Any] = json.loads(archive.read(_HEADER))
    if document["format"] != FORMAT or document["version"] < 1:
        raise ValueError("it is in another format")
    if document["version"] > VERSION:
        raise NewerFormatError(
            f"this model file has format version {document['version']}, from a newer widekern. "
            f"This one reads up to version {VERSION}: upgrade widekern."
        )
    return document


def load(path: str | os.PathLike[str], kernel: Kernel | None = None, mean: Callable[..., Any] | None = None) -> Any:
    """Read what `save` wrote. No code from the file is run.

    If the model's kernel contains your own code, pass the same kernel as `kernel`; its fitted parameters are
    restored from the file. Likewise pass a Gaussian process's prior mean function as `mean`.
    """
    with open(path, "rb") as file:
        _check_size(os.fstat(file.fileno()).st_size)
        try:
            with zipfile.ZipFile(file) as archive:
                unread = set(archive.namelist())

                def read_once(index: int) -> Array:  # so that a small file cannot ask for much memory
                    unread.remove(name := f"arrays/{index}.npy")
                    return read_array(archive, name)

                decoder = Decoder(read_once, kernel, mean)
                model = decoder.decode(_header(archive)["model"])
                if not hasattr(model, "get_params"):
                    raise ValueError("it holds no model")
        except (MissingCodeError, NewerFormatError, MemoryLimitError):
            raise
        except (*DAMAGE, TypeError, LookupError, AttributeError, OverflowError) as error:
            raise InputError(f"{path} is truncated, damaged, or not a widekern model: {error}") from None
    if decoder.unused:
        raise InputError(f"the model in {path} has no {min(decoder.unused)} of your own, so none must be passed")
    return model
