"""Every class of element type, as bare bytes, as .npy and as text."""

import ctypes
import json
import os
import random

import h5py
import numpy as np
import pytest
from h5py import h5d, h5s, h5t

from model import SCALARS, as_text, assert_ranges, members, random_values
from samples import STRING, libhdf5, library_type, typed_dataset
from support import assert_same, cat, error_of, info, listing, load, packed, read, read_direct, write


def assert_shown(path, values):
    assert read(path) == read(f"{path}.bin") == packed(values), path
    assert_same(load(f"{path}.npy"), values, path)


def mount_typed(mount, source, type_id, values, **how):
    with h5py.File(source, "w", libver="latest") as file:
        typed_dataset(file, "x", type_id, values, **how)
    return mount(source) / "x"


def test_plain_numbers_in_both_byte_orders(mount, source):
    rng = random.Random(0)
    arrays = {order + code: random_values(rng, np.dtype(order + code), (7, 9)) for order in "<>" for code in SCALARS}
    m = mount(write(source, arrays | {f"scalar{name}": values[0, 0, ...] for name, values in arrays.items()}))
    for name, values in arrays.items():
        assert_shown(m / name, values)
        assert_shown(m / f"scalar{name}", values[0, 0])
        if values.dtype.kind != "f":
            assert read(m / f"{name}.txt") == as_text(values)


def odd_integer(signed, size, precision, offset, order):
    type_id = (h5t.STD_I64LE if signed else h5t.STD_U64LE).copy()
    type_id.set_precision(precision)
    type_id.set_size(size)
    type_id.set_offset(offset)
    type_id.set_order(order)
    return type_id


@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize(
    ("size", "precision", "offset", "shown"),
    [(3, 24, 0, "i4"), (3, 24, 0, "u4"), (5, 40, 0, "i8"), (1, 3, 2, "i1"), (2, 12, 3, "i2"), (4, 17, 9, "u4")],
)
def test_integers_of_any_width_precision_and_offset(mount, source, order, size, precision, offset, shown):
    low = -(1 << precision - 1) if shown[0] == "i" else 0
    values = [low, low + 1, 0, 1, low + (1 << precision) - 1]
    mask = (1 << precision) - 1 << offset
    padding = (1 << 8 * size) - 1 & ~mask
    stored = b"".join((value << offset & mask | padding).to_bytes(size, order) for value in values)
    type_id = odd_integer(low < 0, size, precision, offset, h5t.ORDER_BE if order == "big" else h5t.ORDER_LE)
    path = mount_typed(mount, source, type_id, np.frombuffer(stored, f"V{size}"), convert=False)
    assert_shown(path, np.array(values, shown))


def test_integer_wider_than_numpy_is_right_or_refused(mount, source):
    type_id = odd_integer(False, 16, 64, 0, h5t.ORDER_LE)
    type_id.set_precision(128)
    path = mount_typed(mount, source, type_id, np.frombuffer((1 << 100).to_bytes(16, "little"), "V16"), convert=False)
    assert error_of(f"{path}.txt") or read(f"{path}.txt") == b"%d\n" % (1 << 100)


@pytest.mark.parametrize("order", [h5t.ORDER_LE, h5t.ORDER_BE])
@pytest.mark.parametrize(
    ("size", "exponent", "mantissa", "shown"),
    [
        pytest.param(2, 8, 7, "f4", id="bfloat16"),
        pytest.param(1, 5, 2, "f2", id="float8"),
        pytest.param(3, 7, 16, "f4", id="float24"),
        pytest.param(4, 11, 20, "f8", id="wide-exponent"),
    ],
)
def test_unusual_floats_widen(mount, source, order, size, exponent, mantissa, shown):
    type_id = h5t.IEEE_F64LE.copy()
    type_id.set_fields(exponent + mantissa, mantissa, exponent, 0, mantissa)
    type_id.set_precision(8 * size)
    type_id.set_size(size)
    bias = (1 << exponent - 1) - 1
    type_id.set_ebias(bias)
    type_id.set_order(order)
    values = np.array([0, -1.5, 1 + 2.0**-mantissa, 2.0**bias, 2.0 ** (1 - bias), np.inf, -np.inf])
    assert_shown(mount_typed(mount, source, type_id, values), values.astype(shown))


