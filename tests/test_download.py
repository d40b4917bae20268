"""The MNIST download, from a server on this machine."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from helpers import write_idx
from widekern.io import download


@pytest.fixture
def server(tmp_path, monkeypatch):
    (served := tmp_path / "served").mkdir()
    for name in download._CHECKSUMS:
        write_idx(served / name, np.eye(4).reshape(4, 2, 2) if "images" in name else np.arange(4) % 2)
        monkeypatch.setitem(download._CHECKSUMS, name, "md5:" + hashlib.md5((served / name).read_bytes()).hexdigest())
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)) as httpd:
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield served, f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


def test_files_are_fetched_once_and_fit(server, run):
    served, address = server
    assert run("download", "mnist", "--folder", "cache", "--mirror", address).strip() == "cache"
    for path in served.iterdir():
        path.unlink()
    run("download", "mnist", "--folder", "cache", "--mirror", address)
    assert run("fit", "cache", "--ridge", 0.001, "--json")["test_error"] == 0


def test_a_corrupt_download_is_refused_and_not_kept(server, run, tmp_path):
    served, address = server
    (served / "train-images-idx3-ubyte.gz").write_bytes(b"something else")
    assert "does not match" in run("download", "mnist", "--folder", "cache", "--mirror", address, status=2)
    assert not list((tmp_path / "cache").iterdir())
