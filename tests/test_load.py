"""Many readers, dying readers and endless names. Memory and descriptors stay bounded, and nothing deadlocks."""

import ctypes
import os
import random
import subprocess
import time

import h5py
import numpy as np
import pytest

from model import as_text, assert_ranges, random_selection
from samples import STRING, repeated, wide_table
from support import (
    H5MOUNT,
    KIB,
    MIB,
    SLACK_SECONDS,
    error_of,
    eventually,
    in_parallel,
    is_alive,
    packed,
    read,
    run,
    status,
    write,
)

CHUNK = np.arange(64 * KIB) % 1000


def descriptors(m):
    return len(os.listdir(f"/proc/{m.stats()['pid']}/fd"))


def test_64_readers_with_a_tiny_cache(mount, source):
    grid, table = np.arange(300 * 400).reshape(300, 400), wide_table(20_000, 8)
    words = np.array([f"w{i}" for i in range(5000)], STRING)
    write(source, {"grid": grid, "t": table, "words": words}, compression="gzip")
    files = {"grid": packed(grid), "grid.txt": as_text(grid), "words": as_text(words), "t.bin": packed(table)}
    files |= {f"t/{name}": packed(table[name]) for name in table.dtype.names}
    m = mount(source, "--cache-size", "64K")

    def reader(seed):
        rng = random.Random(seed)
        for name in rng.sample(sorted(files), 4):
            assert_ranges(rng, m / name, files[name], count=4)
            text, selected = random_selection(rng, grid)
            assert read(m / f"grid@{text}") == packed(selected)

    in_parallel(reader, range(64))
    assert m.stats()["cache_bytes"] <= 64 * KIB and m.stats()["failed_reads"] == 0
    assert m.peak_memory() < 150 * MIB and descriptors(m) < 100


@pytest.fixture
def long(source):
    with h5py.File(source, "w") as file:
        repeated(file, "x", CHUNK, 4000)
    return source


def start_readers(m, count):
    """Readers that have far to go. Returns once they are under way."""
    before, quiet = m.decoded(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    readers = [m.spawn("cat", m / f"x@{before + i * 1_000_000}:", **quiet) for i in range(count)]
    eventually(lambda: m.decoded() > before + count)
    return readers


def test_readers_killed_in_mid_read(mount, long):
    m, rng = mount(long, "--cache-size", "8M"), random.Random(0)
    for _ in range(8):
        for reader in start_readers(m, 8):
            time.sleep(rng.random() / 100)
            reader.kill()
            reader.wait(SLACK_SECONDS)
    assert read(m / f"x@-{len(CHUNK)}:") == packed(CHUNK)
    assert m.peak_memory() < 108 * MIB and descriptors(m) < 100
    eventually(lambda: run("-u", m.path).returncode == 0)


def test_unmounting_under_load(mount, long):
    m = mount.point()
    daemon = m.spawn(H5MOUNT, "-f", long, m.path, "--cache-size", "8M")
    eventually(m.is_mounted)
    readers, pids = start_readers(m, 8), m.pids()
    assert run("-u", m.path).returncode != 0
    assert read(m / "x@5.txt") == b"5\n"
    daemon.terminate()
    eventually(lambda: not m.is_mounted())
    for process in [*readers, daemon]:
        process.wait(4 * SLACK_SECONDS)
    eventually(lambda: not any(map(is_alive, pids)))


def drop_unused_inodes(m):
    """A remount makes the kernel forget the names that it has cached for this filesystem alone."""
    read_only, nosuid, nodev, remount = 1, 2, 4, 32
    flags = ctypes.c_ulong(read_only | nosuid | nodev | remount)
    assert ctypes.CDLL(None).mount(None, bytes(m.path), None, flags, None) == 0
    eventually(lambda: m.stats()["inodes"] < 100)


@pytest.mark.root
def test_distinct_selection_names_are_forgotten(mount, long, pytestconfig):
    m, batch, resident = mount(long), 25_000, []
    for start in range(0, pytestconfig.getoption("selection_names"), batch):
        assert {os.stat(f"{m.path}/x@{i}:{i + 2}").st_size for i in range(start, start + batch)} == {16}
        resident.append(int(status(m.stats()["pid"], "RssAnon")) * KIB)
        drop_unused_inodes(m)
    assert resident[-1] < resident[0] + 16 * MIB
    assert read(m / "x@3:5") == packed(CHUNK[3:5])


def test_log_keeps_the_latest_within_a_bound(mount, long):
    m, count = mount(long), 20_000
    for i in range(count):
        assert error_of(m / f"x@wrong{i}_")
    m.assert_logged(f"wrong{count - 1}_")
    assert "wrong0_" not in m.log()


def test_derived_names_of_a_wide_table_are_not_kept(mount, source):
    m = mount(write(source, {"t": wide_table(3000, 460)}), "--cache-size", "8M")
    for row in range(3000):
        os.stat(m / f"t@{row}.npy")
    eventually(lambda: m.stats()["inodes"] < 500)
