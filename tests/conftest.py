"""Fixtures that mount, and that clean up even after a failure or a hung daemon."""

import contextlib
import os
import shutil
import threading

import pytest

import support

# A reader that waits on a hung daemon ignores signals, so only ending the mount can fail its test.
WATCHDOG_SECONDS = 150

_in_use = []


def pytest_addoption(parser):
    parser.addoption("--selection-names", type=int, default=100_000, help="distinct names that the load test looks up")


def pytest_configure(config):
    config.addinivalue_line("markers", "root: needs root, to act as another user or to make a mount namespace")
    os.umask(0o022)
    for name in [name for name in os.environ if name.startswith("HDF5_")]:
        del os.environ[name]


def _mounts():
    with contextlib.closing(support.Mounts()) as mounts:
        _in_use.append(mounts)
        yield mounts
        _in_use.remove(mounts)


@pytest.fixture
def mount():
    """mount(source, *options) returns a support.Mount that lasts for the test."""
    yield from _mounts()


@pytest.fixture(scope="module")
def module_mount():
    """The same, for a mount that the tests of a module share."""
    yield from _mounts()


@pytest.fixture(autouse=True)
def watchdog():
    fired = threading.Event()

    def abort():
        fired.set()
        for mounts in list(_in_use):
            mounts.abort()

    timer = threading.Timer(WATCHDOG_SECONDS, abort)
    timer.start()
    yield
    timer.cancel()
    assert not fired.is_set(), f"the test hung for {WATCHDOG_SECONDS} s, and its mounts were ended by force"


@pytest.fixture
def source(tmp_path):
    """Where a test writes its HDF5 file: in a folder of its own, so that tmp_path is outside that folder."""
    (tmp_path / "data").mkdir()
    return tmp_path / "data/source.h5"


@pytest.fixture(scope="module")
def module_source(tmp_path_factory):
    return tmp_path_factory.mktemp("data") / "source.h5"


@pytest.fixture
def public():
    """A temporary directory that any user may enter."""
    path = support.public_directory()
    yield path
    shutil.rmtree(path)
