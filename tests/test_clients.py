"""Programs that know nothing of HDF5 read a mount, and give the answers that the stored values call for."""

import hashlib
import io
import os
import tarfile

import duckdb
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tifffile
from PIL import Image

import support

RNG = np.random.default_rng(7)
ROWS = 3000
GRID = RNG.normal(size=(6, 150, 200))
STACK = RNG.integers(0, 1 << 16, (4, 30, 50)).astype("<u2")
PHOTO = RNG.integers(0, 256, (20, 30, 3)).astype("u1")
# Strings that trip a careless writer of text.
LABELS = ["plain", "with space", "a,b", 'say "hi"', "=1+1", "größe", "two\nlines"]
COLUMNS = {
    "id": np.arange(ROWS, dtype="<i8") * 3 - 100,
    "energy": RNG.lognormal(size=ROWS),
    "label": np.array([LABELS[row % len(LABELS)] for row in range(ROWS)], object),
}
TABLE = {name: column.tolist() for name, column in COLUMNS.items()}
# What a copy of the directory `arrays` must hold.
FILES = {"grid": GRID.tobytes(), "images/stack": STACK.tobytes(), "images/photo": PHOTO.tobytes(), "empty": b""}


@pytest.fixture(scope="module")
def sample(module_source):
    table = np.empty(ROWS, [("id", ">i8"), ("energy", "<f8"), ("label", h5py.string_dtype())])
    for name, column in COLUMNS.items():
        table[name] = column
    arrays = {"arrays/grid": GRID.astype(">f8"), "arrays/images/stack": STACK, "arrays/images/photo": PHOTO}
    others = {"arrays/empty": np.zeros(0), "arrays/link": h5py.SoftLink("/arrays/images/stack"), "table": table}
    return support.write(module_source, arrays | others, compression="gzip")


@pytest.fixture
def m(sample, mount):
    """A mount for each client, so that none is served from the page cache that another filled."""
    return mount(sample)


def shell(command, folder):
    return support.output("bash", "-c", command, cwd=folder, env=os.environ | {"LC_ALL": "C"})


