"""The contributors' guide shows the very files that the tests of kernels, layers and solvers run."""

from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize("name", ["kernel", "layer", "solver"])
def test_the_guide_shows_each_example_whole(name):
    example = (DOCS / "contributing" / f"{name}.py").read_text(encoding="utf-8")
    assert example in (DOCS / "contributing.md").read_text(encoding="utf-8")
