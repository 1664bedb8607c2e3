import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

from dimred_dask import PCA, InputError, open_dataset, open_result, run
from dimred_dask.engine.runtime import using
from tests.sources.helpers import normal, ocean, read, saved, values_of, wet

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
FORMATS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF4", "NETCDF4_CLASSIC", 2, 3]


def write(field, path, kind="NETCDF4", **encoding):
    if kind in (2, 3):
        field.to_zarr(path, zarr_format=kind, encoding={"sst": encoding})
    else:
        field.to_netcdf(path, format=kind, encoding={"sst": encoding}, unlimited_dims=["time"])
    return path


@pytest.mark.parametrize("kind", FORMATS)
def test_each_file_is_unpacked_by_its_own_attributes(tmp_path, kind):
    expected = []
    for year, scale, offset in ((1980, 0.01, 280.0), (1981, 0.002, 275.0)):
        packing = {"dtype": "i2", "scale_factor": scale, "add_offset": offset, "_FillValue": -32767}
        path = write(ocean(12, f"{year}-01", year), tmp_path / f"{year}.nc", kind, **packing)
        with xr.open_dataset(path, engine="zarr" if kind in (2, 3) else None) as theirs:
            expected.append(wet(theirs))
    with using(passes=[]) as runtime:
        data = open_dataset(tmp_path)
    assert data.shape == (24, 17) and not runtime.passes
    np.testing.assert_allclose(values_of(data), np.concatenate(expected), rtol=1e-14)
    np.testing.assert_array_equal(data.ids[:], ocean()["time"])


@pytest.mark.parametrize("kind", ["NETCDF4", 2, 3])
def test_float_fill_values_are_the_mask(tmp_path, kind):
    path = write(ocean(), tmp_path / "x.nc", kind, dtype="f4", _FillValue=1e20)
    np.testing.assert_array_equal(read(path), wet(ocean()).astype("f4"))


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA", "NETCDF4"])
def test_cells_never_written_are_missing_and_a_cut_file_is_named(tmp_path, kind):
    with netCDF4.Dataset(path := tmp_path / "x.nc", "w", format=kind) as file:
        file.title = "three maps"
        for dim, length in {"time": 3, "y": 2, "x": 2}.items():
            file.createDimension(dim, length)
        file.createVariable("v", "f4", ("time", "y", "x"))[:, 0] = [[1, 2], [3, 4], [5, 7]]
        file["v"].valid = [1.5, 2, 3]
    np.testing.assert_array_equal(read(path), [[1, 2], [3, 4], [5, 7]])
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"x\.nc is cut short"):
        open_dataset(path)


def test_a_gap_outside_the_mask_is_a_missing_value(tmp_path):
    for step in (0, 7):
        field = ocean()
        field["sst"][step, 3, 4] = np.nan
        path = write(field, tmp_path / f"{step}.nc")
        with pytest.raises(InputError, match=rf"row {step}, column 'lat=-90.0, lon=288.0'.*NaN"):
            read(path)
        dropped, filled = read(path, missing="drop"), read(path, missing="mean")
        assert dropped.shape == (24, 17)
        assert np.flatnonzero(np.isnan(dropped[:, 0])).tolist() == [step]
        assert filled[step, -1] == pytest.approx(float(field["sst"][:, 3, 4].mean()))


def test_the_mask_is_proved_when_columns_are_read_too(tmp_path):
    field = ocean()
    field["sst"][5, 0, 0] = 1
    matrix = open_dataset(write(field, tmp_path / "x.nc")).matrix
    np.testing.assert_array_equal(matrix.read(slice(0, 5), slice(1, 9)), wet(ocean())[:5, 1:9])
    with pytest.raises(InputError, match="not in every sample"):
        matrix.read(slice(0, 24), slice(0, 2))


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_ranges_include_the_whole_of_their_last_year_or_month(tmp_path, calendar):
    times = xr.date_range("1980", periods=48, freq="ME", calendar=calendar)
    field = ocean(48).assign_coords(time=times)
    for part in (0, 1, 2):
        write(field.isel(time=slice(16 * part, 16 * part + 16)), tmp_path / f"{part}.nc")
    for low, high in ((1981, 1982), ("1981-06", "1981-09"), (None, "1980-03-30")):
        data = open_dataset(tmp_path, range={"time": [low, high]})
        expected = field.sel(time=slice(low and str(low), str(high)))
        np.testing.assert_array_equal(values_of(data), wet(expected))
        assert str(data.ids[0:1][0])[:10] == str(expected["time"].values[0])[:10]
        assert data.provenance.files[-1].stop == data.shape[0]
    with pytest.raises(InputError, match=r"No row .* lies in input\.range"):
        open_dataset(tmp_path, range={"time": [2001, 2002]})


def timed(path, numbers, units):
    time = xr.Variable("time", numbers, {"units": units})
    xr.Dataset({"v": (("time", "x"), normal(len(numbers), 3))}, {"time": time}).to_netcdf(path)
    return path


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("numbers", "units", "expected", "unit"),
    [
        (
            [0, 100],
            "nanoseconds since 2001-02-03",
            ["2001-02-03", "2001-02-03T00:00:00.0000001"],
            "ns",
        ),
        (
            [0, 1e-7],
            "seconds since 2001-02-03",
            ["2001-02-03", "2001-02-03T00:00:00.0000001"],
            "ns",
        ),
        (
            [0, 1000],
            "nanoseconds since 2001-02-03",
            ["2001-02-03", "2001-02-03T00:00:00.000001"],
            "us",
        ),
        ([36524 + 1 / 24, np.nan], "days since 1900-1-1", ["2000-01-01T01", "NaT"], "us"),
        (
            [17522904, 17522905],
            "hours since 1-1-1 00:00:0.0",
            ["2000-01-01", "2000-01-01T01"],
            "us",
        ),
        ([0, 365], "days since 2300-01-01", ["2300-01-01", "2301-01-01"], "us"),
        ([0.5, 13.5], "months since 1960-01-01", ["1960-01", "1961-02"], "us"),
    ],
)
def test_times_are_in_microseconds_unless_they_need_more(tmp_path, numbers, units, expected, unit):
    ids = open_dataset(timed(tmp_path / "x.nc", numbers, units)).ids[:]
    np.testing.assert_array_equal(ids, np.array(expected, f"M8[{unit}]"), strict=True)


