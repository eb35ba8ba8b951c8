"""What describes the data: .info, .tree and extended attributes."""

import errno
import json
import os
import re

import h5py
import numpy as np
import pytest

from samples import STRING, particles
from support import fails, info, read, write

ATTRIBUTES = {
    "text": ("two\nlines é", "two\nlines é"),
    "fixed": (np.array(b"metres", "S10"), "metres"),
    "integer": (np.array(-7, ">i2"), -7),
    "huge": (np.uint64(2**64 - 1), 2**64 - 1),
    "scale_factor": (np.float32(0.1), 0.1),
    "one": (np.array([[2.5]]), [[2.5]]),
    "one_text": (np.array(["K"], STRING), ["K"]),
    "matrix": (np.arange(4).reshape(2, 2), [[0, 1], [2, 3]]),
    "texts": (np.array(["a", "b"], STRING), ["a", "b"]),
    "special": ([np.nan, np.inf, -np.inf], ["nan", "inf", "-inf"]),
    "record": (np.array((1, 2.5), [("a", "i4"), ("b", "f8")]), {"a": 1, "b": 2.5}),
    "none": (np.zeros(0), []),
}
FIELD = np.arange(24, dtype=">f8").reshape(2, 3, 4)


@pytest.fixture(scope="module")
def view(module_mount, module_source):
    with h5py.File(
        write(module_source, {"sim/t": particles(), "sim/sub/name": "text", "odd\tname\n": 1}), "r+"
    ) as file:
        field = file.create_dataset("sim/field", data=FIELD, chunks=(1, 3, 2), shuffle=True, compression="gzip")
        for target in [field, file["sim"], file["sim/t"], file]:
            target.attrs.update({name: stored for name, (stored, _) in ATTRIBUTES.items()})
    return module_mount(module_source)


@pytest.fixture(scope="module")
def stored_bytes(view, module_source):
    with h5py.File(module_source) as file:
        return {name: file[f"sim/{name}"].id.get_storage_size() for name in ["field", "t"]}


def assert_has(described, **fields):
    assert {key: described.get(key) for key in fields} == fields


def test_info_of_a_dataset(view, stored_bytes):
    described = info(view / "sim/field")
    assert_has(described, kind="dataset", shape=[2, 3, 4], dtype="<f8", layout="chunked", chunks=[1, 3, 2], error=None)
    assert described["filters"] == [{"id": 2, "name": "shuffle"}, {"id": 1, "name": "deflate"}]
    assert described["stored_bytes"] == stored_bytes["field"]
    assert_has(info(view / "sim/field@1,::2"), shape=[2, 4], dtype="<f8", stored_bytes=None)
    assert_has(info(view / "sim/sub/name"), shape=[], dtype="str", layout="contiguous")


def test_info_of_a_compound_and_its_members(view, stored_bytes):
    described = info(view / "sim/t")
    assert_has(described, kind="dataset", shape=[130], dtype="compound", stored_bytes=stored_bytes["t"])
    assert info(f"{view.path}/sim/t/") == described
    listed = [(member["name"], member["dtype"], member["shape"]) for member in described["members"]]
    assert listed == [("id", "<i4", []), ("energy", "<f8", []), ("v", "<i2", [2]), ("pos", "compound", [])]
    assert_has(info(view / "sim/t/v"), kind="member", shape=[130, 2], dtype="<i2", stored_bytes=None)
    assert_has(info(view / "sim/t/pos"), kind="member", shape=[130], dtype="compound", stored_bytes=None)


def test_info_of_a_group(view):
    assert info(view / "sim") == info(f"{view.path}/sim/")
    assert info(view / "sim")["kind"] == info(f"{view.path}/")["kind"] == "group"