def test_long_double(mount, source):
    values = np.array([1, -2, 10], np.longdouble) / 3
    m = mount(write(source, {"x": values}))
    text = [np.longdouble(line) for line in read(m / "x.txt").decode().split()]
    for shown in [load(m / "x.npy"), np.frombuffer(read(m / "x"), np.longdouble), np.array(text)]:
        assert shown.dtype == values.dtype and np.array_equal(shown, values)


@pytest.mark.parametrize(("name", "code"), [("F32LE", "<c8"), ("F32BE", ">c8"), ("F64LE", "<c16"), ("F64BE", ">c16")])
def test_native_complex(mount, source, name, code):
    values = np.array([1.5 + 2j, -0.25 - 0.5j], code)
    path = mount_typed(mount, source, getattr(h5t, f"COMPLEX_IEEE_{name}"), values, convert=False)
    assert_shown(path, values)
    assert read(f"{path}.txt") == b"1.5+2j\n-0.25-0.5j\n"


@pytest.mark.parametrize("code", ["<c8", ">c16"])
def test_h5py_complex_is_a_directory_and_a_complex_npy(mount, source, code):
    values = np.array([1.5 + 2j, -3j], code)
    m = mount(write(source, {"z": values}))
    assert os.listdir(m / "z") == ["r", "i"]
    assert_shown(m / "z/r", values.real)
    assert_shown(m / "z/i", values.imag)
    assert_same(load(m / "z.npy"), values)


@pytest.mark.parametrize("base", ["u1", "<i4", ">i2", ">u8"])
def test_enum(mount, source, base):
    names = {"RED": 0, "GREEN": 1, "BLUE": 100}
    values = np.array([100, 0, 1], h5py.enum_dtype(names, base))
    m = mount(write(source, {"x": values}))
    assert_shown(m / "x", values)
    assert read(m / "x.txt") == b"BLUE\nRED\nGREEN\n"
    assert info(m / "x")["enum"] == names


def test_bool(mount, source):
    m = mount(write(source, {"x": [True, False]}))
    assert_shown(m / "x", [True, False])
    assert read(m / "x.txt") == b"1\n0\n"


@pytest.mark.parametrize(("name", "code"), [("B8LE", "u1"), ("B16BE", ">u2"), ("B64LE", "<u8")])
def test_bitfield(mount, source, name, code):
    values = np.array([1, 2, 129], code)
    assert_shown(mount_typed(mount, source, getattr(h5t, f"STD_{name}"), values, convert=False), values)


def test_opaque(mount, source):
    type_id = h5t.create(h5t.OPAQUE, 3)
    type_id.set_tag(b"a tag")
    values = np.frombuffer(b"\x00\x01\xff\xab\x00\x00", "V3")
    path = mount_typed(mount, source, type_id, values, convert=False)
    assert_shown(path, values)
    assert read(f"{path}.txt") == b"0001ff\nab0000\n"


@pytest.mark.parametrize(
    ("padding", "stored", "shown"),
    [
        (h5t.STR_NULLTERM, [b"full!", b"ab\0cd", b"", b"a b  "], [b"full!", b"ab", b"", b"a b  "]),
        (h5t.STR_NULLPAD, [b"full!", b"ab", b"", b"\xe9 "], [b"full!", b"ab", b"", b"\xe9 "]),
        (h5t.STR_SPACEPAD, [b"full!", b"ab   ", b"     ", b" a b "], [b"full!", b"ab", b"", b" a b"]),
    ],
)
def test_fixed_strings(mount, source, padding, stored, shown):
    type_id = h5t.C_S1.copy()
    type_id.set_size(5)
    type_id.set_strpad(padding)
    path = mount_typed(mount, source, type_id, np.array(stored, "S5"), convert=False)
    assert_shown(path, np.array(shown, "S5"))
    assert read(f"{path}.txt") == b"".join(text + b"\n" for text in shown)
    assert [read(f"{path}@{i}") for i in range(4)] == shown


@pytest.mark.parametrize("dtype", ["S40", STRING])
def test_single_string_is_its_text(mount, source, dtype):
    text = "two\nlines\\ é".encode()
    m = mount(write(source, {"scalar": np.array(text, dtype), "list": np.array([b"", text], dtype)}))
    assert read(m / "scalar") == read(m / "list@1") == text
    assert read(m / "list@0") == b""
    assert read(m / "scalar.txt") == "two\\nlines\\\\ é\n".encode()


