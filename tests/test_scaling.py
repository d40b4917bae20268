"""The transformers that bring inputs to the size that kernels expect."""

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import widekern as wk


@parametrize_with_checks([wk.InputScaler(), wk.ZCA()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", ["standard", "unit", "global"])
def test_scaled_inputs_have_the_requested_length(method, rng):
    X = np.column_stack([rng.uniform(5, 9, (50, 3)) * [1, 1e3, 1e-3], np.full(50, 0.1)])
    scaled = wk.InputScaler(method, norm=2.0).fit_transform(X)
    assert np.mean(np.sum(scaled**2, axis=1)) == pytest.approx(4)


@pytest.mark.parametrize("kind", [wk.InputScaler, wk.ZCA])
def test_frames_come_out_when_asked_for_and_after_loading(kind, rng, tmp_path):
    frame = pd.DataFrame(rng.normal(size=(9, 2)), columns=["mass", "speed"], index=range(10, 19))
    expected = pd.DataFrame(kind().fit_transform(frame), columns=frame.columns, index=frame.index)
    transformer = kind().set_output(transform="pandas")
    pd.testing.assert_frame_equal(transformer.fit_transform(frame), expected)
    wk.save(transformer, tmp_path / "transformer.wk")
    pd.testing.assert_frame_equal(wk.load(tmp_path / "transformer.wk").transform(frame), expected)


def test_a_fitted_scaler_ignores_later_settings(tmp_path):
    scaler = wk.InputScaler("standard", 2.0).fit([[0.0], [2.0]]).set_params(method="unit", norm=9.0)
    wk.save(scaler, tmp_path / "scaler.wk")
    for changed in scaler, wk.load(tmp_path / "scaler.wk"):
        assert changed.transform([[4.0]]).tolist() == [[6.0]]
