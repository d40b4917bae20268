"""The derivatives of a module's outputs by its parameters, for each example, in factors where that pays."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.func import functional_call, vjp, vmap

from widekern._errors import InputError
from widekern.gram import threads, tiles
from widekern.layers.ragged import is_packed
from widekern.torch.copies import copy_of, trainable
from widekern.torch.products import Product, ProductWatcher
from widekern.torch.ragged import batch_of_one

NUMBERS_AT_A_TIME = 2**21
"""The size of the intermediate results that are computed at once."""
_BLOCK_HEIGHT, _BLOCK_WIDTH = 256, 2048


class Factors(NamedTuple):
    """The Jacobian by some parameters: for each example and output, the sum over places of `left` outer `right`."""

    left: torch.Tensor | None
    """Has the axes (example, place, fan-in). If it is None there is one place, and `right` is the Jacobian itself."""
    right: torch.Tensor
    """Has the axes (example, place, output, fan-out)."""

    def rows(self, part: slice) -> Factors:
        """Return the factors of some examples."""
        return Factors(None if self.left is None else self.left[part], self.right[part])

    def by_output(self) -> Factors:
        """Make each output of each example into an example of its own."""
        left = None if self.left is None else self.left.repeat_interleave(self.right.shape[2], 0)
        return Factors(left, self.right.transpose(1, 2).flatten(0, 1)[:, :, None])

    def squared_norms(self) -> torch.Tensor:
        """Return the sum of the squares of each example's Jacobian."""
        right = self.right.flatten(2)
        if self.left is None:
            return torch.linalg.vector_norm(right, dim=(1, 2)) ** 2
        return ((self.left @ self.left.mT) * (right @ right.mT)).sum((1, 2))

    def inner_products(self, other: Factors) -> torch.Tensor:
        """Return the inner product of each example's Jacobian with each of the other's."""
        (n, places), m = self.right.shape[:2], len(other.right)
        products = self.right.reshape(n * places, -1) @ other.right.reshape(m * places, -1).T
        if self.left is not None and other.left is not None:
            products = products * (self.left.flatten(0, 1) @ other.left.flatten(0, 1).T)
        return products if places == 1 else products.view(n, places, m, places).sum((1, 3))


def add_inner_products(first: list[Factors], second: list[Factors], out: torch.Tensor) -> None:
    """Add the inner products of two sets of Jacobians to `out`. If they are one set, only the lower half is right."""
    for own, other in zip(first, second, strict=True):
        places = own.right.shape[1]
        for rows in tiles.split_rows(len(out), places, _BLOCK_HEIGHT):
            for columns in tiles.split_rows(rows.stop if first is second else out.shape[1], places, _BLOCK_WIDTH):
                threads.checkpoint()
                out[rows, columns] += own.rows(rows).inner_products(other.rows(columns))


def _factors(inputs: torch.Tensor, derivatives: torch.Tensor) -> Factors:
    """Multiply a weight's two factors out, unless pairs of examples are cheaper to compare without that."""
    (n, n_outputs, places, fan_out), fan_in = derivatives.shape, inputs.shape[-1]
    if places == 1 or places**2 * (fan_in + fan_out) <= fan_in * fan_out:
        return Factors(inputs, derivatives.transpose(1, 2))
    return _whole(derivatives.mT.reshape(n, -1, places) @ inputs, n_outputs)


def _whole(jacobian: torch.Tensor, n_outputs: int) -> Factors:
    return Factors(None, jacobian.reshape(len(jacobian), 1, n_outputs, -1))


def _joined(parts: list[torch.Tensor], axis: int) -> torch.Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, axis)


def _alone(example: torch.Tensor) -> Any:
    """Return a copy of one example as a batch."""
    return batch_of_one(example) if is_packed(example.shape) else example[None].clone()


