"""Downloading MNIST."""

from __future__ import annotations

import os
from pathlib import Path

import pooch

from widekern._errors import InputError

_MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist/"
_CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
}


def fetch_mnist(folder: str | os.PathLike[str] | None = None, mirror: str | None = None) -> Path:
    """Download MNIST's four IDX files (LeCun, Cortes and Burges; 12 MB) once, and return their folder.

    Each file is checked against its published checksum.

    Parameters
    ----------
    folder : str or path, default=None
        Where to keep the files. By default they go in the user's cache folder.
    mirror : str, default=None
        The address of another server that has the same files.

    Returns
    -------
    Path
        The folder, which `widekern fit` takes as its data.
    """
    path = Path(pooch.os_cache("widekern"), "mnist") if folder is None else Path(folder)
    store = pooch.create(path, base_url=(mirror or _MIRROR).rstrip("/") + "/", registry=_CHECKSUMS)
    for name in _CHECKSUMS:
        try:
            store.fetch(name)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot download {name}: {error}") from None
    return path
