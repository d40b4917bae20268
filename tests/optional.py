"""Marks for the tests of an extra that is too large to install for every run."""

from importlib.util import find_spec

import pytest

needs_torch = [
    pytest.mark.torch,
    pytest.mark.skipif(find_spec("botorch") is None, reason="make test-torch installs PyTorch, GPyTorch and BoTorch"),
    pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated"),  # GPyTorch and PyTorch itself call it.
]
