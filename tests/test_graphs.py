"""Graph networks: the textbook recursion with dense matrices, finite networks, gradients, and models."""

import gc
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

import widekern as wk
from helpers import Unchanged, assert_near
from widekern import InputError, kernels, layers
from widekern.kernels import nodes as nodes_module
from widekern.kernels import token_engine
from widekern.kernels.gradients import Gradient, Wanted, completed
from widekern.layers import Aggregate, Dense, Erf, GlobalAvgPool, GlobalSumPool, Relu, Residual
from widekern.layers.ragged import pack
from widekern.testing import check_kernel

HIDDEN = [
    Aggregate(),
    Dense(1.5, 0.1),
    Relu(),
    Dense(1.0, 0.2),
    Residual([Relu(), Aggregate("mean", self_loops=False), Dense(0.7, 0.1)]),
    Aggregate("sum"),
]


def random_graph(rng, n_nodes, *, directed=False, degree=2):
    edges = np.unique(np.sort(rng.integers(n_nodes, size=(degree * n_nodes // 2, 2)), axis=1), axis=0)
    edges = rng.permuted(edges, axis=1)
    return wk.Graph(rng.standard_normal((n_nodes, 3)), edges, rng.uniform(0.5, 2, len(edges)), directed)


def aggregation(layer, graph):
    matrix = np.zeros((len(graph.features),) * 2)
    for (sender, receiver), weight in zip(graph.edges, graph.weights, strict=True):
        matrix[receiver, sender] = weight
        if not graph.directed:
            matrix[sender, receiver] = weight
    matrix += layer.self_loops * np.eye(len(matrix))
    arriving, leaving = matrix.sum(axis=1)[:, None], matrix.sum(axis=0)
    divisor = {"sum": 1.0, "mean": arriving, "symmetric": np.sqrt(arriving * leaving)}[layer.normalization]
    return matrix / np.where(matrix > 0, divisor, 1)


def recursion(hidden, graphs, K=None, T=0.0):
    """Both kernels between all nodes of all the graphs, from the definitions."""
    if K is None:
        features = np.concatenate([graph.features for graph in graphs])
        K = features @ features.T / features.shape[1]
        T = 0 * K
    for layer in hidden:
        if isinstance(layer, Aggregate):
            A = sparse.block_diag([aggregation(layer, graph) for graph in graphs]).toarray()
            K, T = A @ K @ A.T, A @ T @ A.T
        elif isinstance(layer, Dense):
            K = layer.weight_variance * K + layer.bias_variance
            T = K + layer.weight_variance * T
        elif isinstance(layer, Residual):
            K, T = np.add((K, T), recursion(layer.layers, graphs, K, T))
        else:
            size = np.sqrt(np.outer(np.diag(K), np.diag(K)))
            angle = np.arccos(np.clip(K / size, -1, 1))
            K, T = (size * np.sin(angle) + (np.pi - angle) * K) / (2 * np.pi), T * (np.pi - angle) / (2 * np.pi)
    return K, T


@pytest.fixture
def in_pieces(monkeypatch):
    """Treat small graphs as if they were large."""
    monkeypatch.setattr(token_engine, "_TOKENS_PER_BUNDLE", 20)
    monkeypatch.setattr(nodes_module, "_MOST_NODES_KEPT", 0)
    monkeypatch.setattr(nodes_module, "_NODES_PER_PIECE", 20)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.usefixtures("in_pieces")
def test_whole_graphs_match_the_recursion(directed, rng):
    graphs = [random_graph(rng, n, directed=directed) for n in (7, 1, 40, 7, 12)]
    graphs.append(wk.Graph(np.ones((3, 3)), []))
    sums = sparse.block_diag([np.ones((1, len(graph.features))) for graph in graphs]).toarray()
    K, T = (sums @ kernel @ sums.T for kernel in recursion(HIDDEN, graphs))
    network = kernels.Network([*HIDDEN, GlobalSumPool(), Dense()])
    nngp, ntk = network.nngp_and_ntk(graphs)
    assert_near(nngp, K, 1e-12)
    assert_near(ntk, K + T, 1e-7)
    assert_near(network(graphs[:2], graphs[2:]), K[:2, 2:], 1e-12)
    assert_near(network.diag(graphs), np.diag(K), 1e-12)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("pieces", [False, True], ids=["whole", "in pieces"])
def test_nodes_match_the_recursion(pieces, directed, rng, request):
    if pieces:
        request.getfixturevalue("in_pieces")
    graph = random_graph(rng, 90, directed=directed)
    X, Y = rng.integers(90, size=(30, 1)), np.array([[5], [80], [5]])
    for kind, expected in zip(("nngp", "ntk"), recursion([*HIDDEN, Dense()], [graph]), strict=True):
        kernel = kernels.Nodes(kernels.Network([*HIDDEN, Dense()], kind), graph)
        assert_near(kernel(Y), expected[Y, Y.T], 1e-7)
        assert_near(kernel(X, Y), expected[X, Y.T], 1e-7)
        assert_near(kernel(np.arange(90)[:, None]), expected, 1e-7)
        assert_near(kernel.diag(X), expected[X, X].ravel(), 1e-7)


def test_a_kept_matrix_follows_the_settings(rng):
    graph, other, everyone = random_graph(rng, 9), random_graph(rng, 9), np.arange(9)[:, None]
    kernel = kernels.Nodes(kernels.Network([Aggregate(), Dense()]), graph)
    before = kernel(everyone)
    assert_near(kernel.set_params(network__layers__1__weight_variance=3.0)(everyone), 3 * before, 1e-14)
    assert_near(kernel.set_params(graph=other)(everyone), recursion([Aggregate(), Dense(3.0)], [other])[0], 1e-14)


def test_copies_of_a_kernel_share_its_matrix_until_the_graph_is_gone(rng, monkeypatch):
    kernel, everyone = kernels.Nodes(BY_NODE, random_graph(rng, 9)), np.arange(9)[:, None]
    first = clone(kernel)(everyone)
    monkeypatch.delattr(nodes_module.NodeEngine, "whole_matrix")
    assert np.array_equal(clone(kernel)(everyone), first)
    matrix = weakref.ref(nodes_module._KEPT[kernel.graph][1])
    del kernel
    gc.collect()
    assert matrix() is None


def test_the_forms_of_a_graph_agree(rng):
    features, network = rng.standard_normal((4, 2)), kernels.Network([Aggregate(), Dense(), GlobalAvgPool(), Dense()])
    matrix = sparse.coo_array(([1.0] * 4, ([0, 1, 1, 3], [1, 0, 3, 1])), (4, 4))
    order = np.array([2, 0, 3, 1])
    forms = [
        wk.Graph(features, [(0, 1), (1, 3)]),
        wk.Graph(features, [(0, 1), (1, 0), (3, 1), (0, 1)]),
        wk.Graph(features, [(0, 1), (1, 0), (1, 3), (3, 1)], directed=True),
        wk.Graph(sparse.csr_array(features), matrix),
        wk.Graph(features[order], np.argsort(order)[[(0, 1), (1, 3)]]),
        pickle.loads(pickle.dumps(wk.Graph(features, matrix))),
    ]
    gram = network([*forms, wk.Graph(features, [(0, 1), (2, 3), (0, 2)])])
    assert np.ptp(gram[:-1, :-1]) < 1e-14 < 1e-4 < abs(gram[0, 0] - gram[0, -1])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["nngp", "ntk"])
def test_finite_networks_tend_to_the_limit(kind, rng):
    graphs = [random_graph(rng, n, directed=True) for n in (5, 3)]
    hidden = [*HIDDEN[:4], layers.Dropout(0.2), Aggregate("mean")]
    whole, by_node = (kernels.Network([*hidden, *end, Dense()], kind) for end in ([GlobalAvgPool()], []))
    limits = whole(graphs), kernels.Nodes(by_node, graphs[0])(np.arange(5)[:, None])
    for network, X, limit in zip((whole, by_node), (graphs, graphs[0]), limits, strict=True):
        assert_near(np.mean([network.finite(96, seed).kernel(X) for seed in range(200)], axis=0), limit, 0.06)


@pytest.mark.usefixtures("in_pieces")
def test_gradients_match_differences(rng):
    graphs, weights = [random_graph(rng, n, directed=True) for n in (6, 19, 4, 8, 60)], rng.standard_normal((2, 2))
    hidden = [Aggregate(), Dense(1.2, 0.1), Erf(), Aggregate("mean"), Dense(1.5, 0.1), Relu()]
    whole = kernels.Network([*hidden, GlobalAvgPool(), Dense()], "ntk")
    expected = completed(Gradient(), whole, pack("X", graphs[:2]), pack("Y", graphs[2:4]), weights, Wanted())
    assert whole.gradient(graphs[:2], graphs[2:4], weights) == pytest.approx(expected.parameters, rel=1e-6)

    first, direction = graphs[0], rng.standard_normal((6, 3))
    moved = [wk.Graph(first.features + step * direction, first.edges, first.weights, True) for step in (1e-5, -1e-5)]
    slope = np.vdot(whole.input_gradient(graphs[:2], graphs[2:4], weights)[0], direction)
    assert slope == pytest.approx([1, -1] @ whole(moved, graphs[2:4]) @ weights[0] / 2e-5, rel=1e-6)

    nodes = kernels.Nodes(kernels.Network([*hidden, Aggregate(), Dense()], "ntk"), graphs[4])
    X, weights = rng.integers(60, size=(25, 1)) * 1.0, rng.standard_normal((25, 25))
    expected = completed(Gradient(), nodes, X, X, weights, Wanted())
    assert nodes.gradient(X, None, weights) == pytest.approx(expected.parameters, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("middle", [Relu(), layers.Attention()], ids=["local", "attention"])
def test_nodes_conform(middle, rng, monkeypatch):
    monkeypatch.setattr("widekern.kernels.gradients.row_differences", lambda function, X, weights: 0 * X)
    network = kernels.Network([Aggregate(), Dense(1.0, 0.1), middle, Aggregate(), Dense()])
    check_kernel(kernels.Nodes(network, random_graph(rng, 30)), np.arange(0, 30, 3)[:, None])


def test_a_few_nodes_of_a_large_graph_take_little_memory(rng):
    kernel = kernels.Nodes(kernels.Network([*HIDDEN, Dense()], "ntk"), random_graph(rng, 100_000))
    X = rng.integers(100_000, size=(20, 1))
    tracemalloc.start()
    gram = kernel(X)
    assert tracemalloc.get_traced_memory()[1] < 50e6
    tracemalloc.stop()
    assert np.linalg.eigvalsh(gram).min() > 0


def test_a_few_labels_spread_over_two_communities(rng, tmp_path):
    labels = np.arange(200) // 100
    edges = np.concatenate([rng.integers(100, size=(400, 2)), rng.integers(100, 200, size=(400, 2)), [(0, 100)]])
    graph = wk.Graph(rng.standard_normal((200, 4)) + labels[:, None] - 0.5, edges)
    kernel = kernels.Nodes(kernels.Network([Aggregate(), Dense(), Relu(), Aggregate(), Dense()]), graph)
    known, everyone = np.arange(0, 200, 20), np.arange(200)[:, None]
    model = wk.KernelRidgeClassifier(kernel).fit(known[:, None], labels[known])
    assert model.score(everyone, labels) > 0.97
    wk.save(model, tmp_path / "model.wk")
    assert_near(wk.load(tmp_path / "model.wk").decision_function(everyone), model.decision_function(everyone), 1e-12)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*ended on its")
def test_a_gaussian_process_fits_the_variances_on_graphs(rng, tmp_path):
    def draw(count, largest):
        sizes = rng.integers(5, largest, count)
        graphs = [wk.Graph(np.ones((n, 1)), rng.integers(n, size=(rng.integers(n, 3 * n), 2))) for n in sizes]
        return graphs, np.array([len(graph.edges) / len(graph.features) for graph in graphs])

    network = kernels.Network([Aggregate("sum"), Dense(0.1, 0.5), Erf(), GlobalAvgPool(), Dense(1.0, 0.1)])
    gp = wk.GPRegressor(network).fit(*draw(40, 12))
    assert gp.kernel_.layers != network.layers
    wk.save(gp, tmp_path / "model.wk")
    assert wk.load(tmp_path / "model.wk").score(*draw(20, 25)) > 0.9


PATH = wk.Graph(np.eye(3), [(0, 1), (1, 2)])
BY_NODE, POOLED = kernels.Network([Aggregate(), Dense()]), kernels.Network([Aggregate(), GlobalAvgPool(), Dense()])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wk.Graph(np.eye(3), [(0, 3)]), "node numbers from 0 to 2, but it holds 3"),
        (lambda: wk.Graph(np.eye(3), [(0, -1)]), "node numbers from 0 to 2"),
        (lambda: wk.Graph(np.eye(3), [(0, 1, 2), (1, 2, 0)]), "Transpose"),
        (lambda: wk.Graph(np.ones(3), [(0, 1)]), "a row for each node"),
        (lambda: wk.Graph(np.eye(3), [(0, 1)], [-1.0]), "at least 0"),
        (lambda: wk.Graph(np.eye(3), [(0, 1), (1, 0)], [1.0, 2.0]), "directed=True"),
        (lambda: Aggregate("max"), "normalization"),
        (lambda: POOLED(np.ones((2, 3, 3))), "it needs edges"),
        (lambda: POOLED(PATH), "X is one graph"),
        (lambda: POOLED([PATH, np.eye(3)]), "only graphs or only sequences"),
        (lambda: POOLED([PATH], [wk.Graph(np.eye(2), [])]), "3 channels, but Y holds graphs with 2"),
        (lambda: BY_NODE([PATH]), "an output for each node"),
        (lambda: kernels.Network([layers.Conv(), GlobalAvgPool(), Dense()])([PATH]), "no order"),
        (lambda: kernels.Nodes(POOLED, PATH), "cannot hold GlobalAvgPool"),
        (lambda: kernels.Nodes(kernels.RBF(), PATH), "must be a kernels.Network"),
        (lambda: kernels.Nodes(BY_NODE, PATH)([[0.5]]), "node numbers from 0 to 2, but it holds 0.5"),
        (lambda: kernels.Nodes(BY_NODE, PATH)([[0, 1]]), r"shape \(n, 1\)"),
        (lambda: wk.KernelRidgeRegressor().fit([PATH, PATH], [0, 1]), "need a kernels.Network"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_damaged_rows_are_refused():
    for place, value in (0, 50.0), (2, 1e6), (12, 7.0), (0, 2.5):
        rows = pack("X", [PATH])
        rows.reshape(-1)[place] = value
        with pytest.raises(InputError):
            POOLED(rows)


class Untraceable(Unchanged):
    needs_all_pairs = False

    def limit(self, covariance):
        return covariance.replace(np.asarray(covariance.nngp), covariance.ntk)


def test_nodes_fall_back_on_differences_for_a_layer_that_cannot_be_traced(rng):
    graph, nodes, weights = wk.Graph(rng.standard_normal((3, 2)), [(0, 1)]), [[0], [2]], np.ones((2, 2))
    opaque, plain = (
        kernels.Nodes(kernels.Network([Aggregate(), Dense(2.0), layer, Dense()]), graph)
        for layer in (Untraceable(), Dense())
    )
    with pytest.warns(RuntimeWarning, match="finite differences"):
        actual = opaque.gradient(nodes, nodes, weights)
    name = "network__layers__1__weight_variance"
    assert actual[name] == pytest.approx(plain.gradient(nodes, nodes, weights)[name])


def test_a_directed_edge_with_two_weights_is_refused():
    with pytest.raises(wk.InputError, match="list it once"):
        wk.Graph(np.ones((2, 1)), [(0, 1), (0, 1)], weights=[1.0, 2.0], directed=True)
