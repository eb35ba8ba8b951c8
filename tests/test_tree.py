"""Groups, datasets and members as directories and files, and the rules that hold for all of them."""

import errno
import fcntl
import math
import os
import stat

import h5py
import numpy as np
import pytest

from model import members
from samples import NUMBERS, particles
from support import fails, info, listing, opened, output, packed, read, write

FIELD = np.arange(6000.0).reshape(10, 200, 3)
PARTICLES = particles()
FILES = {"sim/field": packed(FIELD), "sim/title": b"A run"} | {
    path: packed(values) for path, values in members("sim/particles", PARTICLES)
}


@pytest.fixture
def sample(source):
    write(source, {"sim/field": FIELD, "sim/particles": PARTICLES}, compression="gzip")
    with h5py.File(source, "r+") as file:
        file["sim/title"] = np.bytes_("A run")
        file.create_group("empty")
    return source


def test_every_value_is_listed_once(mount, sample):
    m = mount(sample)
    found = {str(path.relative_to(m.path)): path for path in m.path.rglob("*")}
    assert {name: read(path) for name, path in found.items() if path.is_file()} == FILES
    assert found.keys() - FILES.keys() == {"empty", "sim", "sim/particles", "sim/particles/pos"}
    assert len({path.stat().st_ino for path in found.values()}) == len(found)


def test_members_are_in_declared_order(mount, sample):
    assert os.listdir(mount(sample) / "sim/particles") == ["id", "energy", "v", "pos"]


def test_entries_agree_with_stat(mount, sample):
    for entry in os.scandir(mount(sample) / "sim"):
        found = os.lstat(entry.path)
        assert (entry.inode(), entry.is_dir()) == (found.st_ino, stat.S_ISDIR(found.st_mode))


def test_sizes_are_true_and_cost_no_decoding(mount, sample):
    m = mount(sample)
    output("ls", "-lR", m.path)
    for name, content in FILES.items():
        found = (m / name).stat()
        assert (found.st_size, found.st_blocks) == (len(content), math.ceil(len(content) / 512))
    for name in ["sim/field.info", "sim/particles.info", "sim/.info", ".tree"]:
        assert read(m / name)
    assert m.decoded() == 0


def test_wrong_paths(mount, sample):
    m = mount(sample)
    for name in ["absent", "sim/absent.npy", "sim/particles/absent", "sim/field.xlsx", "sim.npy", "sim@0"]:
        with fails(errno.ENOENT):
            os.stat(m / name)
    with fails(errno.ENOTDIR):
        os.stat(m / "sim/field/x")
    with fails(errno.EISDIR):
        read(m / "sim/particles")


def test_every_write_is_refused(mount, sample):
    before = sample.read_bytes(), sample.stat().st_ctime_ns
    m = mount(sample)
    field, new = m / "sim/field", m / "sim/new"
    for change in [
        lambda: os.open(field, os.O_WRONLY),
        lambda: os.open(field, os.O_RDWR),
        lambda: os.truncate(field, 0),
        lambda: os.chmod(field, 0o777),
        lambda: os.utime(field),
        lambda: os.setxattr(field, "user.a", b"1"),
        lambda: os.rename(field, new),
        lambda: os.link(field, new),
        lambda: os.symlink("field", new),
        field.unlink,
        new.touch,
        new.mkdir,
        (m / "empty").rmdir,
    ]:
        with fails(errno.EROFS):
            change()
    assert read(field) == FILES["sim/field"]
    assert os.statvfs(m.path).f_flag & os.ST_RDONLY and os.statvfs(m.path).f_namemax == 255
    m.unmount()
    assert (sample.read_bytes(), sample.stat().st_ctime_ns) == before


@pytest.mark.parametrize("locking", [{}, {"HDF5_USE_FILE_LOCKING": "TRUE"}])
def test_source_is_never_locked(mount, sample, locking):
    m = mount(sample, env=os.environ | locking)
    with opened(m / "sim/field") as descriptor, open(sample, "r+b") as file:
        assert os.read(descriptor, 80) == FILES["sim/field"][:80]
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


@pytest.mark.parametrize(("mode", "directory_mode"), [(0o644, 0o555), (0o640, 0o550), (0o700, 0o500)])
def test_owner_times_and_mode_are_those_of_the_source(mount, sample, mode, directory_mode):
    sample.chmod(mode)
    os.utime(sample, (1_000_000_000, 1_234_567_890))
    m = mount(sample)
    for name in ["", "sim", "sim/field", "sim/field.npy", "sim/particles", "sim/particles/id", "sim/.info"]:
        found = (m / name).stat()
        assert (found.st_uid, found.st_gid, found.st_mtime) == (os.getuid(), os.getgid(), 1_234_567_890)
        assert stat.S_IMODE(found.st_mode) == (directory_mode if (m / name).is_dir() else mode & 0o444), name


def test_named_datatype_holds_its_info(mount, source):
    with h5py.File(source, "w") as file:
        file["type"] = np.dtype(">i4")
        file["type"].attrs["unit"] = "m"
        file.create_dataset("x", data=NUMBERS, dtype=file["type"])
    m = mount(source)
    assert read(m / "type") == read(m / "type.info")
    assert info(m / "type").items() >= {"kind": "datatype", "dtype": "<i4", "attributes": {"unit": "m"}}.items()
    assert read(m / "x") == NUMBERS.tobytes()


def test_own_files_are_unlisted_and_current(mount, sample):
    m = mount(sample)
    assert listing(m.path) == ["empty", "sim"]
    assert m.log() == ""
    before = m.stats()
    read(m / "sim/field")
    after = m.stats()
    assert before["chunks_decoded"] == before["cache_bytes"] == before["cache_hits"] == 0
    assert after["chunks_decoded"] > 0 and after["cache_bytes"] > 0 and after["failed_reads"] == 0
    assert b"h5mount" in output("cat", f"/proc/{after['pid']}/cmdline")


@pytest.mark.parametrize(("libver", "track_order"), [("earliest", False), ("latest", False), ("latest", True)])
def test_large_group_lists_whole_and_in_order(mount, source, libver, track_order):
    count = 20_000
    with h5py.File(source, "w", libver=libver) as file:
        file["x"] = NUMBERS
        group = file.create_group("g", track_order=track_order)
        for i in reversed(range(count)):
            group.id.links.create_hard(b"n%d" % i, file.id, b"x")
    m = mount(source)
    assert m.stats()["inodes"] < 10
    sizes = [(entry.name, entry.stat().st_size) for entry in os.scandir(m / "g")]
    assert sizes == [(f"n{i}", NUMBERS.nbytes) for i in range(count)]
    assert len(os.listdir(m / "g")) == count
