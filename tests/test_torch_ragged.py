"""Sequences of unequal length, graphs and nodes pass through the modules, their tangent kernels and autograd."""

import numpy as np
import pytest

import widekern as wk
from helpers import assert_near
from optional import needs_torch
from widekern import kernels
from widekern.layers import Aggregate, Attention, Conv, Dense, Erf, Flatten, GlobalAvgPool, LocalConv, Residual

torch = pytest.importorskip("torch")

from widekern.torch import EmpiricalNTK, as_function, as_module, linearize  # noqa: E402

pytestmark = needs_torch

READ_OUT = [Erf(), GlobalAvgPool(), Dense(2.0, 0.1)]
NODE_LAYERS = [Aggregate(), Dense(2.0, 0.1), Residual([Erf(), Aggregate("mean"), Dense()])]
NETWORKS = {
    "attention": kernels.Network([Conv(3, 2.0, 0.1), Attention(1.5, 0.1, 2.0, 0.5, 2.0), *READ_OUT], "ntk"),
    "local": kernels.Network([LocalConv(3, 2.0, 0.1), *READ_OUT], "ntk"),
    "graphs": kernels.Network([*NODE_LAYERS, *READ_OUT], "ntk"),
}


def random_graph(rng, n_nodes):
    edges = np.unique(rng.integers(n_nodes, size=(n_nodes, 2)), axis=0)
    return wk.Graph(rng.standard_normal((n_nodes, 2)), edges, rng.uniform(0.5, 2, len(edges)), directed=True)


def examples(name, rng, sizes=(3, 6, 5, 4)):
    return [random_graph(rng, size) if name == "graphs" else rng.standard_normal((size, 2)) for size in sizes]


def gram_of_gradients(module, outputs):
    gradients = [torch.autograd.grad(output, list(module.parameters()), retain_graph=True) for output in outputs[:, 0]]
    rows = torch.stack([torch.nn.utils.parameters_to_vector(parts) for parts in gradients])
    return (rows @ rows.T).numpy()


@pytest.mark.parametrize("name", NETWORKS)
def test_the_tangent_kernel_of_a_list_tends_to_the_limit(name, rng):
    network, X = NETWORKS[name], examples(name, rng)
    modules = [as_module(network, (6, 2), 512, random_state=seed).double() for seed in range(8)]
    estimates = [EmpiricalNTK(module)(X) for module in modules]
    assert_near(estimates[0], gram_of_gradients(modules[0], modules[0](X)), 1e-12)
    assert_near(np.mean(estimates, axis=0), network(X), 0.07)
    assert_near(linearize(modules[0])(X).detach(), modules[0](X).detach(), 1e-12)


@pytest.mark.parametrize(
    "stack",
    [
        NODE_LAYERS,
        [Dense(2.0), Erf(), Dense()],
        [Aggregate("sum", self_loops=False), Dense(0.3), Erf(), Attention(sharpness=3.0)],
    ],
    ids=["two steps", "no step", "attention"],
)
def test_nodes_need_only_their_surroundings(stack, rng):
    graph, nodes = random_graph(rng, 60), np.array([[7], [31], [7], [2], [50]])
    kernel = kernels.Nodes(kernels.Network(stack, "ntk"), graph)
    modules = [as_module(kernel, width=256, random_state=seed).double() for seed in range(8)]
    whole = modules[0].network(graph.features if isinstance(stack[0], Dense) else graph)
    assert_near(torch.cat([modules[0]([[node]]) for node in range(60)]).detach(), whole.detach(), 1e-12)
    estimates = [EmpiricalNTK(module)(nodes) for module in modules]
    assert_near(estimates[0], gram_of_gradients(modules[0], whole[nodes[:, 0]]), 1e-12)
    assert_near(np.mean(estimates, axis=0), kernel(nodes), 0.07)


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = torch.nn.GRU(2, 3, batch_first=True)

    def forward(self, x):
        return self.cell(x)[0][:, -1, :1]


