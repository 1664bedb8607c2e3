"""The plain codecs of Zarr and HDF5 chunks, decoded by numcodecs into the caller's memory."""

import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numcodecs
import numpy as np

from dimred_dask.sources.ndarrays.raw import SLAB_BYTES
from dimred_dask.store.locations import Location

COMPRESSORS = ("zstd", "blosc", "gzip", "zlib")
_UNWRITTEN = np.frombuffer(b"\x9d\x2e\xc7\x5a\xf1\x83\x6b\xff", np.uint8)
_BLOSC_HEADER = struct.Struct("<BBBBIII")
_BLOSC_STORED_AS_IS = 2


def decode(content: Any, codecs: Sequence[str], out: np.ndarray, itemsize: int) -> None:
    """Fill the bytes `out`. `codecs` are in the order of decoding, with at most one compressor."""
    for name in codecs:
        target = out if name == codecs[-1] else None
        if name == "crc32c":
            import google_crc32c

            content, stored = np.frombuffer(content, np.uint8)[:-4], bytes(content[-4:])
            _check_sum(google_crc32c.value(content), stored)
        elif name == "fletcher32":
            content = numcodecs.Fletcher32().decode(content)
        elif name == "shuffle":
            content = _unshuffle(np.frombuffer(content, np.uint8), out, itemsize)
        elif name in ("gzip", "zlib"):
            content = zlib.decompress(content, zlib.MAX_WBITS | 32, len(out) + 4)
        else:
            content = _decompress(name, content, target)
    if content is not out:
        if len(content) != len(out):
            raise ValueError(f"it holds {len(content):,} bytes, not {len(out):,}")
        out[:] = np.frombuffer(content, np.uint8)


def can_stream(codecs: Sequence[str]) -> bool:
    return set(codecs[:-1]) <= {"crc32c"} and codecs[-1] in ("crc32c", *COMPRESSORS)


def stream(file: Location, start: int, stop: int, codecs: Sequence[str]) -> Iterator[Any]:
    """The decoded bytes of a chunk that is too large for memory, piece by piece."""
    if "crc32c" in codecs:
        import google_crc32c

        stop, checksum = stop - 4, 0
        for piece in _pieces(file, start, stop):
            checksum = google_crc32c.extend(checksum, piece)
        _check_sum(checksum, file.read(stop, stop + 4))
    if codecs[-1] == "crc32c":
        yield from _pieces(file, start, stop)
    elif codecs[-1] == "blosc":
        yield from _blosc_blocks(file, start, stop)
    else:
        import pyarrow as pa

        with file.open() as stored:
            source = pa.PythonFile(stored, "r").get_stream(start, stop - start)
            plain = pa.CompressedInputStream(source, "zstd" if codecs[-1] == "zstd" else "gzip")
            yield from iter(lambda: plain.read(SLAB_BYTES), b"")


def _decompress(name: str, content: Any, out: np.ndarray | None) -> Any:
    if name == "blosc" and _BLOSC_HEADER.unpack_from(content)[-1] > len(content):
        raise EOFError("it is shorter than its header says")  # Blosc would read on regardless
    codec = numcodecs.Zstd() if name == "zstd" else numcodecs.Blosc()
    if out is None or len(out) < len(_UNWRITTEN):
        return codec.decode(content)
    # numcodecs says nothing if the chunk is too short to fill the buffer.
    out[-len(_UNWRITTEN) :] = _UNWRITTEN
    codec.decode(content, out)
    return codec.decode(content) if (out[-len(_UNWRITTEN) :] == _UNWRITTEN).all() else out


def _unshuffle(content: np.ndarray, out: np.ndarray, itemsize: int) -> np.ndarray:
    """NumPy's copies release the GIL, and numcodecs' `Shuffle` does not."""
    cells = out.reshape(-1, itemsize)
    for byte, plane in enumerate(content.reshape(itemsize, len(cells))):
        cells[:, byte] = plane
    return out


def _check_sum(computed: int, stored: bytes | None) -> None:
    if computed.to_bytes(4, "little") != stored:
        raise ValueError("its checksum does not match")


def _pieces(file: Location, start: int, stop: int) -> Iterator[bytes]:
    for at in range(start, stop, SLAB_BYTES):
        yield file.read(at, min(at + SLAB_BYTES, stop)) or b""


def _blosc_blocks(file: Location, start: int, stop: int) -> Iterator[Any]:
    """A frame is a header, its blocks' offsets, and the blocks. Runs of blocks make frames too."""
    head = _BLOSC_HEADER.size
    *kind, size, block, stored = _BLOSC_HEADER.unpack(file.read(start, start + head) or b"")
    if stored > stop - start:
        raise EOFError("it is shorter than its header says")
    if kind[2] & _BLOSC_STORED_AS_IS:
        yield from _pieces(file, start + head, start + stored)
        return
    count = -(-size // block)
    begins = np.frombuffer(file.read(start + head, start + head + 4 * count) or b"", "<u4")
    ordered = np.append(np.sort(begins), stored)  # threads write blocks in any order
    ends = ordered[ordered.searchsorted(begins) + 1]
    # A last, short block is coded differently, so it must stay behind a whole one.
    firsts = range(0, max(1, size // block), max(1, SLAB_BYTES // block))
    for first, last in zip(firsts, [*firsts[1:], count], strict=True):
        places = zip(begins[first:last].tolist(), ends[first:last].tolist(), strict=True)
        blocks = [file.read(start + begin, start + end) or b"" for begin, end in places]
        offsets = np.cumsum([head + 4 * len(blocks), *map(len, blocks)]).astype("<u4")
        header = _BLOSC_HEADER.pack(
            *kind, min(last * block, size) - first * block, block, offsets[-1]
        )
        yield numcodecs.Blosc().decode(b"".join([header, offsets[:-1].tobytes(), *blocks]))
