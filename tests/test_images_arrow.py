"""The .arrow, .tif and .png formats, read by pyarrow, tifffile and Pillow."""

import io
import random

import h5py
import numpy as np
import pyarrow as pa
import pytest
import tifffile
from PIL import Image

from model import SCALARS, random_values
from samples import NUMBERS, STRING, particles, repeated
from support import MIB, assert_same, error_of, read, write


def arrow(path):
    table = pa.ipc.open_file(pa.py_buffer(read(path))).read_all()
    table.validate(full=True)
    return table


def png(path):
    return Image.open(io.BytesIO(read(path)))


def test_arrow_of_one_dimension(mount, source):
    arrays = {code: random_values(random.Random(0), np.dtype(f">{code}"), (1001,)) for code in SCALARS}
    m = mount(write(source, arrays | {"bool": NUMBERS % 5 == 0}))
    for name, values in (arrays | {"bool": NUMBERS % 5 == 0}).items():
        table = arrow(m / f"{name}.arrow")
        assert table.column_names == [name]
        assert_same(table[name].to_numpy(), values)


def test_arrow_of_a_table(mount, source):
    values = particles(200_000)
    m = mount(write(source, {"t": values, "g/a": NUMBERS, "g/b": NUMBERS / 2}, compression="gzip"))
    table = arrow(m / "t.arrow")
    assert table.column_names == ["id", "energy", "v", "pos"]
    assert_same(table["id"].to_numpy(), values["id"])
    assert_same(table["v"].combine_chunks().flatten().to_numpy(), values["v"].ravel())
    assert_same(table.flatten()["pos.x"].to_numpy(), values["pos"]["x"])
    assert table["v"].type.list_size == 2
    assert arrow(m / "t/energy,id@7+2.arrow").to_pydict() == {"energy": [7.5, 2.5], "id": [7, 2]}
    assert arrow(m / "g/b,a@:2.arrow").to_pydict() == {"b": [0.5, 2], "a": [1, 4]}
    assert arrow(m / "t@0:0.arrow").shape == (0, 4)


def test_arrow_has_its_own_types(mount, source):
    colour = h5py.enum_dtype({"RED": 5, "BLUE": -1}, ">i2")
    dtype = [
        ("text", STRING),
        ("fixed", "S4"),
        ("colour", colour),
        ("list", h5py.vlen_dtype("i4")),
        ("m", "u1", (2, 2)),
    ]
    rows = [("é", b"ab", -1, np.int32([1, 2]), [[1, 2], [3, 4]]), ("", b"full", 5, np.int32([3]), [[5, 6], [7, 8]])]
    table = arrow(mount(write(source, {"t": np.array(rows, dtype)})) / "t.arrow")
    assert table.to_pylist() == [
        {"text": "é", "fixed": "ab", "colour": "BLUE", "list": [1, 2], "m": [[1, 2], [3, 4]]},
        {"text": "", "fixed": "full", "colour": "RED", "list": [3], "m": [[5, 6], [7, 8]]},
    ]
    assert pa.types.is_dictionary(table["colour"].type)


def test_arrow_keeps_bytes_that_are_not_utf8(mount, source):
    m = mount(write(source, {"x": np.array([b"\xff", b"a"], h5py.string_dtype("ascii"))}))
    assert arrow(m / "x.arrow")["x"].to_pylist() == [b"\xff", b"a"]


def test_tiff_is_lossless(mount, source):
    arrays = {code: random_values(random.Random(0), np.dtype(f">{code}"), (5, 33, 7)) for code in SCALARS}
    m = mount(write(source, arrays, compression="gzip"))
    for name, values in arrays.items():
        with tifffile.TiffFile(io.BytesIO(read(m / f"{name}.tif"))) as tiff:
            assert not tiff.is_bigtiff
            assert_same(np.stack([page.asarray() for page in tiff.pages]), values)
        assert_same(tifffile.imread(m / f"{name}@:,4,::-1.tif"), values[:, 4, ::-1])


def test_gigabytes_open_without_being_built(mount, source):
    line, count = np.arange(MIB, dtype="<u4") % 251, 1100
    with h5py.File(source, "w") as file:
        repeated(file, "stack", line.reshape(1, 1024, 1024), count)
        repeated(file, "table", line.view([("a", "<u4"), ("b", "<u4")]), count)
    m = mount(source)
    assert min((m / name).stat().st_size for name in ["stack.tif", "table.arrow"]) > 1 << 32
    assert m.decoded() == 0
    with pa.OSFile(str(m / "table.arrow")) as file:
        reader = pa.ipc.open_file(file)
        assert reader.get_batch(reader.num_record_batches - 1)["b"][-1].as_py() == line[-1]
    with tifffile.TiffFile(m / "stack.tif") as tiff:
        assert tiff.is_bigtiff and len(tiff.pages) == count
        assert_same(tiff.pages[count - 1].asarray().ravel(), line)
    assert m.decoded() < count // 4


@pytest.mark.parametrize("code", [">f8", "<f4", "<i2", "u1"])
def test_png_is_grey_and_scaled_to_the_finite_range(mount, source, code):
    values = np.random.default_rng(0).integers(20, 120, (2, 30, 50)).astype(code)
    if values.dtype.kind == "f":
        values[1, 0, :3] = np.nan, np.inf, -np.inf
    image = png(mount(write(source, {"x": values})) / "x@1.png")
    assert (image.mode, image.size) == ("L", (50, 30))
    finite = np.isfinite(values[1])
    shown, stored = np.asarray(image)[finite], values[1][finite].astype(float)
    assert (shown.min(), shown.max()) == (0, 255)
    assert np.abs(shown - (stored - stored.min()) / np.ptp(stored) * 255).max() < 1


def test_png_without_a_usual_range(mount, source):
    m = mount(write(source, {"flat": np.ones((2, 2)), "nan": np.full((2, 2), np.nan), "vast": [[-1.7e308, 1.7e308]]}))
    assert [len(np.unique(png(m / f"{name}.png"))) for name in ["flat", "nan"]] == [1, 1]
    assert np.asarray(png(m / "vast.png")).tolist() == [[0, 255]]


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_png_in_colour(mount, source, mode):
    values = np.random.default_rng(0).integers(50, 200, (20, 30, len(mode)), "u1")
    image = png(mount(write(source, {"x": values})) / "x.png")
    assert image.mode == mode
    assert_same(np.asarray(image), values)


def test_formats_are_absent_where_they_do_not_apply(mount, source):
    arrays = {"line": NUMBERS, "cube": np.ones((2, 2, 3)), "four": np.ones((2,) * 4), "text": np.ones((2, 2), "S1")}
    m = mount(write(source, arrays | {"t": particles().reshape(10, 13)}))
    absent = ["line.tif", "line.png", "cube.png", "cube.arrow", "four.tif", "text.tif", "text.png", "t.tif", "t.png"]
    assert [name for name in absent if (m / name).exists()] == []


def test_png_has_at_most_2_to_the_26_pixels(mount, source):
    with h5py.File(source, "w") as file:
        file.create_dataset("x", (8193, 8192), "u1", chunks=(512, 8192))
    m = mount(source)
    assert error_of(m / "x.png")
    assert png(m / "x@1:.png").size == (8192, 8192)
