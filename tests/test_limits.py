"""Within each limit the data reads; past it one object is refused, with a reason."""

import errno
import os
import stat
import zlib

import h5py
import numpy as np
import pytest

from samples import NUMBERS, virtual
from support import MIB, error_of, fails, info, load, read, read_direct, write


def nested_type(file, depth):
    dtype = NUMBERS.dtype
    for _ in range(depth):
        dtype = np.dtype([("m", dtype)])
    file["deep"] = NUMBERS.view(dtype)
    return "deep" + "/m" * depth


def nested_groups(file, depth):
    file["deep/" + "d/" * (depth - 1) + "x"] = NUMBERS
    return "deep/" + "d/" * (depth - 1) + "x"


def chain(link):
    def build(file, length):
        for i in range(length):
            link(file, f"deep{i}", f"deep{i - 1}" if i else "good")
        return f"deep{length - 1}.bin"

    return build


NESTINGS = {
    "types": (nested_type, 32),
    "directories": (nested_groups, 1024),
    "soft": (chain(lambda file, name, target: file.update({name: h5py.SoftLink(target)})), 32),
    "external": (chain(lambda file, name, target: file.update({name: h5py.ExternalLink("source.h5", target)})), 32),
    "virtual": (chain(lambda file, name, target: virtual(file, name, [(".", target)])), 8),
}


@pytest.mark.parametrize("excess", [-1, 1])
@pytest.mark.parametrize("what", NESTINGS)
def test_nesting(mount, source, what, excess):
    build, limit = NESTINGS[what]
    with h5py.File(write(source, {"good": NUMBERS}), "r+") as file:
        path = build(file, limit + excess)
    m = mount(source)
    if excess < 0:
        assert read(m / path) == NUMBERS.tobytes()
    else:
        assert error_of(m / path)
    assert read(m / "good") == NUMBERS.tobytes() and m.stats()["worker_crashes"] == 0


def test_four_pebibytes_read_at_their_last_byte(mount, source):
    with h5py.File(source, "w") as file:
        file.create_dataset("x", (1 << 25, 1 << 24), "<i8", chunks=(16, 16), compression="gzip")[-1, -1] = -2
    m = mount(source)
    assert (m / "x").stat().st_size == 1 << 52
    assert read_direct(m / "x", (1 << 52) - 9, 100) == b"\0\xfe" + b"\xff" * 7
    assert read(m / "x@-1,-2:.txt") == b"0\n-2\n"
    assert m.decoded() == 1


@pytest.mark.parametrize("shape", [(1 << 30, 1 << 30), (1 << 31, 1 << 31)])
def test_dataset_too_large_to_size_still_gives_selections(mount, source, shape):
    with h5py.File(source, "w") as file:
        file.create_dataset("x", shape, "<i8", chunks=(16, 16), fillvalue=3)[5, 1] = 4
    m = mount(source)
    assert ((m / "x").stat().st_mode, (m / "x").stat().st_size) == (stat.S_IFREG, 0)
    with fails():
        os.open(m / "x", os.O_RDONLY)
    assert info(m / "x")["error"] and error_of(m / "x.npy")
    assert read(m / "x@5,:3.txt") == b"3\n4\n3\n"


@pytest.mark.parametrize("side", [1 << 30, 1 << 31])
def test_strings_too_many_to_number_still_give_selections(mount, source, side):
    with h5py.File(source, "w") as file:
        dataset = file.create_dataset("x", (side, side), h5py.string_dtype(), chunks=(16, 16))
        dataset[5, 1], dataset[5, 39], dataset[side - 1, side - 1] = "near", "next block", "far"
    m = mount(source)
    assert read(m / "x@5,:3.txt") == b"\nnear\n\n"
    assert read(m / "x@5,1:4.txt") == b"near\n\n\n"
    assert read(m / "x@5,:40.txt") == b"\nnear" + b"\n" * 38 + b"next block\n"
    assert read(m / "x@-1+5,1+-1.txt") == b"\tfar\nnear\t\n"


