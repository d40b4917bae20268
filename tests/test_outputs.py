"""The files that widekern writes: whole or not at all, and never in place of an input."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

from helpers import write_idx
from widekern._atomic import atomic_write

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX's signals and permissions")
GRAM = "gram", "data.npz", "--kernel", "rbf"


@pytest.fixture
def inputs(run, rng):
    np.savez("data.npz", x=rng.standard_normal((9, 2)), y=rng.standard_normal(9))
    Path("k.toml").write_text('kernel = "rbf"')
    Path("t.svg").write_text("x,y\n1,2\n")
    Path("digits").mkdir()
    write_idx(Path("digits/train-images-idx3-ubyte"), np.ones((4, 2, 2)))
    os.link("k.toml", "link.svg")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "fit data.npz --kernel k.toml --out k.toml",
        "fit t.svg --target y --kernel k.toml --plot link.svg",
        "fit data.npz --test digits --out digits/train-images-idx3-ubyte",
        "gram data.npz --kernel k.toml --out K.npy --test-out k.toml",
        "gram digits --kernel rbf --out digits/../digits/train-images-idx3-ubyte",
        "compare t.svg --target y --plot t.svg",
        "compare data.npz --kernel rbf --kernel k.toml --plot link.svg",
        "predict k.toml data.npz --out k.toml",
    ],
)
def test_no_output_replaces_an_input(inputs, run, command):
    before = contents()
    assert "would overwrite one of the command's inputs" in run(*command.split(), status=2)
    assert contents() == before


@posix_only
@pytest.mark.parametrize("command", [GRAM, (*GRAM, "--cache", "tiles"), ("fit", "data.npz")])
def test_a_replaced_file_keeps_its_permissions(inputs, run, command):
    Path("out").touch(mode=0o600)
    run(*command, "--out", "out")
    assert Path("out").stat().st_size > 0
    assert Path("out").stat().st_mode & 0o777 == 0o600


def test_a_failed_write_is_named_and_loses_nothing(inputs, run, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("model.wk").write_text("earlier")
    before = contents()
    monkeypatch.setattr(os, "fsync", fail)
    assert "Error: model.wk: No space left on device" in run("fit", "data.npz", "--out", "model.wk", status=2)
    assert contents() == before


def test_a_second_run_for_the_same_matrix_is_refused(inputs, run):
    with FileLock(".K.npy.lock"):
        assert "another run is writing K.npy" in run(*GRAM, "--out", "K.npy", status=2)
    run(*GRAM, "--out", "K.npy")
    assert [path.name for path in Path().glob("*K.npy*")] == ["K.npy"]


@posix_only
def test_sigterm_while_writing_leaves_only_the_old_file(tmp_path):
    (tmp_path / "model.wk").write_text("earlier")
    code = (
        "import signal; from widekern._atomic import atomic_write\n"
        "with atomic_write('model.wk') as file: file.write(b'half'); signal.raise_signal(signal.SIGTERM)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=False).returncode == -signal.SIGTERM
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("model.wk", "earlier")]


def test_writing_leaves_the_handlers_of_signals_as_they_were(tmp_path):
    for handler in signal.SIG_IGN, signal.SIG_DFL:
        before = signal.signal(signal.SIGTERM, handler)
        with atomic_write(tmp_path / "file"):
            pass
        assert signal.signal(signal.SIGTERM, before) == handler


@pytest.mark.slow
@posix_only
def test_ctrl_c_ends_a_fit_and_leaves_the_old_model(tmp_path, rng):
    np.savez(tmp_path / "data.npz", x=rng.standard_normal((5000, 3)), y=rng.standard_normal(5000))
    (tmp_path / "model.wk").write_text("earlier")
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from widekern.solvers import leave_one_out as module; from widekern.cli.app import main\n"
        "eigh = module.eigh; module.eigh = lambda *a, **k: (print('started', flush=True), eigh(*a, **k))[1]; main()"
    )
    command = [sys.executable, "-c", code, "fit", "data.npz", "--out", "model.wk"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"started\n"
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT  # by the signal itself, without waiting for LAPACK to return
    assert {path.name for path in tmp_path.iterdir()} == {"data.npz", "model.wk"}
    assert (tmp_path / "model.wk").read_text() == "earlier"
