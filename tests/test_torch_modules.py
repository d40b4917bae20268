"""The trainable network is the layers' own finite form, and its kernels tend to the limits."""

import copy
import math
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import special

import widekern as wk
from helpers import assert_near
from optional import needs_torch
from widekern import kernels, layers
from widekern.layers import Conv, Dense, Flatten, GlobalAvgPool, Relu
from widekern.layers.base import finite_all

torch = pytest.importorskip("torch")

from widekern.torch import EmpiricalNTK, as_module  # noqa: E402

pytestmark = needs_torch


@dataclass(frozen=True)
class Gate(layers.Layer):
    """A layer as a user would write it, with no thought of PyTorch. Its limit is not needed here."""

    def limit(self, covariance):
        raise NotImplementedError

    def finite(self, x, weights):
        gate = special.expit(np.tensordot(x, weights.normal(x.shape[-1], x.shape[-1]), axes=1))
        gate *= np.clip(np.roll(x, 1, axis=-1), -1, 1) ** 2 + np.where(
            (x > 0) & (x < 1), 2.0, x.max(axis=-1, keepdims=True)
        )
        return np.stack([gate, -x], axis=0).sum(axis=0) + np.take(np.moveaxis(x, -1, 0), [0], axis=0).mean()


def dense(*middle):
    return [Dense(1.5, 0.2), *middle, Dense(2.0, 0.1)]


def pooled(*middle):
    return [Conv(2, 1.5, 0.2), Relu(), *middle, GlobalAvgPool(), Dense(2.0, 0.1)]


BRANCHES = [[Relu(), Dense(2.0)], [layers.Erf(), Dense(1.0, 0.3)]]
ACTIVATIONS = [Relu(), layers.Abs(), layers.Erf(), layers.Gelu(), layers.LeakyRelu(0.2), layers.Sin(), layers.Tanh()]
SMOOTHED = [layers.Exp(1.0), layers.LayerNorm(), *(layers.Coupled(name, 2.0) for name in ("relu", "erf", "tanh"))]
ARCHITECTURES = {
    **{repr(layer): (dense(layer), (3,)) for layer in [*ACTIVATIONS, *SMOOTHED]},
    "function": (dense(lambda z: np.logaddexp(z, 0)), (3,)),
    "residual": (dense(layers.Residual([Relu(), Dense(2.0)])), (3,)),
    **{combine: (dense(layers.Parallel(BRANCHES, combine)), (3,)) for combine in ("sum", "product", "concat")},
    "flattened": ([Conv(3, 2.0, 0.1, stride=2, padding="circular"), Relu(), Flatten(), Dense()], (4, 3, 2)),
    "pooled": (pooled(layers.AvgPool(2), layers.GaussianPool(), Conv(1), Relu()), (4, 6, 2)),
    "signals": (pooled(), (5, 2)),
    "volumes": (pooled(layers.AvgPool(2)), (2, 3, 4, 2)),
    "transposed": (pooled(layers.ConvTranspose(2, stride=2), Relu()), (2, 3, 2)),
    "local": (pooled(layers.LocalConv(2, 2.0, 0.1), Relu()), (2, 3, 2)),
    "attention": (pooled(layers.Attention(1.5, 0.1, 2.0), Relu()), (2, 3, 2)),
    "positions": ([Dense(), layers.Attention(1.0, 0.0, 1.0, 0.5, 2.0), layers.GlobalSumPool(), Dense()], (4, 2)),
}
WITHOUT_NTK = {
    "step": (dense(layers.Step()), (3,)),
    "dropout": (dense(Relu(), layers.Dropout(0.3)), (3,)),
    "own layer": (dense(Gate()), (3,)),
}


class Replay:
    """Gives a module's weights to the layers as NumPy arrays."""

    def __init__(self, module, width, axes):
        self.width, self.axes = width, axes
        self.left = [parameter.detach().numpy() for parameter in module.parameters()]

    def normal(self, *shape, std=1.0):
        return std * self.left.pop(0) if std else np.zeros(shape)

    def dropout(self, x, rate):
        return x


def test_every_built_in_layer_is_covered():
    networks = [kernels.Network(stack) for stack, _ in (ARCHITECTURES | WITHOUT_NTK).values()]
    covered = {type(part) for network in networks for part in network._architecture().parts}
    assert set(layers.BUILT_IN) - covered == {layers.MaxPool, layers.Aggregate}  # The second is in test_torch_ragged.


