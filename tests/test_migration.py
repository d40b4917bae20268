"""Each translation in the guide gives what Neural Tangents gave, as `tools/record_neural_tangents.py` recorded it."""

import re

import pytest
from scipy import sparse, special

import migration
import widekern as wk
from helpers import assert_near, reference
from optional import needs_torch
from widekern import analysis, kernels, layers
from widekern.layers import Dense, Erf

RECORDED, ROWS = reference("neural-tangents"), migration.rows()


def cases(*sections, marks=()):
    found = [pytest.param(row, id=row.theirs[:60], marks=marks) for row in ROWS if row.section in sections]
    assert found
    return found


def public(module):
    return {name: getattr(module, name) for name in module.__all__}


@pytest.fixture
def names():
    names = migration.values() | public(layers) | {"wk": wk, "erf": special.erf, "csr_array": sparse.csr_array}
    names |= {"Network": kernels.Network, "TrainingDynamics": analysis.TrainingDynamics}
    architecture = [Dense(1.3**2, 0.4**2), Erf(), Dense(1.1**2, 0.2**2)]
    names |= {kind: kernels.Network(architecture, kind) for kind in ("nngp", "ntk")}
    return names | {"time": eval(re.search(r"`time = (.*?)`", migration.GUIDE)[1], names)}


def around(middle, pools=True):
    first = Dense(1.1**2, 0.3**2), Erf(), Dense(1.2**2, 0.1**2)
    last = [Erf(), layers.GlobalAvgPool(), Dense()] if pools else []
    return kernels.Network([*first, *middle, Dense(0.9**2, 0.2**2), *last], "ntk")


def check(outcome, key, tolerance):
    parts = outcome if isinstance(outcome, tuple | list) else [outcome]
    for actual, expected in zip(parts, RECORDED[key], strict=True):
        assert_near(actual, expected, tolerance)


def test_the_opening_program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check([part[::11, ::11] for part in migration.program("python")], "program", 1e-8)


@pytest.mark.parametrize("row", cases(*migration.ARCHITECTURES))
def test_layers(row, names):
    network = around(eval(f"[{row.ours}]", names), migration.leaves_pixels(row))
    X, Y = migration.inputs_for(row, names)
    if "Aggregate" in row.theirs:
        X = [wk.Graph(x, sparse.csr_array(A), directed=True) for x, A in zip(X, names["adjacencies"], strict=True)]
    check(network.nngp_and_ntk(X, Y), row.theirs, row.tolerance)


@pytest.mark.parametrize("row", cases("Kernels", "Predictions"))
def test_kernels_and_predictions(row, names):
    X, X_test, both = names["X"], names["X_test"], names["ntk"].nngp_and_ntk
    names |= {"k_train": both(X), "k_cross": both(X_test, X), "k_test": both(X_test)}
    if "padded" in row.theirs:
        names["ntk"] = around([layers.Attention()])
    if "nodes" in row.theirs:
        names["ntk"] = around([layers.Aggregate("sum", self_loops=False)])
    check(eval(row.ours, names), row.theirs, row.tolerance)


@pytest.mark.parametrize("row", cases("Finite networks", marks=needs_torch))
def test_finite_networks(row, names):
    import torch

    import widekern.torch

    names |= public(widekern.torch) | {"torch": torch} | {name: torch.tensor(names[name]) for name in ("x1", "x2")}
    module = names["module"] = eval(re.search(r"`module = (.*?)`", migration.GUIDE)[1], names).double()
    labels = [label for label, _ in module.named_parameters()]
    module.load_state_dict(dict(zip(labels, map(torch.tensor, names["weights"]), strict=True)))
    moved = zip(labels, names["new_weights"], strict=True)
    names["new_params"] = {f"module.{label}": torch.tensor(weight) for label, weight in moved}
    outcome = eval(row.ours, names)
    check(outcome.detach().numpy() if torch.is_tensor(outcome) else outcome, row.theirs, row.tolerance)


def test_every_row_is_run_and_every_public_name_is_listed():
    assert {row.section for row in ROWS} == {*migration.ARCHITECTURES, "Kernels", "Predictions", "Finite networks"}
    assert [row.theirs for row in ROWS] == list(RECORDED)[2:]
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", migration.GUIDE, re.MULTILINE))
    assert set(RECORDED["public names"]) - set(re.findall(r"\w+", first_cells)) == set()
