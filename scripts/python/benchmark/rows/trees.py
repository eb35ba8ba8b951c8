"""Many objects, many files, and the cost of mounting."""

import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import h5py

from benchmark import data
from benchmark.contenders import direct, mount
from benchmark.race import SAME, Output, Rival, Row
from benchmark.readers import sorted_lines


def find(root: Path) -> Output:
    text = subprocess.check_output(["find", root, "-type", "f", "-printf", "%P %s\n"])
    return lambda: sorted_lines(text.decode().splitlines())


def _visit(path: Path) -> Output:
    lines = []

    def note(name: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset):
            lines.append(f"{name} {item.nbytes}")

    with h5py.File(path) as file:
        file.visititems(note)
    return lambda: sorted_lines(lines)


def _h5ls_all(path: Path) -> Output:
    text = subprocess.check_output(["h5ls", "-r", path]).decode()
    # It gives lengths, and every dataset here is of doubles.
    pattern = r"(?m)^/(\S+) +Dataset \{(\d+)\}"
    return lambda: sorted_lines([f"{name} {8 * int(length)}" for name, length in re.findall(pattern, text)])


def _h5ls_root(path: Path) -> Output:
    text = subprocess.check_output(["h5ls", path]).decode()
    return lambda: sorted_lines([line.split()[0] for line in text.splitlines()])


def _only_mount(root: Path) -> Output:
    return lambda: sorted_lines(os.listdir(root))


def many() -> Iterator[Row]:
    limit = 1024 * data.MANY_GROUPS * (1 + data.DATASETS_PER_GROUP)
    h5ls = direct("h5ls -r", data.MANY, _h5ls_all)
    cold = [Rival(direct("h5py", data.MANY, _visit), 2), Rival(h5ls)]
    yield Row("find with sizes, cold", mount(data.MANY, find), cold, memory_limit=limit)
    yield Row("find with sizes, warm", mount(data.MANY, find, warm=True), [Rival(h5ls, 5)], memory_limit=limit)


def folder() -> Iterator[Row]:
    def read_mount(root: Path) -> Output:
        return [(run / "sim/energy").read_bytes() for run in sorted(root.iterdir())]

    def read_files(runs: Path) -> Output:
        energies = []
        for run in sorted(runs.iterdir()):
            with h5py.File(run) as file:
                energies.append(file["sim/energy"][...])
        return energies

    def cat_glob(root: Path) -> Output:
        return [subprocess.check_output(["bash", "-c", "cat */sim/energy"], cwd=root)]

    theirs = direct("h5py", data.RUNS, read_files)
    for reader, work in {"Python": read_mount, "cat": cat_glob}.items():
        ours = mount(data.RUNS, work, wrapper=["prlimit", "--nofile=1024"])
        yield Row(f"a dataset from each of 10,000 files, {reader}", ours, [Rival(theirs, 2)])

    one = mount(data.KILOBYTE, lambda _: [], name="one file")
    yield Row("mounting 10,000 files", mount(data.RUNS, lambda _: []), [Rival(one, SAME)])


def mounting() -> Iterator[Row]:
    sources = {
        "wide": data.WIDE,
        "records": data.RECORDS,
        "grid": data.GRID,
        "contiguous": data.CONTIGUOUS,
        "many": data.MANY,
    }
    for name, source in sources.items():
        yield Row(name, mount(source, _only_mount), [Rival(direct("h5ls", source, _h5ls_root), 1 / 2)])
