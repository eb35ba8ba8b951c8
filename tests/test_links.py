"""Soft, hard and external links, and the cycles that they make."""

import ctypes
import errno
import os
import stat

import h5py
import pytest

from samples import NUMBERS, libhdf5, particles
from support import assert_same, error_of, fails, info, listing, load, output, packed, read, write

Soft, External = h5py.SoftLink, h5py.ExternalLink


def assert_inside(m, name):
    assert not os.readlink(m / name).startswith("/")
    assert (m / name).resolve().is_relative_to(m.path)


@pytest.mark.parametrize(
    ("name", "stored", "target"),
    [
        ("top", "/a/b/x", "a/b/x"),
        ("a/b/sibling", "x", "a/b/x"),
        ("a/b/absolute", "/a/b/x", "a/b/x"),
        ("a/down", "./b//x", "a/b/x"),
        ("c/across", "/a/b", "a/b"),
        ("a/b/root", "/", ""),
        ("a/dangling", "/a/absent", "a/absent"),
    ],
)
def test_soft_link(mount, source, name, stored, target):
    m = mount(write(source, {"a/b/x": NUMBERS, name: Soft(stored)}))
    assert_inside(m, name)
    assert (m / name).resolve() == m / target
    assert (m / name).lstat().st_size == len(os.readlink(m / name))


@pytest.mark.parametrize("stored", ["../secret", "/../secret", "../../secret", "/g/../../secret", "{outside}"])
def test_soft_link_never_leaves_the_mount(mount, source, tmp_path, stored):
    (tmp_path / "secret").write_text("outside")
    link = Soft(stored.format(outside=tmp_path / "secret"))
    m = mount(write(source, {"link": link, "g/link": link}), at=tmp_path / "mnt")
    for name in ["link", "g/link"]:
        assert_inside(m, name)
        assert error_of(m / name) == errno.ENOENT


def test_soft_link_cycle(mount, source):
    m = mount(write(source, {"a": Soft("/b"), "b": Soft("/a"), "x": NUMBERS}))
    assert error_of(m / "a") == errno.ELOOP
    assert error_of(m / "a.npy") in (errno.ELOOP, errno.ENOENT)
    assert read(m / "x") == NUMBERS.tobytes()


def test_suffixes_and_selections_apply_to_a_soft_link(mount, source):
    links = {"one": Soft("/g/x"), "two": Soft("one"), "table": Soft("/g/t")}
    m = mount(write(source, {"g/x": NUMBERS, "g/t": particles()} | links))
    assert_same(load(m / "one.npy"), NUMBERS)
    assert read(m / "two@2:4.txt") == b"7\n10\n"
    assert read(m / "table@5/id.txt") == b"5\n"
    assert info(m / "two")["shape"] == [1000]


def test_hard_links(mount, source):
    with h5py.File(write(source, {"a/b/x": NUMBERS}), "r+") as file:
        file["again"], file["y"] = file["a/b"], file["a/b/x"]
        file["a/b/up"], file["a/b/root"], file["a/b/self"] = file["a"], file["/"], file["a/b"]
    m = mount(source)
    assert stat.S_ISDIR((m / "again").lstat().st_mode)
    assert read(m / "again/x") == read(m / "y") == NUMBERS.tobytes()
    for name, target in {"a/b/up": "a", "a/b/root": "", "a/b/self": "a/b", "again/up/b": "again"}.items():
        assert_inside(m, name)
        assert (m / name).resolve() == m / target
    assert output("find", ".", "-name", "x", cwd=m.path).split() == [b"./a/b/x", b"./again/x"]
    output("du", m.path)


