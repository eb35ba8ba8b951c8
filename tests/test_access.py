"""Who may read what, tried as a second user, and names that try to be more than names."""

import errno
import os

import h5py
import pytest

from samples import NUMBERS, depend, foreign_filtered, write_dependent, write_other
from support import NOBODY, error_of, eventually, mount_table, read, tool, write

KINDS = ["link", "virtual", "raw"]
SHARED = ["-o", "allow_other"]


def as_nobody(*command):
    return tool(*command, user=NOBODY, group=NOBODY, extra_groups=[], cwd="/", env=os.environ | {"LC_ALL": "C"})


def assert_denied(*command):
    result = as_nobody(*command)
    assert (result.stdout, b"Permission denied" in result.stderr) == (b"", True), command


@pytest.mark.root
def test_only_the_owner_by_default(mount, public):
    m = mount(write(public / "a.h5", {"x": NUMBERS}))
    assert read(m / "x") == NUMBERS.tobytes()
    assert_denied("cat", m / "x")
    assert_denied("ls", m.path)


@pytest.mark.root
@pytest.mark.parametrize(
    ("mode", "owner", "group", "is_readable"),
    [(0o644, 0, 0, True), (0o640, 0, NOBODY, True), (0o600, NOBODY, 0, True), (0o640, 0, 0, False)],
)
def test_allow_other_follows_the_mode_of_the_source(mount, public, mode, owner, group, is_readable):
    source = write(public / "a.h5", {"x": NUMBERS})
    source.chmod(mode)
    os.chown(source, owner, group)
    m = mount(source, *SHARED)
    assert {"allow_other", "default_permissions"} <= set(mount_table()[m.path][1])
    assert (m / "x").stat().st_uid == owner and (m / "x").stat().st_gid == group
    for name in ["x", "x@0.txt", "x.info", ".tree"]:
        content = read(m / name)
        if is_readable:
            assert as_nobody("cat", m / name).stdout == content
        else:
            assert_denied("cat", m / name)


@pytest.mark.root
@pytest.mark.parametrize("kind", KINDS)
def test_allow_other_follows_the_mode_of_other_files(mount, public, kind):
    write_other(kind, public / "private")
    (public / "private").chmod(0o600)
    with h5py.File(write_dependent(kind, public / "a.h5", "private"), "r+") as file:
        file["soft"] = h5py.SoftLink("/x")
        depend("virtual", file, "indirect", ".")
    m = mount(public / "a.h5", *SHARED)
    assert as_nobody("cat", m / "good").stdout == read(m / "x") == NUMBERS.tobytes()
    for name in ["x", "x.npy", "x@0.txt", "soft", "soft.txt", "good,x.csv", "indirect"]:
        assert read(m / name)
        assert_denied("cat", m / name)


@pytest.mark.root
def test_description_of_a_private_linked_file_is_private(mount, public):
    with h5py.File(write(public / "private.h5", {"g/secret_name": NUMBERS}), "r+") as file:
        file["g"].attrs["secret_key"] = "secret_value"
    (public / "private.h5").chmod(0o600)
    m = mount(write(public / "a.h5", {"linked": h5py.ExternalLink("private.h5", "/g")}), *SHARED)
    assert b"secret_value" in read(m / "linked.info")
    assert_denied("ls", m / "linked")
    assert_denied("cat", m / "linked.info")
    assert read(m / ".tree") and b"secret" not in as_nobody("cat", m / ".tree").stdout


@pytest.mark.root
def test_allow_other_follows_the_modes_in_a_folder(mount, public):
    (public / "closed").mkdir(0o700)
    for name in ["open.h5", "private.h5", "closed/a.h5"]:
        write(public / name, {"x": NUMBERS})
    (public / "private.txt").write_text("secret")
    for name in ["private.h5", "private.txt"]:
        (public / name).chmod(0o600)
    m = mount(public, *SHARED)
    assert as_nobody("cat", m / "open.h5/x").stdout == NUMBERS.tobytes()
    for name in ["private.h5/x", "private.txt", "closed/a.h5/x"]:
        assert read(m / name)
        assert_denied("cat", m / name)


@pytest.mark.root
def test_log_and_disk_cache_are_the_owners_alone(mount, public):
    source = write(public / "a.h5", {"x": NUMBERS}, compression="gzip")
    os.chown(source, NOBODY, NOBODY)
    m = mount(source, "--cache-dir", public, *SHARED)
    assert as_nobody("cat", m / "x").stdout == NUMBERS.tobytes()
    assert error_of(m / "x@nonsense") and m.log()
    assert_denied("cat", m / ".h5mount/log")
    m.unmount()
    assert_denied("ls", public / "h5mount-0")


@pytest.mark.root
@pytest.mark.parametrize("kind", KINDS)
def test_allow_other_confines_every_kind_of_other_file(mount, source, tmp_path, kind):
    (tmp_path / "outside").mkdir()
    write_other(kind, tmp_path / "outside/other")
    write_dependent(kind, source, "../outside/other")
    assert error_of(mount(source, *SHARED) / "x") == errno.EACCES
    assert read(mount(source, *SHARED, "--allow-external", tmp_path / "outside") / "x") == NUMBERS.tobytes()


@pytest.mark.parametrize("name", ["a,allow_other,b.h5", "a\\,allow_other", "a b\n,rw,suid.h5"])
def test_file_names_inject_no_mount_options(mount, source, tmp_path, name):
    m = mount(write(source.with_name(name), {"x": NUMBERS}), at=tmp_path / name)
    options = set(mount_table()[m.path][1])
    assert {"ro", "nosuid", "nodev"} <= options and "allow_other" not in options
    assert read(m / "x") == NUMBERS.tobytes()
    m.unmount()


def test_names_forge_no_log_lines(mount, source, tmp_path):
    name = "bad\nFORGED\rFORGED\x1b[2J"
    with h5py.File(source, "w") as file:
        foreign_filtered(file, name, NUMBERS.tobytes())
    m = mount(source, "--log-file", tmp_path / "log")
    assert error_of(m / name) and error_of(m / f"{name}@\nFORGED")
    for log in [m.log(), (tmp_path / "log").read_bytes().decode()]:
        assert "FORGED" in log and "\x1b" not in log
        assert not any(line.startswith("FORGED") for line in log.splitlines())


@pytest.mark.root
def test_sizes_of_selections_tell_nothing_of_a_private_file(mount, public):
    write(public / "private.h5", {"x": NUMBERS}).chmod(0o600)
    m = mount(write(public / "a.h5", {"x": h5py.ExternalLink("private.h5", "/x")}), *SHARED)
    assert (m / "x@5.txt").stat().st_size == 3
    for name in ["x@5.txt", "x@6.txt", ".tree"]:
        assert_denied("stat", m / name)


@pytest.mark.root
def test_closing_a_folder_closes_links_into_it(mount, public):
    (public / "sub").mkdir()
    write(public / "sub/b.h5", {"x": NUMBERS})
    m = mount(write(public / "a.h5", {"x": h5py.ExternalLink("sub/b.h5", "/x")}), *SHARED)
    assert as_nobody("cat", m / "x").stdout == NUMBERS.tobytes()
    (public / "sub").chmod(0o700)
    eventually(lambda: as_nobody("cat", m / "x").returncode != 0)
