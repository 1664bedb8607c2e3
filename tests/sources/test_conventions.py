"""What the CF conventions say a NetCDF file means, with netCDF4 and xarray as the oracles."""

import warnings

import netCDF4
import numpy as np
import pytest
import xarray as xr

from dimred_dask import InputError, open_dataset
from tests.sources.helpers import normal, ocean, read, wet

KINDS = ["NETCDF3_CLASSIC", "NETCDF4"]
STORED = [[1, 50, 100], [-100, 3, 120], [20, 30, 40]]


def records(path, kind, dtype, attributes, stored=STORED):
    """Four times, of which the last has no values."""
    with netCDF4.Dataset(path, "w", format=kind) as file:
        file.createDimension("time", None)
        file.createDimension("x", 3)
        file.createVariable("time", "i4", "time").units = "days since 2001-01-01"
        file.createVariable("v", dtype, ("time", "x"))[:3] = stored
        file["v"].setncatts(attributes)
        file["time"][:] = range(4)
    return path


def cells(path, **options):
    return open_dataset(path, missing="drop", **options).matrix.read(slice(None))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        ("f4", {"valid_range": np.float32([1, 100])}),
        ("f8", {"valid_min": 3.0}),
        ("f4", {"valid_max": 50.1}),  # not a float32, and so ignored
        ("i4", {}),
        ("i2", {"scale_factor": 0.5}),
        ("i2", {"scale_factor": -0.5, "add_offset": 9.0, "valid_max": np.int16(100)}),
        ("i2", {"scale_factor": 0.001, "valid_range": [0.0, 100.0]}),
        ("i2", {"missing_value": np.int16(3), "valid_min": np.int16(0), "valid_max": "none"}),
        ("i2", {"_Unsigned": "true", "valid_range": np.int16([2, -32768])}),
    ],
    ids=str,
)
def test_gaps_are_those_that_netcdf4_masks(tmp_path, kind, dtype, attributes):
    path = records(tmp_path / "x.nc", kind, dtype, attributes)
    with netCDF4.Dataset(path) as file, warnings.catch_warnings(action="ignore"):
        expected = file["v"][:].astype(float).filled(np.nan)
    np.testing.assert_array_equal(cells(path), expected)


@pytest.mark.parametrize("bounds", [{"valid_range": [20.0, 350.0]}, {"valid_max": 350.0}])
def test_a_range_of_floats_on_packed_integers_needs_its_units(tmp_path, bounds):
    packing = {"scale_factor": 0.5, "add_offset": 300.0, **bounds}
    path = records(tmp_path / "a.nc", "NETCDF4", "i2", packing)
    with pytest.raises(InputError, match=r"stored value (1|120) .*input\.valid_range"):
        cells(path)
    with netCDF4.Dataset(path) as file:
        masked = file["v"][:].filled(np.nan)
    np.testing.assert_array_equal(cells(path, valid_range="packed"), masked)
    unpacked = [[300.5, 325, 350], [250, 301.5, np.nan]]
    np.testing.assert_array_equal(cells(path, valid_range="unpacked")[:2], unpacked)
    agreed = records(
        tmp_path / "b.nc", "NETCDF4", "i2", packing, [[20, 100, 351], [30] * 3, [30] * 3]
    )
    np.testing.assert_array_equal(cells(agreed)[0], [310, 350, np.nan])


def test_bytes_keep_their_values_and_lack_only_the_records_at_the_end(tmp_path):
    found = cells(records(tmp_path / "b.nc", "NETCDF4", "u1", {}, [[255] * 3] * 3))
    np.testing.assert_array_equal(found, [[255] * 3] * 3 + [[np.nan] * 3])


@pytest.mark.parametrize("dims", [("y", "x"), ("nj", "ni")])
def test_weights_in_another_file_are_matched_on_a_curvilinear_grid(tmp_path, dims):
    lat, lon, area = normal(3, 4) * 20, normal(3, 4, seed=1) * 50, np.arange(12.0).reshape(3, 4)
    field = {"v": (("time", "y", "x"), normal(2, 3, 4))}
    places = {"lat": (("y", "x"), lat), "lon": (("y", "x"), lon)}
    xr.Dataset(field, places).to_netcdf(tmp_path / "x.nc")
    other = xr.Dataset({"area": (dims, area)}, {"lat": (dims, lat), "lon": (dims, lon)})
    other.isel({dims[0]: slice(None, None, -1)}).to_netcdf(path := tmp_path / "area.nc")
    data = open_dataset(tmp_path / "x.nc", feature_weights={"path": path})
    np.testing.assert_array_equal(data.feature_weights, area.ravel())
    other.assign_coords(lat=other.lat + 1).to_netcdf(path)
    with pytest.raises(InputError, match="not on the grid"):
        open_dataset(tmp_path / "x.nc", feature_weights={"path": path})


