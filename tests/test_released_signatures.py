"""Every call and command line that a release accepted is still accepted."""

import json

import pytest

import public_surface
from helpers import DATA

RELEASES = sorted(folder.name for folder in DATA.glob("release-*"))


def pinned(release, name):
    return json.loads((DATA / release / f"{name}.json").read_text(encoding="utf-8"))


def breaks(old, new):
    """Return the ways in which a call of the old signature could fail with the new one."""
    problems = []
    names = [name for name, _, _ in new]
    for position, (name, kind, default) in enumerate(old):
        if name not in names:
            problems.append(f"lost {name}")
            continue
        _, new_kind, new_default = new[names.index(name)]
        if kind == "POSITIONAL_OR_KEYWORD" and (new_kind != kind or names.index(name) != position):
            problems.append(f"moved {name}")
        if default is not None and new_default is None:
            problems.append(f"requires {name}")
    known = {name for name, _, _ in old}
    for name, kind, default in new:
        if name not in known and default is None and not kind.startswith("VAR"):
            problems.append(f"requires {name}")
    return problems


def test_breaking_changes_are_recognised():
    old = public_surface.parameters(lambda a, b=1, *, c=2: None)
    for function, expected in [
        (lambda a, b=5, d=1, c=2, *, e=3: None, []),
        (lambda a, b=1: None, ["lost c"]),
        (lambda a, d=0, b=1, *, c=2: None, ["moved b"]),
        (lambda a, *, b=1, c=2: None, ["moved b"]),
        (lambda a, b, *, c=2, d: None, ["requires b", "requires d"]),
    ]:
        assert breaks(old, public_surface.parameters(function)) == expected


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_signatures_only_gain_optional_parameters():
    present = public_surface.signatures()
    problems = {
        name: breaks(old, present[name]) if name in present else ["is gone"]
        for release in RELEASES
        for name, old in pinned(release, "signatures").items()
    }
    assert not {name: found for name, found in problems.items() if found}


@pytest.mark.parametrize("release", RELEASES)
def test_flags_still_accept_what_they_did(release):
    present = public_surface.flags()
    for name, old in pinned(release, "flags").items():
        assert name in present
        new = present[name]
        if name.endswith(" arguments"):
            assert len(new) >= len(old), name
            assert sum(new) <= sum(old), name
        else:
            assert new["switch"] == old["switch"], name
            assert new["required"] <= old["required"], name
            assert new["repeats"] >= old["repeats"], name
            assert not new["choices"] or set(old["choices"] or ["any value"]) <= set(new["choices"]), name
