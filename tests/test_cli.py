"""The forms of the command line, its options and its refusals."""

import errno
import os
import pty
import re
import select
import signal
import subprocess
import termios

import h5py
import numpy as np
import pytest

from samples import CHUNKED, NUMBERS, write_damaged
from support import (
    H5MOUNT,
    KIB,
    MIB,
    SLACK_SECONDS,
    assert_refused,
    cat,
    error_of,
    eventually,
    is_alive,
    mount_table,
    opened,
    output,
    read,
    run,
    write,
)


@pytest.fixture
def sample(source):
    return write(source, {"x": NUMBERS, "g/10": [1], "g/2": [2], "link": h5py.SoftLink("/g")})


def test_help_names_every_option():
    text = output(H5MOUNT, "--help").decode()
    options = """-f -u -v -o --cat --ls --cache-size --cache-dir --cache-dir-size --threads --show --pad-numbers
        --selections --allow-external --fill-missing --ignore-writer --log-file"""
    assert set(options.split()) <= set(re.findall(r"-[-a-z]+", text))


def test_version():
    assert re.match(rb"h5mount \d+\.\d+\.\d+", output(H5MOUNT, "--version"))


def test_mount_and_unmount(mount, sample):
    m = mount(sample)
    kind, options = mount_table()[m.path]
    assert (kind, "ro" in options) == ("fuse.h5mount", True)
    assert read(m / "x") == NUMBERS.tobytes()
    pids = m.pids()
    assert m.unmount() == ""
    assert os.listdir(m.path) == []
    eventually(lambda: not any(map(is_alive, pids)))


def test_missing_directory_is_created_and_removed(mount, sample, tmp_path):
    m = mount(sample, at=tmp_path / "new mnt")
    assert read(m / "x") == NUMBERS.tobytes()
    m.unmount()
    eventually(lambda: not m.path.exists())


def test_relative_paths_survive_detaching(mount, sample, tmp_path):
    m = mount.point(tmp_path / "mnt")
    (tmp_path / "picks").mkdir()
    (tmp_path / "picks/one.txt").write_text("1\n")
    output(H5MOUNT, "data/source.h5", "mnt", "--selections", "picks", cwd=tmp_path)
    assert read(m / "x@at-one.txt") == b"4\n"
    output(H5MOUNT, "-u", "mnt/", cwd=tmp_path)
    assert not m.is_mounted()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, "-u"])
def test_foreground(mount, sample, ending):
    m = mount.point()
    daemon = m.spawn(H5MOUNT, "-f", sample, m.path)
    eventually(m.is_mounted)
    assert read(m / "x") == NUMBERS.tobytes()
    assert daemon.poll() is None
    if ending == "-u":
        m.unmount()
    else:
        daemon.send_signal(ending)
    assert daemon.wait(SLACK_SECONDS) == 0
    assert not m.is_mounted()


@pytest.mark.parametrize(
    ("spoil", "word"),
    [
        pytest.param(lambda path: path.unlink(), "no such file", id="missing"),
        pytest.param(lambda path: path.write_text("a,b\n1,2\n" * 500), "HDF5", id="text"),
        pytest.param(lambda path: path.write_bytes(b""), "HDF5", id="empty"),
        pytest.param(lambda path: os.truncate(path, path.stat().st_size // 2), "truncated", id="truncated"),
        pytest.param(lambda path: (path.unlink(), os.mkfifo(path)), "", id="fifo"),
    ],
)
def test_bad_source_is_refused(mount, sample, tmp_path, spoil, word):
    spoil(sample)
    m = mount.point(tmp_path / "mnt")
    for arguments in ([sample, m.path], ["-f", sample, m.path], ["--cat", sample, "x"], ["--ls", sample]):
        result = run(*arguments)
        assert_refused(result, sample.name)
        assert word.encode().lower() in result.stderr.replace(bytes(sample), b"").lower()
        assert not m.is_mounted() and not m.path.exists()


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--cache-size", "lots"),
        ("--cache-size", "12Q"),
        ("--cache-size", "99999999999999999999G"),
        ("--cache-dir-size", "big"),
        ("--threads", "0"),
        ("--threads", "many"),
        ("--show", "xlsx"),
        ("--selections", "/no/such/folder"),
        ("--allow-external", "/no/such/folder"),
        ("--log-file", "/no/such/folder/log"),
        ("-o", "no_such_option"),
        ("-v", "--no-such-option"),
    ],
)
def test_bad_option_is_refused(mount, sample, tmp_path, option, value):
    m = mount.point(tmp_path / "mnt")
    assert_refused(run(sample, m.path, option, value), value)
    assert not m.is_mounted() and not m.path.exists()


def test_bad_mount_point_is_refused(mount, sample):
    m = mount.point()
    (m / "precious").write_text("kept")
    assert_refused(run(sample, m.path), m.path, "empty")
    assert_refused(run(sample, mount.point(m / "precious").path), m / "precious", "directory")
    assert not m.is_mounted() and (m / "precious").read_text() == "kept"


def test_unmounting_a_plain_directory_is_refused(tmp_path):
    assert_refused(run("-u", tmp_path), tmp_path)
    assert tmp_path.is_dir()


def test_busy_mount_stays_and_works(mount, sample):
    m = mount(sample)
    with opened(m / "x") as descriptor:
        assert_refused(run("-u", m.path), m.path, "busy")
        assert os.pread(descriptor, 8, 0) == NUMBERS[:2].tobytes()
    assert read(m / "g/2.txt") == b"2\n"
    m.unmount()


@pytest.mark.parametrize(("text", "size"), [("512K", 512 * KIB), ("64M", 64 * MIB), ("2G", 2048 * MIB)])
def test_cache_size(mount, sample, text, size):
    assert mount(sample, "--cache-size", text).stats()["cache_limit"] == size