def test_text_of_too_many_elements_is_refused_at_once(mount, source):
    with h5py.File(source, "w") as file:
        file.create_dataset("x", ((1 << 30) + 1,), "u1", chunks=(1000,), compression="gzip")[0] = 1
    m = mount(source)
    assert error_of(m / "x.txt") == error_of(m / "x.csv") == errno.EFBIG
    assert m.decoded() == 0
    assert read(m / "x@:2.txt") == b"1\n0\n"


def test_chunk_of_more_than_four_gibibytes(mount, source):
    shape = ((1 << 29) + 1,)
    with h5py.File(source, "w", libver="latest") as file:
        vast = file.create_dataset("vast", shape, "<i8", chunks=shape, compression="gzip")
        vast.id.write_direct_chunk((0,), zlib.compress(bytes(MIB)))
        file["good"] = NUMBERS
    m = mount(source)
    assert error_of(m / "vast@0")
    m.assert_logged("vast")
    assert read(m / "good") == NUMBERS.tobytes() and m.peak_memory() < 100 * MIB


def test_chunk_that_inflates_beyond_its_size_allocates_no_more(mount, source):
    with h5py.File(source, "w") as file:
        bomb = file.create_dataset("x", NUMBERS.shape, NUMBERS.dtype, chunks=NUMBERS.shape, compression="gzip")
        bomb.id.write_direct_chunk((0,), zlib.compress(bytes(200 * MIB), 1))
        virtual(file, "v", [(".", "x")])
    m = mount(source)
    assert error_of(m / "x") == error_of(m / "v") == errno.EIO
    assert m.peak_memory() < 100 * MIB


def test_attribute_too_large_is_an_error_in_an_info_that_opens(mount, source):
    with h5py.File(source, "w", libver="latest") as file:
        file.create_group("g").attrs.update({"vast": np.zeros(8 * MIB + 1), "small": 1})
    attributes = info(mount(source) / "g")["attributes"]
    assert attributes["small"] == 1 and attributes["vast"]["error"]


def test_selection_lists_and_files(mount, source, tmp_path):
    np.save(tmp_path / "longest.npy", np.zeros(1 << 24, "u1"))
    np.save(tmp_path / "too_long.npy", np.zeros((1 << 24) + 1, "u1"))
    (tmp_path / "too_large.txt").write_bytes(b"1".ljust(256 * MIB + 1, b"\n"))
    m = mount(write(source, {"x": NUMBERS}), "--selections", tmp_path)
    assert (m / "x@at-longest").stat().st_size == 4 << 24
    for name in ["too_long", "too_large"]:
        assert error_of(m / f"x@at-{name}")
        m.assert_logged(name)
    (tmp_path / "too_large.txt").unlink()


@pytest.mark.parametrize(("shape", "chunks"), [((2**40 + 1, 2**30 + 1), (2, 2)), ((1 << 30, 1 << 30), None)])
def test_more_chunks_or_bytes_than_can_be_counted(mount, source, shape, chunks):
    with h5py.File(source, "w") as file:
        dataset = file.create_dataset("x", shape, "<i8", chunks=chunks, fillvalue=3)
        if chunks:
            dataset[5, 1] = 4
    m = mount(source, "--show", "npy")
    assert read(m / "x@5+9,:3.txt") == b"3\t%d\t3\n3\t3\t3\n" % (4 if chunks else 3)
    assert os.listdir(m.path) == ["x"] and b"unreadable" in read(m / ".tree")


def test_npy_of_a_string_beside_a_large_array_takes_little_memory(mount, source):
    records = np.zeros(2, [("name", h5py.string_dtype()), ("image", "u1", (2048, 2048))])
    records["name"] = ["a", "bc"]
    m = mount(write(source, {"r": records}), "--cache-size", "8M")
    assert load(m / "r.npy")["name"].tolist() == ["a", "bc"]
    assert m.peak_memory() < 108 * MIB
