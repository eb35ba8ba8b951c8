"""Virtual datasets and external raw storage, and which other files may be read."""

import errno
import json
import os

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t

from samples import CHUNKED, NUMBERS, particles, virtual, write_dependent, write_other
from support import assert_same, error_of, fails, info, load, packed, read, read_direct, write


def test_virtual_dataset(mount, source):
    (source.parent / "parts").mkdir()
    write(source.parent / "parts/a.h5", {"x": NUMBERS.astype(">i2")}, compression="gzip")
    layout = h5py.VirtualLayout((3, 1000), "<i4")
    layout[0] = h5py.VirtualSource("parts/a.h5", "x", (1000,))
    layout[2, ::2] = h5py.VirtualSource(".", "own", (1000,))[500:]
    with h5py.File(write(source, {"own": -NUMBERS}), "r+") as file:
        file.create_virtual_dataset("v", layout, fillvalue=9)
    values = np.full((3, 1000), 9, "<i4")
    values[0], values[2, ::2] = NUMBERS, -NUMBERS[500:]
    m = mount(source)
    assert read(m / "v") == values.tobytes()
    assert_same(load(m / "v@2+0,::-3.npy"), values[[2, 0], ::-3])
    assert info(m / "v")["layout"] == "virtual"


def test_virtual_table(mount, source):
    table = particles()
    write(source.with_name("a.h5"), {"t": table}, compression="gzip")
    layout = h5py.VirtualLayout(table.shape, table.dtype)
    layout[:] = h5py.VirtualSource("a.h5", "t", table.shape)
    with h5py.File(source, "w") as file:
        file.create_virtual_dataset("v", layout)
    assert read(mount(source) / "v/pos/x") == packed(table["pos"]["x"])


def endless_rows(rows=0):
    space = h5s.create_simple((rows, 1000), (h5s.UNLIMITED, 1000))
    space.select_hyperslab((0, 0), (h5s.UNLIMITED, 1), block=(1, 1000))
    return space


@pytest.mark.parametrize("mapping", ["unlimited", "printf"])
def test_virtual_dataset_takes_its_length_from_its_sources(mount, source, mapping):
    values, plist = np.stack([NUMBERS + i for i in range(3)]), h5p.create(h5p.DATASET_CREATE)
    if mapping == "printf":
        for i, row in enumerate(values):
            write(source.with_name(f"part{i}.h5"), {"x": row})
        plist.set_virtual(endless_rows(), b"part%b.h5", b"x", h5s.create_simple((1000,)))
    else:
        write(source.with_name("part.h5"), {"x": values}, maxshape=(None, 1000))
        plist.set_virtual(endless_rows(), b"part.h5", b"x", endless_rows())
    with h5py.File(source, "w") as file:
        h5d.create(file.id, b"v", h5t.STD_I32LE, endless_rows(), dcpl=plist)
    with h5py.File(source) as file:
        assert np.array_equal(file["v"], values)
    assert_same(load(mount(source) / "v.npy"), values)


@pytest.mark.parametrize("missing", [("gone.h5", "x"), ("a.h5", "absent")])
def test_missing_virtual_source_fails_its_part(mount, source, missing):
    write(source.with_name("a.h5"), {"x": CHUNKED})
    with h5py.File(source, "w") as file:
        virtual(file, "v", [("a.h5", "x"), missing, ("a.h5", "x")], like=CHUNKED)
    m, part = mount(source), CHUNKED.tobytes()
    with fails(errno.EIO):
        read_direct(m / "v", len(part), 4096)
    m.assert_logged(missing[0])
    assert read_direct(m / "v", 0, len(part)) == read_direct(m / "v", 2 * len(part)) == part
    assert read(mount(source, "--fill-missing") / "v") == part + b"\xff" * len(part) + part


def test_missing_source_of_a_nested_virtual_dataset(mount, source):
    write_dependent("virtual", source.with_name("middle.h5"), "gone.h5")
    m = mount(write_dependent("virtual", source, "middle.h5"))
    assert error_of(m / "x") == errno.EIO
    m.assert_logged("gone.h5")


def test_virtual_dataset_of_itself_fails_alone(mount, source):
    m = mount(write_dependent("virtual", source, "."))
    assert error_of(m / "x")
    assert read(m / "good") == NUMBERS.tobytes()


