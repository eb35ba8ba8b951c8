"""--cache-dir: decoded data outlives a mount, and no state of that folder gives a wrong byte."""

import errno
import os
import shutil
import stat

import numpy as np
import pytest

from samples import NUMBERS, flip, wide_table, write_damaged, write_dependent, write_other
from support import MIB, NOBODY, cat, error_of, in_parallel, listing, packed, read, run, write

TABLE = wide_table(20_000, 12)
CHUNKS = 20


@pytest.fixture
def table(source):
    return write(source, {"t": TABLE}, chunks=(len(TABLE) // CHUNKS,), compression="gzip")


@pytest.fixture
def cache(tmp_path):
    """The folder that the daemon makes inside the one that it is given."""
    (tmp_path / "cache").mkdir()
    return tmp_path / f"cache/h5mount-{os.getuid()}"


@pytest.fixture
def visit(mount, cache):
    """Mounts with the cache, checks what some names read as, unmounts, and returns the stats."""

    def visit(source, expected, *options):
        m = mount(source, "--cache-dir", cache.parent, *options)
        assert [name for name, values in expected.items() if read(m / name) != packed(values)] == []
        stats = m.stats()
        m.unmount()
        return stats

    return visit


def columns(*names):
    return {f"t/{name}": TABLE[name] for name in names or TABLE.dtype.names}


def entries(cache):
    return sorted(path for path in cache.rglob("*") if path.is_file() and path.stat().st_size)


@pytest.mark.parametrize("first", ["mount", "cat"])
def test_other_members_need_no_decoding_later(visit, table, cache, first):
    if first == "mount":
        assert visit(table, columns("m0"))["chunks_decoded"] == CHUNKS
    else:
        assert cat(table, "t/m0", "--cache-dir", cache.parent) == packed(TABLE["m0"])
    stats = visit(table, columns("m7", "m11") | {"t.bin": TABLE, "t/m3@::-9": TABLE["m3"][::-9]})
    assert stats["chunks_decoded"] == 0 and stats["disk_cache_hits"] > 0
    assert cat(table, "t/m5", "--cache-dir", cache.parent) == packed(TABLE["m5"])


def test_cache_is_private_bounded_and_touches_nothing_else(visit, source, cache):
    (cache.parent / "precious").write_bytes(bytes(3 * MIB))
    values = np.random.default_rng(0).integers(0, 1 << 62, MIB)
    write(source, {"x": values}, chunks=(8192,), compression="gzip", compression_opts=1)
    visit(source, {"x": values}, "--cache-dir-size", "2M")
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    assert 0 < sum(path.stat().st_blocks * 512 for path in entries(cache)) <= 2.2 * MIB
    assert listing(cache.parent) == [cache.name, "precious"]
    assert (cache.parent / "precious").read_bytes() == bytes(3 * MIB)


def rotate(paths):
    contents = [path.read_bytes() for path in paths]
    for path, content in zip(paths, contents[1:] + contents[:1], strict=True):
        path.write_bytes(content)


SPOILS = {
    "torn": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "start": lambda path: flip(path, 8),
    "middle": lambda path: flip(path, path.stat().st_size // 2, 1),
    "end": lambda path: flip(path, path.stat().st_size - 1),
}


@pytest.mark.parametrize("how", [*SPOILS, "swapped"])
def test_spoilt_entries_give_no_wrong_byte(visit, table, cache, how):
    other = write(table.with_name("other.h5"), {"t": TABLE[::-1]}, chunks=(1000,), compression="gzip")
    visit(other, {"t.bin": TABLE[::-1]})
    visit(table, columns("m0"))
    assert len(entries(cache)) > 1
    if how == "swapped":
        rotate(entries(cache))
    else:
        for path in entries(cache):
            SPOILS[how](path)
    visit(table, columns())
    visit(other, {"t.bin": TABLE[::-1]})


def test_cache_may_be_deleted_at_any_time(mount, visit, table, cache):
    visit(table, columns("m0"))
    m = mount(table, "--cache-dir", cache.parent, "--cache-size", "64K")
    for name, values in columns().items():
        assert read(m / name) == packed(values)
        shutil.rmtree(cache, ignore_errors=True)


def test_mounts_share_the_folder(mount, visit, table, cache):
    mounts = [mount(table, "--cache-dir", cache.parent, "--cache-size", "64K") for _ in range(3)]
    assert in_parallel(lambda m: read(m / "t.bin"), mounts) == [TABLE.tobytes()] * 3
    for m in mounts:
        m.unmount()
    assert visit(table, columns())["chunks_decoded"] == 0


def test_rewrite_of_the_same_size_and_mtime_is_not_served_stale(visit, source):
    options = {"chunks": (100,), "shuffle": True, "fletcher32": True}
    before = write(source, {"x": NUMBERS}, **options).stat()
    visit(source, {"x": NUMBERS})
    write(source, {"x": -NUMBERS}, **options)
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (source.stat().st_ino, source.stat().st_size) == (before.st_ino, before.st_size)
    visit(source, {"x": -NUMBERS})


@pytest.mark.parametrize("kind", ["link", "virtual", "raw"])
def test_entry_depends_on_every_file_that_it_came_from(visit, source, kind):
    write_dependent(kind, source, "other")
    for values in [NUMBERS, -NUMBERS]:
        write_other(kind, source.with_name("other"), values)
        visit(source, {"x": values})


def test_fill_for_missing_data_is_never_stored(mount, visit, source, cache):
    visit(write_dependent("virtual", source, "other"), {"x": np.full_like(NUMBERS, -1)}, "--fill-missing")
    assert error_of(mount(source, "--cache-dir", cache.parent) / "x") == errno.EIO
    write_other("virtual", source.with_name("other"))
    visit(source, {"x": NUMBERS}, "--fill-missing")


def test_damage_is_still_damage_later(mount, source, cache):
    write_damaged(source)
    for _ in range(2):
        m = mount(source, "--cache-dir", cache.parent)
        assert error_of(m / "bad") == errno.EIO
        m.unmount()


@pytest.mark.parametrize("how", ["symlink", pytest.param("owner", marks=pytest.mark.root)])
def test_folder_that_someone_else_prepared_is_not_used(table, cache, tmp_path, how):
    if how == "symlink":
        (tmp_path / "elsewhere").mkdir()
        cache.symlink_to(tmp_path / "elsewhere")
    else:
        cache.mkdir()
        os.chown(cache, NOBODY, NOBODY)
    result = run("--cat", table, "t/m0", "--cache-dir", cache.parent)
    assert result.stdout == packed(TABLE["m0"]) or (result.returncode and cache.name.encode() in result.stderr)
    assert listing(cache) == []
