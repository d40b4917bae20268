"""Reading NumPy arrays from zip archives: `.npz` data and model files."""

import math
import zipfile
import zlib
from tokenize import TokenError

import numpy as np

from widekern._types import Array
from widekern.gram import memory

DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    ValueError,
    NotImplementedError,
    RuntimeError,
    SyntaxError,
    TokenError,
    OSError,
)
"""What `zipfile`, `gzip` and NumPy raise on reading a damaged file."""


def read_array(archive: zipfile.ZipFile, name: str) -> Array:
    """Read one `.npy` member. Its header is checked against its size before anything is allocated."""
    size = archive.getinfo(name).file_size
    with archive.open(name) as member:
        if np.lib.format.read_magic(member) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(member)
        if dtype.hasobject:
            raise ValueError(f"{name} holds pickled Python objects, which are never loaded; save numbers or strings")
        if not dtype.itemsize or member.tell() + math.prod(shape) * dtype.itemsize != size:
            raise ValueError(f"the size of {name} does not match its header")
        memory.require(size, memory.budget(None), f"reading {name}", "use a smaller file")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)
