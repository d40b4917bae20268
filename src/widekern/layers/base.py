"""What a layer is, and the rules that give a sequence of layers a Gaussian limit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol, TypeAlias

from widekern._errors import InputError
from widekern._types import Array
from widekern.layers.graph import Graph


class LayerState(NamedTuple):
    """What is known of a layer's outputs at infinite width, before any input is seen."""

    gaussian: bool = False
    """Whether they are a Gaussian process with the same law in every channel."""
    fresh: bool = False
    """Whether new weights have made them uncorrelated with the input of the enclosing residual block."""
    wide: bool = False
    """Whether they have infinitely many channels, rather than the input's."""
    spatial: bool = False
    """Whether they still have pixels."""


class Parameters(Protocol):
    """The random weights of a finite network."""

    width: int
    axes: int
    """The number of spatial axes of the inputs."""

    def normal(self, *shape: int) -> Array:
        """The next standard normal parameters."""


class Layer(ABC):
    """One layer: its infinite-width limit beside its finite form."""

    @abstractmethod
    def follow(self, units: LayerState) -> LayerState:
        """The outputs, given the inputs. Raises InputError if there is no Gaussian limit."""

    @abstractmethod
    def build(self, graph: Graph) -> None:
        """Add the limit to a graph. Raises InputError if the layer does not suit the shape of its input."""

    @abstractmethod
    def finite(self, x: Array, parameters: Parameters) -> Array:
        """The outputs of the finite layer. Both they and x are indexed [example, row, column, channel]."""

    def parts(self) -> Sequence["Layer"]:
        """This layer and those inside it."""
        return [self]


LayerLike: TypeAlias = Layer | Callable[[Array], Array]


@contextmanager
def position(index: int, layer: object, within: str = "layers") -> Iterator[None]:
    """Say which layer an error is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{within}[{index}], {type(layer).__name__}: {error}") from None


def follow_all(layers: Sequence[Layer], units: LayerState, within: str = "layers") -> LayerState:
    for index, layer in enumerate(layers):
        with position(index, layer, within):
            units = layer.follow(units)
    return units


def build_all(layers: Sequence[Layer], graph: Graph, within: str = "layers") -> None:
    for index, layer in enumerate(layers):
        with position(index, layer, within):
            layer.build(graph)


def finite_all(layers: Sequence[Layer], x: Array, parameters: Parameters) -> Array:
    for layer in layers:
        x = layer.finite(x, parameters)
    return x
