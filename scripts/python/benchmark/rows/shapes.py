"""Awkward shapes through each kind of reader. These have no targets: they show where h5mount is weakest."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmark import data
from benchmark.contenders import mount, with_h5py, without_fuse
from benchmark.race import Contender, Output, Rival, Row
from benchmark.readers import discard, in_threads, load_mapped


def _each_reader(shape: str, source: data.Source, names: Sequence[str], h5py: Contender) -> Iterator[Row]:
    """The names are read at the same time, by a reader each."""

    def cat(root: Path) -> Output:
        return discard([["cat", root / name] for name in names])

    def dd(root: Path) -> Output:
        return discard([["dd", f"if={root / name}", "bs=4k", "status=none"] for name in names])

    def mapped(root: Path) -> Output:
        return in_threads(lambda name: load_mapped(root / name), names, len(names))

    for reader, work in {"cat": cat, "dd bs=4k": dd, "mmap": mapped}.items():
        yield Row(f"{shape}, {reader}", mount(source, work), [Rival(h5py)])
    yield Row(f"{shape}, --cat", without_fuse(source, names), [Rival(h5py)])


def rows() -> Iterator[Row]:
    whole = {
        "tiny chunks": data.tiny_chunks(data.TINY_CHUNKS),
        "one giant chunk": data.GIANT_CHUNK,
        "1 KB": data.KILOBYTE,
    }
    for shape, source in whole.items():
        yield from _each_reader(shape, source, ["data"], with_h5py(source))

    strided = with_h5py(data.GRID, lambda grid: [grid[::7, ::3, 1]])
    yield from _each_reader("strided", data.GRID, ["data@::7,::3,1"], strided)

    width = data.GRID_SHAPE[1] // 32
    bands = {f"data@:,{start}:{start + width}": slice(start, start + width) for start in range(0, 32 * width, width)}
    banded = with_h5py(data.GRID, lambda grid: in_threads(lambda name: grid[:, bands[name]], list(bands), 32))
    yield from _each_reader("32 readers", data.GRID, list(bands), banded)
