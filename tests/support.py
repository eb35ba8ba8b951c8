"""Runs h5mount, and reads through its mounts in ways that hold it to a true size and a real answer."""

import contextlib
import ctypes
import io
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest

H5MOUNT = Path(os.environ.get("H5MOUNT") or Path(__file__).parent.parent / "target/release/h5mount").absolute()
KIB, MIB = 1 << 10, 1 << 20
PAGE = os.sysconf("SC_PAGE_SIZE")
NOBODY = 65534
COMMAND_SECONDS = 60
# What is promised within 2 seconds gets this long, so that a busy machine does not fail it.
SLACK_SECONDS = 8


def tool(*command, **options):
    """Runs a program to its end and captures its output, whatever its status."""
    words = [word if isinstance(word, bytes) else str(word) for word in command]
    return subprocess.run(words, check=False, capture_output=True, **{"timeout": COMMAND_SECONDS, **options})


def output(*command, **options):
    """Returns the stdout of a program that must succeed."""
    result = tool(*command, **options)
    assert result.returncode == 0, f"{command} exited {result.returncode}: {result.stderr.decode(errors='replace')}"
    return result.stdout


def run(*arguments, **options):
    return tool(H5MOUNT, *arguments, **options)


def cat(source, *arguments, **options):
    return output(H5MOUNT, "--cat", source, *arguments, **options)


def python(code, *arguments):
    """Runs code in another process, for what a SIGBUS may end."""
    return tool(sys.executable, "-c", code, *arguments)


def assert_refused(result, *words):
    """The command failed with one line on stderr that holds all the words, in any case."""
    message = result.stderr.decode(errors="replace")
    assert result.returncode > 0, f"exited {result.returncode}: {message!r}"
    assert re.fullmatch(r"h5mount: .+\n", message), f"not one line: {message!r}"
    for word in words:
        assert str(word).lower() in message.lower(), f"{word} is not in {message!r}"


@contextlib.contextmanager
def fails(*codes):
    """The block raises OSError, with one of the codes if any are given."""
    with pytest.raises(OSError) as caught:
        yield
    assert not codes or caught.value.errno in codes, f"{caught.value!r}, expected errno in {codes}"


