"""Named parts of a kernel, which give its hyperparameters short names and its terms posteriors of their own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, Self

from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.algebra import Constant, Product, Sum
from widekern.kernels.base import OPERATORS, BuiltIn, Kernel, check_kernel
from widekern.kernels.wrappers import Mapped


class Named(Mapped):
    """A kernel with a name. In every other respect, its nested parameter names included, it is that kernel."""

    _prefix = ""

    def __init__(self, part: Kernel, name: str) -> None:
        self.part = part
        self.name = name
        self.validate_arguments()

    def validate_arguments(self) -> None:
        check_kernel("part", self.part)
        if not (isinstance(self.name, str) and self.name) or "." in self.name or "__" in self.name:
            raise InputError(f"a part's name must be text without a dot or a double underscore; got {self.name!r}")

    def named_subkernels(self) -> dict[str, Kernel]:
        return {"": self.part}

    def with_subkernels(self, subkernels: Mapping[str, Kernel]) -> Named:
        return Named(subkernels[""], self.name)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return (self.part.get_params() if deep else {}) | {"part": self.part, "name": self.name}

    def set_params(self, **params: Any) -> Self:
        self.part, self.name = params.pop("part", self.part), params.pop("name", self.name)
        self.part.set_params(**params)
        return self

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_") or attribute == "part":
            raise AttributeError(attribute)
        return getattr(self.part, attribute)

    def __repr__(self) -> str:
        return f"({self.part!r}).named({self.name!r})"

    def _inner(self) -> Kernel:
        return self.part

    def _map(self, X: Array) -> Array:
        return X

    def _pull_back(self, X: Array, by_mapped: Array) -> tuple[dict[str, Any], Array]:
        return {}, by_mapped


def walk(kernel: Kernel, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Kernel]]:
    """Yield a kernel and every kernel inside it, each with the prefix of its hyperparameters' nested names."""
    yield "__".join(path), kernel
    for step, part in kernel.named_subkernels().items():
        yield from walk(part, (*path, step) if step else path)


def part_names(kernel: Kernel) -> list[str]:
    """Return the names that were given to parts of a kernel."""
    return [part.name for _, part in walk(kernel) if isinstance(part, Named)]


def terms(kernel: Kernel) -> dict[str, Kernel]:
    """Return the terms of a sum, or else the kernel alone, each under the prefix of its nested names."""
    if not isinstance(kernel, Sum):
        return {"": kernel}
    parts = kernel.named_subkernels().items()
    return {_joined(step, prefix): term for step, part in parts for prefix, term in terms(part).items()}


def _joined(*steps: str) -> str:
    return "__".join(filter(None, steps))


def _spellings(part: Named) -> dict[str, list[str]]:
    """Return the short names of each hyperparameter of a part, the shortest that is not ambiguous first."""
    candidates = {}
    for prefix, owner in walk(part):
        for name in owner.hyperparameters:
            plain = ["variance", name] if isinstance(owner, Constant) else [name]
            candidates[_joined(prefix, name)] = [*plain, f"{type(owner).__name__.lower()}.{name}"]
    counts = Counter(spelling for spellings in candidates.values() for spelling in spellings)
    return {
        path: [f"{part.name}.{spelling}" for spelling in [*(s for s in spellings if counts[s] == 1), path]]
        for path, spellings in candidates.items()
    }


def short_names(kernel: Kernel) -> dict[str, str]:
    """Return the short name of each hyperparameter that lies in a named part, under its nested name."""
    names: dict[str, str] = {}
    for prefix, part in walk(kernel):  # an inner part comes later, so its name wins
        if isinstance(part, Named):
            names |= {_joined(prefix, path): spellings[0] for path, spellings in _spellings(part).items()}
    return names


def nested_name(kernel: Kernel, name: str) -> str | None:
    """Return the nested name that a short name stands for, or the prefix of a whole part, or None if it is neither."""
    wanted = name.partition(".")[0]
    parts = [(prefix, part) for prefix, part in walk(kernel) if isinstance(part, Named) and part.name == wanted]
    if not parts:
        return None
    if len(parts) > 1:
        raise InputError(f"{len(parts)} parts of the kernel are named {wanted!r}; give each a name of its own")
    ((prefix, part),) = parts
    if name == wanted:
        return prefix
    spellings = _spellings(part)
    for path, own in spellings.items():
        if name in own:
            return _joined(prefix, path)
    raise InputError(
        f"there is no hyperparameter {name!r}. That part has: {', '.join(own[0] for own in spellings.values())}"
    )


def component(kernel: Kernel, name: str) -> Kernel:
    """Return the term of a kernel that holds the named part, with all that multiplies or wraps that part."""
    if name not in part_names(kernel):
        known = ", ".join(map(repr, part_names(kernel))) or 'none: name one as in (1.0 * Periodic()).named("season")'
        raise InputError(f"the kernel has no part named {name!r}. Its names are {known}")
    if isinstance(kernel, Named) and kernel.name == name:
        return kernel
    parts = kernel.named_subkernels()
    holders = {step: component(part, name) for step, part in parts.items() if name in part_names(part)}
    if isinstance(kernel, Sum) and len(holders) == 1:
        return next(iter(holders.values()))
    if not isinstance(kernel, BuiltIn) or (isinstance(kernel, Product) and len(holders) > 1):
        raise InputError(f"{name!r} is not a term of a sum, so it has no posterior of its own")
    return kernel.with_subkernels(parts | holders)


OPERATORS["named"] = Named
