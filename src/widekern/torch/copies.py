"""Private copies of a user's module, so that the original's mode, precision and gradients are never touched."""

from __future__ import annotations

import copy
from typing import Any

import torch

from widekern._errors import InputError


def check_module(module: object) -> None:
    """Refuse anything but a module that has something to train."""
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"module must be a torch.nn.Module; got {module!r}")
    if any(torch.nn.parameter.is_lazy(parameter) for parameter in module.parameters()):
        raise InputError("the module has lazy parameters that do not exist yet; call it once on some inputs first")
    if not trainable(module):
        raise InputError("the module has no parameter that requires a gradient")


def trainable(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Return the parameters that require a gradient, by name."""
    return {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}


def copy_of(module: torch.nn.Module, *, share_memory: bool) -> torch.nn.Module:
    """Copy a module without its gradients. With `share_memory`, the new tensors are views of the old ones."""

    def copied(tensor: torch.Tensor) -> torch.Tensor:
        data = tensor.detach() if share_memory else tensor.detach().clone()
        return torch.nn.Parameter(data, tensor.requires_grad) if isinstance(tensor, torch.nn.Parameter) else data

    # A tensor that is a plain attribute may be the result of a computation, which deepcopy refuses.
    attributes = [value for part in module.modules() for value in vars(part).values() if torch.is_tensor(value)]
    copies: dict[int, Any] = {id(old): copied(old) for old in (*module.parameters(), *module.buffers(), *attributes)}
    return copy.deepcopy(module, copies)