@pytest.mark.parametrize("name", ARCHITECTURES | WITHOUT_NTK)
def test_it_is_the_finite_form_in_numpy(name, rng):
    stack, shape = (ARCHITECTURES | WITHOUT_NTK)[name]
    network, X = kernels.Network(stack), rng.standard_normal((3, *shape))
    module = as_module(network, shape, width=5, n_outputs=5, random_state=0).eval()
    single = module(X)
    image, axes = network._architecture().image_shape(shape)
    weights = Replay(module.double(), 5, axes)
    expected = finite_all(network._architecture().layers, X.reshape(3, *image), weights).reshape(3, 5)
    assert not weights.left
    assert_near(module(X).detach(), expected, 1e-12)
    assert single.dtype == torch.float32
    assert_near(single.detach(), expected, 1e-4)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_its_tangent_kernel_tends_to_the_limit(name, rng):
    stack, shape = ARCHITECTURES[name]
    network, X = kernels.Network(stack, "ntk"), rng.standard_normal((3, *shape))
    width = 1024 if len(shape) == 1 else 256
    estimates = [EmpiricalNTK(as_module(network, shape, width, random_state=seed))(X) for seed in range(8)]
    assert_near(np.mean(estimates, axis=0), network(X), 0.07)


def test_the_standard_parameterisation(rng):
    stack = [Conv(2, 2.0, 0.1, width=200), Relu(), Flatten(), Dense(2.0, width=300), Relu(), Dense(1.0, 0.1, width=4)]
    network, X = kernels.Network(stack, "ntk", parameterization="standard"), rng.standard_normal((3, 4, 2))
    modules = [as_module(network, (4, 2), random_state=seed) for seed in range(8)]
    assert modules[0](X).shape == (3, 4)
    assert modules[0].weights[3].std().item() == pytest.approx((2.0 / 800) ** 0.5, rel=0.02)
    assert_near(np.mean([EmpiricalNTK(module)(X) for module in modules], axis=0), network(X), 0.07)


def test_outputs_with_dropout_have_the_nngp_for_covariance(rng):
    network, X = kernels.Network(dense(Relu(), layers.Dropout(0.4))), rng.standard_normal((3, 3))
    torch.manual_seed(0)
    outputs = torch.cat([as_module(network, 3, 1024, n_outputs=1024)(X).detach() for _ in range(8)], dim=1)
    assert_near(outputs @ outputs.T / outputs.shape[1], network(X), 0.07)


def test_widths_are_listed_in_the_order_of_writing():
    network = kernels.Network(dense(layers.Parallel(BRANCHES, "concat")))
    shapes = [tuple(weight.shape) for weight in as_module(network, 3, [4, 5, 6], n_outputs=2).parameters()]
    assert shapes == [(3, 4), (4,), (4, 5), (4, 6), (6,), (11, 2), (2,)]
    ends_in_a_block = kernels.Network([Dense(), layers.Residual([Relu(), Dense()])])
    assert as_module(ends_in_a_block, 3, 8, n_outputs=2)(np.ones((4, 3))).shape == (4, 2)


def test_seeds_copies_and_other_sizes(rng):
    network, X = kernels.Network(pooled()), rng.standard_normal((2, 6, 5, 2))
    module = as_module(network, (4, 4, 2), 8, random_state=1)
    other = as_module(network, (4, 4, 2), 8, random_state=2)
    assert not torch.equal(other(X), module(X))
    other.load_state_dict(module.state_dict())
    for same in (
        other,
        copy.deepcopy(module),
        pickle.loads(pickle.dumps(module)),
        as_module(network, (6, 5, 2), 8, 1, 1),
    ):
        torch.testing.assert_close(same(X), module(X))


@pytest.mark.parametrize("activation", SMOOTHED, ids=repr)
def test_blank_pixels_leave_the_gradients_finite(activation):
    module = as_module(kernels.Network([Conv(1), activation, Flatten(), Dense()]), (2, 1), 8, random_state=0)
    module([[[0.0], [1.0]]]).sum().backward()
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in module.parameters())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: as_module(kernels.RBF(), 2), "needs an architecture"),
        (lambda: as_module(kernels.NTK(), (2, 0)), "input_shape must be a whole number"),
        (lambda: as_module(kernels.NTK(), 2, width=0.5), "width must be a whole number"),
        (lambda: as_module(kernels.NTK(), 2, width=[4, 4]), "3 hidden layers with weights, but width lists 2"),
        (lambda: as_module(kernels.NTK(), 10**4, width=2**22), "this module needs"),
        (lambda: as_module(kernels.NTK(), 2, 4)(torch.ones(5, 3)), r"examples of shape \(2,\); got \(5, 3\)"),
        (lambda: as_module(kernels.NTK(), 2, 4)(torch.ones(2)), r"got \(2,\)"),
        (lambda: as_module(kernels.NTK(activation=math.tanh), 2, 4), "NumPy's common functions"),
        (lambda: as_module(kernels.NTK(activation=special.j0), 2, 4), "j0 has no counterpart"),
        (lambda: as_module(kernels.Network(dense(layers.Residual([Dense()]))), 2, [3, 4]), "Residual"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(wk.InputError, match=message):
        call()
