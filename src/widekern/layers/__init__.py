"""The layers that the network kernels are made of, each as its infinite-width limit."""

__all__: list[str] = []
