"""A folder as the source."""

import errno
import os
import random
import shutil

import h5py
import numpy as np
import pytest

from model import assert_ranges
from samples import NUMBERS, write_dependent, write_other
from support import H5MOUNT, KIB, cat, error_of, eventually, fails, info, listing, opened, output, packed, read, write


@pytest.fixture
def folder(source):
    (source.parent / "sub").mkdir()
    write(source.parent / "a.h5", {"sim/x": NUMBERS}, compression="gzip")
    write(source.parent / "sub/b.h5", {"sim/x": -NUMBERS})
    (source.parent / "notes.txt").write_text("notes\n")
    return source.parent


def test_hdf5_files_are_known_by_signature(mount, folder):
    shutil.copy(folder / "a.h5", folder / "no_suffix")
    with h5py.File(folder / "matlab.mat", "w", userblock_size=512) as file:
        file["sim/x"] = NUMBERS
    plain = {"fake.h5": b"not HDF5", "empty": b"", "large.bin": random.Random(0).randbytes(700_001), ".hidden": b"h"}
    for name, content in plain.items():
        (folder / name).write_bytes(content)
    m = mount(folder)
    assert listing(m.path) == listing(folder)
    assert {entry.name for entry in os.scandir(m.path) if entry.is_dir()} == {"a.h5", "matlab.mat", "no_suffix", "sub"}
    for name in ["a.h5", "no_suffix", "matlab.mat"]:
        assert read(m / name / "sim/x") == NUMBERS.tobytes()
    assert read(m / "sub/b.h5/sim/x@1.txt") == b"-4\n"
    for name, content in plain.items():
        assert_ranges(random.Random(0), m / name, content)
        assert read(m / name) == content
    assert (m / "notes.txt").stat().st_mtime_ns == (folder / "notes.txt").stat().st_mtime_ns
    with fails(errno.EROFS):
        (m / "notes.txt").write_text("changed")


def test_without_fuse(folder):
    assert output(H5MOUNT, "--ls", folder) == b"a.h5\nnotes.txt\nsub\n"
    assert cat(folder, "notes.txt", "sub/b.h5/sim/x@0.txt") == b"notes\n-1\n"


def test_symlinks_stay_and_special_files_are_left_out(mount, folder, tmp_path):
    outside = write(tmp_path / "outside.h5", {"x": NUMBERS})
    targets = {"near": "a.h5", "far": str(outside), "up": "..", "dangling": "nowhere"}
    for name, target in targets.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "fifo")
    m = mount(folder)
    assert listing(m.path) == sorted([*targets, "a.h5", "notes.txt", "sub"])
    assert {name: os.readlink(m / name) for name in targets} == targets
    assert read(m / "near/sim/x") == NUMBERS.tobytes()
    assert not (m / "fifo").exists()


def test_directory_swapped_for_a_symlink_is_not_followed(mount, folder, tmp_path):
    (tmp_path / "secret").write_text("outside")
    m = mount(folder)
    with opened(m / "sub", os.O_DIRECTORY) as directory:
        shutil.rmtree(folder / "sub")
        (folder / "sub").symlink_to(tmp_path)
        with fails():
            os.stat("secret", dir_fd=directory)


def test_soft_links_stay_within_their_file(mount, folder):
    write(folder / "sub/c.h5", {"x": NUMBERS, "g/link": h5py.SoftLink("/x"), "out": h5py.SoftLink("../../notes.txt")})
    m = mount(folder)
    assert (m / "sub/c.h5/g/link").resolve() == m / "sub/c.h5/x"
    assert error_of(m / "sub/c.h5/out") == errno.ENOENT


def test_raw_storage_may_lie_anywhere_in_the_folder(mount, folder, tmp_path):
    for name, path in {"inside": folder / "x.raw", "outside": tmp_path / "x.raw"}.items():
        write_other("raw", path)
        write_dependent("raw", folder / f"sub/{name}.h5", os.path.relpath(path, folder / "sub"))
    m = mount(folder)
    assert read(m / "sub/inside.h5/x") == NUMBERS.tobytes()
    assert error_of(m / "sub/outside.h5/x") == errno.EACCES


@pytest.mark.parametrize("name", ["mnt", "sub/mnt"])
def test_mount_point_inside_the_folder_is_hidden(mount, folder, name):
    m = mount(folder, at=folder / name)
    assert not (m / name).exists()
    found = output("find", ".", "-type", "f", cwd=m.path).split()
    assert sorted(found) == [b"./a.h5/sim/x", b"./notes.txt", b"./sub/b.h5/sim/x"]
    assert "mnt" not in listing((m / name).parent)


