"""The source passes the checks of private names, import cycles and docstrings, and those checks can fail."""

import inspect
from typing import Literal

import numpy as np
from sklearn.base import BaseEstimator

import check_docstrings
import check_structure
import widekern as wk


def test_no_private_name_crosses_packages():
    assert list(check_structure.private_uses(check_structure.SOURCE)) == []


def test_no_modules_import_each_other():
    assert list(check_structure.import_cycles(check_structure.SOURCE)) == []


def test_every_public_callable_is_documented():
    assert check_docstrings.problems() == []


def test_the_reference_lists_every_public_module():
    reference = (check_docstrings.ROOT / "docs" / "api.md").read_text(encoding="utf-8").splitlines()
    modules = [item for name in wk.__all__ if inspect.ismodule(item := getattr(wk, name))]
    assert [module for module in modules if f"::: {module.__name__}" not in reference] == []


def package(folder, files):
    """Write a package called `sample`, and return its folder."""
    for name, text in files.items():
        path = folder / "sample" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (path.parent / "__init__.py").touch()
        path.write_text(text)
    return folder / "sample"


def test_private_names_of_another_package_are_found(tmp_path):
    allowed = [
        "from sample._errors import Error",
        "from sample.low.base import public",
        "self._hook(), super()._hook(), row._replace(), model.__class__",
    ]
    forbidden = [
        "from sample.low.base import _helper",
        "import sample.low._inner",
        "from sample._errors import _detail",
        "model._hook()",
        "model._cache = None",
        "getattr(model, '_hook')",
    ]
    files = {
        "_errors.py": "",
        "low/base.py": "def _helper(): ...\nclass Model:\n    def _hook(self): self._cache = 1",
        "low/friend.py": "from sample.low.base import _helper\nimport sample.low._inner\nmodel._hook(), model._cache",
        "high/user.py": "\n".join(forbidden + allowed),
    }
    found = sorted(
        (path.name, int(text.split()[1])) for path, text in check_structure.private_uses(package(tmp_path, files))
    )
    assert found == [("user.py", line + 1) for line in range(len(forbidden))]


def test_import_cycles_are_found_inside_functions_too(tmp_path, monkeypatch):
    files = {
        "first.py": "import sample.second",
        "second.py": "def later():\n    import sample.first",
        "typed.py": "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import sample.user",
        "user.py": "import sample.typed",
        "top.py": "import sample",
    }
    source = package(tmp_path, files)
    monkeypatch.syspath_prepend(tmp_path)
    assert [path.name for path, _ in check_structure.import_cycles(source)] == ["first.py", "second.py", "top.py"]


def test_docstrings_that_do_not_match_are_found():
    def scale(x: np.ndarray, factor: float = 2.0) -> np.ndarray:
        """Scale an array.

        Parameters
        ----------
        x : ndarray
            The array.
        gain : float, default=2.0
            The factor.
        """

    def unexplained(x) -> None:
        """Take an array.

        Parameters
        ----------
        x : the array.
        """

    def expanded(x: Literal[tuple(range(50))]) -> None:
        """Take an array.

        Parameters
        ----------
        x : array-like
            The array.
        """

    class Model(BaseEstimator):
        """A model."""

        def fit(self): ...

    assert list(check_docstrings.function_problems(scale)) == [
        "does not document factor",
        "documents gain, which it does not take",
        "has no Returns section",
    ]
    assert "indented meaning" in next(check_docstrings.function_problems(unexplained))
    assert list(check_docstrings.function_problems(Model.fit)) == ["has no docstring"]
    assert list(check_docstrings.class_problems(Model, constructed=True)) == [
        "has no Attributes section",
        "has no Examples section that runs",
    ]
    assert "long annotation" in next(check_docstrings.function_problems(expanded))