def files_below(folder):
    paths = [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("cat grid", FILES["grid"]),
        ("head -c 1001 grid", FILES["grid"][:1001]),
        ("tail -c 70001 grid", FILES["grid"][-70001:]),
        ("dd if=grid bs=4099 skip=77 count=3 status=none", FILES["grid"][77 * 4099 : 80 * 4099]),
        ("sha256sum < grid", f"{hashlib.sha256(FILES['grid']).hexdigest()}  -\n".encode()),
        ("wc -c < grid", b"%d\n" % GRID.nbytes),
        ("wc -l < grid.txt", b"%d\n" % (6 * 150)),
        ("du -sb grid", b"%d\tgrid\n" % GRID.nbytes),
        ("ls -R", b".:\nempty\ngrid\nimages\nlink\n\n./images:\nphoto\nstack\n"),
        ("od -v -A n -t u2 -w2 link | tr -d ' '", b"".join(b"%d\n" % value for value in STACK.flat)),
        ("tail -n 1 ../table/id.txt", b"%d\n" % TABLE["id"][-1]),
        (
            "sort -g -k 2 ../table/id,energy.txt | tail -n 1 | cut -f 1",
            b"%d\n" % TABLE["id"][COLUMNS["energy"].argmax()],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_coreutils(m, command, expected):
    assert shell(command, m / "arrays") == expected


def test_awk(m):
    program = r'$3 == "with space" && $2 > 1 { sum += $1 } END { print NR, sum }'
    chosen = (COLUMNS["label"] == "with space") & (COLUMNS["energy"] > 1)
    printed = support.output("awk", r"-F\t", program, m / "table.txt")
    assert printed == b"%d %d\n" % (ROWS, COLUMNS["id"][chosen].sum())


# --sparse trusts st_blocks, and would store a file that claims none as zeros.
@pytest.mark.parametrize("options", [[], ["--sparse"]], ids=["plain", "sparse"])
def test_tar(m, options):
    with tarfile.open(
        fileobj=io.BytesIO(support.output("tar", *options, "-cf", "-", "-C", m / "arrays", "."))
    ) as archive:
        assert {entry.name[2:]: archive.extractfile(entry).read() for entry in archive if entry.isfile()} == FILES
        assert archive.getmember("./link").issym()


@pytest.mark.parametrize("program", ["cp -r", "rsync -rlt"])
def test_copy(m, tmp_path, program):
    support.output(*program.split(), m / "arrays", tmp_path)
    support.output("chmod", "-R", "u+w", tmp_path)
    assert files_below(tmp_path / "arrays") == FILES
    assert (tmp_path / "arrays/link").resolve() == tmp_path / "arrays/images/stack"


def test_rsync_finds_nothing_to_do_after_a_remount(m, mount, sample, tmp_path):
    rsync = ["rsync", "-rlt", "--chmod=u+w", "--itemize-changes"]
    assert b"grid" in support.output(*rsync, m / "arrays", tmp_path)
    assert support.output(*rsync, mount(sample) / "arrays", tmp_path) == b""


def test_sqlite_import(m):
    printed = support.output(
        "sqlite3",
        ":memory:",
        "create table t (id integer, energy real, label text)",
        ".import --csv --skip 1 table.exact.csv t",
        "select id, energy > 1, hex(label) from t",
        cwd=m.path,
    )
    rows = zip(*TABLE.values(), strict=True)
    assert printed.decode().splitlines() == [
        f"{id}|{energy > 1:d}|{label.encode().hex().upper()}" for id, energy, label in rows
    ]


@pytest.mark.parametrize(
    "load",
    [
        lambda path: np.load(f"{path}.npy"),
        lambda path: np.load(f"{path}.npy", mmap_mode="r"),
        lambda path: np.memmap(path, "<f8", "r", shape=GRID.shape),
        lambda path: np.fromfile(path, "<f8").reshape(GRID.shape),
        lambda path: np.loadtxt(f"{path}.txt").reshape(GRID.shape),
    ],
    ids=["load", "load mapped", "memmap", "fromfile", "loadtxt"],
)
def test_numpy(m, load):
    support.assert_same(load(m / "arrays/grid"), GRID)


def test_numpy_loads_a_table(m):
    table = np.load(m / "table.npy")
    assert {name: table[name].tolist() for name in table.dtype.names} == TABLE


def duckdb_columns(relation):
    return dict(zip(relation.columns, map(list, zip(*relation.fetchall(), strict=True)), strict=True))


def mapped_arrow(path):
    with pa.memory_map(path) as file:
        table = pa.ipc.open_file(file).read_all()
        table.validate(full=True)
        return table.to_pydict()


@pytest.mark.parametrize(
    ("suffix", "columns"),
    [
        pytest.param("exact.csv", lambda path: pd.read_csv(path).to_dict("list"), id="pandas csv"),
        pytest.param("arrow", lambda path: pd.read_feather(path).to_dict("list"), id="pandas arrow"),
        pytest.param("exact.csv", lambda path: pl.read_csv(path).to_dict(as_series=False), id="polars csv"),
        pytest.param("arrow", lambda path: pl.read_ipc(path).to_dict(as_series=False), id="polars arrow"),
        pytest.param("arrow", mapped_arrow, id="pyarrow"),
        pytest.param("exact.csv", lambda path: duckdb_columns(duckdb.read_csv(path)), id="duckdb"),
    ],
)
def test_data_frames(m, suffix, columns):
    assert columns(str(m / f"table.{suffix}")) == TABLE


def test_tifffile(m):
    support.assert_same(tifffile.imread(m / "arrays/images/stack.tif"), STACK)
    support.assert_same(tifffile.imread(m / "arrays/grid@2.tif"), GRID[2])


def test_pillow_reads_each_page_of_a_tiff(m):
    with Image.open(m / "arrays/images/stack.tif") as image:
        assert image.n_frames == len(STACK)
        for page, plane in enumerate(STACK):
            image.seek(page)
            np.testing.assert_array_equal(np.asarray(image), plane)


def test_pillow_reads_colour_and_grey_pngs(m):
    with Image.open(m / "arrays/images/photo.png") as image:
        np.testing.assert_array_equal(np.asarray(image), PHOTO)
    with Image.open(m / "arrays/grid@2.png") as image:
        grey = np.asarray(image)
    scaled = (GRID[2] - GRID[2].min()) / np.ptp(GRID[2]) * np.iinfo(grey.dtype).max
    np.testing.assert_allclose(grey, scaled, rtol=0, atol=1)


@pytest.mark.parametrize("data", ["'table/id,energy.txt' using 2", "'table/energy' binary format='%float64' using 1"])
def test_gnuplot(m, data):
    script = f"set print '-'; stats {data} nooutput; print sprintf('%d %.17g', STATS_records, STATS_max)"
    count, largest = support.output("gnuplot", "-e", script, cwd=m.path).split()
    assert (int(count), float(largest)) == (ROWS, COLUMNS["energy"].max())


def test_c_program_seeks_and_freads(m, tmp_path):
    program = r"""
        #include <stdio.h>
        int main(int argc, char **argv) {
            double value;
            FILE *file = fopen(argv[1], "rb");
            if (!file || fseek(file, -1000 * (long)sizeof value, SEEK_END)) return 1;
            while (fread(&value, sizeof value, 1, file) == 1) printf("%.17g\n", value);
            return ferror(file);
        }
    """
    support.output("cc", "-x", "c", "-o", tmp_path / "last", "-", input=program.encode())
    printed = support.output(tmp_path / "last", m / "arrays/grid")
    assert list(map(float, printed.split())) == GRID.ravel()[-1000:].tolist()
