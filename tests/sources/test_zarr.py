import numcodecs
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec, ZstdCodec

from dimred_dask import InputError, RunError, open_dataset
from dimred_dask.engine.runtime import using
from dimred_dask.sources import zarr_matrix
from dimred_dask.sources.formats.zarr import LibraryArray
from dimred_dask.sources.ndarrays import arrays, chunked, codecs
from tests.sources.helpers import normal, read, values_of

V2 = [None, numcodecs.Zstd(), numcodecs.Blosc(shuffle=2), numcodecs.GZip(), numcodecs.Zlib()]
V3 = [
    [],
    [ZstdCodec()],
    [BloscCodec()],
    [GzipCodec()],
    [Crc32cCodec()],
    [ZstdCodec(), Crc32cCodec()],
]


def codec_names(codecs):
    """A codec's own repr holds a set, whose order differs between test processes."""
    return "+".join(type(codec).__name__ for codec in codecs) or "none"


@st.composite
def layouts(draw):
    shape = draw(st.lists(st.integers(1, 7), min_size=2, max_size=4))
    chunks = [draw(st.integers(max(1, length // 3), length + 1)) for length in shape]
    dtype = draw(st.sampled_from(["<f4", ">f8", "<f2", ">i2", "u1", "<i8", "?"]))
    options = {"shape": shape, "chunks": chunks, "dtype": dtype, "fill_value": 1}
    if draw(st.booleans()):
        order, compressor = draw(st.sampled_from("CF")), draw(st.sampled_from(V2))
        return options | {"zarr_format": 2, "order": order, "compressors": compressor}
    options["compressors"] = draw(st.sampled_from(V3))
    options["serializer"] = BytesCodec(endian=draw(st.sampled_from(["little", "big"])))
    if draw(st.booleans()):
        options["filters"] = [TransposeCodec(order=draw(st.permutations(range(len(shape)))))]
    if draw(st.booleans()):
        at = draw(st.sampled_from(["start", "end"]))
        options["shards"] = {"shape": tuple(2 * n for n in chunks), "index_location": at}
    return options


@settings(max_examples=80)
@given(layouts(), st.data())
def test_every_layout_reads_as_zarr_reads_it(tmp_path_factory, layout, data):
    path = tmp_path_factory.mktemp("direct") / "x.zarr"
    array = zarr.create_array(path, **layout)
    written = data.draw(st.integers(1, array.shape[0]))  # later chunks stay absent
    array[:written] = np.abs(normal(written, *array.shape[1:]) * 20).astype(array.dtype)
    order = data.draw(st.permutations(range(array.ndim)))
    samples = order[: data.draw(st.integers(1, array.ndim - 1))]
    matrix = open_dataset(path, sample_dims=samples, allow="absent_chunks").matrix
    expected = np.moveaxis(zarr.open_array(path)[...], samples, range(len(samples)))
    expected = expected.reshape(matrix.shape)
    rows, columns = (
        slice(*sorted(data.draw(st.tuples(*[st.integers(0, n)] * 2)))) for n in matrix.shape
    )
    np.testing.assert_array_equal(matrix.read(slice(None)), expected)
    np.testing.assert_array_equal(matrix.read(rows, columns), expected[rows, columns])
    assert matrix.read(rows, columns).dtype == matrix.dtype


def test_other_codecs_are_left_to_zarr(tmp_path):
    values = np.arange(60).reshape(12, 5)
    options = {"filters": numcodecs.Delta("i8"), "compressors": numcodecs.LZ4()}
    zarr.create_array(tmp_path / "x.zarr", data=values, chunks=(5, 2), zarr_format=2, **options)
    data = open_dataset(tmp_path / "x.zarr")
    assert isinstance(data.matrix.cube, LibraryArray)
    np.testing.assert_array_equal(values_of(data), values)


def test_edges_follow_the_chunks(tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=normal(10, 4, 3), chunks=(4, 2, 3))
    matrix = open_dataset(tmp_path / "x.zarr").matrix
    assert (list(matrix.row_edges), list(matrix.column_edges)) == ([0, 4, 8, 10], [0, 6, 12])


def test_absent_chunks_are_counted_and_read_as_the_fill_value(tmp_path):
    values = normal(12, 4)
    zarr.create_array(tmp_path / "x.zarr", data=values, chunks=(4, 4), fill_value=7)
    (tmp_path / "x.zarr/c/1/0").unlink()
    values[4:8] = 7
    with using(notices=[]) as runtime:
        data = open_dataset(tmp_path / "x.zarr", allow="absent_chunks")
    assert data.provenance.absent_chunks == 1 and "absent" in runtime.notices[0]
    np.testing.assert_array_equal(values_of(data), values)


@pytest.mark.parametrize("compressors", V3, ids=codec_names)
@pytest.mark.parametrize("damage", ["cut", "a whole but shorter chunk"])
def test_a_damaged_chunk_is_named(tmp_path, compressors, damage):
    for name, rows in (("x.zarr", 50), ("y.zarr", 25)):
        options = {"chunks": (rows, 4), "compressors": compressors}
        zarr.create_array(tmp_path / name, data=normal(100, 4), **options)
    chunk = tmp_path / "x.zarr/c/1/0"
    other = (tmp_path / "y.zarr/c/1/0").read_bytes()
    chunk.write_bytes(chunk.read_bytes()[:-9] if damage == "cut" else other)
    with pytest.raises(InputError, match=r"x\.zarr is cut short or damaged.*c/1/0"):
        read(tmp_path / "x.zarr")


@pytest.mark.parametrize("shards", [None, (8, 4)])
@pytest.mark.parametrize(
    "checked", [Crc32cCodec(), ZstdCodec(checksum=True), GzipCodec()], ids=type
)
def test_a_flipped_bit_fails_the_checksum_when_part_of_a_chunk_is_read(tmp_path, shards, checked):
    options = {"chunks": (4, 4), "shards": shards, "compressors": checked}
    zarr.create_array(tmp_path / "x.zarr", data=normal(16, 4), **options)
    content = bytearray((chunk := tmp_path / "x.zarr/c/0/0").read_bytes())
    content[40] ^= 1
    chunk.write_bytes(content)
    with pytest.raises(InputError, match=r"c/0/0.*(checksum|data check)"):
        open_dataset(tmp_path / "x.zarr").matrix.read(slice(1, 3))


def test_a_damaged_shard_index_is_named(tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=normal(16, 4), chunks=(4, 4), shards=(8, 4))
    (shard := tmp_path / "x.zarr/c/1/0").write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"x\.zarr is cut short or damaged.*c/1/0"):
        read(tmp_path / "x.zarr")


def test_sharded_image_tiles_are_decoded_to_scratch(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "LARGEST_BLOCK_BYTES", 1000)
    image = normal(7, 20, 3)
    zarr.create_array(tmp_path / "x.zarr", data=image, chunks=(4, 8, 3), shards=(8, 16, 3))
    with using(scratch=tmp_path):
        data = open_dataset(tmp_path / "x.zarr", sample_dims=[0, 1])
    np.testing.assert_array_equal(values_of(data), image.reshape(-1, 3))
    next(tmp_path.glob("dimred-*/1.1.0")).unlink()
    with pytest.raises(RunError, match=r"dimred-.*/1\.1\.0 is missing"):
        values_of(data)


@pytest.mark.parametrize(
    "options",
    [
        *({"compressors": chain} for chain in V3[1:]),
        {"compressors": BloscCodec(cname="lz4", shuffle="shuffle", blocksize=4096)},
        {"compressors": BloscCodec(clevel=0)},
        {"compressors": numcodecs.Zlib(), "zarr_format": 2, "order": "F"},
    ],
)
def test_one_huge_chunk_is_streamed_to_scratch(tmp_path, monkeypatch, options):
    monkeypatch.setattr(arrays, "LARGEST_BLOCK_BYTES", 1000)
    monkeypatch.setattr(chunked, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(codecs, "SLAB_BYTES", 50_000)
    monkeypatch.setattr(codecs, "decode", None)  # it would hold the whole chunk
    values = normal(10_001, 13).round(1)
    zarr.create_array(tmp_path / "x.zarr", data=values, chunks=values.shape, **options)
    data = open_dataset(tmp_path / "x.zarr")
    assert data.block_rows < 3000
    np.testing.assert_array_equal(values_of(data), values)


def test_a_group_lists_its_candidates_and_gives_arrays_beside(tmp_path):
    group = zarr.open_group(tmp_path / "g.zarr", mode="w")
    group.create_array("train/x", data=normal(6, 3))
    group.create_array("train/name", shape=(6,), dtype=str)[:] = list("abcdef")
    data = open_dataset(tmp_path / "g.zarr", ids="name")
    assert list(data.ids[1:3]) == ["b", "c"]
    group.create_array("test/x", data=normal(2, 3))
    with pytest.raises(InputError, match=r"test/x \(2, 3\), train/x \(6, 3\).*`variable`"):
        open_dataset(tmp_path / "g.zarr")
    assert open_dataset(tmp_path / "g.zarr", variable="test/x").shape == (2, 3)


def test_an_array_that_the_caller_opened(tmp_path):
    values = normal(9, 4)
    on_disk = zarr_matrix(zarr.create_array(tmp_path / "x.zarr", name="a/b", data=values))
    in_memory = zarr_matrix(zarr.create_array({}, data=values))
    assert in_memory.in_memory and not on_disk.in_memory
    for matrix in (on_disk, in_memory):
        np.testing.assert_array_equal(matrix.read(slice(2, 7)), values[2:7])


@pytest.mark.parametrize(("memory", "dropped"), [(10**6, 0), (1000, 3)])
def test_an_array_that_outgrows_the_page_cache_is_not_left_in_it(
    tmp_path, monkeypatch, memory, dropped
):
    values, advised = np.random.default_rng(0).random((90, 4)), []
    zarr.create_array(tmp_path / "x.zarr", data=values, chunks=(30, 4))
    monkeypatch.setattr("dimred_dask.sources.formats.zarr._SMALL_CHUNK_BYTES", 0)
    monkeypatch.setattr(chunked, "host_memory", lambda: memory)
    monkeypatch.setattr("os.posix_fadvise", lambda *arguments: advised.append(arguments))
    np.testing.assert_array_equal(read(tmp_path / "x.zarr"), values)
    assert len(advised) == dropped