def test_external_link_is_the_object_in_place(mount, source, tmp_path):
    (source.parent / "sub").mkdir()
    write(source.parent / "sub/last.h5", {"x": NUMBERS + 2})
    inner = {"g/x": NUMBERS, "g/t": particles(), "g/next": External("last.h5", "/x"), "soft": Soft("/g/x")}
    write(source.parent / "sub/other.h5", inner)
    far = write(tmp_path / "far.h5", {"x": NUMBERS + 1})
    links = {name: External("sub/other.h5", path) for name, path in {"g": "/g", "x": "g/x", "via": "/soft"}.items()}
    m = mount(write(source, links | {"absolute": External(far, "/x"), "up": External("../far.h5", "/x")}))
    assert not any((m / name).is_symlink() for name in listing(m.path))
    assert listing(m / "g") == ["next", "t", "x"]
    assert read(m / "x") == read(m / "g/x") == read(m / "via") == NUMBERS.tobytes()
    assert read(m / "absolute") == read(m / "up") == packed(NUMBERS + 1)
    assert read(m / "g/next") == packed(NUMBERS + 2)
    assert read(m / "g/t/id") == packed(particles()["id"])


def test_soft_link_in_a_linked_file_means_that_file(mount, source):
    inner = {"g/x": NUMBERS, "y": NUMBERS + 1, "g/near": Soft("/g/x"), "g/beyond": Soft("/y")}
    write(source.with_name("other.h5"), inner)
    m = mount(write(source, {"linked": External("other.h5", "/g"), "g/x": [0], "y": [0]}))
    assert read(m / "linked/near") == NUMBERS.tobytes()
    assert error_of(m / "linked/beyond") or read(m / "linked/beyond") == packed(NUMBERS + 1)


def test_stale_absolute_link_falls_back_to_the_folder_as_in_h5py(mount, source):
    write(source.with_name("other.h5"), {"x": NUMBERS}, compression="gzip")
    m = mount(write(source, {"x": External("/no/such/folder/other.h5", "/x")}))
    assert read(m / "x") == NUMBERS.tobytes()


def test_files_that_link_to_each_other(mount, source):
    write(source.with_name("other.h5"), {"y": [2], "back": External(source.name, "/")})
    m = mount(write(source, {"x": [1], "forth": External("other.h5", "/")}))
    assert_inside(m, "forth/back")
    assert (m / "forth/back").resolve() == m.path
    assert sorted(output("find", ".", "-type", "f", cwd=m.path).split()) == [b"./forth/y", b"./x"]
    output("du", m.path)


def assert_unreadable(m, name, word=""):
    found = (m / name).lstat()
    assert (found.st_mode, found.st_size) == (stat.S_IFREG, 0)
    with fails():
        os.open(m / name, os.O_RDONLY)
    described = info(m / name)
    assert described["kind"] == "unreadable" and described["error"] and word in described["error"]
    assert listing(m.path) == sorted([name, "good"]) and read(m / "good") == NUMBERS.tobytes()


@pytest.mark.parametrize(
    ("file", "path", "word"),
    [
        ("gone.h5", "/x", "gone.h5"),
        ("other.h5", "/absent", "absent"),
        ("text.h5", "/x", "text.h5"),
        ("fifo.h5", "/x", "fifo.h5"),
        ("source.h5", "/bad", ""),
        ("../mnt/good", "/x", ""),
    ],
)
def test_broken_external_link_fails_alone(mount, source, tmp_path, file, path, word):
    write(source.with_name("other.h5"), {"x": [1]})
    source.with_name("text.h5").write_text("not HDF5")
    os.mkfifo(source.with_name("fifo.h5"))
    m = mount(write(source, {"bad": External(file, path), "good": NUMBERS}), at=tmp_path / "mnt")
    assert_unreadable(m, "bad", word)


def test_unknown_link_class_fails_alone(mount, source):
    class LinkClass(ctypes.Structure):
        _fields_ = (("ids", ctypes.c_int * 2), ("name", ctypes.c_char_p), ("callbacks", ctypes.c_void_p * 6))

    number, traverse = 200, ctypes.CFUNCTYPE(ctypes.c_int64)(lambda: -1)
    callbacks = (None, None, None, ctypes.cast(traverse, ctypes.c_void_p))
    libhdf5("H5Lregister", ctypes.byref(LinkClass((1, number), b"test", callbacks)))
    with h5py.File(write(source, {"good": NUMBERS}), "r+") as file:
        libhdf5("H5Lcreate_ud", file.id, b"bad", number, b"data", 4, 0, 0)
    libhdf5("H5Lunregister", number)
    assert_unreadable(mount(source), "bad")
