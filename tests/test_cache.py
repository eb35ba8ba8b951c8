"""How much is decoded and how much is kept. Second reads go past the page cache, so that they reach ours."""

import os

import h5py
import numpy as np
import pytest

from samples import repeated, wide_table
from support import KIB, MIB, eventually, in_parallel, opened, packed, read, read_direct, write

FAST = {"compression": "gzip", "compression_opts": 1, "shuffle": True}


def test_all_members_share_one_decode(mount, source):
    table = wide_table(20_000, 30)
    m = mount(write(source, {"t": table}, chunks=(400,), **FAST))
    for name in table.dtype.names:
        assert read(m / "t" / name) == packed(table[name])
    assert read(m / "t.bin") == table.tobytes()
    read(m / "t/m3,m1.csv")
    stats = m.stats()
    assert stats["chunks_decoded"] == 50 and stats["cache_hits"] > 0
    assert 0 < stats["cache_bytes"] < 3 * table.nbytes


def test_concurrent_misses_decode_once(mount, source):
    table = wide_table(200_000, 16)
    m = mount(write(source, {"t": table}, chunks=(50_000,), **FAST), "--threads", "8")
    names = table.dtype.names * 2
    assert in_parallel(lambda name: read_direct(m / "t" / name), names) == [packed(table[name]) for name in names]
    assert m.decoded() == 4


def test_links_to_one_dataset_share_its_decode(mount, source):
    with h5py.File(write(source, {"x": np.arange(1000)}, chunks=(100,), **FAST), "r+") as file:
        file["hard"], file["soft"] = file["x"], h5py.SoftLink("x")
    m = mount(source)
    assert read(m / "x") == read(m / "hard") == read(m / "soft.bin")
    assert m.decoded() == 10


def test_sequential_reads_prefetch(mount, source):
    m = mount(write(source, {"x": np.arange(2 * MIB)}, chunks=(16 * KIB,), **FAST))
    with opened(m / "x") as descriptor:
        for _ in range(16):
            os.read(descriptor, 128 * KIB)
        eventually(lambda: m.decoded() > 16)


@pytest.mark.parametrize(
    ("chunk", "chunks"),
    [
        pytest.param(wide_table(1000, 64), 256, id="wide"),
        pytest.param(np.array([(7, 9)], [("m0", "<u4"), ("bulk", "<u4", (500_000,))]), 60, id="huge-records"),
    ],
)
def test_member_stays_cached_when_its_table_is_many_times_the_cache(mount, source, chunk, chunks):
    with h5py.File(source, "w") as file:
        repeated(file, "t", chunk, chunks)
    m = mount(source, "--cache-size", "8M")
    for _ in range(3):
        assert read_direct(m / "t/m0") == packed(chunk["m0"]) * chunks
        assert m.decoded() == chunks
        assert m.stats()["cache_bytes"] <= 8 * MIB


def test_large_scan_does_not_flush_the_working_set(mount, source):
    chunk = np.arange(32 * KIB)
    with h5py.File(source, "w") as file:
        repeated(file, "hot", chunk, 8)
        repeated(file, "large", chunk, 512)
    m = mount(source, "--cache-size", "16M")
    for name in ["hot", "hot", "hot", "large", "hot"]:
        assert (read_direct if name == "hot" else read)(m / name).startswith(chunk.tobytes() * 8)
    assert m.decoded() == 8 + 512


GRID = np.arange(256 * 16384).reshape(256, 16384)
GRID_CHUNKS = 128


@pytest.fixture(scope="module")
def grid(module_source):
    """32 MiB, in which every row crosses every chunk."""
    return write(module_source, {"x": GRID}, chunks=(256, 16384 // GRID_CHUNKS), **FAST)


@pytest.mark.parametrize(("cache_size", "passes"), [("128M", 1), ("8M", 10)])
@pytest.mark.parametrize("names", [["x"], [f"x@{row}" for row in range(256)]], ids=["whole", "frames"])
def test_reading_across_the_grain_takes_few_passes(mount, grid, names, cache_size, passes):
    m = mount(grid, "--cache-size", cache_size)
    assert b"".join(read(m / name) for name in names) == GRID.tobytes()
    stats = m.stats()
    assert GRID_CHUNKS <= stats["chunks_decoded"] <= passes * GRID_CHUNKS
    assert stats["cache_bytes"] <= stats["cache_limit"]


def test_histories_from_many_threads_share_decodes(mount, grid):
    m, columns = mount(grid), np.random.default_rng(0).integers(0, 8192, 300)
    assert in_parallel(lambda i: read(m / f"x@:,{i}"), columns, 4) == [packed(GRID[:, i]) for i in columns]
    assert m.decoded() == len(set(columns // 128))


def test_chunk_larger_than_the_cache(mount, source):
    values = np.arange(2 * MIB)
    m = mount(write(source, {"x": values}, chunks=values.shape, **FAST), "--cache-size", "2M")
    assert read(m / "x") == values.tobytes()
    stats = m.stats()
    assert stats["chunks_decoded"] <= 20 and stats["cache_bytes"] <= 2 * MIB


def test_five_gigabytes_read_in_bounded_memory(mount, source):
    chunk, count = np.arange(MIB, dtype="<u4") % 251, 1200
    with h5py.File(source, "w") as file:
        repeated(file, "x", chunk, count)
    m, expected = mount(source, "--cache-size", "64M"), chunk.tobytes()
    with open(m / "x", "rb") as file:
        assert sum(block == expected for block in iter(lambda: file.read(len(expected)), b"")) == count
    assert m.decoded() == count
    assert m.peak_memory() < 164 * MIB


def test_text_is_sized_and_read_in_bounded_memory(mount, source):
    line, count = b"-1000000000000000000\n", 16 * MIB
    with h5py.File(source, "w") as file:
        repeated(file, "x", np.full(count // 128, int(line)), 128)
    m = mount(source, "--cache-size", "8M")
    assert (m / "x.txt").stat().st_size == len(line) * count
    assert read_direct(m / "x.txt", len(line) * (count - 2), 100) == line * 2
    assert m.peak_memory() < 108 * MIB


def test_fast_codec_passes_through_without_filling_the_cache(mount, source):
    values = np.arange(12 * MIB)
    m = mount(write(source, {"x": values}, chunks=(64 * KIB,), shuffle=True))
    assert read(m / "x") == values.tobytes()
    assert m.stats()["cache_bytes"] <= 16 * MIB


def test_table_larger_than_the_cache_is_squeezed_into_it(mount, source):
    chunk = wide_table(1000, 64)
    with h5py.File(source, "w") as file:
        repeated(file, "t", chunk, 128)
    m = mount(source, "--cache-size", "16M")
    for name in ["m0", "m17", "m63"]:
        assert read(m / "t" / name) == packed(chunk[name]) * 128
    assert m.decoded() == 128


@pytest.mark.parametrize(("text", "chunks"), [("95:305", 4), ("5+950", 2), ("::250", 4)])
def test_selection_of_strings_decodes_only_what_it_touches(mount, source, text, chunks):
    m = mount(write(source, {"x": np.array(list("abcdefghij") * 100, h5py.string_dtype())}, chunks=(100,), **FAST))
    assert read(m / f"x@{text}").startswith(b"a\n" if text == "::250" else b"f\n")
    assert m.decoded() == chunks