@pytest.mark.parametrize("layout", [{}, {"chunks": (2,), "compression": "gzip"}])
def test_variable_strings(mount, source, layout):
    with h5py.File(source, "w") as file:
        file.create_dataset("text", (5,), STRING, **layout)[:3] = ["né", "", "a\tb"]
        file.create_dataset("bytes", data=[b"\xff\xfe!", b"a"], dtype=h5py.string_dtype("ascii"), **layout)
        file["grid"] = np.array([["a", "b"], ["c", ""]], STRING)
    m = mount(source)
    assert read(m / "text") == read(m / "text.txt") == "né\n\na\\tb\n\n\n".encode()
    assert read(m / "bytes") == b"\xff\xfe!\na\n"
    assert read(m / "grid") == b"a\tb\nc\t\n"
    assert_same(load(m / "text.npy"), np.array(["né", "", "a\tb", "", ""], "U3"))
    assert_same(load(m / "bytes.npy"), np.array([b"\xff\xfe!", b"a"], "S3"))
    assert info(m / "text")["dtype"] == "str"
    assert not (m / "text.bin").exists()


def test_many_variable_strings_read_at_any_offset(mount, source):
    rng = random.Random(0)
    values = np.array([str(i) * rng.randrange(6) for i in range(100_000)] + ["long" * 500_000], STRING)
    m = mount(write(source, {"x": values}, chunks=(3000,), compression="gzip"), "--cache-size", "512K")
    assert_ranges(rng, m / "x", as_text(values), count=40)


@pytest.mark.parametrize("base", ["<i4", ">i2", "<f8"])
def test_sequences(mount, source, base):
    rows = [[1, 2, 300], [], [-4]]
    with h5py.File(source, "w") as file:
        dataset = h5d.create(file.id, b"x", h5t.vlen_create(h5t.py_create(base)), h5s.create_simple((3,)))
        arrays = [np.array(row, base) for row in rows]
        pointers = np.array([(len(array), array.ctypes.data) for array in arrays], np.uintp)
        libhdf5("H5Dwrite", dataset, dataset.get_type(), 0, 0, 0, pointers.ctypes.data)
    m = mount(source)
    assert read(m / "x") == read(m / "x.txt")
    assert [json.loads(line) for line in read(m / "x").splitlines()] == rows
    assert info(m / "x")["dtype"] == "sequence"
    assert not (m / "x.npy").exists() and not (m / "x.bin").exists()


def test_old_references(mount, source):
    with h5py.File(source, "w") as file:
        target = file.create_dataset("a/b", (10, 10), "i4")
        file["objects"] = np.array([target.ref, file["a"].ref, h5py.Reference(), file.ref], h5py.ref_dtype)
        diagonal = target.regionref[np.eye(10, dtype=bool)]
        file["regions"] = np.array([target.regionref[2:8, 0:6], diagonal], h5py.regionref_dtype)
        file.attrs["target"] = target.ref
    m = mount(source)
    assert read(m / "objects") == read(m / "objects.txt") == b"/a/b\n/a\n\n/\n"
    assert read(m / "regions") == b"/a/b@2:8,0:6\n/a/b@?\n"
    assert info(m / "objects")["dtype"] == "reference"
    assert info(f"{m.path}/")["attributes"] == {"target": "/a/b"}
    assert not (m / "objects.npy").exists()
    outer = write(source.with_name("outer.h5"), {"linked": h5py.ExternalLink(source.name, "/objects")})
    assert cat(outer, "linked").splitlines()[0].endswith(b"source.h5:/a/b")


def test_new_references(mount, source):
    other = write(source.with_name("other.h5"), {"far": [1]})
    references = (ctypes.c_char * 64 * 5)()
    with h5py.File(source, "w", libver="latest") as file, h5py.File(other) as other_file:
        target = file.create_dataset("a/b", (10, 10), "i4")
        target.attrs["unit"] = "m"
        region = target.id.get_space()
        region.select_hyperslab((2, 0), (6, 6))
        libhdf5("H5Rcreate_object", file.id, b"/a/b", 0, references[0])
        libhdf5("H5Rcreate_region", file.id, b"/a/b", region, 0, references[1])
        libhdf5("H5Rcreate_attr", file.id, b"/a/b", b"unit", 0, references[2])
        libhdf5("H5Rcreate_object", other_file.id, b"/far", 0, references[3])
        type_id = library_type("STD_REF")
        dataset = h5d.create(file.id, b"x", type_id, h5s.create_simple((5,)))
        libhdf5("H5Dwrite", dataset, type_id, 0, 0, 0, references)
        for reference in references[:4]:
            libhdf5("H5Rdestroy", reference)
    whole, part, attribute, far, null = read(mount(source) / "x").decode().splitlines()
    assert (whole, part, null) == ("/a/b", "/a/b@2:8,0:6", "")
    assert attribute.startswith("/a/b") and far.endswith("other.h5:/far")


