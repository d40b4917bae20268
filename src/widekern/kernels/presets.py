"""Ready-made convolutional networks. Each takes images of shape (n, height, width) or (n, height, width, channels)."""

from __future__ import annotations

from widekern._checks import check_integer
from widekern.kernels.dense import MAX_DEPTH
from widekern.kernels.network import Network
from widekern.layers import AvgPool, Conv, Coupled, Dense, Flatten, GlobalAvgPool, Relu, Residual
from widekern.layers.base import Layer
from widekern.layers.channelwise import as_activation


def _myrtle(stages: tuple[int, int, int], kind: str, weight_variance: float, bias_variance: float) -> Network:
    block = [Conv((3, 3), weight_variance, bias_variance), Relu()]
    first, second, third = (block * count for count in stages)
    readout = Dense(weight_variance=weight_variance, bias_variance=bias_variance)
    return Network([*first, AvgPool(2), *second, AvgPool(2), *third, GlobalAvgPool(), readout], kind)


def myrtle5(kind: str = "nngp", weight_variance: float = 2.0, bias_variance: float = 0.0) -> Network:
    """Make Myrtle-5 (Shankar et al. 2020): stages of 2, 1 and 1 convolutions, with 2 x 2 pooling between them.

    Parameters
    ----------
    kind : {"nngp", "ntk"}, default="nngp"
        The covariance of the random network, or its neural tangent kernel.
    weight_variance : float, default=2.0
        The variance of the weights, times the fan-in.
    bias_variance : float, default=0.0
        The variance of the biases.

    Returns
    -------
    Network
        The kernel, for images of shape (n, height, width) or (n, height, width, channels).
    """
    return _myrtle((2, 1, 1), kind, weight_variance, bias_variance)


def myrtle7(kind: str = "nngp", weight_variance: float = 2.0, bias_variance: float = 0.0) -> Network:
    """Make Myrtle-7 (Shankar et al. 2020): three stages of 2 convolutions, with 2 x 2 pooling between them.

    Parameters
    ----------
    kind : {"nngp", "ntk"}, default="nngp"
        The covariance of the random network, or its neural tangent kernel.
    weight_variance : float, default=2.0
        The variance of the weights, times the fan-in.
    bias_variance : float, default=0.0
        The variance of the biases.

    Returns
    -------
    Network
        The kernel, for images of shape (n, height, width) or (n, height, width, channels).
    """
    return _myrtle((2, 2, 2), kind, weight_variance, bias_variance)


def myrtle10(kind: str = "nngp", weight_variance: float = 2.0, bias_variance: float = 0.0) -> Network:
    """Make Myrtle-10 (Shankar et al. 2020): three stages of 3 convolutions, with 2 x 2 pooling between them.

    Parameters
    ----------
    kind : {"nngp", "ntk"}, default="nngp"
        The covariance of the random network, or its neural tangent kernel.
    weight_variance : float, default=2.0
        The variance of the weights, times the fan-in.
    bias_variance : float, default=0.0
        The variance of the biases.

    Returns
    -------
    Network
        The kernel, for images of shape (n, height, width) or (n, height, width, channels).
    """
    return _myrtle((3, 3, 3), kind, weight_variance, bias_variance)


def convnet(kind: str = "nngp") -> Network:
    """Make the ConvNet GP of Garriga-Alonso et al. (2019), which is tuned for MNIST's pixels divided by 255.

    Parameters
    ----------
    kind : {"nngp", "ntk"}, default="nngp"
        The covariance of the random network, or its neural tangent kernel.

    Returns
    -------
    Network
        The kernel, for images of shape (n, height, width) or (n, height, width, channels).
    """
    return Network([*[Conv((7, 7), 2.79 * 49, 7.86), Relu()] * 7, Flatten(), Dense(2.79, 7.86)], kind)


def resnet32(kind: str = "nngp", weight_variance: float = 2.0, bias_variance: float = 0.0) -> Network:
    """Make a pre-activation ResNet-32 without pooling.

    It has three stages of five blocks, and the later two stages start with a stride of 2.

    Parameters
    ----------
    kind : {"nngp", "ntk"}, default="nngp"
        The covariance of the random network, or its neural tangent kernel.
    weight_variance : float, default=2.0
        The variance of the weights, times the fan-in.
    bias_variance : float, default=0.0
        The variance of the biases.

    Returns
    -------
    Network
        The kernel, for images of shape (n, height, width) or (n, height, width, channels).
    """

    def block(stride: int) -> Layer:
        first, second = (Conv((3, 3), weight_variance, bias_variance, step) for step in (stride, 1))
        shortcut = [Conv((1, 1), stride=stride)] if stride > 1 else []
        return Residual([Relu(), first, Relu(), second], shortcut)

    blocks = [block(stride) for start in (1, 2, 2) for stride in (start, 1, 1, 1, 1)]
    stem = Conv((3, 3), weight_variance, bias_variance)
    readout = Dense(weight_variance=weight_variance, bias_variance=bias_variance)
    return Network([stem, *blocks, Relu(), Flatten(), readout], kind)


def conv_stochastic(
    activation: str = "relu",
    alpha: float = 10.0,
    depth: int = 2,
    size: int = 5,
    weight_variance: float = 2.0,
    bias_variance: float = 0.0,
    kind: str = "nngp",
) -> Network:
    """Make the convolutional stochastic kernel (Hazan and Jaakkola 2015, section 5), with patches in every layer.

    Each patch in a later layer's window has its own Gaussian process of weights, so the layers are convolution,
    coupled activation, convolution and activation.

    Parameters
    ----------
    activation : str, Activation or callable, default="relu"
        A function of each unit, as `layers.Coupled` takes it.
    alpha : float, default=10.0
        The inverse squared length scale of the weights' process. Infinity gives independent weights.
    depth : int, default=2
        The number of convolutions.
    size : int, default=5
        The side of a patch.
    weight_variance : float, default=2.0
        The variance of the weights, times the fan-in.
    bias_variance : float, default=0.0
        The variance of the biases.
    kind : {"nngp", "ntk"}, default="nngp"
        The covariance of the random network, or its neural tangent kernel.

    Returns
    -------
    Network
        The kernel, for images of shape (n, height, width) or (n, height, width, channels).
    """
    check_integer("depth", depth, 1, MAX_DEPTH)
    conv = Conv((size, size), weight_variance, bias_variance)
    coupled = [conv, Coupled(activation, alpha)] * (depth - 1)
    readout = Dense(weight_variance=weight_variance, bias_variance=bias_variance)
    return Network([*coupled, conv, as_activation(activation), Flatten(), readout], kind)
