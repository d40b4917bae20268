"""The IDX format, in which MNIST and its relatives are published."""

from __future__ import annotations

import gzip
import math
import struct
from pathlib import Path

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.gram import memory
from widekern.io.archive import DAMAGE

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MAX_AXES = 4


def read_idx(path: Path) -> Array:
    """Return the array in an IDX file, which is gzipped if its name ends in .gz."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            zeros, code, axes = struct.unpack(">HBB", file.read(4))
            if zeros or code not in _TYPES or not 1 <= axes <= _MAX_AXES:
                raise ValueError("it does not start with an IDX header (a gzipped file's name must end in .gz)")
            shape, dtype = struct.unpack(f">{axes}I", file.read(4 * axes)), np.dtype(_TYPES[code])
            size = math.prod(shape) * dtype.itemsize
            memory.require(size, memory.budget(None), f"its shape, {shape},", "use a smaller file")
            data = file.read(size + 1)
            if len(data) != size:
                found = f"only {len(data):,}: it is truncated" if len(data) < size else "more"
                raise ValueError(f"its header announces {size:,} bytes of data, but it has {found}")
            return np.frombuffer(data, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
    except (struct.error, EOFError):
        raise InputError(f"cannot read {path}: it is truncated") from None
    except DAMAGE as error:
        raise InputError(f"cannot read {path}: {error}") from None