def eventually(check, seconds=SLACK_SECONDS):
    """Polls until check() is true and raises no OSError, and returns its value."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if outcome := check():
                return outcome
        except OSError as error:
            outcome = error
        assert time.monotonic() < deadline, f"still {outcome!r} after {seconds} s"
        time.sleep(0.02)


def in_parallel(function, items, threads=None):
    items = list(items)
    with ThreadPoolExecutor(threads or len(items)) as pool:
        return list(pool.map(function, items))


def read(path):
    """Returns a whole file, which must be as long as stat said beforehand."""
    size = os.stat(path).st_size
    with open(path, "rb") as file:
        data = file.read()
    assert len(data) == size, f"{path!r}: st_size is {size}, but {len(data)} bytes were read"
    return data


@contextlib.contextmanager
def opened(path, flags=os.O_DIRECT):
    """Yields a descriptor. By default its reads reach the daemon as they are, past the page cache."""
    descriptor = os.open(path, os.O_RDONLY | flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def read_direct(path, offset=0, length=None):
    with opened(path) as descriptor:
        return os.pread(descriptor, os.fstat(descriptor).st_size if length is None else length, offset)


def error_of(path):
    """Returns the errno that reading a file gives, or None."""
    try:
        read_direct(path)
    except OSError as error:
        return error.errno
    return None


def load(path):
    return np.load(io.BytesIO(read(path)), allow_pickle=False, max_header_size=1 << 24)


def info(path):
    """Parses PATH.info, which must be strict JSON in UTF-8."""
    text = read(f"{path}.info").decode()
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def listing(path):
    return sorted(os.listdir(path))


def packed_type(dtype):
    """The type that a mount shows for a stored one: little-endian, without gaps."""
    if dtype.names:
        return np.dtype([(name, packed_type(dtype[name])) for name in dtype.names])
    if dtype.subdtype:
        return np.dtype((packed_type(dtype.base), dtype.shape))
    return np.dtype(dtype.str).newbyteorder("<")


def packed(values):
    values = np.asarray(values)
    return values.astype(packed_type(values.dtype)).tobytes()


def assert_same(got, want, what=""):
    """An array from a mount has the shape, the packed type and the very bits of a stored one."""
    want = np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, packed_type(want.dtype)), (what, got.shape, got.dtype, want.dtype)
    assert got.tobytes() == packed(want), (what, got, want)


def write(path, contents, **options):
    """Makes an HDF5 file from a map of names to arrays or links. The options apply to every array."""
    with h5py.File(path, "w") as file:
        for name, value in contents.items():
            if isinstance(value, (h5py.SoftLink, h5py.ExternalLink)):
                file[name] = value
            else:
                file.create_dataset(name, data=value, **options)
    return path


def mount_table():
    """Maps each mount point to its type and options, without touching a filesystem that may hang."""
    table = {}
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        _, point, kind, options, *_ = line.split(b" ")
        point = re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), point)
        table[Path(os.fsdecode(point))] = (kind.decode(), os.fsdecode(options).split(","))
    return table


def status(pid, key):
    """Returns the first word of a line of /proc/PID/status."""
    return re.search(rf"^{key}:\s*(\S+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)[1]


def is_alive(pid):
    try:
        return status(pid, "State") not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def public_directory():
    """A new directory that any user may enter."""
    path = Path(tempfile.mkdtemp(prefix="h5mount-test-")).resolve()
    path.chmod(0o755)
    return path


class Mount:
    """A mount point, and the processes known to serve it."""

    def __init__(self, path):
        self.path = Path(path)
        self._children = []
        self._pidfds = {}

    def __truediv__(self, name):
        return self.path / os.fsdecode(name)

    def start(self, source, *options, prefix=(), **popen):
        output(*prefix, H5MOUNT, source, self.path, *options, **popen)
        assert self.is_mounted(), "h5mount exited 0, but nothing is mounted"
        self.stats()
        return self

    def spawn(self, *command, **popen):
        """Starts a program that ends with this mount at the latest."""
        self._children.append(subprocess.Popen([str(word) for word in command], **popen))
        return self._children[-1]

    def is_mounted(self):
        return self.path in mount_table()

    def stats(self):
        stats = json.loads((self / ".h5mount/stats").read_bytes())
        for pid in {stats["pid"], *stats["worker_pids"]} - self._pidfds.keys():
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{pid}/exe").startswith(str(H5MOUNT.resolve())):
                    self._pidfds[pid] = os.pidfd_open(pid)
        return stats

    def decoded(self):
        return self.stats()["chunks_decoded"]

    def pids(self):
        """The daemon, then its workers."""
        stats = self.stats()
        return [stats["pid"], *stats["worker_pids"]]

    def peak_memory(self):
        """The peak resident bytes of the daemon, and the private bytes that its workers hold now."""
        daemon, *workers = self.pids()
        return KIB * (int(status(daemon, "VmHWM")) + sum(int(status(pid, "RssAnon")) for pid in workers))

    def log(self):
        return (self / ".h5mount/log").read_bytes().decode(errors="replace")

    def assert_logged(self, *words):
        """One line of the log holds all the words."""
        log = self.log()
        assert any(all(str(word) in line for word in words) for line in log.splitlines()), f"{words} not in {log!r}"

    def kill(self, pid, number=signal.SIGKILL):
        """Signals a process that stats() has named."""
        signal.pidfd_send_signal(self._pidfds[pid], number)

    def unmount(self):
        """Unmounts with -u, which must succeed, and returns what it wrote to stderr."""
        result = run("-u", self.path)
        message = result.stderr.decode(errors="replace")
        assert result.returncode == 0 and not self.is_mounted(), f"-u exited {result.returncode}: {message}"
        return message

    def abort(self):
        """Ends the mount by force, which also frees every reader that waits on it."""
        force_and_detach = 1 | 2
        if self.is_mounted() and ctypes.CDLL(None).umount2(bytes(self.path), force_and_detach):
            tool("fusermount3", "-uz", self.path)
        for pid in list(self._pidfds):
            with contextlib.suppress(ProcessLookupError):
                self.kill(pid)
        for child in self._children:
            child.kill()

    def close(self):
        if self.is_mounted():
            with contextlib.suppress(subprocess.TimeoutExpired):
                run("-u", self.path, timeout=SLACK_SECONDS)
        self.abort()
        for child in self._children:
            child.wait(SLACK_SECONDS)
        while self._pidfds:
            os.close(self._pidfds.popitem()[1])


class Mounts:
    """Makes mounts, and leaves none of them behind."""

    def __init__(self):
        self._folder = public_directory()
        self._mounts = []

    def __call__(self, source, *options, at=None, **popen):
        return self.point(at).start(source, *options, **popen)

    def point(self, at=None):
        """A Mount that is not started: on a new empty directory, or at a path that is left as it is."""
        if at is None:
            at = self._folder / f"mnt{len(self._mounts)}"
            at.mkdir()
        self._mounts.append(Mount(at))
        return self._mounts[-1]

    def abort(self):
        for mount in self._mounts:
            mount.abort()

    def close(self):
        with contextlib.ExitStack() as stack:
            stack.callback(tool, "rm", "-rf", "--one-file-system", self._folder)
            for mount in self._mounts:
                stack.callback(mount.close)
