"""`TableModel` on one table, in a process of its own like each of its peers. It prints JSON for `tables.py`."""

import sys
import warnings

from table_splits import measure
from widekern import TableModel


def widekern(split, threads):
    def run():
        model = TableModel("target", "classification" if split.classify else "regression", effort=sys.argv[1])
        model.fit(split.X.assign(target=split.y))
        if split.classify:
            return model.predict_proba(split.X_test)
        return model.predict(split.X_test), lambda: model.predict_interval(split.X_test)

    return run


warnings.simplefilter("ignore")
measure(widekern, *sys.argv[2:])