class Jacobians:
    """Differentiates a private copy of a module, in evaluation mode, on examples like the one that it is given.

    Each example passes through the module as a batch of one, and `torch.func.vmap` runs many of those at once. A module
    that vmap cannot handle, such as one that branches on its data, is differentiated in a plain loop. So are
    graphs and sequences of unequal length.
    """

    def __init__(self, module: torch.nn.Module, example: torch.Tensor, dtype: torch.dtype) -> None:
        self._module = copy_of(module, share_memory=True).eval().to(dtype)
        self._parameters = trainable(self._module)
        self._options = {"dtype": dtype, "device": next(iter(self._parameters.values())).device}
        batch = example[None].to(self._options["device"])
        self.n_outputs, self.working_size = self._measured(batch)
        """The number of outputs, and roughly how many numbers a pass holds for one example and one output."""
        first_output = torch.eye(1, self.n_outputs)
        try:
            self._is_batched = not is_packed(example.shape)
            if self._is_batched:
                self._factored, self._nudges = self._planned(batch)
            parts = self._of_few(batch, first_output)
        except RuntimeError:
            self._is_batched = False
            parts = self._of_few(batch, first_output)
        self.size = sum(factor.numel() for part in parts for factor in part if factor is not None)
        """How many numbers the factors of one example and one output hold."""
        self.n_parameters = sum(parameter.numel() for parameter in self._module.parameters())

    def _measured(self, batch: torch.Tensor) -> tuple[int, int]:
        """Run the module, and count its outputs and the intermediate numbers that autograd keeps."""
        sizes, given = [batch.numel()], _alone(batch[0])
        shapes = {form for weight in self._module.parameters() for form in (weight.shape, weight.shape[::-1])}

        def note(tensor: torch.Tensor) -> torch.Tensor:
            sizes.append(0 if tensor.shape in shapes else tensor.numel())  # All examples share the weights.
            return tensor.detach()

        try:
            with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
                outputs = self._module(given)
        except (RuntimeError, IndexError, TypeError, ValueError, AttributeError) as error:
            form = f"a batch of shape {tuple(given.shape)}" if torch.is_tensor(given) else "a list of one graph"
            raise InputError(f"the module fails on {form} and type {batch.dtype}: {error}") from error
        if not torch.is_tensor(outputs) or not outputs.requires_grad:
            raise InputError("the module must return one tensor that depends on its parameters")
        return outputs.numel(), sum(sizes)

    def _planned(self, batch: torch.Tensor) -> tuple[dict[str, torch.Tensor], list[torch.Tensor]]:
        """Find the parameters that are used only in products. Return them, and zeros like each such product."""
        with torch.enable_grad():
            with ProductWatcher(self._parameters) as watcher:
                total = self._module(batch.clone()).sum()
            gradients = torch.autograd.grad(total, self._parameters, allow_unused=True) if total.requires_grad else {}
        roles = {product.role for product in watcher.products}
        uses = Counter(name for role in roles for name in role.names())
        uses.update(name for name, gradient in gradients.items() if gradient is not None)
        factored = {role for role in roles if all(uses[name] == 1 for name in role.names())}
        calls = zip(watcher.products, watcher.result_shapes, strict=True)
        return (
            {name: self._parameters[name] for role in factored for name in role.names()},
            [self.zeros(*shape) for product, shape in calls if product.role in factored],
        )

    def zeros(self, *shape: int) -> torch.Tensor:
        """Return zeros of the Jacobians' precision, on their device."""
        return torch.zeros(shape, **self._options)

    def in_batches(self, X: torch.Tensor, mixing: torch.Tensor) -> Iterator[tuple[slice, list[Factors]]]:
        """Yield the Jacobians of `mixing @ outputs` for a few examples at a time."""
        for rows in tiles.split_rows(len(X), len(mixing) * (self.working_size + self.size), NUMBERS_AT_A_TIME):
            threads.checkpoint()
            yield rows, self._of_few(X[rows], mixing)

    def of(self, X: torch.Tensor, mixing: torch.Tensor) -> list[Factors]:
        """Return the Jacobians of `mixing @ outputs` for all examples."""
        result: list[Factors] = []
        for rows, parts in self.in_batches(X, mixing):
            result = result or [
                Factors(*(None if factor is None else factor.new_empty(len(X), *factor.shape[1:]) for factor in part))
                for part in parts
            ]
            for whole, part in zip(result, parts, strict=True):
                for target, factor in zip(whole, part, strict=True):
                    if target is not None:
                        target[rows] = factor
        return result

    def _of_few(self, X: torch.Tensor, mixing: torch.Tensor) -> list[Factors]:
        X, mixing = X.to(self._options["device"]), mixing.to(**self._options)
        return self._batched(X, mixing) if self._is_batched else self._one_by_one(X, mixing)

    def _batched(self, X: torch.Tensor, mixing: torch.Tensor) -> list[Factors]:
        others = {name: value.detach() for name, value in self._parameters.items() if name not in self._factored}
        products: list[Product] = []

        def differentiate(example: torch.Tensor) -> tuple:
            def outputs(others: dict[str, torch.Tensor], nudges: list[torch.Tensor]) -> tuple:
                with ProductWatcher(self._factored, iter(nudges)) as watcher:
                    values = functional_call(self._module, others, example[None].clone())
                if watcher.result_shapes != [nudge.shape for nudge in nudges]:
                    raise RuntimeError("the module does not make the same calls each time that it runs")
                products.extend(watcher.products)
                return values.flatten(), watcher.inputs

            _, pull_back, inputs = vjp(outputs, others, self._nudges, has_aux=True)
            return *vmap(pull_back)(mixing), inputs

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")  # vmap then loops, as we would.
            by_others, by_results, inputs = vmap(differentiate)(X)
        parts = [_whole(jacobian, len(mixing)) for jacobian in by_others.values()]
        for role in dict.fromkeys(product.role for product in products):
            calls = [(index, product) for index, product in enumerate(products) if product.role == role]
            left = _joined([product.input_factor(inputs[index]) for index, product in calls], 1)
            right = _joined([product.output_factor(by_results[index]) for index, product in calls], 2)
            parts.append(_factors(left, right))
        return parts

    def _one_by_one(self, X: torch.Tensor, mixing: torch.Tensor) -> list[Factors]:
        parameters = list(self._parameters.values())
        options = {"retain_graph": True, "create_graph": X.requires_grad, "materialize_grads": True}

        def outputs(example: torch.Tensor) -> torch.Tensor:
            values = self._module(_alone(example)).flatten()
            if len(values) != self.n_outputs:
                raise InputError(
                    f"the module gives {self.n_outputs} outputs for one example and {len(values)} for another"
                )
            return mixing @ values

        with torch.enable_grad():
            gradients = [
                torch.autograd.grad(output, parameters, **options) for example in X for output in outputs(example)
            ]
            by_parameter = [torch.stack(each).reshape(len(X), -1) for each in zip(*gradients, strict=True)]
            return [_whole(jacobian, len(mixing)) for jacobian in by_parameter]