def test_default_cache_size(mount, sample):
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert 0 < mount(sample).stats()["cache_limit"] <= min(memory // 4, 4096 * MIB)


def test_long_options_through_o(mount, sample):
    m = mount(sample, "-o", "cache-size=3M,pad-numbers,threads=1", "-o", "uid=1234,gid=5678")
    assert m.stats()["cache_limit"] == 3 * MIB
    assert os.listdir(m / "g") == ["02", "10"]
    assert ((m / "x").stat().st_uid, (m / "x").stat().st_gid) == (1234, 5678)


def test_log_file(mount, source, tmp_path):
    logs = {}
    for name, options in {"quiet": [], "verbose": ["-v"]}.items():
        m = mount(write_damaged(source), "--log-file", tmp_path / name, *options)
        assert error_of(m / "bad") == errno.EIO
        m.unmount()
        logs[name] = (tmp_path / name).read_text()
        assert "bad" in logs[name]
    assert len(logs["verbose"]) > len(logs["quiet"])


def run_command(m, source, script):
    """Runs a shell script under a mount, which it finds in $0."""
    result = run(source, m.path, "--", "sh", "-c", script, m.path, input=b"from stdin\n")
    assert not m.is_mounted()
    return result


@pytest.mark.parametrize("status", [0, 7])
def test_command_gives_its_streams_and_status(mount, sample, tmp_path, status):
    m = mount.point(tmp_path / "mnt")
    result = run_command(m, sample, f'cat "$0/g/2.txt" -; echo note >&2; exit {status}')
    assert (result.returncode, result.stdout, result.stderr) == (status, b"2\nfrom stdin\n", b"note\n")
    assert not m.path.exists()


def test_command_fails_if_it_hid_a_failed_read(mount, source):
    result = run_command(mount.point(), write_damaged(source), 'cat "$0/bad" >/dev/null 2>&1; true')
    assert_refused(result, "fail")


def test_command_is_not_failed_by_damage_that_it_never_read(mount, source):
    result = run_command(mount.point(), write_damaged(source), 'dd if="$0/bad" bs=4096 count=48 status=none')
    assert (result.returncode, result.stdout) == (0, CHUNKED.tobytes()[: 48 * 4096])


def test_command_that_is_killed_or_leaves_a_reader_behind(mount, sample):
    assert run_command(mount.point(), sample, "kill -9 $$").returncode == 128 + signal.SIGKILL
    assert run_command(mount.point(), sample, 'exec 3<"$0/x"; sleep 2 >/dev/null 2>&1 &').returncode == 0


def test_command_that_does_not_exist(mount, sample):
    m = mount.point()
    assert_refused(run(sample, m.path, "--", "no-such-program"), "no-such-program")
    assert not m.is_mounted()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_command_is_sent_signals(mount, sample, number):
    m = mount.point()
    script = f"trap 'cat \"$0/g/2.txt\"; exit 42' {int(number)}; echo ready; for i in $(seq 200); do sleep 0.1; done"
    process = m.spawn(H5MOUNT, sample, m.path, "--", "sh", "-c", script, m.path, stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"ready\n"
    process.send_signal(number)
    assert (process.communicate(timeout=SLACK_SECONDS)[0], process.returncode) == (b"2\n", 42)
    assert not m.is_mounted()


def test_cat_gives_the_bytes_of_the_mount(mount, sample):
    m = mount(sample)
    names = ["x", "x.npy", "x@5:9.csv", "x.info", "link/2.txt", "x.arrow", ".tree"]
    assert cat(sample, *names) == b"".join(read(m / name) for name in names)
    assert cat(sample, "/x") == NUMBERS.tobytes()


@pytest.mark.parametrize(
    ("arguments", "names"),
    [([], "g link x"), (["g"], "2 10"), (["link"], "2 10"), (["g", "--pad-numbers"], "02 10")],
)
def test_ls(sample, arguments, names):
    assert output(H5MOUNT, "--ls", sample, *arguments).decode() == names.replace(" ", "\n") + "\n"


@pytest.mark.parametrize(("form", "path"), [("--cat", "absent"), ("--cat", "link"), ("--ls", "absent")])
def test_cat_and_ls_refuse_a_wrong_path(sample, form, path):
    assert_refused(run(form, sample, path), path)


def test_cat_stops_at_damage(source):
    result = run("--cat", write_damaged(source), "bad")
    assert_refused(result, "bad")
    assert len(result.stdout) < CHUNKED.nbytes and CHUNKED.tobytes().startswith(result.stdout)


@pytest.fixture
def endless(source):
    with h5py.File(source, "w") as file:
        file.create_dataset("x", (1 << 40,), np.uint8, chunks=(MIB,), fillvalue=7)
    return source


def test_cat_ends_quietly_on_a_closed_pipe(mount, endless):
    process = mount.point().spawn(H5MOUNT, "--cat", endless, "x", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert process.stdout.read(4) == b"\7" * 4
    process.stdout.close()
    assert process.wait(SLACK_SECONDS) in (0, -signal.SIGPIPE, 128 + signal.SIGPIPE)
    assert process.stderr.read() == b""


def test_long_cat_shows_progress_on_a_terminal(mount, endless):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    streams = {"stdout": subprocess.PIPE, "stderr": terminal}
    process = mount.point().spawn(H5MOUNT, "--cat", endless, "x", env={**os.environ, "TERM": "xterm"}, **streams)
    eventually(lambda: process.stdout.read(4 * MIB) == b"\7" * 4 * MIB and select.select([screen], [], [], 0)[0])
    assert process.poll() is None
    os.close(screen)
    os.close(terminal)
