"""A network's first-order expansion in its weights."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

import torch
from torch.func import functional_call, jvp
from torch.nn.attention import SDPBackend, sdpa_kernel

from widekern.torch.copies import check_module, copy_of, trainable


class Linearized(torch.nn.Module):
    """The module that `linearize` returns. Its `module` holds the weights that move, and `origin` their start."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = copy_of(module, share_memory=False).eval()
        self.origin = copy_of(self.module, share_memory=False).requires_grad_(False)
        self._names = list(trainable(module))

    def train(self, mode: bool = True) -> Linearized:
        """Keep the expanded function the same in both modes."""
        self.training = mode
        return self

    def forward(self, *inputs: Any, **options: Any) -> torch.Tensor:
        start = {name: attrgetter(name)(self.origin) for name in self._names}
        step = {name: attrgetter(name)(self.module) - start[name] for name in self._names}
        with sdpa_kernel(SDPBackend.MATH):  # The fused forms of attention have no forward-mode derivative.
            value, change = jvp(lambda w: functional_call(self.origin, w, inputs, options), (start,), (step,))
        return value + change


def linearize(module: torch.nn.Module) -> torch.nn.Module:
    """Expand a network to first order in its weights: f(x; w0) + J(x; w0) (w - w0).

    Its tangent kernel stays that of the network at w0, however far it is trained. Its training therefore follows the
    closed forms of `widekern.analysis` exactly, and shows how much the network itself gains by changing its features.

    Parameters
    ----------
    module : torch.nn.Module
        A network that returns one tensor. It is copied, and expanded in evaluation mode around the present values of
        the parameters that require a gradient.

    Returns
    -------
    torch.nn.Module
        The linear model, to be trained like any other module. Its weights start at w0.

    Examples
    --------
    >>> import torch
    >>> from widekern.torch import linearize
    >>> network = torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
    >>> x = torch.ones(3, 2)
    >>> torch.allclose(linearize(network)(x), network(x))
    True
    """
    check_module(module)
    return Linearized(module)
