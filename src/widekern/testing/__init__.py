"""Checks that your own kernels and layers behave as the models expect. They need no test framework."""

from widekern.testing.kernels import check_kernel
from widekern.testing.layers import check_layer

__all__ = ["check_kernel", "check_layer"]
