"""A new kernel in one file. It works in every model and solver, and a Gaussian process fits both its parameters."""

from typing import ClassVar

import numpy as np
from scipy.spatial.distance import cdist

from widekern.kernels import Gradient, Kernel


class PoweredExponential(Kernel):
    """exp(-(|x - y| / width)^power), whose functions are rough for a small power and smooth for a power of 2."""

    hyperparameters: ClassVar = {"width": "positive", "power": (0.1, 2.0)}  # above 2 it would be no covariance

    def __init__(self, width=1.0, power=1.0):
        self.width = width
        self.power = power

    def tile(self, X, Y):
        return np.exp(-((cdist(X, Y) / self.width) ** self.power))

    def diag(self, X):
        return np.ones(len(X))

    def weighted_gradient(self, X, Y, weights, wanted):
        """This method is optional. What it leaves out, here the inputs, is differentiated numerically."""
        distances = cdist(X, Y) / self.width
        exponents = distances**self.power
        terms = weights * np.exp(-exponents) * exponents
        logarithms = np.log(np.where(distances > 0, distances, 1.0))
        return Gradient({"width": terms.sum() * self.power / self.width, "power": -(terms * logarithms).sum()})
