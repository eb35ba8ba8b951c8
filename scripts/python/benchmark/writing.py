"""Writes large HDF5 files quickly."""

import itertools
import math
import os
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
from numpy.typing import DTypeLike

from benchmark.measurements import Array
from project import MIB

Shape = tuple[int, ...]


def write_deflated(
    file: h5py.File,
    shape: Shape,
    chunks: Shape,
    dtype: DTypeLike,
    values: Callable[[int, Shape], Array],
    *,
    level: int = 4,
    shuffle: bool = False,
    distinct: int | None = None,
) -> None:
    """Makes `/data`, deflating on every core. With `distinct`, that many chunks repeat, which readers cannot tell."""
    dataset = file.create_dataset("data", shape, dtype, chunks=chunks, compression=level, shuffle=shuffle)
    corners = [range(0, length, step) for length, step in zip(shape, chunks, strict=True)]

    def encode(index: int) -> bytes:
        chunk = values(index, chunks).astype(dtype)
        if shuffle:
            chunk = chunk.view("u1").reshape(-1, chunk.itemsize).T
        return zlib.compress(chunk.tobytes(), level)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        encoded = pool.map(encode, range(distinct or math.prod(map(len, corners))))
        for corner, chunk in zip(itertools.product(*corners), itertools.cycle(encoded)):
            dataset.id.write_direct_chunk(corner, chunk)


def write_copies(file: h5py.File, names: Iterable[str], datasets: int | None) -> None:
    """Gives each name a small dataset, or a group of that many. Copying is far quicker than creating."""
    config = file.id.get_mdc_config()
    # A group whose names outgrow the metadata cache takes milliseconds for each new link.
    config.set_initial_size = True
    config.max_size = config.min_size = config.initial_size = 64 * MIB
    file.id.set_mdc_config(config)
    with h5py.File.in_memory(libver=file.libver) as scratch:
        if datasets is None:
            scratch["model"] = np.arange(4.0)
        for number in range(datasets or 0):
            scratch[f"model/value_{number}"] = np.arange(4.0 + number)
        for name in names:
            h5py.h5o.copy(scratch.id, b"model", file.id, name.encode())
