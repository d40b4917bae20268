"""The GPU's code. It runs in Numba's simulator; with NUMBA_ENABLE_CUDASIM=0, on a real GPU."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import widekern as wk
from helpers import Laplace, assert_near, built, reference
from quick import slow_except
from strict_arrays import StrictGpu
from widekern import InputError, MemoryLimitError, kernels, layers
from widekern.gram import gpu
from widekern.gram.resources import Resources

NETWORKS = reference("networks")
SIMULATED = os.environ["NUMBA_ENABLE_CUDASIM"] == "1"
NO_SIMULATOR = os.environ | {"NUMBA_ENABLE_CUDASIM": "0"}


@pytest.fixture(autouse=True)
def device(monkeypatch):
    monkeypatch.setattr(gpu, "SimulatedGpu", StrictGpu)
    gpu.gpu.cache_clear()
    yield gpu.gpu()
    gpu.gpu.cache_clear()


def reference_jobs():
    """In the simulator, one entry of a network that pools takes seconds. Its NTK passes through its NNGP."""
    for case in NETWORKS["cases"]:
        pools = SIMULATED and "Pool" in str(case["layers"])
        for kind, dtype in [("nngp", np.float32), ("ntk", np.float64)][pools:]:
            marks = () if case["name"] in ("dense-relu", "conv-1d") else pytest.mark.slow
            yield pytest.param(case, kind, dtype, id=f"{case['name']} {kind}", marks=marks)


@pytest.mark.parametrize(("case", "kind", "dtype"), list(reference_jobs()))
def test_reference_values(case, kind, dtype, device):
    X, Y = (np.array(NETWORKS["inputs"][case["inputs"]][name], dtype) for name in "XY")
    rows, columns = (slice(1, 2), slice(0, 1)) if SIMULATED and X.ndim > 2 else (slice(None), slice(None))
    actual = kernels.Network(built(case["layers"]), kind)(X[rows], Y[columns], device="cuda")
    assert actual.dtype == dtype
    assert_near(actual, np.array(case[kind])[rows, columns], 1e-10 if dtype == np.float64 else 3e-6)
    assert not SIMULATED or device.launches


KERNELS = {
    "stochastic": kernels.Stochastic(depth=3, bias_variance=0.1),
    "singular": kernels.ArcCosine(order=0, depth=4),
    "squared": kernels.ArcCosine(order=2),
    "erf ntk": kernels.NTK(2, "erf"),
    "relu ntk": kernels.NTK(),
    "rbf": kernels.RBF([1.0, 2.0, 3.0, 4.0]),
    **{f"matern {nu}": kernels.Matern(2.0, nu) for nu in (0.5, 1.5, 2.5, 3.3)},
    "combined": 2 * kernels.Scaled(kernels.NNGP(), 3.0) + kernels.Columns(kernels.RBF() * Laplace(), [0, 2]),
    "signal": kernels.Network([layers.Conv(2, stride=2), layers.Relu(), layers.GlobalAvgPool(), layers.Dense()], "ntk"),
}


@pytest.mark.parametrize("name", slow_except(KERNELS, "rbf", "combined"))
def test_every_tile_agrees_with_the_processors(name, dtype, rng):
    X = rng.standard_normal((7, 4, 1)).astype(dtype)
    X[1], X[2], X[3], X[4] = 2 * X[0], -X[0], X[0] + 1e-3, 0
    kernel, tolerance = KERNELS[name], 1e-12 if dtype == np.float64 else 2e-6
    assert_near(Resources(device="cuda").job(kernel, X, None, dtype, 4).matrix(), kernel(X), tolerance)
    assert_near(Resources(device="cuda").job(kernel, X[5:], X, dtype, 4).matrix(), kernel(X[5:], X), tolerance)


@pytest.mark.parametrize("kernel", [kernels.ArcCosine(order=0), kernels.RBF()])
def test_inputs_whose_products_overflow_float32(kernel):
    X = np.array([[3e19, 4e19], [4e19, -3e19], [1, 0]], np.float32)
    assert_near(kernel(X, device="cuda"), kernel(X), 1e-6)


# The simulator is slow, so the solvers get a kernel that is copied to the device.
MODELS = {
    "automatic ridge": wk.KernelRidgeClassifier(Laplace(4)),
    "cholesky in blocks": wk.KernelRidgeClassifier(Laplace(4), 0.01, "cholesky", memory_limit="900kB"),
    "iterative": wk.KernelRidgeClassifier(Laplace(4), 0.01, "iterative"),
    "recomputed float32": wk.KernelRidgeClassifier(Laplace(4), 0.1, "iterative", dtype="float32", memory_limit="300kB"),
    "low-rank": wk.KernelRidgeClassifier(Laplace(4), 0.01, "low-rank", tol=1e-9, n_landmarks=20),
    "logistic": wk.KernelLogisticClassifier(Laplace(4), memory_limit="400kB"),
    "passive-aggressive": wk.PassiveAggressiveClassifier(Laplace(1), memory_limit="400kB"),
    "gp": wk.GPRegressor(1.0 * Laplace(4), 0.1, fixed=["noise_variance"]),
    "iterative gp": wk.GPRegressor(Laplace(4), 0.1, optimize=False, solver="iterative"),
    "low-rank gp": wk.GPRegressor(Laplace(4), 0.1, optimize=False, solver="low-rank", n_landmarks=20),
}


@pytest.mark.parametrize("name", slow_except(MODELS, "automatic ridge", "iterative", "gp"))
def test_the_solvers_give_the_same_answers(name, rng):
    X = rng.standard_normal((250, 3))
    y = np.digitize(X[:, 0] * X[:, 1], [-0.3, 0.3])

    def results(device):
        model = MODELS[name].set_params(device=device).fit(X, y)
        if "gp" in name:
            return [*np.concatenate(model.predict(X[:9], return_std=True)), model.log_marginal_likelihood_ / len(X)]
        return model.decision_function(X[:9])

    assert_near(results("cuda"), results("cpu"), 1e-5)


def test_the_card_is_not_charged_for_the_hosts_result(device, monkeypatch, rng):
    X = rng.standard_normal((400, 2))
    monkeypatch.setattr(device, "budget", lambda: 200_000)
    assert_near(Laplace()(X, device="cuda", memory_limit="1GB"), Laplace()(X), 1e-14)
    with pytest.raises(MemoryLimitError, match="memory limit is 1 MB"):
        Laplace()(X, device="cuda", memory_limit="1MB")


@pytest.mark.parametrize("name", slow_except(["rbf", "stochastic", "combined", "signal"], "rbf", "signal"))
def test_the_card_is_charged_for_the_inputs_and_their_factors(name, dtype, device, monkeypatch, rng):
    def bytes_sent(rows):
        sent, put = [], type(device).put
        monkeypatch.setattr(device, "put", lambda array: sent.append(array.nbytes) or put(device, array))
        gpu.gpu_tiles(KERNELS[name], rows, rows)
        return sum(sent)

    X = rng.standard_normal((200, 4, 1)).astype(dtype)
    per_row = (bytes_sent(X) - bytes_sent(X[:100])) / 100
    assert per_row <= gpu.gpu_bytes_per_row(KERNELS[name], X) <= 3 * per_row
    monkeypatch.setattr(device, "budget", lambda: int(150 * per_row))
    with pytest.raises(MemoryLimitError, match="on the GPU, which has"):
        KERNELS[name](X, device="cuda")


def test_kept_tiles_leave_room_for_the_inputs_in_both_precisions(device, monkeypatch, rng):
    X, rows = rng.standard_normal((4, 500)).astype(np.float32), slice(0, 4)
    for card, fits in (70_000, False), (80_000, True):  # the inputs take 24 kB in float32, and 48 kB in float64
        monkeypatch.setattr(device, "budget", lambda card=card: card)
        resources = Resources(device="cuda")
        job = resources.job(kernels.RBF(30.0), X, None, X.dtype, 4)
        job.keep([[(rows, rows)]], resources.budget)
        assert job.in_memory(rows) == fits


def test_a_singular_matrix_gets_its_jitter():
    model = wk.KernelRidgeRegressor(kernels.RBF(), 0.0, device="cuda").fit([[0.0], [0.0], [1.0]], [1.0, 1.0, 2.0])
    assert model.report_.jitter > 0
    assert model.predict([[1.0]]) == pytest.approx(2)


@pytest.mark.slow
def test_the_commands(rng, run):
    X = rng.standard_normal((12, 3))
    np.savez("data.npz", x_train=X, y_train=X[:, 0], x_test=X + 0.1, y_test=X[:, 0])
    arguments = "data.npz", "--kernel", "nngp", "--json"
    on_gpu = run("fit", *arguments, "--device", "cuda", "--out", "model.wk")
    assert on_gpu["test_rmse"] == pytest.approx(run("fit", *arguments)["test_rmse"])
    assert wk.load("model.wk")[-1].device == "cpu"
    run("gram", *arguments, "--device", "cuda", "--scale", "none", "--out", "K.npy")
    assert_near(np.load("K.npy"), kernels.NNGP()(X), 1e-13)


@pytest.mark.slow
def test_an_absent_gpu_is_one_clear_error(tmp_path):
    command = [sys.executable, "-m", "widekern", "fit", "data.npz", "--device", "cuda"]
    hidden = NO_SIMULATOR | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, cwd=tmp_path, env=hidden, capture_output=True, text=True)
    assert result.returncode == 2
    assert re.fullmatch(r"Error: the device 'cuda' needs an NVIDIA GPU, and none can be used: .+\n", result.stderr)


def test_an_unknown_device_is_refused():
    with pytest.raises(InputError, match="device must be one of"):
        kernels.RBF()([[1.0]], device="tpu")


@pytest.mark.skipif(sys.platform != "linux", reason="the development tools include NVIDIA's compiler only on Linux")
@pytest.mark.slow
def test_the_kernels_compile_to_ptx():
    script = Path(__file__).with_name("compile_to_ptx.py")
    sources = json.loads(
        subprocess.run([sys.executable, script], env=NO_SIMULATOR, stdout=subprocess.PIPE, check=True).stdout
    )
    assert len(sources) == 6
    assert all(".visible .entry" in source for source in sources.values())
    assert ".f64" not in sources["widekern.compute.cuda.spatial.network float32"]  # most GPUs are slow in float64
