"""Report public callables whose numpydoc docstring is missing, incomplete or out of date.

    python tools/check_docstrings.py [FOLDER_OR_FILE ...]

What is public is what `docs/api.md` lists: the names in each module's `__all__`, and the classes that are returned.
"""

import argparse
import inspect
import pkgutil
import re
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

from sklearn.base import BaseEstimator

import widekern as wk

ROOT = Path(__file__).resolve().parent.parent
LONGEST_ANNOTATION = 100


def sections(docstring):
    """Return the text of each underlined section, by its title."""
    _, *pieces = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring, flags=re.MULTILINE)
    return dict(zip(pieces[::2], pieces[1::2], strict=True))


def parameter_problems(function, section):
    """Yield what is wrong with a Parameters section, and with the signature that `help` shows."""
    parameters = [item for item in inspect.signature(function).parameters.values() if item.name not in ("self", "cls")]
    documented = []
    for heading, meaning in re.findall(r"^(\S.*)\n?( +\S)?", section, re.MULTILINE):
        names, _, kind = heading.partition(" : ")
        documented += [name.strip(" *\\") for name in names.split(",")]
        if not kind or not meaning:
            yield f"needs 'name : type' and then an indented meaning, not {heading[:40]!r}"
            return
    actual = [item.name for item in parameters]
    if missing := [name for name in actual if name not in documented]:
        yield f"does not document {', '.join(missing)}"
    if extra := [name for name in documented if name not in actual]:
        yield f"documents {', '.join(extra)}, which it does not take"
    if any(len(inspect.formatannotation(item.annotation)) > LONGEST_ANNOTATION for item in parameters):
        yield "has a long annotation in help(); start its module with `from __future__ import annotations`"


def function_problems(function):
    """Yield what is wrong with the docstring of a function or method."""
    docstring = inspect.getdoc(function)
    if not docstring:
        yield "has no docstring"
        return
    found = sections(docstring)
    yield from parameter_problems(function, found.get("Parameters", ""))
    returns = inspect.signature(function).return_annotation not in (None, "None")
    if returns and not found.keys() & {"Returns", "Yields"}:
        yield "has no Returns section"


def class_problems(kind, constructed):
    """Yield what is wrong with a class's own docstring. `constructed` says whether users call its constructor."""
    if not kind.__doc__ or kind.__doc__.startswith(f"{kind.__name__}("):  # Dataclasses make such a docstring.
        yield "has no docstring"
        return
    found = sections(inspect.cleandoc(kind.__doc__))
    if constructed and not issubclass(kind, Exception) and Protocol not in kind.__bases__:
        yield from parameter_problems(kind, found.get("Parameters", ""))
    is_estimator = issubclass(kind, BaseEstimator) and hasattr(kind, "fit")
    if is_estimator and "Attributes" not in found:
        yield "has no Attributes section"
    if (is_estimator or issubclass(kind, wk.kernels.Kernel)) and ">>>" not in found.get("Examples", ""):
        yield "has no Examples section that runs"


def listed_objects():
    """Yield each public function and class, with whether users call it themselves."""
    for name in re.findall(r"^::: (\S+)", (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), re.MULTILINE):
        if name.startswith("widekern.torch") and find_spec("torch") is None:
            continue
        listed = pkgutil.resolve_name(name)
        if inspect.ismodule(listed):
            yield from ((item, True) for name in listed.__all__ if callable(item := getattr(listed, name)))
        else:
            yield listed, False


def public_methods(kind):
    """Yield the methods that widekern gives a class, inherited ones included."""
    for name, member in inspect.getmembers(kind, inspect.isroutine):
        is_ours = str(getattr(member, "__module__", "")).startswith("widekern")
        if is_ours and (name == "__call__" or not name.startswith("_")):
            yield member


def problems():
    """Return the sorted file, name and description of each problem."""
    found = set()

    def note(item, descriptions):
        found.update((Path(sys.modules[item.__module__].__file__), item.__qualname__, text) for text in descriptions)

    for item, constructed in listed_objects():
        if inspect.isclass(item):
            note(item, class_problems(item, constructed))
            for method in public_methods(item):
                note(method, function_problems(method))
        else:
            note(item, function_problems(item))
    return sorted(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT], help="report only what is found in these")
    wanted = [path.resolve() for path in parser.parse_args().paths]
    found = [
        f"{path.relative_to(ROOT)}: {name} {text}"
        for path, name, text in problems()
        if any(map(path.is_relative_to, wanted))
    ]
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
