"""Report private names that are used outside their package, and modules that import each other.

    python tools/check_structure.py [FOLDER_OR_FILE ...]

A package is one folder. Its code may use a name that starts with an underscore if the folder defines that name, or if
it is an attribute of `self`, `cls` or `super()`. The private modules at the top, such as `widekern._errors`, are for
all packages.
"""

import argparse
import ast
import sys
from pathlib import Path

import grimp

SOURCE = Path(__file__).resolve().parent.parent / "src" / "widekern"
NAMED_TUPLE_METHODS = {"_asdict", "_field_defaults", "_fields", "_make", "_replace"}  # Public, despite their names.


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in NAMED_TUPLE_METHODS


def is_own_object(node):
    """Return whether an expression is the object or class whose method is running."""
    return ast.unparse(node) in ("self", "cls", "super()", "type(self)")


def defined_names(tree):
    """Yield the functions, classes, variables and attributes that a module defines."""
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.Attribute(value=owner, attr=name, ctx=ast.Store()) if is_own_object(owner):
                yield name


def used_attributes(tree):
    """Yield the line and name of each private attribute that a module uses on another object."""
    for node in ast.walk(tree):
        match node:
            case (
                ast.Attribute(value=owner, attr=name)
                | ast.Call(func=ast.Name(id="getattr" | "hasattr" | "setattr"), args=[owner, ast.Constant(name), *_])
            ) if is_private(str(name)) and not is_own_object(owner):
                yield node.lineno, name


def imported_names(tree):
    """Yield the line and the full dotted name of each thing that a module imports."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if getattr(node, "module", None) else ""
            for alias in node.names:
                yield node.lineno, prefix + alias.name


def may_import(dotted_name, folder, source):
    """Return whether each private part of a dotted name belongs to this folder, or is a module at the top."""
    parts = dotted_name.split(".")
    for position, part in enumerate(parts):
        parent = source.parent.joinpath(*parts[:position])
        if is_private(part) and parent != source and folder != (parent if parent.is_dir() else parent.parent):
            return False
    return True


def private_uses(source):
    """Yield the file and a description of each use of another package's private name."""
    for folder in sorted({path.parent for path in source.rglob("*.py")}):
        trees = {path: ast.parse(path.read_text(encoding="utf-8")) for path in sorted(folder.glob("*.py"))}
        defined = {name for tree in trees.values() for name in defined_names(tree)}
        for path, tree in trees.items():
            for line, name in used_attributes(tree):
                if name not in defined:
                    yield path, f"line {line} uses {name}, which is private to another package"
            for line, name in imported_names(tree):
                if not may_import(name, folder, source):
                    yield path, f"line {line} imports {name}, which is private to another package"


def import_cycles(source):
    """Yield the file and a description of each import that leads back to the module that makes it.

    Imports inside functions count, and those under `TYPE_CHECKING` do not. The top package loads every public name on
    demand, so only the command line may import it.
    """
    top = source.name
    graph = grimp.build_graph(top, exclude_type_checking_imports=True, cache_dir=None)
    for module in sorted(graph.modules):
        path = source.parent.joinpath(*module.split("."))
        path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
        for imported in sorted(graph.find_modules_directly_imported_by(module) - {module}):
            if imported == top and not module.startswith(f"{top}.cli"):
                yield path, "imports the top package"
            elif chain := graph.find_shortest_chain(imported, module):
                yield path, f"is in a cycle: {' -> '.join([module, *chain])}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="*", type=Path, default=[SOURCE], help="report only what is found in these")
    wanted = [path.resolve() for path in parser.parse_args().paths]
    found = [
        f"{path.relative_to(SOURCE.parent)}: {problem}"
        for path, problem in [*private_uses(SOURCE), *import_cycles(SOURCE)]
        if any(map(path.is_relative_to, wanted))
    ]
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
