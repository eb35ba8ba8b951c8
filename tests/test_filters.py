"""The built-in filters, on the parallel path and in libhdf5's own reads, with no plugin installed."""

import errno
import random
import zlib

import h5py
import hdf5plugin
import numpy as np
import pytest
from h5py import h5t, h5z

from model import as_text
from samples import NUMBERS, STRING, UNKNOWN_FILTER, chunked_plist, foreign_filtered, typed_dataset, virtual
from support import error_of, info, listing, packed, read, read_direct, write

LOSSLESS = {
    "deflate": {"compression": "gzip"},
    "shuffle": {"shuffle": True},
    "fletcher32": {"fletcher32": True},
    "szip-nn": {"compression": "szip", "compression_opts": ("nn", 16)},
    "szip-ec": {"compression": "szip", "compression_opts": ("ec", 8)},
    "lzf": {"compression": "lzf"},
    "bzip2": hdf5plugin.BZip2(),
    "lz4": hdf5plugin.LZ4(),
    "lz4-blocks": hdf5plugin.LZ4(nbytes=1000),
    "zstd": hdf5plugin.Zstd(),
    **{f"bitshuffle-{name}": hdf5plugin.Bitshuffle(cname=name) for name in ["none", "lz4", "zstd"]},
    "bitshuffle-blocks": hdf5plugin.Bitshuffle(nelems=64),
    **{f"blosc-{name}": hdf5plugin.Blosc(name) for name in ["blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd"]},
    "blosc-bitshuffle": hdf5plugin.Blosc(shuffle=hdf5plugin.Blosc.BITSHUFFLE),
    "blosc-noshuffle": hdf5plugin.Blosc(shuffle=hdf5plugin.Blosc.NOSHUFFLE),
    **{f"blosc2-{name}": hdf5plugin.Blosc2(name) for name in ["blosclz", "lz4", "lz4hc", "zlib", "zstd"]},
    "blosc2-bitshuffle": hdf5plugin.Blosc2(filters=hdf5plugin.Blosc2.BITSHUFFLE),
    "blosc2-delta": hdf5plugin.Blosc2(filters=hdf5plugin.Blosc2.DELTA),
}
FILTERS = LOSSLESS | {
    "scaleoffset": {"scaleoffset": 2},
    "zfp-reversible": hdf5plugin.Zfp(reversible=True),
    "zfp-rate": hdf5plugin.Zfp(rate=12),
    "zfp-precision": hdf5plugin.Zfp(precision=20),
    "zfp-accuracy": hdf5plugin.Zfp(accuracy=0.01),
}
RAMP = np.arange(61 * 47 * 13) // 9 % 100


@pytest.mark.parametrize("name", FILTERS)
def test_filter(mount, source, name):
    # No chunk divides its shape, or holds a multiple of eight elements.
    arrays = {
        "line": (RAMP.astype("<i4"), (5001,)),
        "plane": ((RAMP / 4).astype("<f4").reshape(61, -1), (25, 203)),
        "cube": ((RAMP / 4).reshape(61, 47, 13), (21, 19, 7)),
    }
    if name in LOSSLESS:
        arrays["swapped"] = (RAMP.astype(">u2"), (5001,))
    if name == "scaleoffset":
        arrays["line"] = (RAMP.astype("<i4") % 4 + 1000, (5001,))
    with h5py.File(source, "w") as file:
        for key, (values, chunks) in arrays.items():
            file.create_dataset(key, data=values, chunks=chunks, **FILTERS[name])
            virtual(file, f"virtual/{key}", [(".", key)], like=values)
    with h5py.File(source) as file:
        assert file["line"].id.get_chunk_info(0).filter_mask == 0
        number = file["line"].id.get_create_plist().get_filter(0)[0]
        stored = {key: file[key][...] for key in arrays}
    m = mount(source)
    for key, values in stored.items():
        assert read(m / key) == packed(values), key
        assert read(m / f"virtual/{key}") == packed(values), key
    (shown,) = info(m / "line")["filters"]
    assert shown["id"] == number and shown["name"]


@pytest.mark.parametrize("name", ["deflate", "lzf", "bzip2", "lz4", "zstd", "blosc-lz4", "bitshuffle-lz4"])
def test_incompressible_chunks(mount, source, name):
    values = np.random.default_rng(0).integers(0, 1 << 32, 9000, "<u4")
    assert read(mount(write(source, {"x": values}, chunks=(4000,), **FILTERS[name])) / "x") == values.tobytes()


