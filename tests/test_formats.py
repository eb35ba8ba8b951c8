"""The .bin, .npy, .txt and .csv formats, and --show."""

import csv
import io
import os
import random
import re
import signal

import h5py
import numpy as np
import pytest

from model import as_text, assert_ranges, random_values
from samples import STRING, particles, repeated, wide_table
from support import SLACK_SECONDS, assert_same, cat, eventually, listing, load, output, python, read, read_direct, write

CUBE = np.arange(12, dtype=">i2").reshape(2, 2, 3)


@pytest.fixture(scope="module")
def view(module_mount, module_source):
    contents = {
        "scalar": np.int8(-5),
        "line": np.uint64([1, 2**64 - 1]),
        "cube": CUBE,
        "x": np.arange(240).reshape(2, 120),
        "t": particles(2),
        "grid": np.array([[(1, 2), (3, 4)], [(5, 6), (7, 8)]], [("a", "i1"), ("b", "i1")]),
        "special": [np.nan, np.inf, -np.inf, 0.1, -2.5],
        "single": np.float32([0.1]),
        "half": np.float16([0.1]),
        "words": np.array(["plain", "", "a,b", 'say "hi"', "two\nlines", "cr\r!", "tab\t\\", " é "], STRING),
        "=name": np.array([(-1, -1.5)], [("=a", "i1"), ("b,c", "f4")]),
        "@x": np.int8([-1]),
    }
    return module_mount(write(module_source, contents))


TEXTS = {
    "scalar.txt": "-5\n",
    "scalar.csv": "scalar\n-5\n",
    "line.txt": "1\n18446744073709551615\n",
    "line.csv": "line\n1\n18446744073709551615\n",
    "cube.txt": "0\t1\t2\n3\t4\t5\n6\t7\t8\n9\t10\t11\n",
    "cube.csv": "cube[0],cube[1],cube[2]\n0,1,2\n3,4,5\n6,7,8\n9,10,11\n",
    "x@:,5+100.csv": "x[5],x[100]\n5,100\n125,220\n",
    "x@:,:-3:-1.csv": "x[119],x[118]\n119,118\n239,238\n",
    "x@:,5.csv": "x\n5\n125\n",
    "x@1,5.csv": "x\n125\n",
    "line@0:0.csv": "line\n",
    "t.txt": "0\t0.5\t0\t0\t0.25\t0.75\n1\t1.5\t2\t-1\t1.25\t1.75\n",
    "t.csv": "id,energy,v[0],v[1],pos.x,pos.y\n0,0.5,0,0,0.25,0.75\n1,1.5,2,-1,1.25,1.75\n",
    "t/pos.csv": "x,y\n0.25,0.75\n1.25,1.75\n",
    "t/v.csv": "v[0],v[1]\n0,0\n2,-1\n",
    "t/energy.csv": "energy\n0.5\n1.5\n",
    "grid.csv": "a,b\n1,2\n3,4\n5,6\n7,8\n",
    "special.txt": "nan\ninf\n-inf\n0.1\n-2.5\n",
    "special.csv": "special\nnan\ninf\n-inf\n0.1\n-2.5\n",
    "single.txt": "0.1\n",
    "half.txt": "0.1\n",
    "words.txt": 'plain\n\na,b\nsay "hi"\ntwo\\nlines\ncr\\r!\ntab\\t\\\\\n é \n',
    "words.csv": 'words\nplain\n""\n"a,b"\n"say ""hi"""\n"two\nlines"\n"cr\r!"\ntab\t\\\n é \n',
    "=name.csv": '\'=a,"b,c"\n-1,-1.5\n',
    "=name.exact.csv": '=a,"b,c"\n-1,-1.5\n',
    "@x.csv": "'@x\n-1\n",
}


@pytest.mark.parametrize("name", TEXTS)
def test_text(view, name):
    assert read(view / name).decode() == TEXTS[name]


@pytest.mark.parametrize("dtype", [STRING, "S20"])
def test_csv_is_inert_in_a_spreadsheet(mount, source, dtype):
    formulas = ["=1+1", "+A1", "-A1", "@SUM(A1)", "-1+1", '=F("a",1)', "\t=1+1", "\r=1+1"]
    harmless = ["+", "-", "-5", "+1.5e3", "a=b", "'quoted"]
    m = mount(write(source, {"x": np.array(formulas + harmless, dtype)}))

    def cells(name):
        return [cell for (cell,) in csv.reader(io.StringIO(read(m / name).decode(), newline=""))]

    assert cells("x.csv") == ["x", *(f"'{text}" for text in formulas), *harmless]
    assert cells("x.exact.csv") == ["x", *formulas, *harmless]


def digits(text):
    return len(re.sub(r"\D", "", text.lower().partition("e")[0]).strip("0"))


@pytest.mark.parametrize("code", ["<f2", "<f4", ">f8"])
def test_floats_are_shortest_and_read_back_exactly(mount, source, code):
    limits = np.finfo(code)
    edges = [0.0, -0.0, 1, 1000, limits.max, limits.min, limits.tiny, limits.smallest_subnormal, limits.eps]
    values = np.concatenate([random_values(random.Random(0), np.dtype(code), (20_000,)), edges]).astype(code)
    m = mount(write(source, {"x": values}))
    lines = read(m / "x.txt").decode().splitlines()
    assert_same(np.array([float(line) for line in lines], limits.dtype.newbyteorder("<")), values)
    shortest = [np.format_float_scientific(value) for value in values]
    assert [(line, best) for line, best in zip(lines, shortest, strict=True) if digits(line) > digits(best)] == []
    assert read(m / "x.csv").decode().splitlines()[1:] == lines


