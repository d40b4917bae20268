"""Run the examples of manual pages, and store the pictures that the pages show.

    python tools/draw_pictures.py docs/kernels.md docs/ridge.md

A page's `python` blocks and then its `console` blocks run in a scratch folder. Each picture that the page shows as
`pictures/NAME.png` is then taken from `NAME.png` in that folder, and stored in `docs/pictures`.
"""

import argparse
import contextlib
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PICTURES = Path(__file__).resolve().parent.parent / "docs" / "pictures"


def blocks(text, language):
    """Return the contents of a page's fenced blocks in one language."""
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def store(source):
    """Copy a picture into the manual."""
    print(shutil.copy(source, PICTURES))


def draw(page):
    """Run one page, and store the pictures that it both saves and shows."""
    text = page.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        namespace = {}
        for block in blocks(text, "python"):
            exec(compile(block, page.name, "exec"), namespace)
        for line in "".join(blocks(text, "console")).splitlines():
            subprocess.run([sys.executable, "-m", *shlex.split(line)], check=True)
        for name in re.findall(r"pictures/([\w.-]+\.png)\)", text):
            if Path(name).exists():
                store(Path(name))
            else:
                print(f"{page.name} shows {name}, but does not draw it")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", nargs="+", type=Path)
    for page in parser.parse_args().pages:
        draw(page)
