"""The documentation's examples run, and its links lead somewhere."""

import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pytest

import draw_pictures
from optional import needs_torch
from widekern.cli.kernel_spec import kernel_from
from widekern.kernels.spelling import calls_in, own_kernel, parse

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SLOW_PAGES = "gaussian-processes", "images", "tutorial"  # Their examples take several seconds each.


def blocks(page, language):
    return draw_pictures.blocks(page.read_text(encoding="utf-8"), language)


def with_marks(page):
    if "widekern.torch" in "".join(blocks(page, "python")):
        return pytest.param(page, marks=needs_torch)
    return pytest.param(page, marks=pytest.mark.slow if page.stem in SLOW_PAGES else ())


@pytest.mark.filterwarnings("ignore:.*ended on its", "error::widekern.FitWarning")
@pytest.mark.parametrize(
    "page", [with_marks(page) for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_examples(page, run):
    namespace = {}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), namespace)
    for line in "".join(blocks(page, "console")).splitlines():
        run(*shlex.split(line)[1:])
    shown = re.findall(r"pictures/(?!gallery-)([\w.-]+\.png)\)", page.read_text(encoding="utf-8"))
    assert [name for name in shown if not Path(name).exists()] == [], "the page does not draw these pictures"


def test_kernel_files(tmp_path):
    files = [block for page in PAGES for block in blocks(page, "toml")]
    assert files
    for text in files:
        (tmp_path / "kernel.toml").write_text(text)
        kernel = kernel_from(str(tmp_path / "kernel.toml"))
        if isinstance(kernel, str):
            assert all(map(own_kernel, calls_in(parse(kernel))))
        else:
            assert kernel.get_params().keys() >= tomllib.loads(text).keys() - {"kernel"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"`[^`\n]+`", "", page.read_text(encoding="utf-8"))
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
        assert (page.parent / target).exists(), target


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_list_of_options_is_current(capsys):
    runpy.run_path(str(ROOT / "tools" / "list_options.py"))
    printed, listed = capsys.readouterr().out, (ROOT / "docs" / "options.md").read_text(encoding="utf-8")
    assert re.findall(r"^  --[\w-]+", printed, re.MULTILINE) == re.findall(r"^  --[\w-]+", listed, re.MULTILINE)
