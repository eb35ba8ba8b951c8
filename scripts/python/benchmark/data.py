"""The files that are read. Each is made on first use and kept; a file with one dataset calls it `data`."""

import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np

from benchmark import measurements as values
from benchmark.writing import write_copies, write_deflated
from project import MIB, TARGET

FOLDER = TARGET / "bench-data"


@dataclass(frozen=True)
class Source:
    name: str
    write: Callable[[Path], None]

    @property
    def path(self) -> Path:
        path = FOLDER / self.name
        if not path.exists():
            print(f"making {self.name}", file=sys.stderr)
            FOLDER.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_suffix(".part")
            shutil.rmtree(unfinished, ignore_errors=True)
            self.write(unfinished)
            unfinished.rename(path)
        return path

    def cached(self) -> Path:
        """The path, once all of it is in the page cache."""
        buffer = bytearray(MIB)
        for path in self.path.iterdir() if self.path.is_dir() else [self.path]:
            with path.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass
        return self.path


def hdf5(name: str, fill: Callable[..., object], *args: Any, libver: str = "earliest", **options: Any) -> Source:
    def write(path: Path) -> None:
        with h5py.File(path, "w", libver=libver) as file:
            fill(file, *args, **options)

    return Source(f"{name}.h5", write)


def wide(records: int) -> Source:
    return hdf5(
        f"wide-{records}", write_deflated, (records,), (400,), values.WIDE, values.wide_rows, level=6, distinct=500
    )


def tiny_chunks(count: int) -> Source:
    return hdf5(f"chunks-{count}", write_deflated, (count * 64,), (64,), "<f8", values.waves, distinct=1009)


def groups(count: int) -> Source:
    return hdf5(f"groups-{count}", write_copies, (f"step_{i}" for i in range(count)), DATASETS_PER_GROUP)


def links(count: int, libver: str) -> Source:
    names = (f"measurement_{i}" for i in range(count))
    return hdf5(f"links-{count}-{libver}", write_copies, names, None, libver=libver)


def filtered(name: str) -> Source:
    """128 MB in chunks of 1 MB. ZFP is made for floats; the others get integers."""

    def fill(file: h5py.File) -> None:
        dtype, make = ("<f4", values.waves) if name == "zfp" else ("<i4", values.counts)
        dataset = file.create_dataset("data", (128 * 500, 500), dtype, chunks=(500, 500), **FILTERS[name])
        for index in range(128):
            dataset[500 * index : 500 * (index + 1)] = make(index, dataset.chunks)

    return hdf5(f"filter-{name}", _fill_nbit if name == "nbit" else fill)


def _fill_nbit(file: h5py.File) -> None:
    """n-bit only packs a type with spare bits, which h5py cannot ask for by name."""
    packed = h5py.h5t.STD_I32LE.copy()
    packed.set_precision(17)
    with h5py.File(filtered("lzf").path) as model:
        file.create_dataset(
            "data", data=model["data"][...], dtype=h5py.Datatype(packed), chunks=model["data"].chunks, **FILTERS["nbit"]
        )


def _fill_contiguous(file: h5py.File) -> None:
    with h5py.File(GRID.path) as chunked:
        file["data"] = chunked["data"][...]


def _fill_strings(file: h5py.File) -> None:
    numbers = values.generator().lognormal(12, 4, 1_000_000).astype("i8")
    labels = [f"sample-{number}/detector-{number % 64}" for number in numbers]
    file.create_dataset("data", data=labels, dtype=h5py.string_dtype(), chunks=(10_000,), compression="gzip")


def _write_runs(count: int, folder: Path) -> None:
    folder.mkdir()
    for index in range(count):
        with h5py.File(folder / f"run_{index:05}.h5", "w") as file:
            file["sim/energy"] = values.waves(index, (128,))
            file["sim/time"] = np.arange(128.0)


def _nbit_properties() -> h5py.h5p.PropDCID:
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_filter(h5py.h5z.FILTER_NBIT)
    return properties


FILTERS: dict[str, Any] = {
    "deflate": {"compression": "gzip"},
    "shuffle+deflate": {"compression": "gzip", "shuffle": True},
    "shuffle": {"shuffle": True},
    "fletcher32": {"fletcher32": True},
    "szip": {"compression": "szip"},
    "nbit": {"dcpl": _nbit_properties()},
    "scaleoffset": {"scaleoffset": 0},
    "lzf": {"compression": "lzf"},
    "bzip2": hdf5plugin.BZip2(),
    "blosc-lz4": hdf5plugin.Blosc("lz4"),
    "blosc-zstd": hdf5plugin.Blosc("zstd", clevel=3),
    "blosc2": hdf5plugin.Blosc2(),
    "lz4": hdf5plugin.LZ4(),
    "bitshuffle": hdf5plugin.Bitshuffle(cname="none"),
    "bitshuffle-lz4": hdf5plugin.Bitshuffle(cname="lz4"),
    "bitshuffle-zstd": hdf5plugin.Bitshuffle(cname="zstd"),
    "zfp": hdf5plugin.Zfp(reversible=True),
    "zstd": hdf5plugin.Zstd(),
}

DATASETS_PER_GROUP = 10
WIDE_RECORDS = 200_000
MANY_GROUPS = 17_000
TINY_CHUNKS = 100_000
FOLDER_FILES = 10_000
GRID_SHAPE = (1000, 20_000, 3)

WIDE = wide(WIDE_RECORDS)
RECORDS = hdf5("records", write_deflated, (300,), (1,), values.RECORD, values.detector_records, level=1)
GRID = hdf5("grid", write_deflated, GRID_SHAPE, (1000, 40, 3), "<f8", values.waves, shuffle=True)
CONTIGUOUS = hdf5("grid-contiguous", _fill_contiguous)
MANY = groups(MANY_GROUPS)
STRINGS = hdf5("strings", _fill_strings)
DECIMALS = hdf5("decimals", write_deflated, (4000, 1000), (100, 1000), "<f8", values.decimals)
HUGE = hdf5("huge", write_deflated, (625_000, 1000), (125, 1000), "<f8", values.counts, shuffle=True, distinct=61)
GIANT_CHUNK = hdf5("giant-chunk", write_deflated, (16_000, 1000), (16_000, 1000), "<f8", values.waves, shuffle=True)
KILOBYTE = hdf5("kilobyte", write_deflated, (128,), (128,), "<f8", values.waves)
RUNS = Source("runs", partial(_write_runs, FOLDER_FILES))
