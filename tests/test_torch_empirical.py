"""The empirical NTK equals its definition for any module, and works as any other kernel does."""

import copy

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import widekern as wk
from helpers import assert_near
from optional import needs_torch
from test_cluster import client  # noqa: F401
from widekern.testing import check_kernel

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from widekern.torch import EmpiricalNTK, empirical, linearize  # noqa: E402
from widekern.torch.jacobians import Jacobians  # noqa: E402

pytestmark = needs_torch


class Custom(nn.Module):
    """A module made of some parts and a function of them."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, nn.Parameter(part) if torch.is_tensor(part) else part)

    def forward(self, x):
        return self.function(self, x)


def perceptron(width=16, outputs=3):
    return nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Linear(width, width), nn.GELU(), nn.Linear(width, outputs))


def normalised():
    convolutions = [nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    module = nn.Sequential(*convolutions, nn.Conv2d(4, 24, 2), nn.Flatten(), nn.Dropout(), nn.Linear(96, 2))
    module(torch.randn(8, 2, 6, 6))  # gives the batch norm statistics of its own
    return module


def windows():
    first = nn.Conv2d(2, 4, (2, 3), stride=(2, 1), padding=(1, 2), dilation=(1, 2), bias=False)
    others = [nn.Conv2d(4, 4, 3, padding=1, groups=2), nn.Conv2d(4, 2, 3, padding=1, padding_mode="circular")]
    return nn.Sequential(first, nn.Tanh(), *others, nn.Tanh(), nn.ConvTranspose2d(2, 1, 2), nn.AdaptiveAvgPool2d(2))


def partly_frozen():
    module = perceptron()
    module[0].weight.requires_grad_(False)
    module[2].bias.requires_grad_(False)
    return module


def changed_in_place(module, x):
    weight = 2 * module.w
    weight[0] *= 3
    return functional.linear(x, weight)


def overwritten(module, x):
    hidden = module.first(x)
    result = module.second(hidden.clone())
    hidden.mul_(2)
    return result + hidden


def shared_bias():
    module = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    module[2].bias = module[0].bias
    return module


def transformer():
    block = nn.TransformerEncoderLayer(8, 2, 16)
    parts = {"embed": nn.Embedding(5, 8), "block": block, "head": nn.Linear(8, 2)}
    return Custom(lambda m, x: m.head(m.block(m.embed(x).transpose(0, 1)).mean(0)), **parts)


def square():
    return torch.randn(4, 4)


MODULES = {
    "perceptron": (perceptron, (4,)),
    "normalised": (normalised, (2, 6, 6)),
    "windows": (windows, (2, 5, 6)),
    "signals": (lambda: nn.Sequential(nn.Conv1d(2, 3, 4, padding="same"), nn.Tanh(), nn.Conv1d(3, 1, 5)), (2, 6)),
    "volumes": (lambda: nn.Conv3d(2, 1, (1, 2, 3), padding="valid"), (2, 2, 3, 3)),
    "partly frozen": (partly_frozen, (4,)),
    "used twice": (lambda: Custom(lambda m, x: m.f(m.f(x).tanh()), f=nn.Linear(4, 4)), (4,)),
    "used otherwise": (lambda: Custom(lambda m, x: m.f(x) * m.f.weight.sum(), f=nn.Linear(4, 2)), (4,)),
    "tied": (lambda: Custom(lambda m, x: (x @ m.w).tanh() @ m.w.T, w=square()), (4,)),
    "scaled": (lambda: Custom(lambda m, x: functional.linear((x @ (m.w / 2)).sin(), 3 * m.w.t()), w=square()), (4,)),
    "converted": (lambda: Custom(lambda m, x: x @ m.w.to(x.dtype), w=square()), (4,)),
    "conjugated": (lambda: Custom(lambda m, x: x @ m.w.conj(), w=square()), (4,)),
    "changed in place": (lambda: Custom(changed_in_place, w=square()), (4,)),
    "overwritten": (lambda: Custom(overwritten, first=nn.Linear(4, 3), second=nn.Linear(3, 3)), (4,)),
    "shared bias": (shared_bias, (4,)),
    "unused": (lambda: Custom(lambda m, x: m.f(x)[:, 0], f=nn.Linear(4, 2), spare=square()), (4,)),
    "weight norm": (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 2)), (4,)),
    "branching": (lambda: Custom(lambda m, x: m.f(x) if x.sum() > 0 else m.f(x).sin(), f=nn.Linear(4, 2)), (4,)),
    "checkpoint": (lambda: Custom(lambda m, x: checkpoint(m.f, x, use_reentrant=False), f=perceptron()), (4,)),
    "recurrent": (lambda: Custom(lambda m, x: m.f(x)[0][:, -1], f=nn.LSTM(2, 3, batch_first=True)), (4, 2)),
    "transformer": (transformer, (3,)),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def jacobian(module, X):
    """Return the derivative of each output at each example by all parameters, from one backward pass for each."""
    module = copy.deepcopy(module).double().eval()
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]

    def gradient(output):
        parts = torch.autograd.grad(output, parameters, retain_graph=True, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts]).numpy()

    return np.array([[gradient(output) for output in module(torch.tensor(x[None])).flatten()] for x in X])


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", MODULES)
def test_it_is_the_inner_product_of_gradients(name, rng):
    build, shape = MODULES[name]
    module, tokens = build(), name == "transformer"
    X = rng.integers(5, size=(5, *shape)) if tokens else rng.standard_normal((5, *shape))
    blocks = np.einsum("iap,jbp->iajb", *[jacobian(module, X)] * 2)
    expected = np.einsum("iaja->ij", blocks) / blocks.shape[1]
    kernel = EmpiricalNTK(module, integer_inputs=tokens)
    assert_near(kernel(X), expected, 1e-12)
    assert_near(kernel(X[:2], X[1:]), expected[:2, 1:], 1e-12)
    assert_near(kernel.diag(X), np.diagonal(expected), 1e-12)
    assert_near(kernel.between_outputs(X), blocks, 1e-12)
    single = kernel(X.astype(np.float32))
    assert single.dtype == np.float32
    assert_near(single, expected, 1e-5)


def test_one_output_and_the_sum(rng):
    module, X = perceptron(), rng.standard_normal((6, 4))
    gradients = jacobian(module, X)
    assert_near(EmpiricalNTK(module, output=2)(X), gradients[:, 2] @ gradients[:, 2].T, 1e-12)
    assert_near(EmpiricalNTK(module, output="sum")(X), gradients.sum(1) @ gradients.sum(1).T / 3, 1e-12)


def test_weight_matrices_stay_in_factors():
    parts = {"f": nn.Linear(64, 64), "w": torch.randn(64, 64), "conv": nn.Conv1d(32, 32, 2)}
    module = Custom(lambda m, x: m.conv((m.f(m.f(x)) @ (m.w / 8).T).view(1, 32, 2)).sum(), **parts)
    assert Jacobians(module, torch.zeros(64), torch.float32).size == 2 * (65 + 64) + (64 + 64) + (65 + 32)


@pytest.mark.parametrize("threads", [1, 2])
def test_tiles_batches_and_groups_of_outputs_change_nothing(rng, monkeypatch, threads):
    module, X = normalised(), rng.standard_normal((150, 2, 6, 6))
    kernel = EmpiricalNTK(module)
    expected, blocks = kernel(X), kernel.between_outputs(X)
    gradients = jacobian(module, X[::30]).reshape(5, -1)
    assert_near(expected[::30, ::30], gradients @ gradients.T / 2, 1e-12)
    monkeypatch.setattr(empirical, "_LONGEST_EDGE", 64)
    monkeypatch.setattr(empirical, "_NUMBERS_PER_EXAMPLE", 1)
    monkeypatch.setattr("widekern.torch.jacobians.NUMBERS_AT_A_TIME", 50_000)
    monkeypatch.setattr("widekern.torch.jacobians._BLOCK_HEIGHT", 24)
    with threadpool_limits(threads), torch.inference_mode():
        assert_near(kernel(X), expected, 1e-12)
        assert_near(kernel.between_outputs(X), blocks, 1e-12)
        assert_near(kernel.between_outputs(X[:40], X[:70]), blocks[:40, :, :70], 1e-12)


@pytest.mark.parametrize("name", ["perceptron", "branching"])
def test_it_passes_the_checks_of_any_kernel(name, rng):
    build, shape = MODULES[name]
    module = build()
    if isinstance(module, Custom):
        module.function = branch
    check_kernel(EmpiricalNTK(module), rng.standard_normal((6, *shape)))


def branch(module, x):
    """Unlike a lambda, this can be pickled."""
    return module.f(x).tanh() if x.sum() > 0 else module.f(x).sin()


def test_the_module_is_left_as_it_was(rng):
    module = normalised()
    before = copy.deepcopy(module.state_dict())
    EmpiricalNTK(module)(rng.standard_normal((3, 2, 6, 6)))
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert module.training
    assert all(parameter.grad is None and parameter.requires_grad for parameter in module.parameters())


def test_the_cache_follows_the_weights(rng, tmp_path, monkeypatch):
    module, X = perceptron(), rng.standard_normal((20, 4))
    first = EmpiricalNTK(module)(X, cache=tmp_path)
    assert_near(EmpiricalNTK(copy.deepcopy(module))(X, cache=tmp_path), first, 0)
    assert len(list(tmp_path.glob("*/matrix.npy"))) == 1
    module[0].weight.data[0, 0] += 0.5
    assert_near(EmpiricalNTK(module)(X, cache=tmp_path), EmpiricalNTK(module)(X), 1e-12)
    assert len(list(tmp_path.glob("*/matrix.npy"))) == 2


def test_a_cluster_computes_the_same_matrix(client, rng):  # noqa: F811
    kernel, X = EmpiricalNTK(perceptron()), rng.standard_normal((20, 4))
    assert_near(kernel(X, client=client), kernel(X), 1e-12)


@pytest.mark.parametrize("solver", ["cholesky", "iterative", "low-rank"])
def test_ridge_fits_saves_and_keeps_its_weights(solver, rng, tmp_path):
    module, X = perceptron(), rng.standard_normal((80, 4))
    y = np.sin(X[:, 0])
    gram = EmpiricalNTK(module)(X)
    expected = gram @ np.linalg.solve(gram + 1e-2 * np.diagonal(gram).mean() * np.eye(80), y)
    model = wk.KernelRidgeRegressor(EmpiricalNTK(module), ridge=1e-2, solver=solver).fit(X, y)
    wk.save(model, tmp_path / "model.wk")
    loaded = wk.load(tmp_path / "model.wk", kernel=EmpiricalNTK(module))
    module[2].weight.data *= 2
    assert_near(model.predict(X), expected, 1e-3)
    assert_near(loaded.predict(X), model.predict(X), 1e-12)
    with pytest.raises(wk.InputError, match="its values differ"):
        wk.load(tmp_path / "model.wk", kernel=EmpiricalNTK(module))


def test_a_gaussian_process_fits_its_amplitude(rng):
    X = rng.standard_normal((60, 4))
    y = X[:, 0] + 0.1 * rng.standard_normal(60)
    model = wk.GPRegressor(1.0 * EmpiricalNTK(perceptron(outputs=1))).fit(X[:50], y[:50])
    assert model.score(X[50:], X[50:, 0]) > 0.9


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: EmpiricalNTK(np.tanh), "must be a torch.nn.Module"),
        (lambda: EmpiricalNTK(nn.ReLU()), "no parameter that requires"),
        (lambda: EmpiricalNTK(nn.LazyLinear(2)), "call it once"),
        (lambda: EmpiricalNTK(perceptron(), output="trace"), "output must be one of"),
        (lambda: EmpiricalNTK(perceptron(), output=3)(np.ones((2, 4))), "from 0 to 2"),
        (lambda: EmpiricalNTK(perceptron())(np.ones((2, 5))), r"fails on a batch of shape \(1, 5\)"),
        (lambda: EmpiricalNTK(nn.GRU(2, 2))(np.ones((2, 3, 2))), "must return one tensor"),
        (lambda: EmpiricalNTK(transformer(), integer_inputs=True)([[0.5, 1, 2]]), "whole numbers"),
        (lambda: EmpiricalNTK(nn.Linear(1, 1))(np.float32([[1e30]])), "not finite"),
        (lambda: EmpiricalNTK(perceptron())(np.ones((9, 4)), memory_limit="1kB"), "needs"),
        (lambda: EmpiricalNTK(perceptron()).between_outputs(np.ones((9000, 4)), memory_limit="1GB"), "needs"),
        (lambda: linearize(nn.ReLU()), "no parameter that requires"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(wk.InputError, match=message):
        call()


def test_the_linear_model_is_the_first_order_expansion(rng):
    module, X = normalised().double(), rng.standard_normal((4, 2, 6, 6))
    linear = linearize(module).train()
    weights = [parameter for parameter in linear.parameters() if parameter.requires_grad]
    step = rng.standard_normal(sum(map(torch.numel, weights)))
    nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(weights) + torch.tensor(step), weights)
    start = module.eval()(torch.tensor(X)).detach().numpy()
    assert_near(linear(torch.tensor(X)).detach(), start + jacobian(module, X) @ step, 1e-12)
    assert_near(EmpiricalNTK(linear)(X), EmpiricalNTK(module)(X), 1e-12)


def test_the_linear_model_trains_as_its_kernel_says(rng):
    module, X, y = perceptron(outputs=1).double(), torch.randn(6, 4).double(), torch.randn(6, 1).double()
    linear = linearize(module)
    optimizer = torch.optim.SGD(linear.parameters(), lr=0.2)
    for _ in range(20):
        optimizer.zero_grad()
        (((linear(X) - y) ** 2).mean() / 2).backward()
        optimizer.step()
    decay = np.linalg.matrix_power(np.eye(6) - 0.2 * EmpiricalNTK(module)(X) / 6, 20)
    assert_near((linear(X) - y).detach(), decay @ (module(X) - y).detach().numpy(), 1e-10)
