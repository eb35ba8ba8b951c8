"""Whole arrays, and slices along and across their chunks."""

import importlib.util
import math
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import h5py

from benchmark import measurements
from benchmark.contenders import direct, files, floor, mount, with_h5py
from benchmark.data import CONTIGUOUS, FILTERS, GRID, GRID_SHAPE, HUGE, STRINGS, filtered
from benchmark.race import Output, Rival, Row
from benchmark.readers import in_threads, load
from project import MIB

WHOLE = files(["data"])
NEAR_FLOOR = 1 / 1.25
# libhdf5 decodes these for h5mount too, so there is nothing to gain.
LEFT_TO_LIBHDF5 = ("nbit", "scaleoffset")


def _hidefix() -> list[Rival]:
    if not importlib.util.find_spec("hidefix"):
        return []
    import hidefix

    everything = tuple(slice(0, length) for length in GRID_SHAPE)
    return [Rival(direct("hidefix", GRID, lambda path: [hidefix.Index(path).dataset("data")[everything]]), 1)]


def grid() -> Iterator[Row]:
    roomy = mount(GRID, WHOLE, name="a roomy cache")
    yield Row("all", roomy, [Rival(with_h5py(GRID), 2.5), *_hidefix()])

    quarter = f"{math.prod(GRID_SHAPE) * 8 // 4 // MIB}M"
    yield Row("all, cache of a quarter", mount(GRID, WHOLE, "--cache-size", quarter), [Rival(roomy, 1 / 6)])

    times = range(0, GRID_SHAPE[0], GRID_SHAPE[0] // 10)
    frames = mount(GRID, files([f"data@{time},:,1" for time in times]))
    yield Row("10 frames", frames, [Rival(with_h5py(GRID, lambda data: [data[time, :, 1] for time in times]), 20)])

    points = [str(point) for point in measurements.generator().integers(GRID_SHAPE[1], size=1000)]
    ours = mount(GRID, lambda root: in_threads(lambda point: load(root / f"data@:,{point}"), points, 4))
    theirs = with_h5py(GRID, lambda data: in_threads(lambda point: data[:, int(point)], points, 4))
    yield Row("1,000 histories from 4 threads", ours, [Rival(theirs, 4)])

    rivals = [Rival(floor(CONTIGUOUS), NEAR_FLOOR), Rival(with_h5py(CONTIGUOUS))]
    yield Row("contiguous, all", mount(CONTIGUOUS, WHOLE), rivals)


def _checksum(blocks: Iterable[bytes | memoryview]) -> Output:
    """5 GB is too much to keep for comparing later, so both sides pay for a checksum."""
    value = 0
    for block in blocks:
        value = zlib.crc32(block, value)
    return [value.to_bytes(4)]


def huge() -> Iterator[Row]:
    def stream(root: Path) -> Output:
        with (root / "data").open("rb", buffering=0) as file:
            return _checksum(iter(lambda: file.read(MIB), b""))

    def by_chunk(data: h5py.Dataset) -> Output:
        return _checksum(data[chunk].data for chunk in data.iter_chunks())

    ours = mount(HUGE, stream, "--cache-size", "64M")
    yield Row("5 GB streamed, cache of 64M", ours, [Rival(with_h5py(HUGE, by_chunk))], most_laps=1)


def filters() -> Iterator[Row]:
    for name in FILTERS:
        source, fast_path = filtered(name), name not in LEFT_TO_LIBHDF5
        # All but ZFP hold the same integers, so one decoded copy serves them.
        plain = floor(source if name == "zfp" else filtered("lzf"))
        # Twice h5py where decoding is the cost; near the floor where the kernel's copy is.
        rivals = [Rival(with_h5py(source), 2 if fast_path else None), Rival(plain, NEAR_FLOOR if fast_path else None)]
        yield Row(name, mount(source, WHOLE), rivals, either=True)

    def lines(root: Path) -> Output:
        strings = (root / "data").read_bytes().splitlines()
        return lambda: [b"\n".join(strings)]

    def objects(data: h5py.Dataset) -> Output:
        strings = data[...]
        return lambda: [b"\n".join(strings)]

    yield Row("a million strings", mount(STRINGS, lines), [Rival(with_h5py(STRINGS, objects))])
