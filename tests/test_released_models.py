"""Model files of every release open whole, and the calls that made them keep their meaning."""

import json
from collections.abc import Mapping

import numpy as np
import pytest

import stored_states
import widekern as wk
from helpers import DATA, assert_near
from released_models import CASES, observations, predictions

EXPECTED = {
    (folder.name, name): values
    for folder in sorted(DATA.glob("release-*"))
    for name, values in json.loads((folder / "models.json").read_text(encoding="utf-8")).items()
}
# These tests are about values. A later release may find more to warn of in the same small data.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def assert_same(actual, expected, tolerance, where):
    """Each pinned value is still there. A dictionary may have gained entries."""
    if isinstance(expected, Mapping):
        assert expected.keys() <= actual.keys(), where
        for key, value in expected.items():
            assert_same(actual[key], value, tolerance, f"{where}: {key}")
    elif np.size(expected) == 0:
        assert np.size(actual) == 0, where
    elif np.asarray(expected).dtype.kind == "f" and np.isfinite(expected).all():
        try:
            assert_near(actual, expected, tolerance)
        except AssertionError as error:
            error.add_note(where)
            raise
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=where)


def tolerance_of(name):
    """Iterative solves and single precision vary with the processor more than a factorisation does."""
    return 1e-4 if "iterative" in name or "float32" in name else 1e-6


@pytest.mark.parametrize(("release", "name"), EXPECTED)
def test_a_released_file_opens_whole_and_saves_again(release, name, tmp_path):
    case = CASES[name]
    expected = {key: value for key, value in EXPECTED[release, name].items() if key != "evidence"}
    model = wk.load(DATA / release / f"{name}.wk", **case.code)
    assert_same(observations(model, case.new), expected, tolerance_of(name), "as loaded")
    wk.save(model, tmp_path / "again.wk")
    again = wk.load(tmp_path / "again.wk", **case.code)
    assert_same(observations(again, case.new), expected, tolerance_of(name), "saved again")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] if case.slow else []) for name, case in CASES.items()]
)
def test_a_released_call_still_fits_and_saves(name, tmp_path):
    case = CASES[name]
    model = case.build()
    results = predictions(model, case.new)
    wk.save(model, tmp_path / "model.wk")
    assert_same(
        predictions(wk.load(tmp_path / "model.wk", **case.code), case.new), results, tolerance_of(name), "saved"
    )
    if case.determined:
        pinned = EXPECTED["release-0.1.0", name]
        assert_same(results, {key: pinned[key] for key in results if key in pinned}, 10 * tolerance_of(name), "fitted")


@pytest.mark.parametrize("path", sorted(DATA.glob("format-3-*.wk")), ids=lambda path: path.stem)
def test_format_3_still_loads(path):
    name = path.stem.removeprefix("format-3-")
    results = predictions(wk.load(path), CASES[name].new)
    assert_same(results, {key: EXPECTED["release-0.1.0", name][key] for key in results}, 10 * tolerance_of(name), name)


@pytest.mark.parametrize("name", stored_states.MAKERS)
def test_the_first_states_of_later_models_still_load(name):
    found = stored_states.answers(name, wk.load(stored_states.FOLDER / f"{name}.wk"))
    np.testing.assert_allclose(found, np.loadtxt(stored_states.FOLDER / f"{name}.txt"), rtol=5e-3, atol=1e-4)


def test_a_released_model_keeps_its_evidence():
    expected, _ = EXPECTED["release-0.1.0", "gp-priors"]["evidence"]
    evidence = wk.evidence(wk.load(DATA / "release-0.1.0" / "gp-priors.wk"))
    assert evidence.log_evidence == pytest.approx(expected, abs=0.3)
    assert evidence.samples.keys() == evidence.priors.keys() == EXPECTED["release-0.1.0", "gp-priors"]["priors_"].keys()
