"""Reads everything below a path of a mount whose source may be damaged."""

import errno
import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from project import MIB

T = TypeVar("T")

MOST_ENTRIES = 300
BYTES_FROM_EACH_END = MIB // 8
# A damaged shape can claim billions of elements, and scanning them is slow without being wrong.
MOST_SCANNED_ELEMENTS = 100_000
SCANNED_TYPES = ("str", "sequence", "reference")


class Fault(Exception):
    """Something that no damage excuses."""


class Walk:
    """Any call may give an error, which is the right answer to damage. `steps` shows a watcher that it moves."""

    def __init__(self) -> None:
        self.steps = 0
        self.errors = 0
        self.stopped = False
        self._entries = 0

    def directory(self, path: Path) -> None:
        self._describe(path / ".info")
        for name, is_directory, is_link in self._attempt(_list, path) or []:
            self._entries += 1
            if self.stopped or self._entries > MOST_ENTRIES:
                return
            if is_link:
                self._attempt(os.readlink, path / name)
            elif is_directory:
                self.directory(path / name)
            else:
                self._file(path / name)

    def _file(self, path: Path) -> None:
        info = self._describe(Path(f"{path}.info"))
        shape = info.get("shape")
        small = not isinstance(shape, list) or math.prod(shape) <= MOST_SCANNED_ELEMENTS
        if small or info.get("dtype") not in SCANNED_TYPES:
            self._attempt(_read_ends, path)
        if small:
            self._attempt(_read_ends, Path(f"{path}.txt"))

    def _describe(self, path: Path) -> dict[str, object]:
        return self._attempt(_read_info, path) or {}

    def _attempt(self, action: Callable[[Path], T], path: Path) -> T | None:
        if self.stopped:
            return None
        try:
            return action(path)
        except OSError as error:
            if error.errno in (errno.ENOTCONN, errno.ECONNABORTED):
                raise Fault(f"dead mount: {error}") from error
            self.errors += 1
            return None
        finally:
            self.steps += 1


def _list(path: Path) -> list[tuple[str, bool, bool]]:
    with os.scandir(path) as entries:
        return [(entry.name, entry.is_dir(follow_symlinks=False), entry.is_symlink()) for entry in entries]


def _read_info(path: Path) -> dict[str, object]:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size > 16 * MIB:
            return {}
        try:
            return dict(json.loads(file.read()))
        except ValueError as error:
            raise Fault(f"{path} is not JSON: {error}") from error


def _read_ends(path: Path) -> None:
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        length = min(size, BYTES_FROM_EACH_END)
        for offset in {0, size - length}:
            # Unlike one pread, this goes on after a partial read, and so meets the error behind it.
            file.seek(offset)
            if len(file.read(length)) != length:
                raise Fault(f"{path} is shorter than its size of {size}")
