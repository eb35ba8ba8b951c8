"""Members and rows of compound datasets."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmark import measurements
from benchmark.contenders import files, mount, with_h5py
from benchmark.data import RECORDS, WIDE, WIDE_RECORDS, Source
from benchmark.race import Contender, Lap, Rival, Row
from benchmark.readers import load
from project import MIB

# Spread over the record, and over the kinds of reading.
MEMBERS = [f"m{number:03}" for number in range(20, 460, 56)]


def members(source: Source, names: Sequence[str], *options: str, name: str = "h5mount") -> Contender:
    return mount(source, files([f"data/{member}" for member in names]), *options, name=name)


def _h5py_members(source: Source, names: Sequence[str]) -> Contender:
    return with_h5py(source, lambda data: [data[member] for member in names])


def _with_cache_dir(*visits: Sequence[str]) -> Contender:
    """Mounts once for each list of members, over one new cache folder, and times the last mount."""

    def run() -> Lap:
        # Beside the data, since the temporary folder may be in memory.
        with tempfile.TemporaryDirectory(dir=WIDE.path.parent) as cache:
            return [members(WIDE, names, "--cache-dir", cache).run() for names in visits][-1]

    return Contender("h5mount", run)


def _scattered_rows() -> Row:
    picks = np.sort(measurements.generator().choice(WIDE_RECORDS, 1000, replace=False))
    selections = Source("selections", lambda folder: _write_picks(folder, picks))

    def run() -> Lap:
        return mount(WIDE, lambda root: [load(root / "data@at-picks.bin")], "--selections", str(selections.path)).run()

    return Row(
        "1,000 scattered rows", Contender("h5mount", run), [Rival(with_h5py(WIDE, lambda data: [data[picks]]), 2)]
    )


def _write_picks(folder: Path, picks: measurements.Array) -> None:
    folder.mkdir()
    np.savetxt(folder / "picks.txt", picks, "%d")


def wide() -> Iterator[Row]:
    first, other = MEMBERS[:1], MEMBERS[5:6]
    one = members(WIDE, first, name="no --cache-dir")
    yield Row("one member", one, [Rival(_h5py_members(WIDE, first), 3)])

    eight = _h5py_members(WIDE, MEMBERS)
    half = f"{WIDE_RECORDS * measurements.WIDE.itemsize // 2 // MIB}M"
    yield Row("8 members", members(WIDE, MEMBERS), [Rival(eight, 15)])
    yield Row("8 members, cache of half the table", members(WIDE, MEMBERS, "--cache-size", half), [Rival(eight, 8)])

    yield Row("one member, filling --cache-dir", _with_cache_dir(first), [Rival(one, 1 / 1.5)])
    yield Row("a new member from --cache-dir", _with_cache_dir(first, other), [Rival(_h5py_members(WIDE, other), 30)])
    yield _scattered_rows()


def records() -> Iterator[Row]:
    yield Row("member A", members(RECORDS, ["A"]), [Rival(_h5py_members(RECORDS, ["A"]), 4)])
