"""A mount for the length of a `with` block, and what its processes use."""

import json
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from project import H5MOUNT

EXIT_SECONDS = 60


class Mount:
    def __init__(self, path: Path, seconds_to_mount: float) -> None:
        self.path = path
        self.seconds_to_mount = seconds_to_mount
        self.pid: int = self.stats()["pid"]
        # Unlike the pid, this cannot come to mean another process.
        self._process = os.pidfd_open(self.pid)

    def stats(self) -> Any:
        return json.loads((self.path / ".h5mount/stats").read_bytes())

    def log(self) -> str:
        return (self.path / ".h5mount/log").read_text(errors="replace")

    def peak_memory(self) -> int:
        """The peaks of the daemon and its workers, summed: an upper bound, as shared pages count in each."""
        return self._sum_of("status", "VmHWM:")

    def memory(self) -> int:
        """What the daemon and its workers hold now, with shared pages counted once."""
        return self._sum_of("smaps_rollup", "Pss:")

    def descriptors(self) -> int:
        return sum(len(os.listdir(process / "fd")) for process in self._processes())

    def kill(self) -> None:
        """Ends the daemon, which releases every reader that waits for it."""
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._process, signal.SIGKILL)

    def unmount(self) -> None:
        """Also waits for the daemon, whose exit would otherwise slow whatever is measured next."""
        try:
            done = subprocess.run([H5MOUNT, "-u", self.path], capture_output=True, timeout=EXIT_SECONDS)
            if not select.select([self._process], [], [], EXIT_SECONDS)[0]:
                raise RuntimeError(f"the daemon outlived its unmount: {done.stderr.decode(errors='replace')}")
        finally:
            self.kill()
            os.close(self._process)

    def _processes(self) -> list[Path]:
        return [Path(f"/proc/{pid}") for pid in (self.pid, *self.stats()["worker_pids"])]

    def _sum_of(self, file: str, key: str) -> int:
        kib = 0
        for process in self._processes():
            with suppress(FileNotFoundError, ProcessLookupError):  # A worker may have just ended.
                lines = (process / file).read_text().splitlines()
                kib += sum(int(line.split()[1]) for line in lines if line.startswith(key))
        return kib * 1024


@contextmanager
def mount_point() -> Iterator[Path]:
    """An empty folder. Whatever is still mounted on it at the end is detached."""
    path = Path(tempfile.mkdtemp(prefix="h5mount-"))
    try:
        yield path
    finally:
        subprocess.run(["fusermount3", "-uqz", path], stderr=subprocess.DEVNULL)
        path.rmdir()


@contextmanager
def mounted(source: Path, *options: str, wrapper: Sequence[str] = ()) -> Iterator[Mount]:
    with mount_point() as path:
        start = time.perf_counter()
        subprocess.run([*wrapper, H5MOUNT, *options, source, path], check=True)
        mount = Mount(path, time.perf_counter() - start)
        try:
            yield mount
        finally:
            mount.unmount()