INNER = np.dtype([("x", ">f4"), ("n", ">i2", (2,))])


@pytest.mark.parametrize(
    "dtype",
    [
        pytest.param({"names": ["a", "b"], "formats": ["u1", ">f8"], "offsets": [3, 9], "itemsize": 24}, id="gaps"),
        pytest.param({"names": ["a", "b", "c"], "formats": ["<i4", ">i2", "u1"], "offsets": [3, 1, 0]}, id="reordered"),
        pytest.param([("a", ">u4", (2, 3)), ("e", h5py.enum_dtype({"A": 1}, ">i2"))], id="big-endian"),
        pytest.param([("id", "u1"), ("one", INNER), ("many", INNER, (3,))], id="nested"),
    ],
)
@pytest.mark.parametrize("layout", [{}, {"chunks": (3, 2), "compression": "gzip", "shuffle": True}])
def test_compounds(mount, source, dtype, layout):
    values = random_values(random.Random(1), np.dtype(dtype), (4, 5))
    m = mount(write(source, {"t": values}, **layout))
    assert os.listdir(m / "t") == list(values.dtype.names)
    assert read(m / "t.bin") == packed(values)
    assert_same(load(m / "t.npy"), values)
    for path, member in members("t", values):
        assert_shown(m / path, member)


@pytest.mark.parametrize("base", [np.dtype(">i2"), INNER])
def test_dataset_of_an_array_type(mount, source, base):
    values = random_values(random.Random(2), base, (4, 2, 3))
    with h5py.File(source, "w") as file:
        records = np.frombuffer(values.tobytes(), f"V{values[0].nbytes}")
        typed_dataset(file, "x", h5t.array_create(h5t.py_create(base), (2, 3)), records, convert=False)
    m = mount(source)
    for path, member in members("x", values):
        assert_shown(m / path, member)
        assert_shown(m / f"{path}@1:3,1,::-1", member[1:3, 1, ::-1])


@pytest.mark.parametrize("layout", [{}, {"chunks": (2,), "compression": "gzip", "shuffle": True}])
def test_numbers_after_variable_length_members(mount, source, layout):
    dtype = [("name", STRING), ("n", ">i4"), ("list", h5py.vlen_dtype("i2")), ("ref", h5py.ref_dtype), ("x", "<f8")]
    with h5py.File(source, "w") as file:
        rows = [(f"row {i}", i, np.arange(i + 1, dtype="i2"), file.ref, i + 0.5) for i in range(3)]
        file.create_dataset("t", data=np.array(rows, dtype), **layout)
        file["named"] = np.array([("abc", 1), ("é", 2)], dtype[:2])
    m = mount(source)
    assert_shown(m / "t/n", np.int32([0, 1, 2]))
    assert_shown(m / "t/x", [0.5, 1.5, 2.5])
    assert read(m / "t/name") == b"row 0\nrow 1\nrow 2\n"
    assert read(m / "t.txt").replace(b", ", b",").splitlines()[1] == b"row 1\t1\t[0,1]\t/\t1.5"
    assert_same(load(m / "named.npy"), np.array([("abc", 1), ("é", 2)], [("name", "U3"), ("n", "i4")]))
    assert not (m / "t.bin").exists() and not (m / "t.npy").exists()


def test_no_elements(mount, source):
    empty = {"null": h5py.Empty("f4"), "zero": np.zeros((0, 3), "i2"), "text": np.array([], STRING)}
    m = mount(write(source, empty | {"table": np.zeros(0, INNER)}))
    assert listing(m / "table") == ["n", "x"]
    for name in [*empty, "table/n", "zero.txt", "table.bin"]:
        assert read(m / name) == read_direct(m / name, 0, 10) == b"", name
    assert_same(load(m / "zero.npy"), empty["zero"])
    assert read(m / "table.csv") == b"x,n[0],n[1]\n"
    assert info(m / "null")["kind"] == "dataset"