@pytest.mark.parametrize("sizes", [(3, 6, 1, 4), (4, 4, 4, 4)], ids=str)
def test_ridge_with_any_module_on_unequal_sequences(sizes, rng):
    torch.manual_seed(0)
    module, X, y = Recurrent().double(), examples("sequences", rng, (*sizes, 7, 2)), rng.standard_normal(4)
    gram = gram_of_gradients(module, torch.cat([module(torch.tensor(x[None])) for x in X]))
    weights = np.linalg.solve(gram[:4, :4] + 0.1 * gram.diagonal()[:4].mean() * np.eye(4), y)
    model = wk.KernelRidgeRegressor(EmpiricalNTK(module), ridge=0.1).fit(X[:4], y)
    assert_near(model.predict(X[4:]), gram[4:, :4] @ weights, 1e-8)


@pytest.mark.parametrize("is_finite", [False, True])
def test_gradcheck_by_sequences(is_finite, rng):
    kernel = NETWORKS["attention"]
    kernel = EmpiricalNTK(as_module(kernel, (5, 2), 3, random_state=0)) if is_finite else kernel
    function, arrays = as_function(kernel), examples("sequences", rng, (3, 5, 4))
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    assert_near(function(tensors).detach(), kernel(arrays), 1e-12)

    def matrices(first, second, third):
        return function([first, arrays[2], second]), function(third[None], [first, second]), function([third], [first])

    assert torch.autograd.gradcheck(matrices, tensors, fast_mode=True)


def test_gradcheck_on_graphs(rng):
    graphs, variance = examples("graphs", rng), torch.tensor(1.3, dtype=torch.float64, requires_grad=True)
    whole = as_function(NETWORKS["graphs"])
    nodes = as_function(kernels.Nodes(kernels.Network(NODE_LAYERS), graphs[1]))

    def matrices(variance):
        return (
            whole(graphs, graphs[:1], layers__1__weight_variance=variance),
            nodes([[0], [4]], network__layers__1__weight_variance=variance),
        )

    assert torch.autograd.gradcheck(matrices, [variance])


PAIR = wk.Graph(np.ones((2, 2)), [(0, 1)])
UNEQUAL = [np.ones((3, 2)), np.ones((4, 2))]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: as_module(NETWORKS["graphs"]), "needs the input_shape"),
        (lambda: as_module(NETWORKS["graphs"], 2), r"\(n_nodes, n_features\)"),
        (lambda: as_module(NETWORKS["graphs"], (3, 2), 4)(UNEQUAL), "it needs edges"),
        (lambda: as_module(NETWORKS["graphs"], (3, 5), 4)([PAIR]), r"examples of shape \(3, 5\)"),
        (lambda: as_module(NETWORKS["local"], (3, 2), 4)(UNEQUAL), r"drawn for examples of shape \(3, 2\)"),
        (lambda: as_module(kernels.Network([Conv(), Flatten(), Dense()]), (3, 2), 4)(UNEQUAL), r"got \(1, 4, 2\)"),
        (lambda: as_module(kernels.Nodes(kernels.Network(NODE_LAYERS), PAIR), width=4)([[2]]), "from 0 to 1"),
        (lambda: as_module(kernels.Nodes(kernels.Network(NODE_LAYERS), PAIR), width=4)([0, 1]), r"shape \(n, 1\)"),
        (lambda: EmpiricalNTK(torch.nn.Linear(2, 1))(UNEQUAL), "3 outputs for one example and 4 for another"),
        (lambda: EmpiricalNTK(torch.nn.Linear(2, 1))([PAIR]), "fails on a list of one graph"),
        (lambda: as_function(kernels.RBF())(UNEQUAL), "unequal length"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(wk.InputError, match=message):
        call()


def test_the_module_of_nodes_can_be_linearised(rng):
    graph = wk.Graph(rng.standard_normal((4, 2)), [(0, 1), (1, 2), (2, 3)])
    network = kernels.Network(NODE_LAYERS)
    module, nodes = as_module(kernels.Nodes(network, graph), width=8), torch.tensor([[0], [3]])
    linear = linearize(module)
    for model in module, linear:
        model(nodes).square().sum().backward()
    for actual, expected in zip(linear.module.parameters(), module.parameters(), strict=True):
        torch.testing.assert_close(actual.grad, expected.grad)
