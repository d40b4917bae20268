"""The settings that say where an estimator works, rather than what it is."""

import copy
from typing import Any, Self

from sklearn.base import BaseEstimator

from widekern._types import Folder, MemoryLimit
from widekern.gram.resources import Resources

MACHINE_SETTINGS = ("cache", "client", "device")
"""The settings that belong to one machine, and that a model file therefore leaves out."""


class ResourceMixin(BaseEstimator):
    """Gives an estimator the `Resources` that its settings describe.

    A Dask client is a live connection, so copies and clones share it, and a pickle drops it.
    """

    memory_limit: MemoryLimit
    cache: Folder
    client: Any
    device: str

    def _resources(self) -> Resources:
        return Resources(self.memory_limit, self.cache, self.client, self.device)

    def __copy__(self) -> Self:
        model = object.__new__(type(self))
        model.__dict__.update(self.__dict__)
        return model

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"client": None}

    def __sklearn_clone__(self) -> Self:
        detached = copy.copy(self)
        detached.client = None
        cloned = super(ResourceMixin, detached).__sklearn_clone__()
        cloned.client = self.client
        return cloned
