"""Model files: a zip archive of `model.json` and NumPy arrays, described in docs/model-files.md."""

from __future__ import annotations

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
from widekern.io.decoding import MALFORMED, Decoder
from widekern.io.encoding import Encoder
from widekern.io.own_code import OwnCode
from widekern.io.saved_classes import can_fill_a_file
from widekern.kernels import Kernel

FORMAT = "widekern-model"
VERSION = 3
_HEADER = "model.json"
_MAX_HEADER_BYTES = 16 * 2**20
MAX_FILE_BYTES = 32 * 10**9


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"the model file takes {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}")


def _check_it_would_load(description: Any, encoder: Encoder) -> None:
    """Rebuild a model from its description, so that its owner hears of a problem while they still have the model."""
    decoder = Decoder(encoder.arrays.__getitem__, OwnCode(encoder.own_kernel, encoder.own_function))
    try:
        decoder.decode(description)
    except MissingCodeError:
        raise InputError(
            "a model file can stand for only one kernel and one function of your own. Use pickle."
        ) from None
    except MALFORMED as error:
        raise InputError(f"this model was not saved, because its file would not load: {error}") from error


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to one file, which every later release can read.

    The file holds arrays and plain values, and no code. It replaces an existing file only once it is complete.

    Parameters
    ----------
    model : estimator, Kernel, Evidence, Comparison or Pipeline
        A fitted widekern estimator, a kernel, the result of `evidence` or `compare`, or a `Pipeline` of widekern's
        estimators and scikit-learn's `StandardScaler`, `MinMaxScaler` and `Normalizer`.
    path : str or path-like
        The file to write. By convention its name ends in `.wk`.

    Raises
    ------
    InputError
        If the model is not fitted, or holds something that a file cannot. Nothing is written then.

    Examples
    --------
    >>> import widekern as wk
    >>> wk.save(wk.kernels.NTK(depth=5), "kernel.wk")
    >>> wk.load("kernel.wk").depth
    5
    """
    if not can_fill_a_file(model):
        raise InputError(f"save takes a model and then a path, but the model is a {type(model).__name__}")
    encoder = Encoder()
    document = {"format": FORMAT, "version": VERSION, "widekern": __version__, "model": encoder.encode(model)}
    header = json.dumps(document, allow_nan=False).encode()
    if len(header) > _MAX_HEADER_BYTES:
        raise InputError(f"the model's names and labels take {len(header):,} bytes; the limit is {_MAX_HEADER_BYTES:,}")
    _check_size(len(header) + sum(array.nbytes + 1024 for array in encoder.arrays))
    _check_it_would_load(document["model"], encoder)
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), header)
        for index, array in enumerate(encoder.arrays):
            with archive.open(f"arrays/{index}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _read_header(archive: zipfile.ZipFile) -> dict[str, Any]:
    """Return the JSON document of an archive that is a model file in a known version of the format."""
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


def _read_model(archive: zipfile.ZipFile, code: OwnCode) -> Any:
    unread = set(archive.namelist())

    def read_once(index: int) -> Array:
        """Read an array at most once, so that a small file cannot ask for much memory."""
        name = f"arrays/{index}.npy"
        unread.remove(name)
        return read_array(archive, name)

    model = Decoder(read_once, code).decode(_read_header(archive)["model"])
    if not can_fill_a_file(model):
        raise ValueError("it holds no model")
    return model


def load(path: str | os.PathLike[str], kernel: Kernel | None = None, mean: Callable[..., Any] | None = None) -> Any:
    """Read a model that `save` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path-like
        The model file.
    kernel : Kernel, optional
        If the model's kernel contains a class or function of your own, the same kernel as you gave the model. Its
        fitted parameters are restored from the file.
    mean : callable, optional
        If a Gaussian process was given a function as its prior mean, that function.

    Returns
    -------
    estimator, Kernel, Evidence, Comparison or Pipeline
        The model, ready to predict.

    Raises
    ------
    InputError
        If the file is damaged or comes from a later release, or if the model's own code is not passed.
    """
    code = OwnCode(kernel, mean)
    with open(path, "rb") as file:
        _check_size(os.fstat(file.fileno()).st_size)
        try:
            with zipfile.ZipFile(file) as archive:
                model = _read_model(archive, code)
        except (MissingCodeError, NewerFormatError, MemoryLimitError):
            raise
        except (*DAMAGE, *MALFORMED) as error:
            raise InputError(f"{path} is truncated, damaged, or not a widekern model: {error}") from None
    if code.unused:
        raise InputError(f"the model in {path} has no {min(code.unused)} of your own, so none must be passed")
    return model