def test_raw_storage_in_segments(mount, source):
    stored = NUMBERS.astype(">i4").tobytes()
    (source.parent / "sub").mkdir()
    (source.parent / "a.raw").write_bytes(b"skip" + stored[:1001] + b"unused")
    (source.parent / "sub/b.raw").write_bytes(stored[1001:])
    with h5py.File(source, "w") as file:
        file.create_dataset("x", (1000,), ">i4", external=[("a.raw", 4, 1001), ("sub/b.raw", 0, h5py.h5f.UNLIMITED)])
    m = mount(source)
    assert read(m / "x") == NUMBERS.tobytes()
    assert read(m / "x@249:252") == packed(NUMBERS[249:252])
    assert info(m / "x")["layout"] == "external"


def test_variable_length_types_in_raw_storage(mount, source):
    words = np.array([f"w{number}" * (number % 3) for number in range(60)], object).reshape(20, 3)
    records = np.array([(1, "one"), (2, "")], [("n", ">i2"), ("s", h5py.string_dtype())])
    with h5py.File(source, "w") as file:

        def create(name, shape, dtype):
            source.with_name(name + ".raw").touch()
            external = [(str(source.with_name(name + ".raw")), 3, h5py.h5f.UNLIMITED)]
            return file.create_dataset(name, shape, dtype, external=external)

        create("words", words.shape, h5py.string_dtype())[...] = words
        create("records", (2,), records.dtype)[...] = records
        sequences = create("sequences", (2,), h5py.vlen_dtype("<i4"))
        sequences[0], sequences[1] = [1, 2, 3], [4]
        create("references", (1,), h5py.ref_dtype)[0] = sequences.ref
    m = mount(source)
    assert read(m / "words").decode() == "".join("\t".join(row) + "\n" for row in words)
    assert read(m / "words@18:,1:.txt") == b"w55\tw56w56\nw58\tw59w59\n"
    assert read(m / "records.csv") == b'n,s\n1,one\n2,""\n'
    assert [json.loads(line) for line in read(m / "sequences").splitlines()] == [[1, 2, 3], [4]]
    assert read(m / "references") == b"/sequences\n"


