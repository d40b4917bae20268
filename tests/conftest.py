import json
import os
import sys

import numpy as np
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

import workers
from widekern.cli import app

os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "1")  # set it to 0 to run the tests on a real GPU
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_collection_finish(session):
    workers.spare_the_garbage_collector()
    if hasattr(session.config, "workerinput"):  # Only pytest-xdist's workers have this.
        workers.take_turns_to_compile()


@pytest.fixture
def two_threads():
    """`make test` gives each worker one thread. Tests of work that is shared among threads ask for two."""
    with threadpool_limits(2, user_api="blas"):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[np.float64, np.float32], ids=["float64", "float32"])
def dtype(request):
    return request.param


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0, messages=False):
        monkeypatch.setattr(sys, "argv", ["widekern", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            app.main()
        out, err = capsys.readouterr()
        if status is None:  # either outcome will do, as long as it is not a crash
            assert stop.value.code in (0, 2), err
            return stop.value.code
        assert stop.value.code == status, err
        return err if status or messages else json.loads(out) if "--json" in arguments else out

    return run
