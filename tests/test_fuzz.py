"""Damaged and hostile files are refused clearly."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import widekern as wk
from helpers import DATA
from released_models import TABLE_NEW
from widekern.io import model_file
from widekern.io.idx import read_idx

STRANGE = [
    None,
    True,
    -1,
    0,
    10**30,
    0.5,
    "",
    "__import__('os')",
    [],
    [[]],
    {},
    {"array": 0},
    {"array": 99},
    {"float": "nan"},
]


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield node, key
        yield from places(child)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("path", sorted(DATA.glob("format-*.wk")), ids=lambda path: path.stem)
def test_any_value_of_a_header_may_be_replaced(path, rng, run):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    if "table" not in path.name:
        rows = "rows.npz"
        np.savez(rows, x=np.full((2, wk.load(path).n_features_in_), 0.5))
    else:
        rows = "rows.csv"
        table = {"size": [2], "town": ["Oslo"], "sold": ["2020-03-04"]} if "format-1" in path.name else TABLE_NEW
        pd.DataFrame(table).to_csv(rows, sep=";", decimal=",", index=False)
    run("predict", path, rows)
    statuses = set()
    for _ in range(100):
        header = json.loads(members["model.json"])
        choices = list(places(header))
        node, key = choices[rng.integers(len(choices))]
        node[key] = STRANGE[rng.integers(len(STRANGE))]
        with zipfile.ZipFile("model.wk", "w") as archive:
            for name, data in (members | {"model.json": json.dumps(header)}).items():
                archive.writestr(name, data)
        statuses.add(run("info", "model.wk", status=None))
        run("predict", "model.wk", rows, status=None)
    assert statuses == {0, 2}


def test_pickled_and_compressed_members_are_never_read(tmp_path):
    with zipfile.ZipFile(DATA / "format-1-ridge.wk") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    np.save(tmp_path / "object.npy", np.array([print], dtype=object))
    for change, compression, message in [
        ({"arrays/0.npy": (tmp_path / "object.npy").read_bytes()}, zipfile.ZIP_STORED, "pickled"),
        ({}, zipfile.ZIP_DEFLATED, "compressed"),
        ({"model.json": "[" * 100_000}, zipfile.ZIP_STORED, "damaged"),
    ]:
        with zipfile.ZipFile(tmp_path / "model.wk", "w", compression) as archive:
            for name, data in (members | change).items():
                archive.writestr(name, data)
        with pytest.raises(wk.InputError, match=message):
            wk.load(tmp_path / "model.wk")


def test_the_size_limit(monkeypatch):
    monkeypatch.setattr(model_file, "MAX_FILE_BYTES", 100)
    with pytest.raises(wk.InputError, match="limit is 100"):
        wk.load(DATA / "format-1-ridge.wk")


@settings(max_examples=400)
@given(
    code=st.sampled_from([0x08, 0x09, 0x0B, 0x0C, 0x0D, 0x0E, 0x42]),
    shape=st.lists(st.sampled_from([0, 1, 2, 3, 2**32 - 1]), max_size=5),
    body=st.binary(max_size=9),
    suffix=st.sampled_from(["", "", ".gz"]),
)
def test_idx_files_are_read_whole_or_refused(code, shape, body, suffix, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / f"fuzzed{suffix}"
    path.write_bytes(bytes([0, 0, code, len(shape)]) + np.array(shape, ">u4").tobytes() + body)
    try:
        array = read_idx(path)
    except wk.InputError:
        return
    assert (list(array.shape), array.byteswap().tobytes()) == (shape, body)
