"""Writes the files that the cookbook reads. Usage: make_samples.py [FILE]... (default: all, in this folder)."""

import sys
from pathlib import Path

import h5py
import numpy as np


def run(file: h5py.File) -> None:
    """A simulation. Each value of `field` spells out its own index."""
    time, point, component = np.indices((10, 200, 3))
    values = 1000 * time + point + (component + 1) / 4
    field = file.create_dataset("sim/field", data=values, chunks=(10, 40, 3), compression="gzip", shuffle=True)
    field.attrs["units"] = "m/s"
    particles = np.zeros(200, [("id", "u4"), ("energy", "f8"), ("pos", [("x", "f4"), ("y", "f4")])])
    row = np.arange(200)
    particles["id"], particles["energy"] = 1000 + row, 0.25 + 1.5 * row
    particles["pos"]["x"], particles["pos"]["y"] = row + 0.5, -row - 0.5
    file.create_dataset("sim/particles", data=particles, chunks=(50,), compression="gzip")
    file["sim/title"] = "A small simulation"


def wide(file: h5py.File) -> None:
    """A table of 460 members."""
    values = np.add.outer(np.arange(2000.0), np.arange(460) / 1000).round(3)
    table = values.view([(f"m{number}", "f8") for number in range(460)]).ravel()
    file.create_dataset("table", data=table, chunks=(400,), compression="gzip")


def records(file: h5py.File) -> None:
    """Records of 1.8 MB, each with a small header."""
    shots = np.zeros(4, [("number", "u4"), ("gains", "u2", 15), ("spectra", "u4", (15, 30000))])
    shots["number"], shots["gains"] = np.arange(701, 705), np.arange(15)
    shots["spectra"][..., :3] = np.arange(4 * 15 * 3).reshape(4, 15, 3)
    file.create_dataset("shots", data=shots, chunks=(1,), compression="gzip")


def many(file: h5py.File) -> None:
    """17,000 groups whose names do not sort."""
    for step in range(1, 17_001):
        file[f"step_{step}/energy"] = [step + 0.5]


SAMPLES = {"run.h5": run, "wide.h5": wide, "records.h5": records, "many.h5": many}

if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or SAMPLES):
        if path.name not in SAMPLES:
            sys.exit(f"{path.name} is not one of {', '.join(SAMPLES)}")
        with h5py.File(path, "w") as sample:
            SAMPLES[path.name](sample)
