"""Files that do not belong together, or with a model, and files that only seem not to."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from dimred_dask import PCA, InputError, load, merge, open_dataset, open_result, run, save
from tests.sources.helpers import normal, ocean, parquet, read, values_of, wet


def written(path, field, **options):
    path.parent.mkdir(exist_ok=True)
    field.to_netcdf(path, **options)
    return path


def year(number, name="sst", units=None, **scalars):
    field = ocean(12, f"{number}-01", number).assign_coords(scalars)
    field["sst"].attrs = {"units": units} if units else {}
    return field.rename(sst=name)


def appending(folder, **given):
    return {
        "input": {"path": str(folder / "in"), **given},
        "steps": [{"method": "pca", "n_components": 2}],
        "output": {"path": str(folder / "out.zarr"), "if_exists": "append"},
    }


@pytest.mark.parametrize(
    ("one", "other", "named"),
    [
        ({"name": "tas"}, {"name": "pr"}, "variable 'pr', but .* has 'tas'"),
        ({"units": "K"}, {"units": "degC"}, "units 'degC', but .* has 'K'"),
        ({"level": 850}, {"level": 500.0}, "level '500', but .* has '850'"),
    ],
)
def test_another_quantity_is_refused_in_a_folder_and_by_a_model(tmp_path, one, other, named):
    first = written(tmp_path / "in/a.nc", year(1980, **one))
    second = written(tmp_path / "in/b.nc", year(1981, **other))
    save(PCA(2).fit(open_dataset(first)), tmp_path / "model")
    model = load(tmp_path / "model")
    for attempt in (
        lambda **given: open_dataset(tmp_path / "in", **given),
        lambda **given: open_dataset(second, preparation=model.preparation_, **given),
        lambda **given: model.transform(open_dataset(second, **given)),
    ):
        with pytest.raises(InputError, match=f"{named}.*mixed_units"):
            attempt()
        attempt(allow="mixed_units")
    with pytest.raises(InputError, match=f"differ in their {named.split()[0]}"):
        merge(model, PCA(2).fit(open_dataset(second)))


def test_units_are_compared_by_meaning_and_only_where_they_are_stated(tmp_path):
    def opened(*units):
        for at, text in enumerate(units):
            with h5py.File(tmp_path / f"{at}.h5", "w") as file:
                file.create_dataset("v", data=normal(2, 2)).attrs["units"] = text
        return open_dataset([tmp_path / f"{at}.h5" for at in range(len(units))])

    opened("K", "", "kelvin", "degK", "degrees Kelvin")
    opened("degC", "Celsius", "degrees_C", "°C", "degree_Celsius")
    opened("m/s", "m s-1", "m s**-1", "m.s^-1", "meters per second")
    opened("kg/m2/s", "kg m-2 s-1", "kg/(m2 s)")
    opened("1", "dimensionless", "kg/kg")
    for units in (("", "K", "degC"), ("m", "mm"), ("m/s", "m s"), ("1", "1e-3"), ("K", "0.1 K")):
        with pytest.raises(InputError, match="has the units"):
            opened(*units)


def test_a_variable_that_is_named_need_not_be_the_models(tmp_path):
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        file["train"], file["test"] = normal(9, 3), normal(4, 3)
    model = PCA(2).fit(open_dataset(path, variable="train"))
    for given in ({}, {"preparation": model.preparation_}):
        assert model.transform(open_dataset(path, variable="test", **given)).shape == (4, 2)


def test_times_that_two_files_share_are_refused(tmp_path):
    written(tmp_path / "a.nc", ocean(12))
    written(tmp_path / "b.nc", ocean(12, "1980-11"))
    with pytest.raises(InputError, match=r"a\.nc and .*b\.nc both hold the time 1980-11-01,"):
        open_dataset(tmp_path)
    assert open_dataset(tmp_path, allow="repeated_samples").shape[0] == 24
    assert open_dataset(tmp_path, range={"time": [1981, None]}).shape[0] == 10


def test_the_same_times_at_other_places_are_other_samples(tmp_path):
    for name, rows in (("a.nc", [1]), ("b.nc", [2])):
        written(tmp_path / name, ocean(3).isel(lat=rows))
    assert open_dataset(tmp_path, sample_dims=["time", "lat"]).shape == (6, 5)


@pytest.mark.parametrize("given", [{}, {"sample_dims": ["time", "lon"], "missing": "drop"}])
def test_files_go_by_their_times_and_an_append_repeats_none(tmp_path, given):
    field, rows = ocean(12), 5 if given else 1
    for name, start in (("Jan", 0), ("Apr", 3), ("Jul", 6)):
        written(tmp_path / f"in/{name}.nc", field.isel(time=slice(start, start + 3)))
    job = appending(tmp_path, **given)
    sources = [(one["name"][-6:-3], one["rows"][0]) for one in run(job).record["sources"]]
    assert sources == [("Jan", 0), ("Apr", 3 * rows), ("Jul", 6 * rows)]
    written(tmp_path / "in/Oct.nc", field.isel(time=slice(8, 10)))
    with pytest.raises(InputError, match=r"out\.zarr and .*Oct\.nc both hold the time 1980-09-01"):
        run(job)
    written(tmp_path / "in/Oct.nc", field.isel(time=[9, 10]))
    written(tmp_path / "in/Dec.nc", field.isel(time=[11]))
    np.testing.assert_array_equal(open_result(run(job))["time"], field["time"])
    as_listed = open_dataset([tmp_path / "in/Apr.nc", tmp_path / "in/Jan.nc"])
    np.testing.assert_array_equal(as_listed.ids[:], field["time"][[3, 4, 5, 0, 1, 2]])


def test_labels_in_another_file_keep_the_order_of_the_names(tmp_path):
    field = ocean(9)
    written(tmp_path / "in/a.nc", field.isel(time=[3, 4, 5]))
    job = appending(tmp_path, labels={"path": str(tmp_path / "labels.npy")})
    for times in ([0, 1], [0, 1, 2]):  # the last file grows
        written(tmp_path / "in/b.nc", field.isel(time=times))
        np.save(tmp_path / "labels.npy", [3, 4, 5, *times])
        result = open_result(run(job))
        np.testing.assert_array_equal(result["time"], field["time"][result["labels"].values])


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF4", "zarr"])
def test_a_map_with_one_time_is_one_row(tmp_path, kind):
    field = ocean(4)
    for at, name in enumerate(("Jan", "Feb", "Mar", "Apr")):
        if kind == "zarr":
            field.isel(time=at).to_zarr(tmp_path / f"in/{name}.zarr", consolidated=False)
        else:
            written(tmp_path / f"in/{name}.nc", field.isel(time=at), format=kind)
    data = open_dataset(tmp_path / "in", range={"time": ["1980-02", None]})
    np.testing.assert_array_equal(values_of(data), wet(field)[1:])
    np.testing.assert_array_equal(data.ids[:], field["time"][1:])
    if kind == "NETCDF4":
        result = open_result(run(appending(tmp_path)))
        assert result["scores"].dims == ("time", "component")
        whole = open_dataset(written(tmp_path / "whole.nc", field))
        np.testing.assert_allclose(load(tmp_path / "out.zarr").transform(whole), result["scores"])


def test_members_with_one_time_are_still_rows(tmp_path):
    members = ocean(6).rename(time="member").drop_vars("member")
    path = written(tmp_path / "x.nc", members.assign_coords(time=np.datetime64("2001", "ns")))
    assert open_dataset(path).shape == (6, 17)


def curvilinear(start):
    y, x = np.mgrid[:4, :5]
    places = {"nav_lat": (("y", "x"), 9.1 * y + x), "nav_lon": (("y", "x"), 70.3 * x + y)}
    return ocean(6, start).drop_vars(["lat", "lon"]).rename(lat="y", lon="x").assign_coords(places)


def stations(start):
    field = ocean(6, start).isel(lat=1, drop=True).drop_vars("lon").rename(lon="station")
    return field.assign_coords(station_id=("station", ["Oslo", "Zürich", "Rome", "Bern", "Pau"]))


def flipped(field):
    field = field.isel(y=slice(None, None, -1)).transpose("time", "x", "y")
    return field.assign_coords(nav_lon=((field["nav_lon"] + 180) % 360 - 180).astype("f4"))


def shuffled(field):
    return field.isel(station=[3, 0, 4, 1, 2]).reset_coords().assign_coords(station=range(5))


@pytest.mark.parametrize(
    ("make", "change", "lacking"),
    [(curvilinear, flipped, "latitude=27.*longitude=3"), (stations, shuffled, "station_id=Bern")],
)
def test_cells_are_matched_by_their_labels(tmp_path, make, change, lacking):
    first = written(tmp_path / "a.nc", make("1980-01"))
    second = written(tmp_path / "b.nc", other := change(make("1981-01")))
    expected = wet(make("1981-01"))
    np.testing.assert_array_equal(read([first, second])[6:], expected)
    save(PCA(2).fit(open_dataset(first)), tmp_path / "model")
    model = load(tmp_path / "model")
    np.testing.assert_allclose(model.transform(open_dataset(second)), model.transform(expected))
    fewer = other.isel(y=slice(1, None), station=slice(1, None), missing_dims="ignore")
    with pytest.raises(InputError, match=f"lacks the cell .*{lacking}"):
        open_dataset([first, written(tmp_path / "c.nc", fewer)])


def test_cells_at_one_place_are_matched_only_in_the_same_order(tmp_path):
    field = stations("1980-01").drop_vars("station_id")
    field = field.assign_coords(lat=("station", [5.0, 5, 7, 8, np.nan]))
    paths = [written(tmp_path / "a.nc", field[{"time": [0]}]), tmp_path / "b.nc"]
    written(paths[1], field[{"time": [1]}])
    np.testing.assert_array_equal(read(paths), wet(field)[:2])
    written(paths[1], field[{"time": [1], "station": [2, 1, 0, 3, 4]}])
    with pytest.raises(InputError, match="several have the same latitude"):
        open_dataset(paths)


def test_columns_named_by_numbers_are_matched_by_them(tmp_path):
    frame = pd.DataFrame(normal(9, 4), columns=[400, 450, 500, 550])
    other = frame[[550, 400, 500, 450]]
    xr.DataArray(frame, dims=("row", "band"), name="v").to_netcdf(tmp_path / "x.nc")
    for training in (frame, open_dataset(tmp_path / "x.nc")):
        model = PCA(2).fit(training)
        for new in (other, other.rename(columns=float), xr.DataArray(other)):
            np.testing.assert_allclose(model.transform(new), model.transform(frame.to_numpy()))
    with pytest.raises(InputError, match="lacks the column '450'"):
        PCA(2).fit(frame).transform(frame.rename(columns={450: 451}))
    plain = pd.DataFrame(frame.to_numpy())
    assert not hasattr(PCA(2).fit(plain), "feature_names_in_")
    model = PCA(2).fit(plain[[2, 0, 1]])
    np.testing.assert_allclose(model.transform(plain), model.transform(plain.values[:, [2, 0, 1]]))


def test_flags_that_choose_columns_must_agree(tmp_path):
    def cells(name, genes, flags):
        var = pd.DataFrame({"highly_variable": np.array(flags, bool)}, pd.Index([*genes]))
        anndata.AnnData(normal(3, 3), var=var).write_h5ad(tmp_path / name)

    cells("a.h5ad", "xyz", [1, 1, 0])
    cells("b.h5ad", "zyx", [0, 1, 1])
    assert open_dataset(tmp_path, columns="var/highly_variable").shape == (6, 2)
    cells("c.h5ad", "xyz", [1, 0, 1])
    with pytest.raises(InputError, match=r"a\.h5ad and .*c\.h5ad, first in the column 'y'"):
        open_dataset(tmp_path, columns="var/highly_variable")


def test_large_ids_are_exact_or_refused(tmp_path):
    def shard(name, ids, dtype):
        columns = {"id": np.array(ids, dtype), "u": normal(3), "v": normal(3, seed=1)}
        return parquet(tmp_path / "in" / f"{name}.parquet", columns)

    (tmp_path / "in").mkdir()
    small, large = [2**62 + 1, 5, 2**62 + 3], [2**63 + 1, 7, 2**64 - 3]
    signed, unsigned = shard("a", small, "i8"), shard("b", large, "u8")
    job = appending(tmp_path, ids="id")
    run(job)
    shard("c", more := [2**62 + 2, 6, 2**62 + 4], "i8")
    assert open_result(run(job))["ids"].values.tolist() == small + large + more
    negative = shard("d", [-4, 1, 9], "i8")
    with pytest.raises(InputError, match=r"d\.parquet has the id or label -4 as int64"):
        run(job)
    floats = shard("e", [1, 2.5, 9], "f8")
    assert open_dataset([negative, floats], ids="id").ids[:].tolist() == [-4, 1, 9, 1, 2.5, 9]
    for paths in ([negative, unsigned], [signed, floats]):
        with pytest.raises(InputError, match="cannot hold it exactly"):
            open_dataset(paths, ids="id").ids[:]
