"""Selections by name, and tables of members or of a group's datasets."""

import errno
import os
import random

import h5py
import numpy as np
import pytest

from model import as_text, assert_ranges, members, random_dataset, random_selection, read_back
from samples import NUMBERS, STRING, particles
from support import assert_same, error_of, load, packed, read, write

FIELD = np.arange(12 * 20 * 3, dtype=">i4").reshape(12, 20, 3)
TABLE = particles()


@pytest.fixture(scope="module")
def view(module_mount, module_source):
    group = {"g/a": np.int8([1, 2, 3]), "g/b": np.array([0.5, 1.5, 2.5], ">f4"), "g/s": np.array(list("xyz"), STRING)}
    others = {"g/longer": NUMBERS, "g/flat": np.ones((3, 2)), "g/sub/x": [1], "scalar": 1}
    return module_mount(write(module_source, {"field": FIELD, "t": TABLE} | group | others))


SELECTIONS = {
    "5": FIELD[5],
    "-1": FIELD[-1],
    "-12": FIELD[0],
    "5,:,1": FIELD[5, :, 1],
    "1,2,0": FIELD[1, 2, 0],
    ":": FIELD,
    "::": FIELD,
    "::10": FIELD[::10],
    "5:6": FIELD[5:6],
    "-3:": FIELD[-3:],
    "-99:99": FIELD,
    "::-1,8:2:-2": FIELD[::-1, 8:2:-2],
    "7:3": FIELD[7:3],
    "99:": FIELD[99:],
    f"::{2**63 - 1}": FIELD[:1],
    "9+1+1+-1": FIELD[[9, 1, 1, -1]],
    "0:5+9": FIELD[[0, 1, 2, 3, 4, 9]],
    ":,17+2,1": FIELD[:, [17, 2], 1],
    "3+1,4+0+4,2+0": FIELD[np.ix_([3, 1], [4, 0, 4], [2, 0])],
    "2,:,2+0": FIELD[2][:, [2, 0]],
}


@pytest.mark.parametrize("text", SELECTIONS)
def test_selection(view, text):
    values = np.asarray(SELECTIONS[text])
    assert read(view / f"field@{text}") == packed(values)
    assert read(view / f"field@{text}.txt") == as_text(values)
    assert_same(load(view / f"field@{text}.npy"), values)


@pytest.mark.parametrize(
    "name",
    [f"field@{text}" for text in ["", "12", "-13", "0,20", "0,0,0,0", "1+12", "::0", "1:2:3:4", "1+", "+", ",", "0,,0"]]
    + [f"field@{text}" for text in ["x", "1.5", "1 ", "0x1", "--1", "9" * 30, "at-picks"]]
    + ["scalar@0", "t@130"],
)
def test_bad_selection_is_absent_and_logged(view, name):
    assert error_of(view / name) == errno.ENOENT
    view.assert_logged(name)


def test_selection_of_a_compound_is_a_directory(view):
    assert os.listdir(view / "t@0:9") == ["id", "energy", "v", "pos"]
    for path, values in members("", TABLE[:9]):
        assert read(view / f"t@0:9{path}") == read(view / f"t{path}@0:9") == packed(values)
    assert read(view / "t/pos@3/y") == packed(TABLE["pos"]["y"][3])
    assert read(view / "t/v@5:7,1") == packed(TABLE["v"][5:7, 1])
    assert read(view / "t@10:20/id@::-3") == packed(TABLE["id"][10:20][::-3])
    assert_same(load(view / "t@::50.npy"), TABLE[::50])


def test_table_of_members(view):
    assert read(view / "t/id,energy@1+100+121.csv") == b"id,energy\n1,1.5\n100,100.5\n121,121.5\n"
    assert read(view / "t@2/pos,v,id.csv") == b"pos.x,pos.y,v[0],v[1],id\n2.25,2.75,4,-2,2\n"
    assert read(view / "t/pos/y,x@0.txt") == b"0.75\t0.25\n"
    assert read(view / "t/energy,id.bin") == packed(TABLE[["energy", "id"]])
    assert_same(load(view / "t/pos,id.npy"), TABLE[["pos", "id"]])


def test_table_of_a_groups_datasets(view):
    assert read(view / "g/b,s,a.csv") == b"b,s,a\n0.5,x,1\n1.5,y,2\n2.5,z,3\n"
    assert read(view / "g/a,b@2+0.txt") == b"3\t2.5\n1\t0.5\n"
    assert_same(load(view / "g/b,a@1:.npy"), np.array([(1.5, 2), (2.5, 3)], [("b", "f4"), ("a", "i1")]))


@pytest.mark.parametrize(
    "name", ["t/id,absent.csv", "t/id,.csv", "t/id,energy", "g/a,longer.csv", "g/a,flat.csv", "g/a,sub.csv"]
)
def test_bad_table_is_absent(view, name):
    assert error_of(view / name) == errno.ENOENT


@pytest.mark.parametrize("cache_size", ["64M", "16K"])
@pytest.mark.parametrize("seed", range(8))
def test_random_selections_equal_numpy(mount, source, seed, cache_size):
    rng = random.Random(f"{seed} {cache_size}")
    with h5py.File(source, "w", libver=rng.choice(["earliest", "latest"])) as file:
        for i in range(6):
            random_dataset(rng, file, f"d{i}", elements=rng.choice([100, 10_000]))
    with h5py.File(source) as file:
        stored = {name: read_back(dataset) for name, dataset in file.items()}
    m = mount(source, "--cache-size", cache_size)
    for name, whole in stored.items():
        for _ in range(15):
            path, values = rng.choice([(name, whole), *members(name, whole)])
            text, selected = random_selection(rng, values)
            assert_ranges(rng, m / f"{path}@{text}.bin", packed(selected), count=2)
            assert_same(load(m / f"{path}@{text}.npy"), selected, f"{path}@{text}")


@pytest.mark.parametrize(
    ("text", "chunks"),
    [("0,0", 1), ("5", 10), (":,250", 10), ("95:105,95:105", 4), ("::500,::500", 4), ("999+0+998+1,3", 2), ("5:5", 0)],
)
def test_selection_decodes_only_what_it_touches(mount, source, text, chunks):
    m = mount(write(source, {"x": np.ones((1000, 1000), "<i4")}, chunks=(100, 100), compression="gzip"))
    for suffix in ["", ".npy", ".txt"]:
        read(m / f"x@{text}{suffix}")
    assert m.decoded() == chunks


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("field.txt@0", "selection"),
        ("field.tiff", ".tif"),
        ("field[0]", "@0"),
        ("g.csv", "a,b"),
        ("t/id,id.arrow", "once"),
    ],
)
def test_likely_mistakes_get_a_hint(view, name, hint):
    assert error_of(view / name) == errno.ENOENT
    view.assert_logged(name, hint)