def test_weights_in_another_file_are_matched_by_name(tmp_path):
    field = xr.Dataset({"v": (("time", "site"), normal(2, 3))}, {"site": ["a", "b", "c"]})
    field.to_netcdf(tmp_path / "x.nc")
    xr.Dataset({"w": ("site", [3, 1, 2])}, {"site": ["c", "a", "b"]}).to_netcdf(tmp_path / "w.nc")
    data = open_dataset(tmp_path / "x.nc", feature_weights={"path": tmp_path / "w.nc"})
    assert data.feature_weights.tolist() == [1, 2, 3]


def grid(path, **coordinates):
    field = xr.Dataset({"v": (("time", "lat", "lon"), normal(2, 3, 4))}, coordinates)
    field.to_netcdf(path)
    return path


def test_numbers_in_attributes_may_be_text(tmp_path):
    given = {"scale_factor": "0.5", "missing_value": "none"}
    found = cells(records(tmp_path / "x.nc", "NETCDF4", "i2", given))
    np.testing.assert_array_equal(found[:3], np.multiply(STORED, 0.5))


def test_latitudes_are_not_the_rows_by_default(tmp_path):
    ocean().transpose("lat", "lon", "time").to_netcdf(path := tmp_path / "x.nc")
    with pytest.raises(InputError, match=r"input\.sample_dims, to \[time\]"):
        open_dataset(path)
    np.testing.assert_array_equal(read(path, sample_dims="time"), wet(ocean()))


@pytest.mark.parametrize("attributes", [{}, {"units": "degree_N"}])
def test_coslat_takes_the_latitude_and_not_an_index(tmp_path, attributes):
    degrees = np.linspace(-80, 85, 12).reshape(3, 4)
    path = grid(tmp_path / "x.nc", lat=[0, 1, 2], latitude=(("lat", "lon"), degrees, attributes))
    weights = open_dataset(path, feature_weights="coslat").feature_weights
    np.testing.assert_allclose(weights**2, np.cos(np.deg2rad(degrees.ravel())))


@pytest.mark.parametrize(
    ("values", "attributes", "cause"),
    [
        ([0.0, 20, 40], {"units": "m"}, "it is in m"),
        ([0.0, 0.5, 1], {"units": "radian", "standard_name": "latitude"}, "it is in radian"),
        ([0.0, 2e5, 4e5], {}, "reaches 400000"),
        ([-1.0, 0.2, 1.5], {}, "may be in radians"),
        ([0, 1, 2], {}, "may only count"),
        ([0.0, 9, 20], {"units": "degrees", "standard_name": "grid_latitude"}, "is not one"),
    ],
)
def test_coslat_refuses_what_is_no_latitude(tmp_path, values, attributes, cause):
    path = grid(tmp_path / "x.nc", lat=("lat", values, attributes))
    with pytest.raises(InputError, match=f"{cause}.*degrees_north"):
        open_dataset(path, feature_weights="coslat")


@pytest.mark.parametrize("lon", [[0, 40.1, 180, 280.1], [0, 40.1, -180, -79.9]])
def test_a_range_of_longitudes_runs_eastwards(tmp_path, lon):
    stale = {"valid_range": np.float32([0, 360])}
    path = grid(tmp_path / "x.nc", lon=("lon", np.float32(lon), stale))
    for bounds, kept in (
        ([-79.9, 40.1], [0, 1, 3]),
        ([280.1, 40.1], [0, 1, 3]),
        ([170, -170], [2]),
        ([-180, 180], [0, 1, 2, 3]),
    ):
        expected = normal(2, 3, 4)[..., kept].reshape(2, -1)
        np.testing.assert_array_equal(read(path, range={"lon": bounds}), expected)


@pytest.mark.parametrize("units", ["weeks since 2001-01-01", "days since 0000-01-01"])
def test_times_that_cannot_be_decoded_stay_numbers(tmp_path, units):
    for name, times in (("a.nc", [7, 9]), ("b.nc", [1, 3])):
        grid(tmp_path / name, time=("time", times, {"units": units}))
    assert open_dataset(tmp_path, range={"time": [2, 9]}).ids[:].tolist() == [3, 7, 9]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["site", "code"])
def test_arrays_of_characters_are_ids(tmp_path, kind, name):
    sites = ["Zürich", "", "Pau"]
    field = xr.Dataset({"v": (("site", "x"), normal(3, 2)), name: ("site", sites)})
    field.to_netcdf(tmp_path / "x.nc", format=kind, encoding={name: {"dtype": "S1"}})
    assert (
        open_dataset(tmp_path / "x.nc", ids=None if name == "site" else name).ids[:].tolist()
        == sites
    )
