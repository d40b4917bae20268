"""Dask, on a cluster of two real processes."""

import logging
import os
import pickle
import signal
import socket

import numpy as np
import pytest
from distributed import Client, LocalCluster, get_task_stream
from sklearn.model_selection import cross_val_score

import widekern as wk
from helpers import assert_near
from quick import slow_except
from widekern import InputError, kernels
from widekern.gram import cluster as cluster_module
from widekern.solvers.iterative import SchurConjugateGradients

KERNEL = kernels.Matern(2.0)


@pytest.fixture(scope="module")
def client():
    settings = {"threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def data(rng):
    X = rng.standard_normal((150, 4))
    return X, (X[:, 0] * X[:, 1] > 0).astype(int)


def test_the_workers_compute_the_matrix(client, rng):
    class Signed(kernels.Kernel):
        def tile(self, X, Y):
            return np.full((len(X), len(Y)), float(os.getpid()))

        def diag(self, X):
            return np.ones(len(X))

    X = rng.standard_normal((900, 2))
    assert set(np.unique(Signed()(X, client=client))) == set(client.run(os.getpid).values())
    assert np.array_equal(KERNEL(X, X[:70], client=client), KERNEL(X, X[:70]))


@pytest.mark.slow
def test_the_workers_fill_a_cache_with_a_convolutional_kernel(client, rng, tmp_path):
    images = rng.standard_normal((150, 8, 8, 1), np.float32)
    assert np.array_equal(kernels.myrtle5()(images, client=client, cache=tmp_path), kernels.myrtle5()(images))


MODELS = {
    "automatic ridge": wk.KernelRidgeClassifier(KERNEL),
    "cholesky": wk.KernelRidgeClassifier(KERNEL, 0.01),
    "float32": wk.KernelRidgeClassifier(KERNEL, 10.0, "iterative", dtype="float32"),
    "low-rank": wk.KernelRidgeClassifier(KERNEL, 0.01, "low-rank", n_landmarks=24),
    "logistic": wk.KernelLogisticClassifier(KERNEL, tol=0.01, memory_limit="300kB"),
    "gp": wk.GPRegressor(KERNEL, 0.1, optimize=False),
    "low-rank gp": wk.GPRegressor(KERNEL, 0.1, optimize=False, solver="low-rank", n_landmarks=24),
}


@pytest.mark.parametrize("name", slow_except(MODELS, "float32"))
def test_the_answers_are_the_same(name, client, data):
    def results(place):
        model = MODELS[name].set_params(client=place).fit(*data)
        return model.predict(data[0], return_std=True) if "gp" in name else model.decision_function(data[0])

    assert_near(results(client), results(None), 1e-5)


@pytest.mark.slow
def test_the_inputs_are_sent_once_and_then_only_vectors(client, rng, monkeypatch):
    X, sent, submit = rng.standard_normal((1600, 200)), [], cluster_module._submit

    def recorded(client, name, function, *others):
        sent.append((name, len(pickle.dumps(function))))
        return submit(client, name, function, *others)

    def given_out():
        return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())

    def solve(method, right, enough, solve=SchurConjugateGradients.solve):
        held.extend(len(keys) for keys in client.has_what().values())
        before, solution = given_out(), solve(method, right, enough)
        moved.append(given_out() - before)
        return solution

    held, moved = [], []
    monkeypatch.setattr(cluster_module, "_submit", recorded)
    monkeypatch.setattr(SchurConjugateGradients, "solve", solve)
    model = wk.KernelRidgeRegressor(kernels.RBF(20.0), 10.0, "iterative", tol=1e-3, client=client).fit(X, X[:, 0])
    assert [name for name, size in sent if size > X.nbytes / 10] == ["inputs"]
    assert min(held) > sum(held[:2]) / 4  # both workers keep tiles
    assert 0 < sum(moved) / model.n_iter_ < 0.1 * 4 * len(X) ** 2


@pytest.mark.slow
def test_a_worker_is_killed_during_a_fit(client, data, monkeypatch):
    model = wk.KernelRidgeRegressor(KERNEL, 10.0, "iterative", tol=1e-3)
    expected, before = model.fit(*data).dual_coef_, set(client.run(os.getpid).values())
    victims, up = [min(before)], SchurConjugateGradients._sweep_up

    def sweep(method, right):
        if victims:
            os.kill(victims.pop(), signal.SIGKILL)
        return up(method, right)

    monkeypatch.setattr(SchurConjugateGradients, "_sweep_up", sweep)
    assert_near(model.set_params(client=client).fit(*data).dual_coef_, expected, 1e-10)
    client.wait_for_workers(2)
    assert len(before & set(client.run(os.getpid).values())) == 1


def test_a_kernels_error_reaches_the_caller(client, data):
    class Broken(kernels.Kernel):
        def tile(self, X, Y):
            return np.full((len(X), len(Y)), np.nan)

        def diag(self, X):
            return np.ones(len(X))

    with pytest.raises(InputError, match=r"Broken\.tile contains NaN"):
        wk.KernelRidgeRegressor(Broken(), 0.1, client=client).fit(*data)


def test_clones_share_the_client_and_files_drop_it(client, data, tmp_path):
    model = wk.GPRegressor(KERNEL, 0.1, optimize=False, client=client)
    assert np.all(cross_val_score(model, *data, cv=2, scoring=lambda fitted, X, y: float(fitted.client is client)) == 1)
    wk.save(model.fit(*data), tmp_path / "model.wk")
    for copy in wk.load(tmp_path / "model.wk"), pickle.loads(pickle.dumps(model)):
        assert copy.client is None
        assert_near(copy.predict(data[0]), model.predict(data[0]), 1e-12)
    with pytest.raises(InputError, match=r"dask\.distributed\.Client"):
        model.set_params(client="tcp://127.0.0.1:1").fit(*data)


@pytest.mark.slow
def test_the_commands(client, data, run, monkeypatch):
    np.savez("data.npz", x_train=data[0], y_train=data[1], x_test=data[0][:50] + 0.5, y_test=data[1][:50])
    expected, address = run("fit", "data.npz", "--json")["test_error"], client.scheduler.address
    assert run("fit", "data.npz", "--json", "--scheduler", address, "--out", "model.wk")["test_error"] == expected
    assert run("predict", "model.wk", "data.npz", "--scheduler", address) == run("predict", "model.wk", "data.npz")
    run("gram", "data.npz", "--kernel", "rbf", "--scale", "none", "--out", "K.npy", "--workers", 1)
    assert_near(np.load("K.npy"), kernels.RBF()(data[0]), 1e-14)
    monkeypatch.setattr("widekern.cli.resources.CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for address in f"127.0.0.1:{closed.getsockname()[1]}", "nonsense://x", "127.0.0.1:port":
            assert "cannot reach a Dask scheduler" in run("fit", "data.npz", "--scheduler", address, status=2)


@pytest.mark.slow
def test_the_workers_compute_features_and_fit_images(client, rng):
    images = rng.standard_normal((60, 8, 8), np.float32)
    features = wk.NetworkFeatures(kernels.myrtle5(), 16).fit(images)
    expected = features.transform(images)
    with get_task_stream(client) as stream:
        assert_near(features.set_params(client=client).transform(images), expected, 1e-4)
    assert sum("widekern_pass" in str(task["key"]) for task in stream.data) > 1
    targets = images[:, :4].mean(axis=(1, 2))
    here, there = (wk.ImageRegressor("quick", client=place).fit(images[:50], targets[:50]) for place in (None, client))
    assert_near(there.predict(images[50:]), here.predict(images[50:]), 1e-2)
