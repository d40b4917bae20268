"""Places on the globe, and the pictures of maps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import widekern as wk
from widekern import plots
from widekern.kernels import Columns, LonLat, Matern, SpaceTime
from widekern.kernels.globe import globe_columns
from widekern.kernels.radial_terms import RadialTerms
from widekern.models.gp.inference import selection


def pacific(n, seed=0):
    """Places on both sides of the date line, and noisy values of a function that is smooth across it."""
    rng = np.random.default_rng(seed)
    east, latitude = rng.uniform(150, 210, n), rng.uniform(40, 70, n)
    values = np.sin(east / 8) + np.cos(latitude / 5)
    return np.column_stack([(east + 180) % 360 - 180, latitude]), values + rng.normal(0, 0.05, n)


def test_distances_are_the_chords_of_the_haversine_formula():
    places = np.random.default_rng(0).uniform([-180, -90], [360, 90], (20, 2))
    lon, lat = np.radians(places).T
    haversine = np.sin((lat - lat[:, None]) / 2) ** 2
    haversine += np.outer(np.cos(lat), np.cos(lat)) * np.sin((lon - lon[:, None]) / 2) ** 2
    assert_allclose(LonLat(Matern(5000.0, nu=0.5))(places), np.exp(-2 * 6371.0088 * np.sqrt(haversine) / 5000))


def test_the_default_on_the_globe_does_not_depend_on_the_meridian_or_the_columns(tmp_path):
    (X, y), (new, truth) = pacific(80), pacific(30, 1)
    gp = wk.GPRegressor(lonlat=True).fit(X, y)
    turned = wk.GPRegressor(lonlat=(1, 0)).fit(np.add(X, [123, 0])[:, ::-1], y)
    assert_allclose(turned.predict(np.add(new, [123, 0])[:, ::-1]), gp.predict(new), atol=2e-3)
    assert np.std(gp.predict(new) - truth) < 0.15
    length = gp.summary(errors=False).parameters["length_scale"]
    assert length.unit == "km"
    assert 300 < length.value < 10_000
    wk.save(turned, tmp_path / "map.wk")
    assert_allclose(wk.load(tmp_path / "map.wk").predict(X[:, ::-1] % 90), turned.predict(X[:, ::-1] % 90))
    step = [1e-4, 0]
    assert_allclose(gp.predict_gradient(new)[:, 0], (gp.predict(new + step) - gp.predict(new - step)) / 2e-4, atol=1e-6)


def test_further_inputs_get_their_own_scales():
    X, y = pacific(80)
    hours = np.random.default_rng(2).uniform(0, 24, 80)
    gp = wk.GPRegressor(lonlat=(1, 2)).fit(np.column_stack([hours, X]), y + hours / 12)
    assert globe_columns(gp.kernel_, 3) == [1, 2]
    assert np.diff(gp.predict([[6, 180, 55], [18, 180, 55]])) == pytest.approx(1, abs=0.2)
    units = {name: own.unit for name, own in gp.summary(errors=False).parameters.items()}
    assert (units["length_scale"], units["time_scale"]) == ("km", "x0")
    row, steps = np.array([[6.0, 180, 55]]), 1e-3 * np.eye(3)
    assert_allclose(gp.predict_gradient(row)[0], (gp.predict(row + steps) - gp.predict(row - steps)) / 2e-3, atol=1e-5)


def test_a_data_frames_places_may_be_named():
    X, y = pacific(40)
    frame = pytest.importorskip("pandas").DataFrame({"lat": X[:, 1], "lon": X[:, 0]})
    assert globe_columns(wk.GPRegressor(lonlat=("lon", "lat"), optimize=False).fit(frame, y).kernel_, 2) == [1, 0]


@pytest.mark.slow
def test_a_comparison_warns_when_the_approximation_decides_it():
    X, y = pacific(300)
    settings = {"kernel": 1.0 * LonLat(Matern(3000.0)), "noise_variance": 0.01, "fixed": ["kernel", "noise_variance"]}
    exact, rough, close = (
        wk.GPRegressor(**settings, solver=solver, n_neighbours=count).fit(X, y)
        for solver, count in [("cholesky", "auto"), ("vecchia", 8), ("vecchia", 280)]
    )
    assert rough.summary().checks["log_likelihood_error"] == rough.report_.log_likelihood_error
    wk.compare({"exact": exact, "close": close})
    with pytest.warns(RuntimeWarning, match="ranking and the probabilities cannot be trusted"):
        wk.compare({"exact": exact, "rough": rough})


def stations(count, days):
    """Daily readings of a wave that passes some stations, in the columns day, longitude and latitude."""
    X = np.column_stack([np.tile(np.arange(days), count), np.repeat(pacific(count)[0], days, axis=0)])
    return X, np.sin(X[:, 1] % 360 / 15 + X[:, 0] / 5) + np.random.default_rng(3).normal(0, 0.2, len(X))


@pytest.mark.slow
def test_vecchias_compiled_loop_takes_places_and_times():
    X, y = stations(8, 9)
    kernel = 0.5 * Columns(LonLat(SpaceTime(900.0, 4.0, 1.5)), [1, 2, 0])
    assert RadialTerms.of(kernel, 3) is not None
    compiled, exact = (
        wk.GPRegressor(kernel, 0.04, optimize=False, solver=solver, n_neighbours=len(X)).fit(X, y)
        for solver in ("vecchia", "cholesky")
    )
    assert_allclose(compiled.predict(X + 0.5, True), exact.predict(X + 0.5, True), atol=1e-7)
    (value, slopes), (expected, gradient) = (gp.log_marginal_likelihood(eval_gradient=True) for gp in (compiled, exact))
    assert_allclose([value, *map(slopes.get, gradient)], [expected, *gradient.values()], rtol=1e-6)


@pytest.mark.slow
def test_the_default_fits_many_days_at_many_stations_by_the_compiled_loop():
    X, y = stations(40, 150)
    gp = wk.GPRegressor(lonlat=(1, 2)).fit(X[:5600], y[:5600])
    assert gp.report_.solver == "vecchia"
    assert RadialTerms.of(gp.kernel_, 3) is not None
    low, high = gp.predict_interval(X[5600:])
    assert 0.92 < np.mean((low < y[5600:]) & (y[5600:] < high)) < 0.99


@pytest.mark.slow
def test_vecchias_compiled_loop_takes_places():
    (X, y), (new, _) = pacific(600), pacific(40, 1)
    kernel = 0.5 * Columns(LonLat(Matern(900.0, nu=1.5)), [1, 0]) + 0.1 * Columns(LonLat(Matern(200.0, 0.5)), [1, 0])
    # The second kernel has the same values, but a product of two profiles is not compiled.
    compiled, plain = (
        wk.GPRegressor(own, 0.01, optimize=False, solver="vecchia").fit(X[:, ::-1], y)
        for own in (kernel, kernel * Matern(1e12))
    )
    exact = wk.GPRegressor(kernel, 0.01, optimize=False).fit(X[:, ::-1], y)
    value, gradient = exact.log_marginal_likelihood(eval_gradient=True)
    for gp in compiled, plain:
        assert gp.log_marginal_likelihood_ == pytest.approx(value, abs=1.5)
        assert_allclose(gp.predict(new[:, ::-1], True), exact.predict(new[:, ::-1], True), atol=0.02)
    slopes = compiled.log_marginal_likelihood(eval_gradient=True)[1]
    assert_allclose([slopes[name] for name in gradient], list(gradient.values()), rtol=0.05)


@pytest.mark.slow
def test_a_large_map_is_fitted_in_linear_time_and_joins_at_the_date_line(monkeypatch):
    monkeypatch.setattr(selection, "_MAP_ROWS", 500)
    X, y = pacific(800)
    gp = wk.GPRegressor(lonlat=True).fit(X, y + X[:, 1])
    assert gp.report_.solver == "vecchia"
    assert list(gp.mean_parameters_) == ["constant", "x1"]
    assert_allclose(*gp.predict([[-180, 50], [180, 50]]))


@pytest.mark.parametrize(
    ("settings", "X", "message"),
    [
        ({"lonlat": True}, pacific(9)[0][:, ::-1], "longitude comes first"),
        ({"lonlat": True}, pacific(9)[0][:, :1], "positions of a longitude and a latitude"),
        ({"lonlat": (1, 1)}, pacific(9)[0], "positions of a longitude and a latitude"),
        ({"lonlat": ("lon", "lat")}, pacific(9)[0], "positions of a longitude and a latitude"),
        ({"lonlat": True, "kernel": Matern()}, pacific(9)[0], "inside kernels.LonLat"),
        ({"kernel": LonLat(Matern())}, np.eye(9, 3), "with Columns"),
        ({"kernel": LonLat(SpaceTime())}, pacific(9)[0], "and then 1 for time_scale"),
        ({"kernel": SpaceTime()}, np.eye(9, 1), "leaves no place"),
    ],
)
def test_what_are_not_places_is_refused(settings, X, message):
    with pytest.raises(wk.InputError, match=message):
        wk.GPRegressor(**settings).fit(X, np.arange(9.0))


def test_a_map_shows_the_mean_and_the_spread_in_one_piece_across_the_date_line():
    X, y = pacific(60)
    gp = wk.GPRegressor(1.0 * Columns(LonLat(Matern(900.0)), [1, 0]), 0.01, optimize=False).fit(X[:, ::-1], y)
    left, right, *_ = plots.surface(gp, resolution=10).axes
    west, east, south, north = left.images[0].get_extent()
    assert 55 < east - west < 60
    assert (left.get_xlabel(), left.get_ylabel()) == ("longitude", "latitude")
    assert left.get_aspect() == pytest.approx(1 / np.cos(np.radians((south + north) / 2)))
    pixel = [[south + 0.25 * (north - south), west + 0.75 * (east - west)]]
    assert_allclose([[ax.images[0].get_array()[2, 7]] for ax in (left, right)], gp.predict(pixel, return_std=True))


def test_a_map_is_a_slice_of_more_inputs_and_needs_two():
    X = np.random.default_rng(0).uniform(size=(30, 3))
    gp = wk.GPRegressor(Matern(), 1e-4, optimize=False).fit(X, X[:, 2] + 2 * X[:, 1])
    mean = plots.surface(gp, columns=(2, 0), at=[0, 0.75, 0], resolution=3).axes[0].images[0].get_array()
    assert_allclose(mean, [[1.67, 2, 2.33]] * 3, atol=0.1)
    with pytest.raises(wk.InputError, match="two different inputs"):
        plots.surface(gp, columns=(2, -1))
    with pytest.raises(wk.InputError, match="needs two inputs"):
        plots.surface(gp.fit(X[:, :1], X[:, 0]))


def sea_table(n=60):
    X, y = pacific(n)
    return {"lat": X[:, 1], "lon": X[:, 0], "warmth": y}


def write(table, path="sea.csv"):
    np.savetxt(path, np.column_stack(list(table.values())), delimiter=",", header=",".join(table), comments="")


@pytest.mark.parametrize("kernel", [[], ["--kernel", "matern:nu=2.5"]], ids=["default", "named"])
def test_the_command_gives_the_librarys_model_of_the_globe(run, kernel):
    write(sea_table())
    flags = "--target", "warmth", "--lonlat", "LON,lat", "--holdout", 0, "--out", "sea.wk", "--json"
    fitted = run("fit", "sea.csv", *flags, *kernel)["hyperparameters"]
    assert fitted["matern." * bool(kernel) + "length_scale"]["unit"] == "km"
    model, new = wk.load("sea.wk"), {"lon": [180.0, -180.0], "lat": [50.0, 50.0]}
    expected = wk.GPRegressor(lonlat=True).fit(*pacific(60)).predict([[180, 50]] * 2)
    assert_allclose(model.predict(new), expected, atol=2e-3)


def test_a_tables_map_is_of_its_places_with_the_other_inputs_typical():
    table = sea_table() | {"depth": np.random.default_rng(1).uniform(0, 9, 60)}
    model = wk.TableModel("warmth", lonlat=("lon", "lat"), kernel="matern").fit(table)
    left, right, *_ = plots.table(model, table).axes
    assert (left.get_xlabel(), left.get_ylabel(), left.get_title()) == ("lon", "lat", "warmth")
    west, east, south, north = left.images[0].get_extent()
    corner = {"lon": [east - (east - west) / 400], "lat": [south + (north - south) / 400]}
    expected = model.predict(corner | {"depth": [np.median(table["depth"])]}, return_std=True)
    assert_allclose([[ax.images[0].get_array()[0, -1]] for ax in (left, right)], expected)


@pytest.mark.slow
def test_classes_and_comparisons_on_the_globe(run):
    table = sea_table(120)
    write(table)
    flags = "sea.csv", "--target", "warmth", "--lonlat", "lon,lat", "--json"
    assert run("compare", *flags)["models"][0]["kernel"] == "matern"
    write(table | {"warmth": table["warmth"] > 0})
    fitted = run("fit", *flags, "--plot", "classes.png")
    assert fitted["model"] == "GPClassifier"
    assert fitted["hyperparameters"]["matern.length_scale"]["unit"] == "km"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--lonlat", "lat,lon"], "--lonlat takes the longitude first"),
        (["--lonlat", "lon"], "--lonlat takes two columns"),
        (["--lonlat", "lon,warmth"], "which 'warmth' is not"),
        (["--lonlat", "lon,lat", "--model", "ridge"], "--lonlat needs --model gp"),
        (["--lonlat", "lon,lat", "--model", "committee"], "--lonlat does not apply"),
        (["--ignore", "lon", "--kernel", "rbf", "--plot", "map.png", "--plot-kind", "map"], "does not suit this model"),
    ],
)
def test_the_command_refuses_what_are_not_places(run, flags, message):
    write(sea_table(12))
    assert message in run("fit", "sea.csv", "--target", "warmth", *flags, status=2)


@pytest.mark.slow
def test_close_rows_across_the_date_line_are_not_pooled_on_the_far_side_of_the_globe():
    rng = np.random.default_rng(0)
    X, y = rng.uniform([170, -10], [191, 10], (3000, 2)), rng.normal(3, 0.5, 3000)
    X[:, 0] = (X[:, 0] + 180) % 360 - 180
    gp = wk.GPRegressor(LonLat(Matern(1500.0)), 0.25, optimize=False, normalize_y=False, solver="vecchia").fit(X, y)
    mean, std = gp.predict(np.column_stack([np.arange(-80, 81, 4), np.zeros(41)]), return_std=True)
    assert_allclose([mean, std - 1], 0, atol=0.01)
