"""The read path: any byte range of any layout equals what H5Dread gives."""

import random

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5t

from model import assert_ranges, members, random_dataset, random_selection, read_back
from samples import NUMBERS, chunked_plist, libhdf5, typed_dataset
from support import MIB, info, output, packed, python, read, read_direct, write

GRID = np.arange(37 * 53, dtype=">i4").reshape(37, 53)


@pytest.mark.parametrize("seed", range(24))
def test_random_datasets_equal_h5dread(mount, source, seed):
    rng = random.Random(seed)
    libver, userblock_size = ["earliest", "latest"][seed % 2], rng.choice([0, 0, 512, 4096])
    with h5py.File(source, "w", libver=libver, userblock_size=userblock_size) as file:
        for i in range(12):
            random_dataset(rng, file, f"d{i}", elements=rng.choice([10, 1500, 20_000]))
    with h5py.File(source) as file:
        stored = {name: read_back(dataset) for name, dataset in file.items()}
    m = mount(source, *rng.choice([[], ["--cache-size", "512K"], ["--threads", "1"]]))
    for name, values in stored.items():
        for path, member in [*members(name, values), (f"{name}.bin", values)]:
            assert_ranges(rng, m / path, packed(member))
            assert read(m / path) == packed(member), path


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("userblock_size", [0, 512])
def test_every_layout_and_chunk_index(mount, source, libver, userblock_size):
    chunked = {
        "single": {"chunks": GRID.shape},
        "fixed": {"chunks": (5, 7)},
        "paged": {"chunks": (1, 1)},
        "unlimited_first": {"chunks": (5, 7), "maxshape": (None, 53)},
        "unlimited_last": {"chunks": (5, 7), "maxshape": (37, None)},
        "unlimited_both": {"chunks": (5, 7), "maxshape": (None, None)},
        "larger_than_data": {"chunks": (64, 64), "maxshape": (None, 100)},
    }
    compact, implicit = h5p.create(h5p.DATASET_CREATE), chunked_plist(5, 7)
    compact.set_layout(h5d.COMPACT)
    implicit.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    with h5py.File(source, "w", libver=libver, userblock_size=userblock_size) as file:
        file["contiguous"] = GRID
        file["little_endian"] = GRID.astype("<i4")
        typed_dataset(file, "compact", h5t.STD_I32BE, GRID, compact)
        typed_dataset(file, "implicit", h5t.STD_I32BE, GRID, implicit)
        for name, options in chunked.items():
            file.create_dataset(name, data=GRID, **options)
            file.create_dataset(f"{name}_gzip", data=GRID, compression="gzip", **options)
        names = list(file)
    m = mount(source)
    assert [name for name in names if read(m / name) != packed(GRID)] == []
    layouts = [info(m / name)["layout"] for name in ["compact", "contiguous", "fixed"]]
    assert layouts == ["compact", "contiguous", "chunked"]


@pytest.mark.parametrize("userblock_size", [0, 512])
def test_unwritten_data_is_the_fill_value(mount, source, userblock_size):
    record = np.array((3, 2.5), [("a", ">i2"), ("b", "<f8")])
    with h5py.File(source, "w", userblock_size=userblock_size) as file:
        file.create_dataset("contiguous", (100,), ">i4", fillvalue=-7)
        file.create_dataset("default", (100,), "<i4")
        file.create_dataset("chunked", (100,), ">i4", chunks=(10,), compression="gzip", fillvalue=-7)[25:30] = 1
        file.create_dataset("never", (100,), "<i4", chunks=(10,), fill_time="never")[20:30] = 1
        file.create_dataset("table", (100,), record.dtype, chunks=(10,), fillvalue=record)
    m = mount(source)
    assert read(m / "contiguous") == packed(np.int32([-7] * 100))
    assert read(m / "default") == bytes(400)
    assert read(m / "chunked") == packed(np.int32([-7] * 25 + [1] * 5 + [-7] * 70))
    assert m.decoded() == 1
    assert read(m / "never") == packed(np.int32([0] * 20 + [1] * 10 + [0] * 70))
    assert read(m / "table.bin") == packed(record) * 100


def test_dataset_that_shrank_and_grew(mount, source):
    with h5py.File(source, "w") as file:
        dataset = file.create_dataset("x", data=NUMBERS, chunks=(64,), maxshape=(None,), fillvalue=-1)
        dataset.resize((100,))
        dataset.resize((300,))
    assert read(mount(source) / "x") == packed(NUMBERS[:100]) + packed(np.int32([-1] * 200))


def test_unfiltered_edge_chunks(mount, source):
    plist = chunked_plist(10, 10)
    plist.set_shuffle()
    plist.set_deflate(4)
    dont_filter_partial_chunks = 2
    libhdf5("H5Pset_chunk_opts", plist, dont_filter_partial_chunks)
    with h5py.File(source, "w", libver="latest") as file:
        typed_dataset(file, "x", h5t.STD_I32BE, GRID, plist)
        assert file["x"].id.get_chunk_info_by_coord((30, 50)).size == 400
    assert read(mount(source) / "x") == packed(GRID)


def test_highest_rank(mount, source):
    values = np.arange(64, dtype="<u2").reshape([2] * 6 + [1] * 26)
    m = mount(write(source, {"x": values}, chunks=(1,) * 32, compression="gzip"))
    assert read(m / "x") == values.tobytes()


@pytest.mark.parametrize("layout", [{}, {"chunks": (90, 110), "compression": "gzip", "shuffle": True}])
def test_all_ways_of_reading_agree(mount, source, layout):
    values = np.arange(700 * 900, dtype="<f8").reshape(700, 900)
    whole = values.tobytes()
    write(source, dict.fromkeys(["cat", "dd", "od", "tail", "pread", "mmap"], values), **layout)
    m = mount(source)
    assert output("cat", m / "cat") == whole
    assert output("dd", f"if={m / 'dd'}", "bs=1001", "skip=777", "count=9") == whole[777_777:][:9009]
    assert bytes.fromhex(output("od", "-v", "-An", "-tx1", "-j4093", "-N99", m / "od").decode()) == whole[4093:][:99]
    assert output("tail", "-c", "12345", m / "tail") == whole[-12345:]
    assert read_direct(m / "pread", 3, 5 * MIB) == whole[3:]
    assert read_direct(m / "pread", len(whole), 10) == read_direct(m / "pread", 1 << 62, 10) == b""
    mapped = python("import sys, numpy; sys.stdout.buffer.write(numpy.memmap(sys.argv[1], mode='r'))", m / "mmap")
    assert mapped.stdout == whole


@pytest.mark.parametrize("chunks", [(1_100_003,), (700, 1600), (1200, 1030), (3, 400, 1500)])
@pytest.mark.parametrize("code", ["<i4", ">i4"])
def test_large_unfiltered_chunks_are_read_in_place(mount, source, chunks, code):
    shape, rng = {1: (2_500_000,), 2: (1500, 1600), 3: (4, 500, 1500)}[len(chunks)], random.Random(0)
    values = np.full(shape, -7, code)
    values[: chunks[0]] = np.arange(values[: chunks[0]].size).reshape(-1, *shape[1:])
    with h5py.File(source, "w") as file:
        file.create_dataset("x", shape, code, chunks=chunks, fillvalue=-7)[: chunks[0]] = values[: chunks[0]]
    m = mount(source)
    assert read(m / "x") == packed(values)
    for _ in range(10):
        text, selected = random_selection(rng, values)
        assert_ranges(rng, m / f"x@{text}", packed(selected), count=3)
    assert m.stats()["cache_bytes"] == 0
