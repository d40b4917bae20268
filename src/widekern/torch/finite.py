"""Modules that run the layers' own finite forms on tensors."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch.nn import functional

from widekern._errors import InputError
from widekern.gram import memory
from widekern.layers import Aggregate, Flatten
from widekern.layers.architecture import Architecture
from widekern.layers.base import finite_all
from widekern.layers.input_graph import Graph, node_numbers
from widekern.layers.ragged import is_ragged
from widekern.torch.arrays import TensorArray
from widekern.torch.ragged import TensorGraph, as_tensor


class FiniteModule(torch.nn.Module):
    """The module that `as_module` returns. Its `weights` are in the order in which the layers use them."""

    def __init__(
        self,
        architecture: Architecture,
        input_shape: tuple[int, ...],
        width: int,
        n_outputs: int,
        generator: torch.Generator | None,
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.input_shape = input_shape
        self.width = width
        self.n_outputs = n_outputs
        self.weights = torch.nn.ParameterList()
        plan = _PlannedWeights(self)
        example, graph = torch.empty(1, *input_shape, device="meta"), None
        if architecture.needs_graphs:
            if len(input_shape) != 2:
                raise InputError(f"a graph network's input_shape is (n_nodes, n_features); got {input_shape}")
            graph = TensorGraph(example[0], sparse.eye_array(input_shape[0], format="csr"))
        try:
            outputs = self._outputs(example, plan, graph)
        except (TypeError, AttributeError, RuntimeError) as error:
            raise InputError(
                "as_module runs each layer's finite form on tensors, so it must keep to NumPy's common functions, "
                f"write into no array and branch on no value: {error}"
            ) from error
        if outputs.shape[1] < n_outputs:
            raise InputError(f"the network's last layer gives only {outputs.shape[1]} outputs; end it with Dense")
        for shape, std in plan.requests:
            values = torch.randn(shape, generator=generator)
            self.weights.append(torch.nn.Parameter(values.mul_(std) if architecture.standard else values))

    def extra_repr(self) -> str:
        return ",\n".join(map(repr, self.architecture.layers))

    def forward(self, X: Any) -> torch.Tensor:
        if isinstance(X, Graph):
            return self._alone(X)
        if (isinstance(X, list) and any(isinstance(item, TensorGraph) for item in X)) or is_ragged(X):
            return torch.cat([self._alone(example) for example in X])
        return self._outputs(self._checked(as_tensor(X)), _StoredWeights(self))

    def _alone(self, example: Any) -> torch.Tensor:
        """Return one row for a sequence or a graph, or if the network does not pool, one for each node."""
        graph = example if isinstance(example, Graph | TensorGraph) else None
        features = as_tensor(example if graph is None else graph.features)
        return self._outputs(self._checked(features[None]), _StoredWeights(self), graph)

    def _checked(self, X: torch.Tensor) -> torch.Tensor:
        self._check_shape(tuple(X.shape))
        return X.to(self.weights[0].device, self.weights[0].dtype)

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        """Require examples of the first shape. A network that pools all pixels may take other numbers of them."""
        if shape[1:] == self.input_shape:
            return
        is_fixed = not self.architecture.is_spatial or any(
            isinstance(part, Flatten) for part in self.architecture.parts
        )
        has_same_axes = len(shape) - 1 == len(self.input_shape)
        channels = {self.architecture.image_shape(example)[0][-1] for example in (shape[1:], self.input_shape)}
        if is_fixed or not has_same_axes or len(channels) > 1:
            raise InputError(f"this module takes a batch of examples of shape {self.input_shape}; got {shape}")

    def _outputs(self, X: torch.Tensor, weights: _StoredWeights, graph: Any = None) -> torch.Tensor:
        shape, weights.axes = self.architecture.image_shape(tuple(X.shape[1:]))
        weights.precision, weights.graph = X.dtype, graph
        inputs: Any = TensorArray(X.reshape(len(X), *shape), X.dtype)
        outputs: Any = finite_all(self.architecture.layers, inputs, weights)
        return outputs.tensor.flatten(0, -2)[:, : self.n_outputs].to(X.dtype)


class NodeModule(torch.nn.Module):
    """The module of a `Nodes` kernel. It runs `network` on as much of the graph as the given nodes depend on."""

    def __init__(self, network: FiniteModule, graph: Graph) -> None:
        super().__init__()
        self.network, self.graph = network, graph

    def forward(self, X: Any) -> torch.Tensor:
        numbers = as_tensor(X)
        if numbers.shape[1:] != (1,):
            raise InputError(f"this module takes node numbers in the shape (n, 1); got {tuple(numbers.shape)}")
        # Reading the numbers also keeps vmap away, which would hold the whole graph's derivatives for each of them.
        # Under `linearize` they can be read only one by one.
        nodes = node_numbers("X", np.array([float(number) for number in numbers.detach()]), len(self.graph.features))
        if not self.network.architecture.is_spatial:
            return self.network(self.graph.features[nodes])
        near = self._surroundings(nodes)
        part = TensorGraph(as_tensor(self.graph.features[near]), self.graph.adjacency[near][:, near])
        return self.network([part])[np.searchsorted(near, nodes)]

    def _surroundings(self, nodes: np.ndarray) -> np.ndarray:
        """List the nodes whose values reach these, and their neighbours, which count towards their degrees."""
        parts, adjacency = self.network.architecture.parts, self.graph.adjacency
        others = [part for part in parts if not isinstance(part, Aggregate)]
        if any(part.needs_pixels or part.needs_all_pairs for part in others):
            return np.arange(adjacency.shape[0])
        reached = np.bincount(nodes, minlength=adjacency.shape[0]) > 0
        for _ in range(len(parts) - len(others) + 1):
            reached |= adjacency @ reached + reached @ adjacency > 0
        return np.flatnonzero(reached)


class _StoredWeights:
    """Hands a module's parameters to its layers in one pass, as `layers.Weights` describes."""

    axes: int
    precision: torch.dtype
    graph: Graph | TensorGraph | None

    def __init__(self, module: FiniteModule) -> None:
        self.width = module.width
        self._module = module
        self._stored = iter(module.weights)

    def _next(self, shape: tuple[int, ...], std: float) -> torch.Tensor:
        parameter = next(self._stored)
        if parameter.shape == shape:
            return parameter
        if self.axes == 1 and len(shape) == parameter.ndim and np.all(np.less_equal(shape, parameter.shape)):
            return parameter[tuple(map(slice, shape))]  # A shorter sequence has the weights of the first positions.
        raise InputError(f"its weights were drawn for examples of shape {self._module.input_shape}")

    def normal(self, *shape: int, std: float = 1.0) -> Any:
        if std == 0:
            return np.zeros(shape)
        parameter = self._next(shape, float(std))
        is_scaled = self._module.architecture.standard or std == 1
        return TensorArray(parameter if is_scaled else parameter * float(std), self.precision)

    def dropout(self, x: Any, rate: float) -> Any:
        return TensorArray(functional.dropout(x.tensor, rate, self._module.training), self.precision)


class _PlannedWeights(_StoredWeights):
    """Lists the parameters that the layers ask for, in a pass that has shapes but no numbers and takes no memory."""

    def __init__(self, module: FiniteModule) -> None:
        super().__init__(module)
        self.requests: list[tuple[tuple[int, ...], float]] = []
        self._bytes, self._budget = 0, memory.budget(None)

    def _next(self, shape: tuple[int, ...], std: float) -> torch.Tensor:
        self.requests.append((shape, std))
        placeholder = torch.empty(shape, device="meta")
        self._bytes += placeholder.nbytes
        memory.require(self._bytes, self._budget, "this module", "use smaller widths")
        return placeholder
