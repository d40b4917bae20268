"""The examples in docstrings run, and print what they show."""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

import widekern
from optional import needs_torch

SOURCE = Path(widekern.__file__).parent
MODULES = [
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(SOURCE.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=needs_torch if ".torch" in name else ()) for name in MODULES]
)
def test_examples(name, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    # Each example starts with no names, as it does for a reader who copies it.
    results = doctest.testmod(import_module(name), globs={}, optionflags=flags, verbose=False)
    assert results.attempted
    assert not results.failed