def test_raw_storage_of_strings_is_confined_to_the_folder(mount, source, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/x.raw").touch()
    external = [(str(tmp_path / "outside/x.raw"), 0, h5py.h5f.UNLIMITED)]
    with h5py.File(source, "w") as file:
        file.create_dataset("x", (2,), h5py.string_dtype(), external=external)[...] = ["a", "b"]
    assert error_of(mount(source) / "x.txt") == errno.EACCES
    assert read(mount(source, "--allow-external", tmp_path / "outside") / "x.txt") == b"a\nb\n"


def test_virtual_dataset_converts_raw_storage(mount, source):
    write_other("raw", source.with_name("x.raw"))
    layout = h5py.VirtualLayout((1000,), "<f8")
    layout[:] = h5py.VirtualSource(".", "x", (1000,))
    with h5py.File(write_dependent("raw", source, "x.raw"), "r+") as file:
        file.create_virtual_dataset("v", layout)
    assert read(mount(source) / "v") == NUMBERS.astype("<f8").tobytes()


def test_short_raw_file_fails_its_part(mount, source):
    write_other("raw", source.with_name("short.raw"), NUMBERS[:600])
    m = mount(write_dependent("raw", source, "short.raw"))
    assert error_of(m / "x") == error_of(m / "x@600") == errno.EIO
    m.assert_logged("short.raw")
    assert read(m / "x@:600") == packed(NUMBERS[:600])
    assert read(mount(source, "--fill-missing") / "x") == packed(NUMBERS[:600]) + bytes(1600)


@pytest.mark.parametrize(
    "name", ["../outside/x.raw", "{tmp}/outside/x.raw", "link.raw", "linked/x.raw", "../data2/x.raw"]
)
def test_raw_storage_is_confined_to_the_folder(mount, source, tmp_path, name):
    for folder in ["outside", "data2"]:
        (tmp_path / folder).mkdir()
        write_other("raw", tmp_path / folder / "x.raw")
    source.with_name("link.raw").symlink_to("../outside/x.raw")
    source.with_name("linked").symlink_to("../outside")
    write_dependent("raw", source, name.format(tmp=tmp_path))
    for options in [[], ["--fill-missing"]]:
        m = mount(source, *options)
        assert error_of(m / "x") == error_of(m / "x@0.txt") == errno.EACCES
        assert read(m / "good") == NUMBERS.tobytes()
    m = mount(source, "--allow-external", tmp_path / "outside", "--allow-external", tmp_path / "data2")
    assert read(m / "x") == NUMBERS.tobytes()


@pytest.mark.parametrize("name", [".hidden", ".ssh/key"])
def test_raw_storage_excludes_hidden_paths(mount, source, name):
    (source.parent / ".ssh").mkdir()
    write_other("raw", source.parent / name)
    assert error_of(mount(write_dependent("raw", source, name)) / "x") == errno.EACCES


@pytest.mark.parametrize("kind", ["link", "virtual"])
def test_raw_storage_is_confined_behind_another_file(mount, source, tmp_path, kind):
    write_other("raw", tmp_path / "outside.raw")
    write_dependent("raw", source.with_name("middle.h5"), tmp_path / "outside.raw")
    assert error_of(mount(write_dependent(kind, source, "middle.h5")) / "x") == errno.EACCES


@pytest.mark.parametrize("kind", ["link", "virtual", "raw"])
def test_other_files_are_relative_to_the_file_that_names_them(mount, source, tmp_path, kind):
    write_other(kind, tmp_path / "other", NUMBERS + 1)
    write_dependent(kind, source, "other")
    assert error_of(mount(source, cwd=tmp_path) / "x")
    write_other(kind, source.with_name("other"))
    assert read(mount(source, cwd=tmp_path) / "x") == NUMBERS.tobytes()


@pytest.mark.parametrize("kind", ["virtual", "raw"])
def test_fifo_in_place_of_a_file_fails_without_hanging(mount, source, kind):
    os.mkfifo(source.with_name("other"))
    m = mount(write_dependent(kind, source, "other"))
    assert error_of(m / "x")
    assert read(m / "good") == NUMBERS.tobytes()


def test_gap_in_a_printf_series_is_missing_data(mount, source):
    plist = h5p.create(h5p.DATASET_CREATE)
    for column, series in enumerate("ab"):
        space = h5s.create_simple((0, 2), (h5s.UNLIMITED, 2))
        space.select_hyperslab((0, column), (h5s.UNLIMITED, 1), block=(1, 1))
        plist.set_virtual(space, f"{series}%b.h5".encode(), b"x", h5s.create_simple((1,)))
    for value, name in enumerate(["a0", "a1", "a2", "b0", "b2"], 1):
        write(source.with_name(f"{name}.h5"), {"x": np.int32([value])})
    with h5py.File(source, "w") as file:
        h5d.create(file.id, b"v", h5t.STD_I32LE, h5s.create_simple((0, 2), (h5s.UNLIMITED, 2)), dcpl=plist)
    m = mount(source)
    assert read(m / "v@0+2.txt") == b"1\t4\n3\t5\n" and error_of(m / "v@1") == errno.EIO
    with h5py.File(source) as file:
        assert_same(load(mount(source, "--fill-missing") / "v.npy"), file["v"][...])


def test_virtual_dataset_converts_the_fill_value_of_its_source(mount, source):
    with h5py.File(source, "w") as file:
        file.create_dataset("part", (8,), "f4", chunks=(4,), fillvalue=2.5)[:4] = 1
        virtual(file, "v", [(".", "part")], like=np.zeros(8))
    assert read(mount(source) / "v") == packed(np.repeat([1, 2.5], 4))


@pytest.mark.root
def test_virtual_dataset_of_many_copies_of_itself_is_refused_quickly(mount, source):
    layout = h5py.VirtualLayout((40,), "i4")
    for i in range(40):
        layout[i] = h5py.VirtualSource(".", "v", (40,))[i]
    with h5py.File(source, "w") as file:
        file.create_virtual_dataset("v", layout)
    assert error_of(mount(source, "-o", "allow_other") / "v") == errno.EIO
