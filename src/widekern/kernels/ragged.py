"""Which kernels take graphs and sequences of unequal length, and how such inputs become their rows."""

from __future__ import annotations

from functools import singledispatch
from typing import Any

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.rows import as_rows
from widekern.layers import ragged


@singledispatch
def takes_ragged(kernel: object) -> bool:
    """Tell whether a kernel reads packed rows as sequences and graphs. Those that do register here."""
    return False


def packed_if_ragged(kernel: object, name: str, X: Any) -> Any:
    """Pack a list of graphs or of unequal sequences, and return anything else as it is."""
    if not (ragged.is_ragged(X) or (takes_ragged(kernel) and ragged.is_ragged(X, axes=1))):
        return X
    packed = ragged.pack(name, X)
    if not takes_ragged(kernel):
        raise InputError(
            f"{name} holds graphs or sequences of unequal length. They need a kernels.Network that pools its "
            f"positions, such as Network([Dense(), Relu(), GlobalAvgPool(), Dense()]), but the kernel is {kernel!r}."
        )
    return packed


def examples_for(kernel: object, name: str, X: Any) -> Array:
    """Return finite examples along the first axis, packed if they are graphs or sequences of unequal length."""
    return as_rows(name, packed_if_ragged(kernel, name, X))


def need_packing(kernel: object, first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Tell whether two sets of examples with these shapes can only be compared as packed rows."""
    are_sequences = len(first) == len(second) == 2 and first[0] != second[0] and first[1] == second[1]
    return (are_sequences or ragged.is_packed(first) or ragged.is_packed(second)) and takes_ragged(kernel)


def packed_alike(X: Array, Y: Array, names: tuple[str, str] = ("X", "Y")) -> tuple[Array, Array]:
    """Return two sets of sequences or of graphs as packed rows of one size."""
    first, second = ragged.pack(names[0], X), ragged.pack(names[1], Y)
    ragged.check_alike(first, second, names)
    return ragged.widened(first, second.shape[-1]), ragged.widened(second, first.shape[-1])


def packed_like(kernel: object, X: Any, training: Array) -> Array | None:
    """Return new examples as packed rows if they cannot be compared with the training rows otherwise, or else None."""
    if not (ragged.is_ragged(X) or (training.ndim > 2 and takes_ragged(kernel))):
        return None
    rows = examples_for(kernel, "X", X)
    if not need_packing(kernel, rows.shape[1:], training.shape[1:]):
        return None
    return packed_alike(rows, training[:1], ("X", "the training data"))[0]


def laid_out_like(X: Any, rows: Array, values: Array) -> Any:
    """Return values for each entry of the rows, such as derivatives, in the form in which X was given."""
    if not ragged.is_packed(rows.shape[1:]):
        return values
    parts = ragged.features_in(values, rows)
    return parts if ragged.is_ragged(X) else np.array(parts)
