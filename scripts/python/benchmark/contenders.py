"""The ways to get at a file. Each lap starts afresh, with the source in the page cache and nothing else."""

import functools
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import h5py

from benchmark.data import FOLDER, Source
from benchmark.race import Contender, Lap, Memory, Output, digest, timed
from benchmark.readers import Reader, discard, load
from mounting import mount_point, mounted
from project import H5MOUNT

Work = Callable[[Path], Output]


def mount(
    source: Source, work: Work, *options: str, name: str = "h5mount", warm: bool = False, wrapper: Sequence[str] = ()
) -> Contender:
    """Times mounting and the work. With `warm`, the work is done once before, off the clock."""

    def run() -> Lap:
        with mounted(source.cached(), *options, wrapper=wrapper) as view:
            if warm:
                work(view.path)
            seconds, output = timed(lambda: work(view.path))
            memory = Memory(view.peak_memory(), view.memory(), view.stats()["cache_limit"])
            lap = Lap(view.seconds_to_mount + seconds, digest(output), memory)
            if view.stats()["failed_reads"]:
                raise RuntimeError(f"reads failed:\n{view.log()}")
            return lap

    return Contender(name, run)


def files(names: Sequence[str], reader: Reader = load) -> Work:
    """Reads those files of a mount, one after another."""
    return lambda root: [reader(root / name) for name in names]


def direct(name: str, source: Source, work: Work) -> Contender:
    """Times work on the source itself, in this process, so that no interpreter or import is counted."""

    def run() -> Lap:
        path = source.cached()
        seconds, output = timed(lambda: work(path))
        return Lap(seconds, digest(output))

    return Contender(name, run)


def with_h5py(source: Source, work: Callable[[h5py.Dataset], Output] = lambda data: [data[...]]) -> Contender:
    def opened(path: Path) -> Output:
        with h5py.File(path) as file:
            return work(file["data"])

    return direct("h5py", source, opened)


def without_fuse(source: Source, names: Sequence[str]) -> Contender:
    return direct("h5mount --cat", source, lambda path: discard([[H5MOUNT, "--cat", path, name] for name in names]))


def floor(source: Source) -> Contender:
    """The decoded dataset, from a FUSE filesystem that only calls `pread`."""

    def decode(path: Path) -> None:
        with h5py.File(source.path) as file:
            file["data"][...].tofile(path)

    def run() -> Lap:
        program, plain = _floor_program(), Source(f"{source.name}.bin", decode).cached()
        with mount_point() as path:
            start = time.perf_counter()
            subprocess.run([program, plain, path], check=True)
            data = load(path / "data")
            return Lap(time.perf_counter() - start, digest([data]))

    return Contender("FUSE floor", run)


@functools.cache
def _floor_program() -> Path:
    FOLDER.mkdir(parents=True, exist_ok=True)
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "fuse3"], text=True).split()
    subprocess.run(
        ["cc", "-O2", "-Wall", Path(__file__).with_name("floor.c"), "-o", FOLDER / "floor", *flags], check=True
    )
    return FOLDER / "floor"
