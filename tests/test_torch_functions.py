"""Kernels under autograd pass its own check of gradients, and work in GPyTorch and BoTorch."""

import pickle

import pytest

import widekern as wk
from helpers import Laplace, assert_near
from optional import needs_torch
from test_kernel_conformance import BUILT_IN, OF_ONE_INPUT, ON_THE_GLOBE
from widekern import kernels
from widekern.kernels.operations import hyperparameter_values
from widekern.layers import Conv, Dense, Erf, GlobalAvgPool, Relu

torch = pytest.importorskip("torch")

from widekern.torch import EmpiricalNTK, as_function, as_gpytorch  # noqa: E402

pytestmark = needs_torch

KERNELS = {
    "nngp": (kernels.NNGP(depth=2), (3,)),
    "ntk": (kernels.NTK(depth=2), (3,)),
    "classic": (2.0 * kernels.Matern([0.7, 1.1, 2.0]) + kernels.RBF() * kernels.Linear(), (3,)),
    "own": (Laplace(2.0), (2,)),
    "pooled": (kernels.Network([Conv(2, 1.5, 0.1), Relu(), GlobalAvgPool(), Dense(1.0, 0.2)], "ntk"), (3, 3, 1)),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def leaf(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize("name", KERNELS)
def test_gradcheck(name):
    kernel, shape = KERNELS[name]
    function, values = as_function(kernel), hyperparameter_values(kernel)
    X, Y = leaf(3, *shape), leaf(2, *shape)
    assert_near(function(X, Y).detach(), kernel(X.detach(), Y.detach()), 0)
    settings = [torch.tensor(value + 0.1, requires_grad=True) for value in values.values()]

    def both(X, Y, *settings):
        named = dict(zip(values, settings, strict=True))
        return function(X, Y, **named), function(X, **named)

    assert torch.autograd.gradcheck(both, (X, Y, *settings))


@pytest.mark.parametrize("kernel", [*BUILT_IN, *OF_ONE_INPUT, ON_THE_GLOBE], ids=lambda kernel: type(kernel).__name__)
def test_gradcheck_of_every_built_in_kernel_in_gpytorch(kernel):
    n_inputs = 2 if kernel is ON_THE_GLOBE else 1 if any(kernel is other for other in OF_ONE_INPUT) else 3
    X, Y = ((0.05 + 0.9 * torch.rand(count, n_inputs).double()).requires_grad_() for count in (3, 2))
    covariance = as_gpytorch(kernel)
    assert_near(covariance(X, Y).to_dense().detach(), kernel(X.detach(), Y.detach()), 1e-10)

    def both(X, Y, *parameters):  # gradcheck changes the parameters in place.
        return covariance(X, Y).to_dense(), covariance(X).to_dense()

    assert torch.autograd.gradcheck(both, (X, Y, *covariance.parameters()), fast_mode=True)


def test_gradcheck_through_an_empirical_kernel():
    module = torch.nn.Sequential(torch.nn.Conv1d(1, 3, 2), torch.nn.Tanh(), torch.nn.Flatten(), torch.nn.Linear(6, 2))
    assert torch.autograd.gradcheck(as_function(EmpiricalNTK(module)), (leaf(2, 1, 3), leaf(2, 1, 3)))


def test_single_precision_and_plain_numbers():
    X = torch.randn(5, 3, requires_grad=True)
    gram = as_function(kernels.NNGP())(X, X.detach().numpy(), weight_variance=1.5)
    gram.sum().backward()
    assert gram.dtype == X.grad.dtype == torch.float32
    assert_near(X.grad, kernels.NNGP(weight_variance=1.5).input_gradient(X.detach(), X.detach()), 1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: as_function("rbf"), "must be one of widekern.kernels"),
        (lambda: as_function(kernels.RBF())(torch.ones(2, 1), scale=2.0), "no hyperparameter 'scale'; it has length"),
        (lambda: as_function(kernels.RBF())(torch.ones(2, 1), length_scale=-1.0), "length_scale"),
        (lambda: as_function(kernels.RBF())(torch.ones(2)), "one row per example"),
        (lambda: as_function(kernels.RBF())(torch.ones(2, 1), torch.ones(2, 3)), "of one shape"),
        (lambda: as_function(kernels.RBF())(torch.full((2, 1), torch.nan)), "contains NaN"),
        (lambda: as_function(kernels.RBF(), memory_limit="1kB")(torch.ones(99, 1)), "needs"),
        (lambda: as_gpytorch(kernels.RBF(), fixed=["scale"]), "no hyperparameter 'scale'"),
        (lambda: as_gpytorch(kernels.RBF(), input_shape=(2, 2))(torch.ones(2, 3)).to_dense(), "has 3 numbers"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(wk.InputError, match=message):
        call()


@pytest.mark.parametrize("shapes", [((300, 2), (5,)), ((2, 1, 3), (4, 2)), ((3, 200), (3, 210))], ids=str)
def test_batches_agree_with_gpytorch_s_own_kernel(shapes):
    import gpytorch

    ours, theirs = as_gpytorch(kernels.RBF([0.7, 1.3])), gpytorch.kernels.RBFKernel(ard_num_dims=2).double()
    theirs.lengthscale = torch.tensor([0.7, 1.3], dtype=torch.float64)
    X, Y = (leaf(*shape, 2) for shape in shapes)
    calls = [lambda k: k(X, Y).to_dense(), lambda k: k(X).to_dense(), lambda k: k(X, X.flip(-1), diag=True)]
    for call in calls:
        actual, expected = call(ours), call(theirs)
        torch.testing.assert_close(actual, expected)
        weights = torch.randn_like(expected)
        gradients = [
            torch.autograd.grad(matrix, [X, Y, *kernel.parameters()], weights, materialize_grads=True)
            for matrix, kernel in ((actual, ours), (expected, theirs))
        ]
        torch.testing.assert_close(*([part.flatten() for part in parts] for parts in gradients))


def test_hyperparameters_keep_their_values_and_ranges():
    network = kernels.Network([Conv(2, 1.5), Erf(), GlobalAvgPool(), Dense(3.0, 0.2)])
    covariance = as_gpytorch(network, fixed=["layers__3__bias_variance"], input_shape=(2, 3, 1))
    covariance = pickle.loads(pickle.dumps(covariance))
    assert [name for name, _ in covariance.named_parameters()] == [f"raw_layers__{i}__weight_variance" for i in (0, 3)]
    X = torch.randn(4, 6).double()
    assert_near(covariance(X).to_dense().detach(), network(X.reshape(4, 2, 3, 1)), 1e-12)
    covariance.raw_layers__0__weight_variance.data.fill_(-1000)
    assert 0 < covariance.kernel.layers[0].weight_variance < 1e-8


def test_priors_are_normal_in_the_logarithm():
    from botorch.optim.utils import sample_all_priors

    assert not list(as_gpytorch(kernels.RBF(), priors=False).named_priors())
    covariance = as_gpytorch(kernels.RBF([0.1, 3.0]), batch_shape=(2000,))
    sample_all_priors(covariance)
    logarithms = covariance.hyperparameter("length_scale").log().detach()
    assert_near(logarithms.mean(0).exp() / torch.tensor([0.1, 3.0]), [1, 1], 0.15)
    assert_near(logarithms.std(0), [2, 2], 0.05)


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_a_botorch_model_fits_and_has_our_posterior(n_outputs):
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from gpytorch.mlls import ExactMarginalLogLikelihood

    X, X_test = torch.rand(2, 15, 2).double()
    y = torch.sin(4 * X)[:, :n_outputs]
    covariance = as_gpytorch(kernels.NNGP(depth=2, activation="erf"), batch_shape=(2,) if n_outputs > 1 else ())
    model = SingleTaskGP(X, y, torch.full_like(y, 1e-2), covar_module=covariance, outcome_transform=None)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    posterior = model.posterior(X_test)
    for output, level in enumerate(model.mean_module.constant.reshape(-1).tolist()):
        kernel = (covariance[output] if n_outputs > 1 else covariance).kernel
        assert abs(kernel.weight_variance - 2) > 0.1
        ours = wk.GPRegressor(kernel, noise_variance=1e-2, optimize=False, normalize_y=False)
        mean, std = ours.fit(X, y[:, output] - level).predict(X_test, return_std=True)
        assert_near(posterior.mean[:, output].detach(), mean + level, 1e-6)
        assert_near(posterior.variance[:, output].detach(), std**2, 1e-6)
