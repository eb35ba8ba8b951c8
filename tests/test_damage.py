"""Damage fails what it touches, with a reason, and nothing else."""

import errno
import os
import signal

import h5py
import numpy as np
import pytest

from model import as_text
from samples import CHUNKED, DAMAGED, NUMBERS, STRING, damage_chunk, flip, virtual, wide_table, write_damaged
from support import KIB, PAGE, error_of, fails, info, listing, opened, packed, python, read, read_direct, write

WHOLE = CHUNKED.tobytes()


def failing_pages(path, whole, flags):
    """Reads every page in turn, checks those that read, and returns the offsets of the others."""
    failed = []
    with opened(path, flags) as descriptor:
        for offset in range(0, len(whole), PAGE):
            try:
                assert os.pread(descriptor, PAGE, offset) == whole[offset : offset + PAGE]
            except OSError as error:
                assert error.errno == errno.EIO
                failed.append(offset)
    return failed


@pytest.mark.parametrize("flags", [0, os.O_DIRECT], ids=["cached", "direct"])
@pytest.mark.parametrize("filters", [{"compression": "gzip"}, {"fletcher32": True}], ids=["stream", "checksum"])
def test_damage_fails_only_its_pages(mount, source, filters, flags):
    m = mount(write_damaged(source, **filters))
    assert failing_pages(m / "bad", WHOLE, flags) == list(DAMAGED[::PAGE])
    assert read(m / "good") == WHOLE
    m.assert_logged("bad")
    assert m.stats()["failed_reads"] > 0
    assert "fail" in m.unmount()


def test_damage_behind_a_virtual_dataset(mount, source):
    write_damaged(source.with_name("part.h5"))
    with h5py.File(source, "w") as file:
        virtual(file, "v", [("part.h5", "bad")], like=CHUNKED)
    assert failing_pages(mount(source) / "v", WHOLE, 0) == list(DAMAGED[::PAGE])


def test_damage_across_the_grain_spares_the_other_columns(mount, source):
    values = np.arange(16 * 4 * PAGE, dtype="<i4").reshape(16, -1)
    damage_chunk(write(source, {"x": values}, chunks=(16, PAGE // 4), compression="gzip"), "x", 5)
    failed = failing_pages(mount(source, "--cache-size", "512K") / "x", values.tobytes(), 0)
    assert failed == list(range(5 * PAGE, values.nbytes, 16 * PAGE))


def test_damaged_chunk_of_a_table_fails_every_member_there(mount, source):
    table = wide_table(3 * PAGE // 4, 3)
    damage_chunk(write(source, {"t": table}, chunks=(PAGE // 4,), compression="gzip"), "t", 1)
    m = mount(source)
    for name in table.dtype.names:
        assert failing_pages(m / "t" / name, packed(table[name]), 0) == [PAGE]


def test_read_ahead_into_damage_fails_nobody(mount, source):
    m = mount(write_damaged(source))
    assert failing_pages(m / "bad", WHOLE[: DAMAGED.start], 0) == []
    assert m.stats()["failed_reads"] == 0
    assert m.unmount() == ""


def test_mapped_damage_is_sigbus(mount, source, tmp_path, monkeypatch):
    path = mount(write_damaged(source)) / "bad"
    monkeypatch.chdir(tmp_path)
    code = "import sys, numpy; print(numpy.memmap(sys.argv[1], 'i4', 'r')[int(sys.argv[2])])"
    assert python(code, path, DAMAGED.start // 4).returncode == -signal.SIGBUS
    assert python(code, path, DAMAGED.stop // 4).stdout == b"%d\n" % (DAMAGED.stop // 4)


def test_scanned_file_fails_whole_but_selections_open(mount, source):
    m = mount(write_damaged(source))
    for name in ["bad.txt", "bad.csv"]:
        with fails(errno.EIO):
            read_direct(m / name, 0, 10)
    assert read(m / f"bad@{DAMAGED.stop // 4}:.txt") == as_text(CHUNKED[DAMAGED.stop // 4 :])
    assert info(m / "bad")["shape"] == [len(CHUNKED)]


def test_damaged_strings_list_and_fail_alone(mount, source):
    words = np.array([f"w{i}" for i in range(2000)], STRING)
    damage_chunk(write(source, {"bad": words, "good": words}, chunks=(1000,), compression="gzip"), "bad", 1)
    m = mount(source)
    assert listing(m.path) == ["bad", "good"]
    assert error_of(m / "bad")
    assert read(m / "bad@:1000") == as_text(words[:1000])
    assert read(m / "good") == as_text(words)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("name", ["dataset", "group"])
def test_damaged_object_header_fails_alone(mount, source, libver, name):
    with h5py.File(source, "w", libver=libver) as file:
        for path in ["a", "dataset", "group/x", "z"]:
            file[path] = NUMBERS
        address = h5py.h5o.get_info(file[name].id).addr
    flip(source, address)
    m = mount(source)
    assert listing(m.path) == ["a", "dataset", "group", "z"]
    assert error_of(m / name) and (m / name).stat().st_mode & 0o777 == 0
    assert info(m / name)["kind"] == "unreadable" and info(m / name)["error"]
    assert read(m / "a") == read(m / "z") == NUMBERS.tobytes()


def test_damaged_group_index_is_an_error_not_an_empty_group(mount, source):
    write(source, {"a": NUMBERS, "g/x": NUMBERS})
    flip(source, source.read_bytes().rindex(b"SNOD"), 4)
    m = mount(source)
    with fails():
        os.listdir(m / "g")
    assert listing(m.path) == ["a", "g"] and read(m / "a") == NUMBERS.tobytes()


@pytest.mark.parametrize(("libver", "signature"), [("earliest", b"TREE\1"), ("latest", b"FADB")])
def test_damaged_chunk_index_is_an_error_not_fill(mount, source, libver, signature):
    with h5py.File(source, "w", libver=libver) as file:
        file.create_dataset("x", data=NUMBERS, chunks=(100,), compression="gzip")
        file["good"] = NUMBERS
    flip(source, source.read_bytes().index(signature), 4)
    m = mount(source)
    assert error_of(m / "x") == errno.EIO
    assert read(m / "good") == NUMBERS.tobytes()


@pytest.mark.parametrize("layout", [{}, {"chunks": (4 * KIB,)}], ids=["contiguous", "chunked"])
def test_input_error_of_the_storage_fails_only_nearby_pages(mount, source, layout):
    # The failing disk is another mount, which shows the source as a dataset with a damaged chunk.
    image = np.fromfile(write(source, {"x": CHUNKED}, **layout), "u1")
    disk = write(source.with_name("disk.h5"), {"image": image}, chunks=(64 * KIB,), fletcher32=True)
    damage_chunk(disk, "image", 4)
    failed = failing_pages(mount(mount(disk) / "image") / "x", WHOLE, 0)
    assert failed and failed[0] > 3 * 64 * KIB and failed[-1] < 6 * 64 * KIB


def test_info_learns_why_strings_cannot_be_sized(mount, source):
    words = np.array([f"w{i}" for i in range(2000)], STRING)
    damage_chunk(write(source, {"bad": words}, chunks=(1000,), compression="gzip"), "bad", 1)
    m = mount(source)
    assert "error" not in info(m / "bad")
    assert error_of(m / "bad") == errno.EIO
    assert info(m / "bad")["error"]


def test_text_that_could_not_be_sized_counts_as_a_failed_read(mount, source):
    m = mount(write_damaged(source))
    assert error_of(m / "bad.txt") == errno.EIO
    assert "fail" in m.unmount()
