"""CatBoost, LightGBM or xRFM with its default settings, on one table. It prints JSON for `tables.py`."""

import contextlib
import sys

import numpy as np
import pandas as pd

from table_splits import measure

XRFM_MOST_CATEGORIES = 200


def text_columns(X):
    return [name for name in X if not pd.api.types.is_numeric_dtype(X[name])]


def catboost(split, threads):
    import catboost

    def run():
        text = text_columns(split.X)
        X, X_test = (own.fillna(dict.fromkeys(text, "")) for own in (split.X, split.X_test))
        kind = catboost.CatBoostClassifier if split.classify else catboost.CatBoostRegressor
        model = kind(cat_features=text, thread_count=threads, verbose=False, allow_writing_files=False).fit(X, split.y)
        return model.predict_proba(X_test) if split.classify else model.predict(X_test)

    return run


def lightgbm(split, threads):
    import lightgbm

    def run():
        both = pd.concat([split.X, split.X_test]).astype(dict.fromkeys(text_columns(split.X), "category"))
        both.columns = [f"x{k}" for k in range(both.shape[1])]  # it refuses some punctuation in names
        X, X_test = both[: len(split.y)], both[len(split.y) :]
        kind = lightgbm.LGBMClassifier if split.classify else lightgbm.LGBMRegressor
        model = kind(n_jobs=threads, verbose=-1).fit(X, split.y)
        return model.predict_proba(X_test) if split.classify else model.predict(X_test)

    return run


def xrfm(split, threads):
    """As its README advises: standardised numbers, one-hot categories, and a fifth of the rows for validation."""
    import torch
    from sklearn import compose, impute, model_selection, pipeline, preprocessing
    from xrfm import xRFM

    torch.set_num_threads(threads)

    def run():
        numbers = pipeline.make_pipeline(impute.SimpleImputer(strategy="median"), preprocessing.StandardScaler())
        text = preprocessing.OneHotEncoder(
            handle_unknown="ignore", sparse_output=False, max_categories=XRFM_MOST_CATEGORIES
        )
        encoder = compose.make_column_transformer((text, text_columns(split.X)), remainder=numbers).fit(split.X)
        X, X_test = (encoder.transform(own).astype(np.float32) for own in (split.X, split.X_test))
        if split.classify:
            y = np.unique(split.y, return_inverse=True)[1]
        else:
            y = ((split.y - split.y.mean()) / split.y.std()).astype(np.float32)
        X, X_check, y, y_check = model_selection.train_test_split(X, y, test_size=0.2, random_state=0)
        model = xRFM(random_state=0, verbose=False)
        with contextlib.redirect_stdout(sys.stderr):
            model.fit(X, y, X_check, y_check)
            if split.classify:
                return model.predict_proba(X_test)
            return split.y.mean() + split.y.std() * model.predict(X_test).ravel()

    return run


measure({"catboost": catboost, "lightgbm": lightgbm, "xrfm": xrfm}[sys.argv[1]], *sys.argv[2:])