@pytest.mark.parametrize("name", ["deflate", "lzf", "bzip2", "lz4", "zstd"])
def test_filtered_variable_strings(mount, source, name):
    values = np.array([f"s{i}" for i in range(900)], STRING)
    assert read(mount(write(source, {"x": values}, chunks=(400,), **FILTERS[name])) / "x") == as_text(values)


def test_nbit(mount, source):
    type_id, plist = h5t.STD_I32BE.copy(), chunked_plist(300)
    type_id.set_precision(17)
    type_id.set_offset(4)
    plist.set_filter(h5z.FILTER_NBIT)
    with h5py.File(source, "w") as file:
        typed_dataset(file, "x", type_id, NUMBERS - 500, plist)
    assert read(mount(source) / "x") == packed(NUMBERS - 500)


def test_filters_in_any_order_and_combination(mount, source):
    rng, values = random.Random(0), RAMP.astype(">i8")
    stages = [(1, (4,)), (2, ()), (3, ()), (307, (9,)), (32000, ()), (32001, ()), (32004, (0,)), (32015, (3,))]
    pipelines = [[stages[0], stages[1]], [stages[2], stages[1], stages[0]], [stages[0], stages[0]]]
    pipelines += [rng.sample(stages, rng.randint(2, 4)) for _ in range(30)]
    with h5py.File(source, "w") as file:
        for i, pipeline in enumerate(pipelines):
            plist = chunked_plist(10_001)
            for number, parameters in pipeline:
                plist.set_filter(number, h5z.FLAG_OPTIONAL, parameters)
            typed_dataset(file, str(i), h5t.STD_I64BE, values, plist)
    m = mount(source)
    assert [pipeline for i, pipeline in enumerate(pipelines) if read(m / str(i)) != packed(values)] == []


def test_each_chunk_has_its_own_filter_mask(mount, source):
    plain = NUMBERS.tobytes()
    shuffled = NUMBERS.view("u1").reshape(-1, 4).T.tobytes()
    with h5py.File(source, "w") as file:
        dataset = file.create_dataset("x", (4000,), "<i4", chunks=(1000,), shuffle=True, compression="gzip")
        for mask, stored in enumerate([zlib.compress(shuffled), zlib.compress(plain), shuffled, plain]):
            dataset.id.write_direct_chunk((1000 * mask,), stored, mask)
    assert read(mount(source) / "x") == plain * 4


def test_fletcher32_in_its_legacy_byte_order(mount, source):
    with h5py.File(write(source, {"x": NUMBERS}, chunks=NUMBERS.shape, fletcher32=True), "r+") as file:
        _, stored = file["x"].id.read_direct_chunk((0,))
        file["x"].id.write_direct_chunk((0,), stored[:-4] + np.frombuffer(stored[-4:], "u2").byteswap().tobytes())
    assert read(mount(source) / "x") == NUMBERS.tobytes()


@pytest.mark.parametrize("name", LOSSLESS)
def test_short_long_and_cut_chunks_fail_alone(mount, source, name):
    rng, values = random.Random(name), RAMP.astype("<i4")
    with h5py.File(source, "w") as file:

        def stored(count):
            dataset = file.create_dataset(str(count), data=values[:count], chunks=(count,), **FILTERS[name])
            return dataset.id.read_direct_chunk((0,))[1]

        good = stored(4096)
        bad = [stored(2048), stored(8192), *(good[: rng.randint(1, len(good) // 2)] for _ in range(4))]
        dataset = file.create_dataset("x", (4096 * (len(bad) + 1),), "<i4", chunks=(4096,), **FILTERS[name])
        for i, chunk in enumerate([good, *bad]):
            dataset.id.write_direct_chunk((4096 * i,), chunk)
    m = mount(source)
    assert [error_of(m / f"x@{4096 * i}:{4096 * (i + 1)}") for i in range(1, len(bad) + 1)] == [errno.EIO] * len(bad)
    assert read_direct(m / "x", 0, 4 * 4096) == packed(values[:4096])


def test_unknown_filter_fails_alone(mount, source):
    with h5py.File(write(source, {"a": NUMBERS, "z": NUMBERS}, compression="gzip"), "r+") as file:
        foreign_filtered(file, "mystery", NUMBERS.tobytes())
    m = mount(source)
    assert listing(m.path) == ["a", "mystery", "z"]
    assert (m / "mystery").stat().st_size == NUMBERS.nbytes
    assert error_of(m / "mystery") and error_of(m / "mystery.txt")
    m.assert_logged("mystery", UNKNOWN_FILTER)
    assert [entry["id"] for entry in info(m / "mystery")["filters"]] == [UNKNOWN_FILTER]
    assert read(m / "a") == read(m / "z") == NUMBERS.tobytes()
