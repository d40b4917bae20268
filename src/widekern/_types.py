"""Type aliases that every part of the package uses."""

import os
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
MemoryLimit: TypeAlias = int | float | str | None
"""Bytes, a size such as "2GB", or None for most of the free memory."""
Folder: TypeAlias = str | os.PathLike[str] | None