@pytest.mark.parametrize("name", ["", "sim", "sim/field", "sim/t"])
def test_attributes(view, name):
    assert info(f"{view.path}/{name}")["attributes"] == {key: shown for key, (_, shown) in ATTRIBUTES.items()}
    assert {f"user.{key}" for key in ATTRIBUTES} <= set(os.listxattr(view / name))
    bare = {"text": "two\nlines é", "fixed": "metres", "integer": "-7", "one": "2.5", "one_text": "K"}
    for key, text in (bare | {"scale_factor": "0.1", "huge": str(2**64 - 1)}).items():
        assert os.getxattr(view / name, f"user.{key}").decode() == text
    for key in ["matrix", "texts", "special", "none"]:
        assert json.loads(os.getxattr(view / name, f"user.{key}")) == ATTRIBUTES[key][1]
    for key in ["user.absent", "security.selinux"]:
        with fails(errno.ENODATA, errno.ENOTSUP):
            os.getxattr(view / name, key)


def test_attributes_are_not_applied(view):
    assert read(view / "sim/field") == FIELD.astype("<f8").tobytes()


@pytest.mark.parametrize("name", ["sim/field", "sim/field@0", "sim/t", "sim/t/v", "sim/sub/name"])
def test_shape_and_type_as_extended_attributes(view, name):
    described = info(view / name)
    assert json.loads(os.getxattr(view / name, "user.hdf5.shape")) == described["shape"]
    assert os.getxattr(view / name, "user.hdf5.dtype").decode() == described["dtype"]


def test_awkward_attributes(mount, source):
    large, sequences = np.arange(50_000), np.empty(2, h5py.vlen_dtype("i4"))
    sequences[:] = [np.int32([1, 2]), np.int32([3])]
    with h5py.File(source, "w", libver="latest") as file:
        attributes = file.create_group("g").attrs
        attributes.update(
            {"large": large, "sequences": sequences, "n" * 300: 1, b"caf\xe9": 2, "null": h5py.Empty("f4")}
        )
        attributes.update({"latin": np.bytes_(b"caf\xe9"), "opaque": np.void(b"\1\xff"), "bool": True, "complex": 1j})
        attributes["enum"] = np.array(1, h5py.enum_dtype({"ON": 1}))
        count = len(attributes)
    m = mount(source)
    shown = info(m / "g")["attributes"]
    assert len(shown) == count and shown["latin"].startswith("caf")
    assert_has(shown, large=large.tolist(), sequences=[[1, 2], [3]], opaque="01ff", enum="ON", bool=1, null=None)
    assert "user.enum" in os.listxattr(m / "g")
    with fails():
        os.getxattr(m / "g", "user.large")


def tree(directory):
    """Maps each path of a .tree, without any leading slash, to the other fields of its line."""
    header, *rows = (line.split("\t") for line in read(directory / ".tree").decode().splitlines())
    assert header[:4] == ["path", "kind", "shape", "dtype"]
    assert {len(row) for row in [header, *rows]} == {6}
    return {path.lstrip("/"): fields for path, *fields in rows if fields[0] != "member"}


def test_tree(view, stored_bytes):
    lines = tree(view.path)
    assert set(lines) == {"odd\\tname\\n", "sim", "sim/field", "sim/sub", "sim/sub/name", "sim/t"}
    kind, shape, dtype, stored, attributes = lines["sim/field"]
    assert (kind, re.findall(r"\d+", shape), dtype) == ("dataset", ["2", "3", "4"], "<f8")
    assert int(stored) == stored_bytes["field"] and set(re.findall(r"\w+", attributes)) == set(ATTRIBUTES)
    assert (lines["sim"][0], lines["sim/t"][2]) == ("group", "compound")
    assert [path.rpartition("/")[2] for path in tree(view / "sim/sub")] == ["name"]


def test_tree_ends_at_cycles_and_goes_past_broken_objects(mount, source):
    with h5py.File(write(source, {"a/broken": h5py.ExternalLink("gone.h5", "/"), "z": 1}), "r+") as file:
        file["a/root"] = file["/"]
    lines = tree(mount(source).path)
    assert set(lines) - {"a/root"} == {"a", "a/broken", "z"}
    assert lines["a/broken"][0] == "unreadable"


def test_tree_of_a_compound_lists_nested_members(view):
    paths = [line.split("\t")[0] for line in read(view / "sim/t/.tree").decode().splitlines()]
    assert paths == ["path", "id", "energy", "v", "pos", "pos/x", "pos/y"]
