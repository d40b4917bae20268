"""`widekern demo`, once compiled, beside importing the libraries that it stands on."""

import subprocess
import sys
from functools import partial

from common import best_time, header, row


def seconds(*arguments):
    return best_time(partial(subprocess.run, [sys.executable, *arguments], capture_output=True, check=True))


floor = seconds("-c", "import sklearn.svm, numba")
header("Command", "Seconds", "Ratio to `import sklearn.svm, numba`")
for command in "demo", "--help":
    taken = seconds("-m", "widekern", command)
    row(f"`widekern {command}`", taken, taken / floor)