def test_bad_and_busy_files_fail_alone(mount, folder):
    (folder / "cut.h5").write_bytes((folder / "a.h5").read_bytes()[:1000])
    with h5py.File(folder / "sub/b.h5", "r+"):
        m = mount(folder)
        assert listing(m.path) == ["a.h5", "cut.h5", "notes.txt", "sub"]
        assert error_of(m / "cut.h5/sim/x") and error_of(m / "sub/b.h5/sim/x") == errno.EBUSY
        assert info(m / "cut.h5")["error"]
        assert read(m / "a.h5/sim/x") == NUMBERS.tobytes()
    eventually(lambda: read(m / "sub/b.h5/sim/x") == packed(-NUMBERS))


def test_files_appear_change_and_vanish_alone(mount, folder):
    m, steady = mount(folder), "a.h5/sim/x"
    assert read(m / "sub/b.h5/sim/x") and read(m / "notes.txt") and not (m / "sub/new.h5").exists()
    assert listing(m / "sub") == ["b.h5"] and read(m / steady)
    before = (m / steady).stat().st_ino, m.decoded()
    with opened(m / steady) as descriptor:
        write(folder / "sub/b.h5", {"sim/x": NUMBERS[:5]})
        write(folder / "sub/new.h5", {"y": NUMBERS})
        (folder / "notes.txt").write_text("longer notes\n")
        eventually(lambda: (m / "sub/b.h5/sim/x").read_bytes() == packed(NUMBERS[:5]))
        eventually(lambda: listing(m / "sub") == ["b.h5", "new.h5"] and read(m / "sub/new.h5/y"))
        eventually(lambda: (m / "notes.txt").read_text() == "longer notes\n")
        (folder / "sub/b.h5").unlink()
        write(folder / "notes.txt", {"now_hdf5": NUMBERS})
        eventually(lambda: listing(m / "sub") == ["new.h5"] and not (m / "sub/b.h5").exists())
        eventually(lambda: listing(m / "notes.txt") == ["now_hdf5"])
        assert os.pread(descriptor, NUMBERS.nbytes, 0) == NUMBERS.tobytes()
    assert ((m / steady).stat().st_ino, m.decoded()) == before


def test_files_share_one_cache(mount, source):
    arrays = {f"{i}.h5": np.arange(32 * KIB) + i for i in range(20)}
    for name, values in arrays.items():
        write(source.with_name(name), {"x": values}, chunks=(4 * KIB,), compression="gzip")
    m = mount(source.parent, "--cache-size", "1M")
    assert [name for name, values in arrays.items() if read(m / name / "x") != packed(values)] == []
    assert 0 < m.stats()["cache_bytes"] <= 1024 * KIB


def test_ten_thousand_files_with_few_descriptors(mount, source):
    count, marker = 10_000, b"a marker"
    template = write(source, {"x": np.frombuffer(marker, "<u8")}).read_bytes()
    source.unlink()
    for i in range(count):
        source.with_name(f"run{i}.h5").write_bytes(template.replace(marker, packed(np.uint64(i))))
    m = mount(source.parent, prefix=["prlimit", "--nofile=1024:1024"])
    assert m.stats()["open_files"] == 0 and m.stats()["inodes"] < 10
    with opened(m / "run7.h5/x") as early:
        assert b"".join(read(m / name / "x") for name in os.listdir(m.path)) == packed(np.arange(count))
        assert os.read(early, 8) == packed(np.uint64(7))
    assert m.stats()["open_files"] <= 512


def test_new_file_takes_over_a_padded_or_derived_name(mount, source):
    for number in [1, 10]:
        write(source.with_name(f"{number}.h5"), {"x": [number]})
    m = mount(source.parent, "--pad-numbers")
    assert read(m / "01.h5/x.txt") == b"1\n" and info(m / "10.h5")
    write(source.with_name("01.h5"), {"x": [5]})
    source.with_name("10.h5.info").write_text("stored")
    eventually(lambda: (m / "01.h5/x.txt").read_text() == "5\n" and (m / "10.h5.info").read_text() == "stored")


@pytest.mark.parametrize("shell", ["bash", "sh"])
@pytest.mark.parametrize("kind", ["files", "groups"])
def test_glob_gives_each_its_own_values(mount, source, shell, kind):
    """What is prepared ahead of a glob is a guess, and not every neighbour is alike."""
    runs = {f"run{number}": np.arange(number + 1) for number in range(150)}
    contents = {name: {"sim/x": values} for name, values in runs.items()}
    contents |= {"run70a": {"sim": NUMBERS}, "run90a": {f"sim/y{number}": NUMBERS for number in range(100)}}
    if kind == "files":
        for name, content in contents.items():
            write(source.parent / name, content)
        (source.parent / "run80a").write_bytes((source.parent / "run80").read_bytes()[:1000])
    else:
        write(source, {f"{name}/{path}": data for name, content in contents.items() for path, data in content.items()})
    m = mount(source.parent if kind == "files" else source)
    found = output("env", "-C", m.path, "LC_ALL=C", shell, "-c", "cat */sim/x")
    assert found == b"".join(runs[name].tobytes() for name in sorted(runs))
