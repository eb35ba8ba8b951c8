"""Seeded values that compress as measurements do: a signal, noise, and an instrument's finite resolution."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

SEED = 5

_WIDE_TYPES = ["<f8"] * 180 + ["<f4"] * 130 + ["<i4"] * 110 + ["<i2"] * 35 + ["u1"] * 5
WIDE = np.dtype([(f"m{i:03}", code) for i, code in enumerate(np.random.default_rng(SEED).permutation(_WIDE_TYPES))])
RECORD = np.dtype([("A", "<u4"), ("B", "<u4"), ("C", "<u8"), ("D", "<u2", 15), ("E", "<u4", (15, 30000))])


def generator(*key: int) -> np.random.Generator:
    """A stream for each key, so that chunks can be made in any order."""
    return np.random.default_rng([SEED, *key])


def wide_rows(index: int, shape: tuple[int, ...]) -> Array:
    """Of every five members, two are noisy readings, one is a slow one, one is mostly unset and one is a setting."""
    rng = generator(index)
    (count,) = shape
    rows = np.empty(count, WIDE)
    for number, name in enumerate(WIDE.names or ()):
        noise = rng.normal(size=count)
        readings = (100 + 20 * noise, 100 + noise.cumsum() / 20, 50 + 5 * noise, (noise > 1) * noise * 30, number % 97)
        values = readings[number % len(readings)]
        rows[name] = np.round(values, 1 if WIDE[name].kind == "f" else 0)
    return rows


def detector_records(index: int, shape: tuple[int, ...]) -> Array:
    """A small header before spectra in which most channels counted nothing."""
    rng = generator(index)
    records = np.zeros(shape, RECORD)
    records["A"], records["B"], records["C"] = index, rng.integers(1000), 1_700_000_000_000 + 250 * index
    records["D"] = rng.integers(4096, size=15)
    records["E"] = rng.poisson(0.03, records["E"].shape)
    return records


def waves(index: int, shape: tuple[int, ...]) -> Array:
    """Noisy waves along the first axis, one for each position on the others."""
    rng = generator(index)
    time = np.arange(shape[0]).reshape(-1, *[1] * (len(shape) - 1))
    signal = 20 + 5 * np.sin(time / 60 + rng.uniform(0, 6, shape[1:])) + rng.normal(0, 0.02, shape)
    return np.asarray(np.round(signal * 1024) / 1024)


def decimals(index: int, shape: tuple[int, ...]) -> Array:
    """At most six digits, so that even h5dump's default format prints them exactly."""
    return np.round(waves(index, shape) * 10, 3)


def counts(index: int, shape: tuple[int, ...]) -> Array:
    """What a 12-bit converter makes of the waves."""
    return np.round(waves(index, shape) * 100)