@pytest.mark.parametrize("shape", [(300_000,), (2, 150_000), (500, 30, 20)])
def test_large_text_is_exact_at_any_offset(mount, source, shape):
    values = np.random.default_rng(0).integers(-(1 << 40), 1 << 40, shape) >> np.arange(shape[-1]) % 41
    m = mount(write(source, {"x": values}, compression="gzip", compression_opts=1), "--cache-size", "1M")
    assert_ranges(random.Random(0), m / "x.txt", as_text(values), count=30)
    assert read(m / "x.txt") == as_text(values)


@pytest.fixture(scope="module")
def large(module_mount, tmp_path_factory):
    rng = random.Random(0)
    contents = {
        "t": particles(30_000),
        "cube": random_values(rng, np.dtype(">f4"), (7, 150, 110)),
        "words": np.array(['é,"\n'[: rng.randrange(5)] * rng.randrange(9) for _ in range(30_000)], STRING),
    }
    source = write(tmp_path_factory.mktemp("large") / "large.h5", contents, compression="gzip")
    return source, module_mount(source, "--cache-size", "512K")


@pytest.mark.parametrize(
    "name",
    [f"t{suffix}" for suffix in [".bin", ".npy", ".txt", ".csv", ".exact.csv", ".arrow", ".info"]]
    + [f"cube@::-1,3:,::2{suffix}" for suffix in ["", ".npy", ".txt", ".csv", ".tif"]]
    + [f"words{suffix}" for suffix in ["", ".npy", ".csv", ".arrow"]]
    + ["t/pos,id@::-7.csv", "cube@3.png", ".tree"],
)
def test_any_range_of_any_format_is_that_of_the_whole(large, name):
    source, m = large
    assert_ranges(random.Random(name), m / name, cat(source, name), count=25)


def test_npy_can_be_mapped(view):
    code = "import sys, numpy; a = numpy.load(sys.argv[1], mmap_mode='r'); print(a.offset % 64, a[1, 1].tolist())"
    assert python(code, view / "cube.npy").stdout == b"0 [9, 10, 11]\n"


def test_npy_header_of_any_length_and_alphabet(mount, source):
    # A type holds at most 64 KiB of names, but each backslash takes two bytes of the header.
    tables = {
        "short": wide_table(2, 3),
        "long": wide_table(2, 200).view([("\\" * 200 + str(i), "<u4") for i in range(200)]),
        "odd": np.ones(2, [("温度", "<f4"), ('it\'s "odd"\n', "u1")]),
    }
    m = mount(write(source, tables))
    for name, table in tables.items():
        assert_same(load(m / f"{name}.npy"), table)
    assert read(m / "short.npy")[6] == 1 and read(m / "long.npy")[6] > 1


def test_show_lists_formats(mount, source):
    with h5py.File(write(source, {"x": CUBE, "t": wide_table(2, 2)}), "r+") as file:
        file.create_dataset("sequence", (1,), h5py.vlen_dtype("i4"))
        file.create_group("g").attrs["only"] = 1
    assert listing(mount(source).path) == ["g", "sequence", "t", "x"]
    m = mount(source, "--show", "npy,csv")
    assert listing(m.path) == ["g", "sequence", "sequence.csv", "t", "t.csv", "t.npy", "x", "x.csv", "x.npy"]
    assert listing(m / "t") == ["m0", "m0.csv", "m0.npy", "m1", "m1.csv", "m1.npy"]
    for entry in os.scandir(m.path):
        assert entry.is_dir() or entry.stat().st_size == len(read_direct(entry.path, 0, 9999)) > 0
    assert listing(mount(source, "--show", "info") / "g") == [".info"]


def test_text_is_scanned_by_stat_alone_and_once(mount, source):
    values = np.arange(1_000_000)
    m = mount(write(source, {"x": values}, chunks=(10_000,), compression="gzip"), "--show=txt", "--cache-size=512K")
    assert listing(m.path) == ["x", "x.txt"]
    assert (m / "x.npy").stat().st_size > values.nbytes
    assert m.decoded() == 0
    assert (m / "x.txt").stat().st_size == len(as_text(values))
    scanned = m.decoded()
    output("ls", "-l", m.path)
    assert m.decoded() == scanned >= 100
    assert output("tail", "-n1", m / "x.txt") == b"999999\n"
    assert m.decoded() - scanned < 50


def test_scan_blocks_nothing_and_can_be_interrupted(mount, source):
    chunks = 1024
    with h5py.File(write(source, {"small": CUBE}, compression="gzip"), "r+") as file:
        repeated(file, "x", np.tile(np.float32([1, 2]) / 3, 1 << 19), chunks)
    m = mount(source, "--cache-size", "64M")
    scan = m.spawn("stat", m / "x.txt")
    eventually(m.decoded)
    assert listing(m.path) == ["small", "x"]
    assert read(m / "small.txt") == as_text(CUBE)
    assert read(m / "x@-1.txt") == b"0.6666667\n"
    scan.terminate()
    assert scan.wait(SLACK_SECONDS) == -signal.SIGTERM
    assert m.decoded() < chunks
