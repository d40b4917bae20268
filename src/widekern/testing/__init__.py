"""Checks that your own kernels and layers behave as the models expect. They need no test framework."""

from widekern.testing.kernels import check_kernel

__all__ = ["check_kernel"]
