"""libhdf5 crashes, spins or is slow in a worker, or the daemon itself dies."""

import ctypes
import errno
import os
import subprocess
from pathlib import Path

import h5py
import pytest

from samples import NUMBERS, foreign_filtered
from support import SLACK_SECONDS, error_of, eventually, in_parallel, is_alive, listing, output, read, write

# As in filter_plugin.c.
PLUGIN_FILTER = 400
INVERT, CRASH, SPIN, SLEEP = range(4)


@pytest.fixture(scope="module")
def with_plugin(tmp_path_factory):
    """An environment in which libhdf5 finds the plugin."""
    folder = tmp_path_factory.mktemp("plugins")
    output("cc", "-shared", "-fPIC", "-o", folder / "libtest.so", Path(__file__).with_name("filter_plugin.c"))
    return os.environ | {"HDF5_PLUGIN_PATH": str(folder)}


def write_filtered(path, *parameters):
    with h5py.File(write(path, {"good": NUMBERS}, compression="gzip"), "r+") as file:
        foreign_filtered(file, "plugged", (~NUMBERS).tobytes(), PLUGIN_FILTER, parameters)
        foreign_filtered(file, "harmless", (~NUMBERS).tobytes(), PLUGIN_FILTER, (INVERT,))
    return path


def assert_others_read(m):
    assert listing(m.path) == ["good", "harmless", "plugged"]
    assert read(m / "good") == read(m / "harmless") == NUMBERS.tobytes()


def test_other_filters_come_from_the_plugin_path(mount, source, with_plugin):
    m = mount(write_filtered(source, INVERT), env=with_plugin)
    assert read(m / "plugged") == NUMBERS.tobytes()
    assert error_of(mount(source) / "plugged")


def test_crash_fails_one_object_until_its_file_changes(mount, source, with_plugin, tmp_path):
    m = mount(write_filtered(source, CRASH), env=with_plugin, cwd=tmp_path)
    daemon = m.stats()["pid"]
    assert error_of(m / "plugged") == errno.EIO
    crashes = m.stats()["worker_crashes"]
    assert crashes > 0
    m.assert_logged("plugged")
    assert_others_read(m)
    assert error_of(m / "plugged") == error_of(m / "plugged@3.txt") == errno.EIO
    write_filtered(source, INVERT)
    eventually(lambda: read(m / "plugged") == NUMBERS.tobytes())
    assert (m.stats()["pid"], m.stats()["worker_crashes"]) == (daemon, crashes)


def test_spinning_is_ended_but_slowness_is_not(mount, source, with_plugin):
    spinning = mount(write_filtered(source, SPIN), env=with_plugin)
    slow = mount(write_filtered(source.with_name("slow.h5"), SLEEP, 35), env=with_plugin)
    outcomes = in_parallel(lambda job: job(), [lambda: error_of(spinning / "plugged"), lambda: read(slow / "plugged")])
    assert outcomes == [errno.EIO, NUMBERS.tobytes()]
    assert [m.stats()["worker_crashes"] for m in (spinning, slow)] == [1, 0]
    spinning.assert_logged("plugged")
    assert_others_read(spinning)


def test_idle_workers_that_are_killed_fail_nothing(mount, source, with_plugin):
    m = mount(write_filtered(source, INVERT), env=with_plugin)
    assert read(m / "plugged") == NUMBERS.tobytes()
    workers = m.stats()["worker_pids"]
    assert workers
    for pid in workers:
        m.kill(pid)
    eventually(lambda: not any(map(is_alive, workers)))
    assert_others_read(m)


@pytest.mark.parametrize("waiting_on", [SLEEP, SPIN])
def test_killed_daemon_leaves_no_reader_worker_or_dead_mount(mount, source, with_plugin, waiting_on):
    m = mount(write_filtered(source, waiting_on, 100), env=with_plugin)
    reader = m.spawn("cat", m / "plugged", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    eventually(lambda: any("libtest.so" in Path(f"/proc/{pid}/maps").read_text() for pid in m.pids()))
    pids = m.pids()
    m.kill(pids[0])
    assert reader.wait(SLACK_SECONDS) != 0
    eventually(lambda: not any(map(is_alive, pids)))
    eventually(lambda: read(m / "good") == NUMBERS.tobytes() if m.is_mounted() else listing(m.path) == [])


@pytest.mark.root
def test_unmount_clears_a_mount_without_a_daemon(mount):
    m = mount.point()
    with open("/dev/fuse", "r+b", buffering=0) as device:
        options = f"fd={device.fileno()},rootmode=40000,user_id=0,group_id=0".encode()
        assert ctypes.CDLL(None).mount(b"dead", bytes(m.path), b"fuse.h5mount", ctypes.c_ulong(0), options) == 0
    assert error_of(m / "x") == errno.ENOTCONN
    m.unmount()
    assert listing(m.path) == []
