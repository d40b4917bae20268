"""Sequences of unequal length, and graphs, as tensors. Kernels hold them as packed rows, and modules one by one."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse

from widekern.layers.ragged import features_in, unpack


class TensorGraph(NamedTuple):
    """Stands for a `Graph` whose features autograd can follow."""

    features: torch.Tensor
    adjacency: Any


def plain(X: Any) -> Any:
    """Turn a tensor, or those in a list, into arrays: of float32 if they are that already, and otherwise of float64."""
    if torch.is_tensor(X):
        return X.detach().to("cpu", torch.float32 if X.dtype == torch.float32 else torch.float64).numpy()
    return list(map(plain, X)) if isinstance(X, list | tuple) else X


def as_tensor(values: Any) -> torch.Tensor:
    """Return numbers, or a list of tensors of one shape, as a tensor that keeps their gradients."""
    if isinstance(values, list | tuple) and any(map(torch.is_tensor, values)):
        return torch.stack(list(map(as_tensor, values)))
    return values if torch.is_tensor(values) else torch.from_numpy(np.array(values))


def packed_tensor(X: Any, rows: np.ndarray) -> torch.Tensor:
    """Return the packed rows of some examples as a tensor, which depends on those of them that are tensors."""
    packed = torch.tensor(rows)
    places = features_in(np.arange(rows.size).reshape(rows.shape), rows)
    given = [(place.ravel(), item.flatten()) for place, item in zip(places, X, strict=True) if torch.is_tensor(item)]
    if not given:
        return packed
    where, values = zip(*given, strict=True)
    packed = packed.to(values[0].device)
    packed.view(-1)[np.concatenate(where)] = torch.cat(values).to(packed.dtype)
    return packed


def batch_of_one(row: torch.Tensor) -> torch.Tensor | list[TensorGraph]:
    """Turn one packed row into a batch of one sequence, or a list of one graph."""
    rows = plain(row[None])
    (features,), ((_, entries),) = features_in(row[None].clone(), rows), unpack(rows)
    if entries is None:
        return features[None]
    return [TensorGraph(features, sparse.csr_array((entries[2], entries[:2].astype(int)), (len(features),) * 2))]
