"""The plots as functions of a result and an axis."""

import numpy as np
import pytest
import xarray
from matplotlib.backends.backend_agg import FigureCanvasAgg
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from dimred_dask import InputError, open_result, report
from dimred_dask.report.style import shown
from tests.report.results import LIMITS, axis, job_on, normal, pca, result_of

WINE = load_wine()


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    return job_on(tmp_path_factory.mktemp("wine"), {"path": "example:wine"}, pca(3), LIMITS)


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_the_scree_goes_on_past_the_chosen_k(wine):
    shares = PCA().fit(WINE.data).explained_variance_ratio_
    bars = report.plot_scree(wine, axis()).patches
    np.testing.assert_allclose([bar.get_height() for bar in bars], shares, rtol=1e-4)
    assert bars[0].get_facecolor() == bars[2].get_facecolor() != bars[3].get_facecolor()
    chosen = report.plot_cumulative_variance(wine, axis()).lines[-1]
    np.testing.assert_allclose(chosen.get_xydata(), [[3, shares[:3].sum()]])


def test_loadings_go_by_name(wine):
    ax = report.plot_loadings(open_result(wine), axis(), component=1)
    assert texts(ax.get_yticklabels()) == WINE.feature_names
    expected = PCA(2).fit(WINE.data).components_[1]
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], expected, atol=1e-9)


def test_loadings_of_a_discriminant(tmp_path):
    result = result_of(tmp_path, WINE.data, [{"method": "lda"}], labels=WINE.target)
    drawn = [bar.get_width() for bar in report.plot_loadings(result, axis()).patches]
    expected = LinearDiscriminantAnalysis().fit(WINE.data, WINE.target).scalings_[:, 0]
    assert abs(np.corrcoef(drawn, expected)[0, 1]) == pytest.approx(1)


def test_limits_are_drawn_where_the_model_has_them(wine):
    ax, limits = report.plot_limits(wine, axis(), "both"), open_result(wine).dimred["limits"]
    assert ax.lines[0].get_xdata()[0] == pytest.approx(limits["t2"])
    assert ax.lines[1].get_ydata()[0] == pytest.approx(limits["reconstruction_error"])


def test_one_outlier_among_many_rows_can_be_seen(tmp_path):
    x = normal(50_000, 2).astype(np.float32)
    x[31_234] = 200, 90
    result = result_of(tmp_path, x, pca(2))
    ax = report.plot_scores(result, axis())
    (canvas := FigureCanvasAgg(ax.figure)).draw()
    column, row = ax.transData.transform(open_result(result).scores[31_234].values).astype(int)
    patch = np.asarray(canvas.buffer_rgba())[::-1][row - 4 : row + 5, column - 4 : column + 5]
    assert (patch[..., :3].max(axis=2) < 160).sum() >= 12
    assert max(report.plot_scores(result, axis(), close_up=True).get_xlim()) < 20


@pytest.mark.parametrize(
    ("labels", "legend"),
    [
        (np.array(["b10", "b2", "_a", ""]), ["_a", "b2", "b10", "no label"]),
        (np.array([2.0, 1.0, np.nan]), ["1", "2", "no label"]),
        (np.array([True, False]), ["False", "True"]),
        (np.linspace(0, 1, 7), None),
        (np.arange(50), None),
        (np.arange("2020", "2022", dtype="M8[D]").astype("M8[s]"), None),
    ],
)
def test_classes_get_a_legend_and_numbers_a_scale(tmp_path, labels, legend):
    result = result_of(tmp_path, normal(60, 2), pca(2), labels=np.resize(labels, 60))
    ax = report.plot_scores(result, axis())
    assert (ax.get_legend() and texts(ax.get_legend().get_texts())) == legend
    assert len(ax.figure.axes) == 1 + (legend is None)


def test_a_map_has_north_up_and_keeps_its_mask(tmp_path):
    lat, lon = np.array([60.0, 30, 0]), np.array([340.0, 350, 0, 10])
    values = 1e-3 * normal(20, 2, 4, 3)
    values[:, 1, 2, 0] += np.arange(20)
    values[:, :, 0, 2] = np.nan
    coordinates = {"level": [850, 500], "lat": lat, "lon": lon}
    grid = xarray.Dataset({"t": (("time", "level", "lon", "lat"), values)}, coordinates)
    grid.to_zarr(tmp_path / "grid.zarr", consolidated=False)
    result = job_on(tmp_path, {"path": str(tmp_path / "grid.zarr"), "variable": "t"}, pca(1))
    ax = report.plot_loadings(result, axis())
    cells, corners = ax.collections[0].get_array(), ax.collections[0].get_coordinates()
    centres = (corners[1:, 1:] + corners[:-1, :-1]) / 2
    assert centres[cells.filled(0) > 0.99].tolist() == [[360, 60]]
    assert centres[cells.mask].tolist() == [[340, 0]]
    assert not ax.yaxis_inverted() and ax.get_title("left").endswith("level = 500")


@pytest.mark.parametrize("shape", [(1_000_000,), (1000, 1000)])
def test_one_heavy_feature_in_a_million_is_not_lost(tmp_path, shape):
    x = np.zeros((3, 1_000_000), np.float32)
    x[:, 654_321] = 1, 2, 4
    ax = report.plot_loadings(result_of(tmp_path, x.reshape(3, *shape), pca(1)), axis())
    drawn = ax.collections[0]
    values = drawn.get_array() if len(shape) > 1 else np.array(drawn.get_segments())[:, 1, 1]
    assert values.size < 200_000 and values.max() == pytest.approx(1)


@pytest.mark.parametrize(
    ("plot", "options", "message"),
    [
        (report.plot_scores, {"components": (0, 3)}, "numbered from 0 to 2"),
        (report.plot_scores, {"components": (0, 1, 2)}, "one or two"),
        (report.plot_scores, {"colour": "red"}, "'density'"),
        (report.plot_loadings, {"component": -1}, "no component -1"),
        (report.plot_scree, {"step": 1}, "no step 1"),
        (report.plot_limits, {"statistic": "q"}, "reconstruction_error"),
        (report.plot_cross_validation, {}, "without cross_validate"),
    ],
)
def test_what_cannot_be_drawn_is_explained(wine, plot, options, message):
    with pytest.raises(InputError, match=message):
        plot(wine, axis(), **options)


def test_a_selection_or_an_estimator_is_not_a_result(wine):
    with pytest.raises(InputError, match="only a part"):
        report.plot_scores(open_result(wine).isel(sample=slice(50)), axis())
    with pytest.raises(InputError, match="save it first"):
        report.plot_scree(PCA(), axis())


def test_text_is_one_short_line():
    assert shown("a\nb\0c\u202ed") == "a b\ufffdc\ufffdd"
    assert shown("x" * 10**6 + "_17", 20) == "x" * 11 + "…xxxx_17"
    assert len(shown("温" * 100, 20)) <= 10
