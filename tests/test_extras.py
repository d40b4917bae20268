"""PyTorch is imported only by `widekern.torch`, which says how to install it."""

import subprocess
import sys

PROGRAM = """
import sys
import widekern as wk
for name in wk.__all__:
    getattr(wk, name)
assert "torch" not in sys.modules
sys.modules["torch"] = None  # as if it were not installed
import widekern.torch
"""


def test_pytorch_is_needed_only_by_its_own_package():
    errors = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=False).stderr
    assert errors.splitlines()[-1] == 'ModuleNotFoundError: widekern.torch needs PyTorch: pip install "widekern[torch]"'
