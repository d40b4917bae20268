"""A new layer in one file: the product of two dense layers, as in a gated linear unit without its activation."""

from dataclasses import dataclass

from widekern import layers


@dataclass(frozen=True)
class Bilinear(layers.Layer):
    """Gives (W x + b) * (V x + c), unit by unit, for two independent dense layers."""

    weight_variance: float = 1.0
    bias_variance: float = 0.5

    hyperparameters = ("weight_variance", "bias_variance")  # A Gaussian process fits these.
    needs_all_pairs = False  # Each pixel is treated by itself.

    def dense(self):
        return layers.Dense(self.weight_variance, self.bias_variance)

    def follow(self, state):
        return state._replace(gaussian=False, wide=True)  # A product of Gaussians is not Gaussian.

    def limit(self, covariance):
        factor = self.dense().limit(covariance)
        return covariance.replace(nngp=factor.nngp**2, ntk=2 * factor.nngp * factor.ntk)

    def finite(self, x, weights):
        return self.dense().finite(x, weights) * self.dense().finite(x, weights)  # Each call draws new weights.
