"""Write the manual's gallery from the scripts in `examples/`.

    python tools/build_gallery.py [SCRIPT ...] [--data FOLDER]

A script's docstring gives its page a title and a few paragraphs, and its pictures are the PNG files that it names.
All pages are written again. The scripts that are given, by default all of them, are also run to redraw their pictures.
A picture of published data is redrawn only if `--data` names a folder that holds its file.
"""

import argparse
import ast
import contextlib
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from draw_pictures import store

ROOT = Path(__file__).resolve().parent.parent
GALLERY = ROOT / "docs" / "gallery"
SCRIPTS = sorted((ROOT / "examples").glob("*.py"))
NOTICE = "<!-- Written by tools/build_gallery.py from examples/. -->"
PUBLISHED_DATA = {
    "light_curve": "kepler.csv",
    "clouds": "satellite-train.csv.gz",
    "co2": "co2.csv",
    "coal": "coal.csv",
    "cora": "cora.npz",
    "distillation": "mnist",
    "hubble": "chronometers.dat",
    "parton": "bcdms_t3.npz",
}
INTRODUCTION = """# Gallery

Each example answers one question with a short script, which runs as it stands from the folder `examples`. The data are
simulated or come with scikit-learn, so nothing is downloaded. Some pictures show published data, and their scripts take
the path of that file."""


@dataclass
class Example:
    """The parts of one script."""

    name: str
    title: str
    paragraphs: list[str]
    code: str
    pictures: list[str]

    @classmethod
    def read(cls, script):
        source = script.read_text(encoding="utf-8")
        module = ast.parse(source)
        title, *paragraphs = ast.get_docstring(module).split("\n\n")
        code = "\n".join(source.splitlines()[module.body[0].end_lineno :]).strip()
        return cls(script.stem, title, paragraphs, code, re.findall(r'"([\w-]+\.png)"', code))

    def images(self):
        return [f"![{self.title}](../pictures/gallery-{picture})" for picture in self.pictures]

    def page(self):
        command = f"To run it, use `python examples/{self.name}.py`."
        return [f"# {self.title}", *self.paragraphs, *self.images(), command, f"```python\n{self.code}\n```"]

    def entry(self):
        return [f"## [{self.title}]({self.name}.md)", self.paragraphs[0], f"[{self.images()[0]}]({self.name}.md)"]


def pages():
    """Return the text of each of the gallery's pages, by its path."""
    examples = [Example.read(script) for script in SCRIPTS]
    contents = {f"{example.name}.md": example.page() for example in examples}
    contents["index.md"] = [INTRODUCTION, *(part for example in examples for part in example.entry())]
    return {GALLERY / name: "\n\n".join([*parts, NOTICE]) + "\n" for name, parts in contents.items()}


def draw(script, *arguments):
    """Run a script in a scratch folder, and store its pictures."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        subprocess.run([sys.executable, script, *arguments], check=True)
        for picture in Example.read(script).pictures:
            store(Path(picture).rename(f"gallery-{picture}"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scripts", nargs="*", type=Path, default=SCRIPTS)
    parser.add_argument("--data", type=Path)
    options = parser.parse_args()
    for script in options.scripts:
        if script.stem not in PUBLISHED_DATA:
            draw(script.resolve())
        elif options.data:
            draw(script.resolve(), options.data.resolve() / PUBLISHED_DATA[script.stem])
    GALLERY.mkdir(exist_ok=True)
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
