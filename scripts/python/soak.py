"""Runs mixed readers against one mount whose cache is smaller than the data, and checks all that they read.

Fails on a wrong byte, an error, a hang, or memory or descriptors that keep growing.
"""

import argparse
import io
import json
import mmap
import os
import random
import statistics
import sys
import tempfile
import threading
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path

import h5py
import numpy as np

from benchmark import measurements
from mounting import Mount, mounted
from project import MIB

SAMPLES = 60
GROUPS = 500
HANG_SECONDS = 120
# How far the last quarter of the run may lie above the second; the first is for caches to fill.
GROWTH = 1.1
MEMORY_NOISE = 8 * MIB
DESCRIPTOR_NOISE = 8


class Readers:
    """Writes the source and keeps its values. Each reader returns whether the mount agreed with them."""

    def __init__(self, source: Path) -> None:
        self.grid = measurements.waves(0, (200, 8000, 3))
        self.table = measurements.wide_rows(0, (20_000,))
        self.members = list(self.table.dtype.fields or ())
        self.words = [f"word {number}" * (number % 5) for number in range(50_000)]
        with h5py.File(source, "w") as file:
            file.create_dataset("grid", data=self.grid, chunks=(50, 200, 3), compression=1, shuffle=True)
            file.create_dataset("swapped", data=self.grid, dtype=">f8", chunks=(7, 1000, 2), compression="lzf")
            file.create_dataset("table", data=self.table, chunks=(200,), compression=1, fletcher32=True)
            file.create_dataset("words", data=self.words, dtype=h5py.string_dtype(), chunks=(1000,))
            file["plain"] = self.grid
            for number in range(GROUPS):
                file[f"steps/{number}/value"] = np.arange(number + 1.0)
        self.all = (self.byte_range, self.mapped, self.selection, self.member, self.rows, self.strings, self.tree)

    def byte_range(self, root: Path, rng: random.Random) -> bool:
        start, length = rng.randrange(self.grid.nbytes), rng.randrange(1, 2 * MIB)
        with _uncached(root / _any_grid(rng)) as file:
            file.seek(start)
            return file.read(length) == self.grid.data.cast("B")[start : start + length].tobytes()

    def mapped(self, root: Path, rng: random.Random) -> bool:
        step = rng.randrange(len(self.grid))
        path = root / f"{_any_grid(rng)}@{step}"
        with _uncached(path) as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as pages:
            return bool(pages[:] == self.grid[step].tobytes())

    def selection(self, root: Path, rng: random.Random) -> bool:
        start, step = rng.randrange(self.grid.shape[1]), rng.randrange(1, 9)
        with _uncached(root / f"{_any_grid(rng)}@::{step},{start}:{start + 50}.npy") as file:
            return np.array_equal(np.load(file), self.grid[::step, start : start + 50])

    def member(self, root: Path, rng: random.Random) -> bool:
        name = rng.choice(self.members)
        with _uncached(root / "table" / name) as file:
            return file.read() == self.table[name].tobytes()

    def rows(self, root: Path, rng: random.Random) -> bool:
        names, picks = rng.sample(self.members, 3), rng.choices(range(len(self.table)), k=8)
        want = np.array(self.table[picks][names].tolist(), [(name, self.table.dtype[name]) for name in names])
        with _uncached(root / f"table/{','.join(names)}@{'+'.join(map(str, picks))}.csv") as file:
            return np.array_equal(np.loadtxt(file, want.dtype, delimiter=",", skiprows=1), want)

    def strings(self, root: Path, rng: random.Random) -> bool:
        start = rng.randrange(len(self.words))
        with _uncached(root / f"words@{start}:{start + 2000}.txt") as file:
            return file.read().decode().splitlines() == self.words[start : start + 2000]

    def tree(self, root: Path, rng: random.Random) -> bool:
        number = rng.randrange(GROUPS)
        with _uncached(root / f"steps/{number}/value.info") as file:
            return json.load(file)["shape"] == [number + 1] and len(os.listdir(root / "steps")) == GROUPS

    def run(self, root: Path, seed: str, stop: threading.Event) -> int:
        rng, reads = random.Random(seed), 0
        while not stop.is_set():
            reader = rng.choice(self.all)
            if not reader(root, rng):
                raise RuntimeError(f"WRONG BYTES from reader '{reader.__name__}', read {reads} of seed '{seed}'")
            reads += 1
        return reads


def _any_grid(rng: random.Random) -> str:
    return rng.choice(("grid", "swapped", "plain"))


def _uncached(path: Path) -> io.BufferedReader:
    """Otherwise the kernel would soon answer everything, and the daemon nothing."""
    file = path.open("rb")
    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return file


def _is_flat(what: str, samples: list[int], noise: int, unit: int = 1) -> bool:
    quarter = len(samples) // 4
    early, late = statistics.median(samples[quarter : 2 * quarter]), statistics.median(samples[-quarter:])
    flat = late <= early * GROWTH + noise
    print(
        f"{what}: {early / unit:.0f} in the second quarter, {late / unit:.0f} in the last:",
        "flat" if flat else "GROWING",
    )
    return flat


def _soak(mount: Mount, readers: Readers, threads: int, seconds: float, seed: int) -> bool:
    stop = threading.Event()
    memory, descriptors = [], []
    with ThreadPoolExecutor(threads) as pool:
        running = [pool.submit(readers.run, mount.path, f"{seed} {thread}", stop) for thread in range(threads)]
        try:
            for sample in range(1, SAMPLES + 1):
                for finished in wait(running, seconds / SAMPLES, FIRST_EXCEPTION).done:
                    finished.result()
                memory.append(mount.memory())
                descriptors.append(mount.descriptors())
                if sample % (SAMPLES // 10) == 0:
                    usage = f"{memory[-1] // MIB} MiB, {descriptors[-1]} descriptors, {mount.stats()['inodes']} inodes"
                    print(f"{sample * seconds / SAMPLES:5.0f} s: {usage}", flush=True)
        finally:
            stop.set()
            if wait(running, HANG_SECONDS).not_done:
                mount.kill()
                raise RuntimeError(f"HANG: a reader had no answer for {HANG_SECONDS} s")
    print(f"{sum(reader.result() for reader in running)} reads, all right; {json.dumps(mount.stats())}")
    flat_memory = _is_flat("memory, MiB", memory, MEMORY_NOISE, MIB)
    return _is_flat("descriptors", descriptors, DESCRIPTOR_NOISE) and flat_memory


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("minutes", type=float, nargs="?", default=10, help="(default: 10)")
    parser.add_argument("--readers", type=int, default=8, help="(default: 8)")
    parser.add_argument("--cache-size", default="32M", help="(default: 32M, a quarter of the chunked data)")
    parser.add_argument("--seed", type=int, default=1, help="(default: 1)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "soak.h5")
        readers = Readers(source)
        with mounted(source, "--cache-size", arguments.cache_size) as mount:
            return int(not _soak(mount, readers, arguments.readers, arguments.minutes * 60, arguments.seed))


if __name__ == "__main__":
    sys.exit(main())
