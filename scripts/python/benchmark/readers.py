"""Reads files as users do."""

import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmark.measurements import Array
from benchmark.race import Data, Output

Reader = Callable[[Path], bytes | Array]
Command = Sequence[str | Path]


def load(path: Path) -> Array:
    return np.fromfile(path, "u1")


def load_mapped(path: Path) -> Array:
    return np.array(np.memmap(path, "u1", "r"))


def in_threads(read: Callable[[str], bytes | Array], names: Sequence[str], threads: int) -> Data:
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(read, names))


def discard(commands: Sequence[Command]) -> Output:
    """Runs the commands at once, into /dev/null: a pipe would be the bottleneck. A second run gives their bytes."""
    for process in [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]:
        if process.wait():
            raise subprocess.CalledProcessError(process.returncode, process.args)
    return lambda: [subprocess.check_output(command) for command in commands]


def sorted_lines(lines: Sequence[str]) -> Data:
    """For listings, whose order is each program's own."""
    return ["\n".join(sorted(lines)).encode()]
