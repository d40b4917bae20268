"""Tiles, threads and memory budgets."""

import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from helpers import Counted, assert_near
from widekern import InputError, KernelRidgeRegressor, MemoryLimitError, kernels
from widekern.gram import disk_store, memory, threads
from widekern.gram.jobs import Job
from widekern.gram.triangle import Triangle

pytestmark = pytest.mark.usefixtures("two_threads")


@pytest.mark.parametrize("edge", [1, 3, 4, 100])
def test_any_tile_size_gives_one_matrix(edge, rng):
    X, Y, kernel = rng.standard_normal((7, 3)), rng.standard_normal((11, 3)), kernels.NTK()
    vectors = rng.standard_normal((11, 2))
    assert_near(Job(kernel, X, Y, "float64", edge).matrix(), kernel.tile(X, Y), 1e-14)
    assert_near(Job(kernel, Y, None, "float64", edge).matrix(), kernel.tile(Y, Y), 1e-14)
    assert_near(Job(kernel, X, Y, "float64", edge).product(vectors), kernel.tile(X, Y) @ vectors, 1e-14)
    for room in 0, 300, 10**6:
        triangle = Triangle(Job(kernel, Y, None, "float64", 2), edge, room)
        assert_near(triangle.product(vectors, "float64"), kernel.tile(Y, Y) @ vectors, 1e-14)


def test_a_gram_matrix_computes_only_its_lower_triangle(rng):
    Job(Counted.reset(), rng.standard_normal((100, 2)), None, "float64", 10).matrix()
    assert sum(Counted.entries) == 5500


def test_tiles_beyond_the_limit_are_read_from_disk_or_recomputed_to_one_result(rng, monkeypatch):
    X, y, results = rng.standard_normal((900, 3)), rng.standard_normal(900), {}
    for name, speed, free in ("disk", np.inf, 10**9), ("small disk", np.inf, 2 * 10**6), ("recomputed", 1e-9, 10**9):
        monkeypatch.setattr(disk_store, "DISK_BYTES_PER_SECOND", speed)
        monkeypatch.setattr(disk_store, "free_bytes", lambda free=free: free)
        model = KernelRidgeRegressor(Counted.reset(), 30.0, "iterative", memory_limit="2.2MB").fit(X, y)
        results[name] = sum(Counted.entries), model.dual_coef_
    assert results["disk"][0] < 0.6 * 900**2 < results["small disk"][0] < results["recomputed"][0]
    for _, coefficients in results.values():
        assert np.array_equal(coefficients, results["disk"][1])
    assert_near(results["disk"][1], np.linalg.solve(Counted()(X) + 30 * np.eye(900), y), 1e-5)


@pytest.mark.parametrize(("seconds_per_entry", "expected"), [(1e-10, False), (1e-5, True)])
def test_only_costly_tiles_go_to_disk(seconds_per_entry, expected, monkeypatch):
    clock = [0.0]

    def write(tile, out):
        clock[0] += seconds_per_entry * out.size + (9 if not clock[0] else 0)  # the first call compiles

    monkeypatch.setattr(time, "thread_time", lambda: clock[0])
    assert disk_store.beats_computing(write, (slice(512, 1024), slice(0, 512)), np.dtype(np.float64)) == expected


def test_a_kernel_stays_within_its_memory_limit(rng):
    X, kernel = rng.standard_normal((700, 30)), kernels.RBF() * kernels.NNGP() + kernels.Polynomial()
    expected = kernel(X)
    tracemalloc.start()
    actual = kernel(X, memory_limit="5MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= 5e6
    assert_near(actual, expected, 1e-14)
    with pytest.raises(MemoryLimitError, match=r"needs 3,92\d,\d+ bytes .* limit is 1 kB"):
        kernel(X, memory_limit="1kB")


@pytest.mark.slow
def test_more_entries_than_32_bits_can_index(monkeypatch):
    n = 46_400
    X, ones = np.ones((n, 1), np.float32), np.ones((n, 1))
    X[-1] = 2
    monkeypatch.setattr(disk_store, "DISK_BYTES_PER_SECOND", 1e-9)
    outer = SimpleNamespace(fill_tile=lambda X, Y, out: np.multiply(X, Y.T, out=out))
    assert_near(
        Triangle(Job(outer, X, None, "float64", 1024), 1024, 10**7).product(ones, "float64"), X * (n + 1.0), 1e-14
    )


@pytest.mark.parametrize(
    ("text", "size"), [("2GB", 2e9), (" 1.5 gib", 1.5 * 2**30), ("300M", 3e8), ("77", 77), (1e6, 1e6)]
)
def test_sizes(text, size):
    assert memory.budget(text) == size


@pytest.mark.parametrize("text", ["", "much", "2,5GB", "-1", 0, np.nan])
def test_bad_sizes(text):
    with pytest.raises(InputError, match="memory limit"):
        memory.budget(text)


def test_a_container_limit_lowers_the_default(tmp_path, monkeypatch):
    for name, text in {"max": "3000\n", "current": "2500\n", "stat": "anon 1\ninactive_file 500\n"}.items():
        (tmp_path / f"memory.{name}").write_text(text)
    (tmp_path / "own").write_text("3:cpu:/\n0::/job/step\n")
    monkeypatch.setattr(memory, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_FRESH_SECONDS", 1e-9)
    assert memory.budget(None) == 800
    (tmp_path / "memory.max").write_text("max\n")
    assert memory.budget(None) > 10**6


def test_concurrent_callers_leave_blas_as_they_found_it(rng):
    X, before = rng.standard_normal((600, 4)), threads.thread_count()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(kernels.NNGP(), [X] * 8))
    assert threads.thread_count() == before
    for result in results:
        assert_near(result, kernels.NNGP()(X), 1e-14)


@pytest.mark.parametrize(("setting", "expected"), [("3", 3), ("5,2", 5), ("", 16), ("0", 16), ("many", 16)])
def test_the_thread_limit_holds_where_blas_cannot_be_asked(setting, expected, monkeypatch):
    monkeypatch.setattr(threads, "_blas", lambda: SimpleNamespace(lib_controllers=[]))
    monkeypatch.setattr(threads, "_CORES", 16)
    monkeypatch.delenv("VECLIB_MAXIMUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert threads.thread_count() == expected
