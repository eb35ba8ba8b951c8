"""Text and data frames. Programs print numbers differently, so texts are compared by the values they parse to."""

import io
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from benchmark import measurements
from benchmark.contenders import direct, files, mount, with_h5py, without_fuse
from benchmark.data import DECIMALS, GRID, WIDE
from benchmark.race import SAME, Data, Output, Rival, Row
from benchmark.readers import discard
from benchmark.rows.tables import MEMBERS

FIVE = MEMBERS[:5]
TABLE = f"data/{','.join(FIVE)}"


def _columns(frame: pd.DataFrame) -> Data:
    return [frame[name].to_numpy() for name in FIVE]


def _frame(data: h5py.Dataset) -> pd.DataFrame:
    return pd.DataFrame(data.fields(FIVE)[...])


def _as_csv(text: bytes) -> Output:
    types = {name: measurements.WIDE[name] for name in FIVE}
    return lambda: _columns(pd.read_csv(io.BytesIO(text), dtype=types))


def _as_numbers(text: bytes) -> Output:
    # h5dump wraps the numbers in a description of the dataset.
    return lambda: [np.fromstring(re.sub(rb"(?s)^HDF5.*?DATA \{|[,}]", b" ", text), sep=" ")]


def _h5dump(path: Path) -> Output:
    return _as_numbers(subprocess.check_output(["h5dump", "--noindex", "--width=0", "--dataset=data", path]))


def rows() -> Iterator[Row]:
    ours = mount(WIDE, lambda root: _as_csv((root / f"{TABLE}.csv").read_bytes()))
    theirs = with_h5py(WIDE, lambda data: _as_csv(_frame(data).to_csv(index=False).encode()))
    yield Row("5 members of wide as .csv", ours, [Rival(theirs, 3)])

    ours = mount(WIDE, lambda root: _columns(pd.read_feather(root / f"{TABLE}.arrow")))
    yield Row(
        "5 members of wide to pandas by .arrow", ours, [Rival(with_h5py(WIDE, lambda data: _columns(_frame(data))), 3)]
    )

    ours = mount(DECIMALS, lambda root: _as_numbers(subprocess.check_output(["cat", root / "data.txt"])))
    yield Row("4 million floats as .txt", ours, [Rival(direct("h5dump", DECIMALS, _h5dump), 10)])

    bare = mount(GRID, files(["data"]), name="the bare file")
    yield Row("grid as .npy", mount(GRID, files(["data.npy"], np.load)), [Rival(bare, SAME)])

    through_mount = mount(GRID, lambda root: discard([["cat", root / "data"]]), name="cat on a mount")
    yield Row("grid by --cat", without_fuse(GRID, ["data"]), [Rival(through_mount, SAME)])
