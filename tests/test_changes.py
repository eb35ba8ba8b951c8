"""The source changes under the mount. No answer mixes two versions, and the new one soon shows."""

import contextlib
import errno
import fcntl
import itertools
import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

from samples import NUMBERS, flip, write_dependent, write_other
from support import (
    KIB,
    SLACK_SECONDS,
    assert_refused,
    error_of,
    eventually,
    fails,
    info,
    listing,
    opened,
    packed,
    read,
    run,
    write,
)

LAYOUTS = {"contiguous": {}, "chunked": {"chunks": (4096,), "shuffle": True}}


def values_of(version, count=256 * KIB):
    """Every element tells its version and its position."""
    return np.arange(count) + (version << 32)


def write_version(path, version, layout, count=256 * KIB):
    return write(path, {"g/x": values_of(version, count), f"g/only{version}": h5py.SoftLink("x")}, **LAYOUTS[layout])


def replace(source, new):
    os.replace(new, source)


def overwrite(source, new, mode="r+b"):
    """Keeps the inode, and holds the lock as libhdf5 would. Taking it fails if the mount has locked the file."""
    with open(source, "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with open(source, mode) as file:
            file.write(new.read_bytes())
            file.truncate()


def recreate(source, new):
    overwrite(source, new, "wb")


def disguise(source, new):
    before = source.stat()
    overwrite(source, new)
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = [replace, overwrite, recreate, disguise]


def shows(path, values):
    eventually(lambda: path.read_bytes() == packed(values))


def assert_old_or_stale(descriptor, old):
    for offset in range(0, len(old), 128 * KIB):
        try:
            assert os.pread(descriptor, 4096, offset) == old[offset : offset + 4096]
        except OSError as error:
            assert error.errno == errno.ESTALE


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("change", CHANGES)
def test_new_state_shows_and_open_files_never_see_it(mount, source, tmp_path, change, layout):
    m = mount(write_version(source, 1, layout))
    old, path = packed(values_of(1)), m / "g/x"
    assert listing(m / "g") == ["only1", "x"] and not (m / "g/only2").exists()
    assert read(m / "g/x@5.txt") == b"%d\n" % values_of(1)[5]
    inodes = path.stat().st_ino, (m / "g").stat().st_ino
    with opened(path) as direct, opened(path, 0) as cached, opened(m / "g", os.O_DIRECTORY) as directory:
        assert os.pread(direct, 8, 0) == os.pread(cached, 8, 0) == old[:8]
        change(source, write_version(tmp_path / "new.h5", 2, layout))
        assert_old_or_stale(direct, old)
        shows(path, values_of(2))
        assert_old_or_stale(direct, old)
        assert_old_or_stale(cached, old)
        eventually(lambda: listing(directory) == ["only2", "x"])
        eventually(lambda: os.stat("only2", dir_fd=directory) and not (m / "g/only1").exists())
    eventually(lambda: (m / "g/x@5.txt").read_bytes() == b"%d\n" % values_of(2)[5])
    assert path.stat().st_ino != inodes[0] and (m / "g").stat().st_ino == inodes[1]


def test_writer_is_not_blocked_and_all_that_it_changed_shows(mount, source):
    m = mount(write(source, {"x": NUMBERS, "y": NUMBERS}, maxshape=(None,), compression="gzip"))
    assert read(m / "x") == read(m / "y") and info(m / "x")["attributes"] == {} and b"unit" not in read(m / ".tree")
    with opened(m / "x"), h5py.File(source, "r+") as file:
        file["x"].resize((2000,))
        file["x"][1000:] = NUMBERS
        file["x"].attrs["unit"] = "m"
        del file["y"]
        file["y/z"] = NUMBERS
    shows(m / "x", np.tile(NUMBERS, 2))
    shows(m / "y/z", NUMBERS)
    eventually(lambda: info(m / "x")["attributes"] == {"unit": "m"} and b"unit" in read(m / ".tree"))
    assert os.getxattr(m / "x", "user.unit") == b"m"


def test_mapped_file_gives_old_bytes_or_sigbus(mount, source, tmp_path):
    m = mount(write_version(source, 1, "contiguous"))
    code = "import sys, numpy; a = numpy.memmap(sys.argv[1], 'i8', 'r'); print(a[0] >> 32); input(); print(a[-1] >> 32)"
    reader = m.spawn(
        sys.executable, "-uc", code, m / "g/x", stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=tmp_path
    )
    assert reader.stdout.readline() == b"1\n"
    overwrite(source, write_version(tmp_path / "new.h5", 2, "contiguous"))
    shows(m / "g/x", values_of(2))
    last, _ = reader.communicate(b"\n", SLACK_SECONDS)
    assert (reader.returncode, last) in [(0, b"1\n"), (-signal.SIGBUS, b"")]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("how", ["truncated", "deleted", "garbage"])
def test_source_that_is_lost_fails_and_recovers(mount, source, how, layout):
    m = mount(write_version(source, 1, layout))
    with opened(m / "g/x") as descriptor:
        if how == "truncated":
            os.truncate(source, source.stat().st_size // 2)
        elif how == "deleted":
            source.unlink()
        else:
            source.write_bytes(b"not HDF5" * 400_000)
        assert_old_or_stale(descriptor, packed(values_of(1)))
    eventually(lambda: error_of(m / "g/x") and source.name in m.log())
    write_version(source, 2, layout)
    shows(m / "g/x", values_of(2))


@pytest.mark.parametrize("kind", ["link", "virtual", "raw"])
def test_change_to_another_file_counts(mount, source, kind):
    m, other = mount(write_dependent(kind, source, "other")), source.with_name("other")
    assert error_of(m / "x")
    write_other(kind, other)
    shows(m / "x", NUMBERS)
    with opened(m / "x") as descriptor:
        write_other(kind, other, -NUMBERS)
        shows(m / "x", -NUMBERS)
        assert_old_or_stale(descriptor, packed(NUMBERS))
    other.unlink()
    eventually(lambda: error_of(m / "x"))


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_mounting_beside_a_writer(mount, source, libver):
    with h5py.File(source, "w", libver=libver) as file:
        file["x"] = NUMBERS
        file.flush()
        refused = mount.point()
        assert_refused(run(source, refused.path), source.name, "--ignore-writer")
        assert_refused(run("--cat", source, "x"), source.name)
        assert not refused.is_mounted()
        assert read(mount(source, "--ignore-writer") / "x") == NUMBERS.tobytes()


@pytest.mark.parametrize("has_written", [False, True])
def test_reads_are_busy_while_a_writer_holds_the_lock(mount, source, has_written):
    m = mount(write(source, {"x": NUMBERS}))
    assert listing(m.path) == ["x"]
    with h5py.File(source, "r+") as file:
        if has_written:
            file["x"][:500] = 0
            file.flush()
        eventually(lambda: error_of(m / "x") == errno.EBUSY)
        m.assert_logged(source.name)
        file["x"][:] = -NUMBERS
    shows(m / "x", -NUMBERS)


def test_another_reader_is_not_a_writer(mount, source):
    with h5py.File(write(source, {"x": NUMBERS})):
        assert read(mount(source) / "x") == NUMBERS.tobytes()


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_swmr_writer_needs_no_option(mount, source, compression):
    with h5py.File(source, "w", libver="latest") as file:
        dataset = file.create_dataset("x", data=NUMBERS[:250], maxshape=(None,), chunks=(100,), compression=compression)
        file.swmr_mode = True
        m = mount(source)
        with opened(m / "x") as descriptor:
            for length in [420, 1000]:
                start = len(dataset)
                dataset.resize((length,))
                dataset[start:] = NUMBERS[start:length]
                dataset.flush()
                shows(m / "x", NUMBERS[:length])
                assert os.fstat(descriptor).st_size == 1000
                assert os.pread(descriptor, 9999, 0) == packed(NUMBERS[:250])
    shows(m / "x", NUMBERS)


@pytest.mark.parametrize("seed", range(4))
def test_every_answer_is_one_versions_bytes_or_an_error(mount, source, tmp_path, seed):
    rng, layout = random.Random(seed), list(LAYOUTS)[seed % 2]
    counts = [rng.choice([40_000, 40_000, 70_000]) for _ in range(25)]
    versions = [packed(values_of(version, count)) for version, count in enumerate(counts)]
    options = ["--cache-dir", tmp_path, "--cache-size", "512K"] if seed > 1 else []
    m, done = mount(write_version(source, 0, layout, counts[0]), *options), threading.Event()

    def reader(rng):
        """Returns the versions that it has read."""
        seen = set()
        while not done.is_set():
            with contextlib.suppress(OSError):
                assert len([name for name in os.listdir(m / "g") if name != "x"]) == 1
            with contextlib.suppress(OSError), opened(m / "g/x", rng.choice([0, os.O_DIRECT])) as descriptor:
                size = os.fstat(descriptor).st_size
                possible = {version for version, whole in enumerate(versions) if len(whole) == size}
                for _ in range(rng.randint(1, 20)):
                    offset, length = rng.randrange(size - 16), rng.randint(16, 200_000)
                    data = os.pread(descriptor, length, offset)
                    # A cached read may stop short at the first page that fails.
                    possible = {v for v in possible if data and versions[v].startswith(data, offset)}
                    assert possible, f"{length} bytes at {offset} are not of the version that this file began with"
                    seen |= possible if len(possible) == 1 else set()
                    time.sleep(rng.random() / 500)
        return seen

    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(reader, random.Random(f"{seed} {i}")) for i in range(3)]
        try:
            for version, count in itertools.islice(enumerate(counts), 1, None):
                time.sleep(rng.random() / 10)
                rng.choice(CHANGES)(source, write_version(tmp_path / "new.h5", version, layout, count))
                if version % 8 == 0:
                    shows(m / "g/x", values_of(version, count))
        finally:
            done.set()
    assert len(set().union(*(future.result() for future in readers))) > 1


SWMR_WRITER = """
import os, sys, time, h5py, numpy
file = h5py.File(sys.argv[1], "w", libver="latest")
dataset = file.create_dataset("x", data=numpy.full(10_000, 7), maxshape=(None,), chunks=(1000,))
file.swmr_mode = True
print(flush=True)
while sys.argv[2] == "append":
    dataset.resize((len(dataset) + 1,))
    dataset[-1] = 7
    dataset.flush()
    time.sleep(0.001)
if sys.argv[2] == "crash":
    os._exit(0)
input()
dataset.resize((20_000,))
dataset[10_000:] = 7
file.close()
"""
SEVENS = packed(np.full(10_000, 7))


def start_swmr_writer(m, source, then):
    writer = m.spawn(sys.executable, "-c", SWMR_WRITER, source, then, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert writer.stdout.readline() == b"\n"
    return writer


def test_files_open_beside_a_fast_swmr_writer(mount, source):
    m = mount.point()
    start_swmr_writer(m, source, "append")
    m.start(source)
    for _ in range(40):
        with opened(m / "x") as descriptor:
            assert os.pread(descriptor, len(SEVENS), 0) == SEVENS


def test_open_file_outlasts_its_swmr_writer(mount, source):
    m = mount.point()
    writer = start_swmr_writer(m, source, "close")
    with opened(m.start(source) / "x") as descriptor:
        writer.communicate(b"\n", SLACK_SECONDS)
        shows(m / "x", np.full(20_000, 7))
        assert os.pread(descriptor, 2 * len(SEVENS), 0) == SEVENS


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_file_copied_over_a_swmr_file_is_no_append(mount, source, tmp_path, libver):
    m = mount.point()
    start_swmr_writer(m, source, "crash").wait(SLACK_SECONDS)
    with h5py.File(tmp_path / "new.h5", "w", libver=libver) as file:
        file["other"] = np.full(50_000, 99)
    with opened(m.start(source) / "x") as descriptor:
        assert os.pread(descriptor, 8, 0) == SEVENS[:8]
        recreate(source, tmp_path / "new.h5")
        with fails(errno.ESTALE):
            os.pread(descriptor, len(SEVENS), 0)


def test_damage_in_a_swmr_file_is_not_waited_out(mount, source):
    m = mount.point()
    start_swmr_writer(m, source, "crash").wait(SLACK_SECONDS)
    flip(source, source.read_bytes().rindex(b"OHDR") + 12, 1)
    assert error_of(m.start(source) / "x") == errno.EIO


def test_scan_does_not_hold_up_news_of_changes(mount, source, tmp_path):
    with h5py.File(write(source, {"small": NUMBERS}), "r+") as file:
        file.create_dataset("vast", (1 << 30,), "f8", chunks=(1 << 16,), fillvalue=1 / 3)
    write(source.with_name("other.h5"), {"old": NUMBERS})
    (tmp_path / "picks.txt").write_text("1\n")
    m = mount(source.parent, "--selections", tmp_path)
    assert read(m / "source.h5/small@at-picks.txt") == b"4\n" and listing(m / "other.h5") == ["old"]
    hits = m.stats()["cache_bytes"]
    scan = m.spawn("stat", m / "source.h5/vast.txt")
    eventually(lambda: m.stats()["cache_bytes"] > hits)
    (tmp_path / "picks.txt").write_text("2\n")
    shows(m / "source.h5/small@at-picks", NUMBERS[2])
    write(source.with_name("other.h5"), {"new": NUMBERS})
    eventually(lambda: listing(m / "other.h5") == ["new"])
    assert read(m / "source.h5/small@3.txt") == b"10\n" and scan.poll() is None


@pytest.mark.parametrize("kind", ["link", "virtual", "raw"])
def test_change_to_another_file_shows_in_the_time(mount, source, kind):
    write_other(kind, source.with_name("other"))
    m = mount(write_dependent(kind, source, "other"))
    before = (m / "x").stat().st_mtime_ns
    write_other(kind, source.with_name("other"), -NUMBERS)
    eventually(lambda: (m / "x").stat().st_mtime_ns > before)
    assert (m / "good").stat().st_mtime_ns == before
