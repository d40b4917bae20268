"""`TableModel` with only a target, as `widekern fit` runs it, beside scikit-learn's defaults on the same folds."""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn import ensemble, svm
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import widekern as wk
from common import header, row

TARGETS = {
    "penguins": "species",
    "sonar": "label",
    "ionosphere": "label",
    "concrete": "strength",
    "energy": "heating_load",
    "kin8nm": "y",
}
NAMES = "widekern", "Gradient boosting", "Random forest", "SVM"


def peers(classify):
    if classify:
        models = ensemble.HistGradientBoostingClassifier(), ensemble.RandomForestClassifier(random_state=0), svm.SVC()
    else:
        machine = TransformedTargetRegressor(svm.SVR(), transformer=StandardScaler())
        models = ensemble.HistGradientBoostingRegressor(), ensemble.RandomForestRegressor(random_state=0), machine
    numbers = (
        make_pipeline(SimpleImputer(strategy="median"), StandardScaler()),
        make_column_selector(dtype_include="number"),
    )
    text = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return [make_pipeline(make_column_transformer(numbers, remainder=text), model) for model in models]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help=f"holds, at any depth, {', '.join(TARGETS)} as .csv files")
folder, ranks = parser.parse_args().folder, []
warnings.simplefilter("ignore")

header("Data", "Score", *NAMES)
for data, target in TARGETS.items():
    table = pd.read_csv(next(folder.rglob(f"{data}.csv")))
    X, y = table.drop(columns=target), table[target].to_numpy()
    classify, predicted, seconds = y.dtype.kind == "O", np.empty((len(NAMES), len(y)), y.dtype), np.zeros(len(NAMES))
    for train, test in KFold(5, shuffle=True, random_state=0).split(X):
        for k, peer in enumerate([None, *peers(classify)]):
            start = time.perf_counter()
            model = wk.TableModel(target).fit(table.iloc[train]) if peer is None else peer.fit(X.iloc[train], y[train])
            predicted[k, test] = model.predict(X.iloc[test])
            seconds[k] += (time.perf_counter() - start) / 5
    scores = np.mean(predicted != y, axis=1) if classify else np.sqrt(np.mean((predicted - y) ** 2, axis=1))
    ranks.append(rankdata(scores))
    cells = (
        f"{score:{'.1%' if classify else '.3g'}} ({taken:.2f} s)" for score, taken in zip(scores, seconds, strict=True)
    )
    row(data, "error" if classify else "RMSE", *cells)
row("Mean rank", "", *map(float, np.mean(ranks, axis=0)))