def test_a_result_with_microseconds_takes_finer_times(tmp_path):
    (tmp_path / "in").mkdir()
    job = {
        "input": {"path": str(tmp_path / "in")},
        "steps": [{"method": "pca", "n_components": 1}],
        "output": {"path": str(tmp_path / "out.zarr"), "if_exists": "append"},
    }
    for name, numbers in (("a.nc", [0, 1000, 2000]), ("b.nc", [3100, 4100])):
        timed(tmp_path / "in" / name, numbers, "nanoseconds since 1970-01-01")
        outcome = run(job)
    np.testing.assert_array_equal(open_result(outcome)["ids"], np.arange(5).astype("M8[us]"))
    assert "cut to microseconds" in outcome.record["notices"][-1]


def test_a_range_over_the_grid_and_area_weights(tmp_path):
    path = write(ocean(), tmp_path / "x.nc")
    data = open_dataset(path, range={"lat": [-90, 30]}, feature_weights="coslat")
    np.testing.assert_array_equal(values_of(data), wet(ocean().isel(lat=slice(1, None))))
    cosines = np.cos(np.deg2rad([25.1, -25.1, -90]))
    np.testing.assert_allclose(data.feature_weights, np.repeat(cosines**0.5, 5), atol=1e-7)
    areas = xr.Dataset({"area": ("lat", [4.0, 3, 2, 1])}, {"lat": ocean()["lat"].values[::-1]})
    areas.to_netcdf(tmp_path / "area.nc")
    data = open_dataset(path, feature_weights={"path": tmp_path / "area.nc"})
    assert data.feature_weights.tolist() == [1] * 2 + [2] * 5 + [3] * 5 + [4] * 5
    with pytest.raises(InputError, match="needs a latitude"):
        open_dataset(saved(tmp_path / "x.npy", normal(3, 2, 2)), feature_weights="coslat")


def test_new_grids_are_matched_by_coordinate(tmp_path):
    field = ocean()
    model = PCA(3).fit(open_dataset(write(field, tmp_path / "x.nc"), feature_weights="coslat"))
    expected = model.transform(wet(field))
    turned = field.isel(lat=slice(None, None, -1)).transpose("time", "lon", "lat")
    turned = turned.assign_coords(lon=(turned["lon"] + 180) % 360 - 180).sortby("lon")
    turned = turned.assign_coords(lat=turned["lat"].astype("f4"))
    path = write(turned, tmp_path / "turned.nc")
    for data in (open_dataset(path), open_dataset(path, preparation=model.preparation_)):
        np.testing.assert_allclose(model.transform(data), expected, atol=1e-10)
    both = read([tmp_path / "x.nc", path], allow="repeated_samples")
    np.testing.assert_array_equal(both[24:], wet(field))
    shifted = write(field.assign_coords(lat=field["lat"] + 0.5), tmp_path / "shifted.nc")
    with pytest.raises(InputError, match=r"shifted\.nc lacks the cell lat=75\.1"):
        open_dataset(shifted, preparation=model.preparation_)


def test_candidates_leave_out_bounds_and_are_listed(tmp_path):
    field = ocean().assign(lat_bnds=(("lat", "two"), normal(4, 2)))
    field["lat"].attrs["bounds"] = "lat_bnds"
    assert open_dataset(write(field, tmp_path / "one.nc")).shape == (24, 17)
    path = write(field.assign(ice=field["sst"]), tmp_path / "two.nc")
    with pytest.raises(InputError, match=r"ice \(24, 4, 5\), sst \(24, 4, 5\)\. Name one"):
        open_dataset(path)
    with pytest.raises(InputError, match="'time', 'lat', 'lon'"):
        open_dataset(path, variable="sst", sample_dims="month")


@pytest.mark.parametrize(
    "storage",
    [
        {},
        {"chunks": (4, 3, 5)},
        {"chunks": (4, 3, 2), "compression": "gzip", "shuffle": True, "fletcher32": True},
        {"chunks": (4, 3, 2), "compression": "gzip"},
        {"chunks": (4, 3, 2), "shuffle": True},
        {"chunks": (4, 3, 2), "compression": "lzf"},
    ],
    ids=str,
)
@pytest.mark.parametrize("user_block", [0, 512])
def test_hdf5_cubes_with_a_label_image(tmp_path, storage, user_block):
    cube, labels = (normal(9, 7, 5) * 99).astype(">i2"), np.arange(63).reshape(9, 7) % 4
    cube[8:] = 3
    with h5py.File(path := tmp_path / "scene.h5", "w", userblock_size=user_block) as file:
        file.create_dataset("scene/cube", cube.shape, ">i2", fillvalue=3, **storage)[:8] = cube[:8]
        file["scene/truth"] = labels
    data = open_dataset(path, sample_dims=[0, 1], labels="truth", allow="absent_chunks")
    np.testing.assert_array_equal(values_of(data), cube.reshape(63, 5))
    np.testing.assert_array_equal(data.labels[5:40], labels.ravel()[5:40])
