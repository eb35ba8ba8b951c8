"""Stored names, the few that must change, their order, and --pad-numbers."""

import os

import h5py
import numpy as np
import pytest
from h5py import h5d, h5s, h5t

from support import listing, read, write


def write_names(path, names):
    """Each dataset holds one byte: its position among the names."""
    with h5py.File(path, "w") as file:
        for i, name in enumerate(names):
            dataset = h5d.create(file.id, os.fsencode(name), h5t.STD_U8LE, h5s.create_simple((1,)))
            dataset.write(h5s.ALL, h5s.ALL, np.uint8([i]))
    return path


def write_members(path, names):
    return write(path, {"t": np.array([tuple(range(len(names)))], [(name, "u1") for name in names])})


def contents(directory):
    return {name: read(directory / name)[0] for name in os.listdir(directory)}


def numbered(names):
    return {name: i for i, name in enumerate(names)}


def test_names_are_the_stored_bytes(mount, source):
    names = [os.fsdecode(b"caf\xe9"), "café", "new\nline", "tab\t", " ", "-rf", "a\\b", "%2F", "...", "*", "n" * 255]
    m = mount(write_names(source, names))
    assert contents(m.path) == numbered(names)
    assert read(m / f"{names[0]}@0.txt") == b"0\n"


def test_forbidden_names_change(mount, source):
    m = mount(write_members(source, ["a/b", ".", "..", "/"]))
    assert contents(m / "t") == numbered(["a%2Fb", "%2E", "%2E%2E", "%2F"])
    assert read(m / "t/%2E%2E.txt") == b"2\n"


def test_link_named_dot_dot(mount, source):
    m = mount(write(source, {"g/../x": np.uint8([5]), "link": h5py.SoftLink("/g/../x"), "x": np.uint8([6])}))
    assert listing(m / "g") == ["%2E%2E"]
    assert read(m / "g/%2E%2E/x") == read(m / "link") == b"\5"


def test_stored_name_wins_a_collision(mount, source):
    m = mount(write_members(source, ["a/b", "a%2Fb", "%2E", "."]))
    assert contents(m / "t") == numbered(["a%2Fb~1", "a%2Fb", "%2E", "%2E~1"])
    assert contents(mount(write_names(source.with_name("links.h5"), ["..", "%2E%2E"])).path) == {
        "%2E%2E~1": 0,
        "%2E%2E": 1,
    }


def test_long_names_are_cut_and_hashed(mount, source):
    write_names(source, ["n" * 256, "n" * 300 + "a", "n" * 300 + "b"])
    shown = contents(mount(source).path)
    assert sorted(shown.values()) == [0, 1, 2]
    for name in shown:
        start, _, digest = name.rpartition("~")
        assert len(name) <= 255 and start == "n" * len(start) and len(start) > 200 and digest.isalnum()
    fresh = mount(source)
    assert {name: read(fresh / name)[0] for name in shown} == shown


def test_soft_link_to_a_long_name(mount, source):
    m = mount(write(source, {"n" * 300: np.uint8([5]), "link": h5py.SoftLink("n" * 300)}))
    assert read(m / "link") == b"\5"


@pytest.mark.parametrize("options", [[], ["--show", "npy,txt"]])
def test_stored_names_win_over_derived_ones(mount, source, options):
    names = ["x", "x.npy", "x.txt", "x@0", "a", "b", "a,b", "a,b.csv", "y.z", "y", ".info", ".tree", "me@host"]
    m = mount(write_names(source, names), *options)
    assert [read(m / name) for name in names] == [bytes([i]) for i in range(len(names))]
    derived = {"x@:.txt": 0, "x.npy.txt": 1, "x.txt.txt": 2, "x@0.txt": 3, "x@0@0.txt": 3, "a,b.txt": 6}
    for name, position in (derived | {"y.z.txt": 8, "me@host@0.txt": 12}).items():
        assert read(m / name) == b"%d\n" % position, name
    assert len(os.listdir(m.path)) == len(set(os.listdir(m.path)))


@pytest.mark.parametrize(
    "order",
    ["1 2 10 100", "a2 a10 b1", "r2s9 r2s10 r10s1", "t_0.125 t_0.25 t_0.5 t_2.5 t_10.25", f"9 {'9' * 30} 1{'0' * 30}"],
)
def test_natural_order(mount, source, order):
    assert os.listdir(mount(write_names(source, order.split()[::-1])).path) == order.split()


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        ("1 20 300", "001 020 300"),
        ("t_5 t_12 u_7 word", "t_05 t_12 u_7 word"),
        ("r1s10 r10s2", "r01s10 r10s02"),
        ("t_0.25 t_0.5", "t_0.25 t_0.5"),
        ("t_2.5 t_10.25", "t_02.5 t_10.25"),
        ("7 07", "7 07"),
    ],
)
def test_pad_numbers(mount, source, stored, shown):
    m = mount(write_names(source, stored.split()), "--pad-numbers")
    assert contents(m.path) == numbered(shown.split())
    for name, position in [*numbered(stored.split()).items(), *numbered(shown.split()).items()]:
        assert read(m / name) == bytes([position])
        assert read(m / f"{name}@0.txt") == b"%d\n" % position


def test_any_padding_opens_but_only_with_the_option(mount, source):
    write(source, {"step_5/x": np.uint8([5]), "step_120/x": np.uint8([120]), "link": h5py.SoftLink("/step_5/x")})
    m = mount(source, "--pad-numbers")
    assert os.listdir(m.path) == ["link", "step_005", "step_120"]
    assert [read(m / name) for name in ["step_5/x", "step_05/x", "step_000005/x", "link"]] == [b"\5"] * 4
    assert not (mount(source) / "step_005").exists()
