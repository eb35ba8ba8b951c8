"""Seeded random types, arrays, layouts and selections, and what NumPy says a mount should make of them."""

import math
import os

import numpy as np

from support import opened, packed_type

SCALARS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]


def random_shape(rng, elements, rank=None):
    rank = rank or rng.randint(1, 4)
    return tuple(rng.randint(1, round(2 * elements ** (1 / rank))) for _ in range(rank))


def random_scalar(rng):
    return np.dtype(rng.choice("<>") + rng.choice(SCALARS))


def random_compound(rng, depth=2):
    """Members of both byte orders, with gaps, out of offset order, in arrays and nested."""
    formats = []
    for _ in range(rng.randint(1, 4)):
        base = random_compound(rng, depth - 1) if depth > 1 and rng.random() < 0.25 else random_scalar(rng)
        formats.append(np.dtype((base, random_shape(rng, 2, rng.randint(1, 2)))) if rng.random() < 0.3 else base)
    offsets, end = [0] * len(formats), 0
    for i in rng.sample(range(len(formats)), len(formats)):
        offsets[i] = end + rng.choice([0, 0, 1, 5])
        end = offsets[i] + formats[i].itemsize
    names = [f"m{i}" for i in range(len(formats))]
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": end + rng.choice([0, 3])})


def random_type(rng):
    return random_compound(rng) if rng.random() < 0.4 else random_scalar(rng)


def members(path, values):
    """Yields (path, values) for each regular file that an array becomes."""
    if not values.dtype.names:
        yield path, values
    for name in values.dtype.names or ():
        yield from members(f"{path}/{name}", values[name])


def random_values(rng, dtype, shape):
    """Random bits, but for NaN, whose bits a conversion may change."""
    values = np.frombuffer(bytearray(rng.randbytes(math.prod(shape) * dtype.itemsize)), dtype).reshape(shape)
    for _, member in members("", values):
        if member.dtype.kind == "f":
            member[np.isnan(member)] = 1.5
    return values


def random_dataset(rng, group, name, elements=1500):
    """Makes a dataset of any type, layout, chunk index and filters. Some chunks may stay unwritten."""
    dtype, shape, options = random_type(rng), random_shape(rng, elements), {}
    if rng.random() < 0.85:
        unlimited = rng.sample(range(len(shape)), min(len(shape), rng.choice([0, 0, 1, 1, 2])))
        options = {
            "maxshape": [None if axis in unlimited else n + rng.choice([0, 0, 7]) for axis, n in enumerate(shape)],
            "chunks": shape if rng.random() < 0.1 else tuple(rng.randint(1 + n // 12, n) for n in shape),
            "compression": rng.choice([None, "gzip", "gzip", "lzf"]),
            "shuffle": rng.random() < 0.5,
            "fletcher32": rng.random() < 0.3,
        }
        options["maxshape"] = tuple(options["maxshape"])
    if not dtype.names and rng.random() < 0.5:
        options["fillvalue"] = 7
    dataset = group.create_dataset(name, shape, dtype, **options)
    values = random_values(rng, dtype, shape)
    box = tuple(slice(rng.randrange(n), None) for n in shape) if rng.random() < 0.3 else ...
    dataset[box] = values[box]


def read_back(dataset):
    """What H5Dread gives, with members in the order declared."""
    return dataset[...].astype(packed_type(dataset.dtype))


def _random_range(rng, size):
    start, stop = (rng.choice([None, rng.randint(-size - 2, size + 2)]) for _ in range(2))
    step = rng.choice([None, None, 1, 2, 7, -1, -3])
    words = ["" if part is None else str(part) for part in (start, stop, step)]
    return ":".join(words[:2] if step is None else words), list(range(size))[start:stop:step]


def _random_index(rng, size):
    index = rng.randrange(-size, size)
    return str(index), index


def _random_list(rng, size):
    parts = [rng.choice([_random_index, _random_index, _random_range])(rng, size) for _ in range(rng.randint(2, 4))]
    return "+".join(word for word, _ in parts), np.hstack([picks for _, picks in parts])


def random_selection(rng, values):
    """Returns the text after the `@`, and what it selects."""
    forms = [_random_index, _random_range, _random_list]
    axes = [rng.choice(forms)(rng, size) for size in values.shape[: rng.randint(1, values.ndim)]]
    selected = values.astype(packed_type(values.dtype))
    for axis, (_, picks) in reversed(list(enumerate(axes))):
        selected = np.asarray(np.take(selected, np.asarray(picks, np.intp), axis=axis))
    return ",".join(word for word, _ in axes), selected


def assert_ranges(rng, path, whole, count=8):
    """Byte ranges at any offset and of any length, read past the page cache, are those of the whole."""
    with opened(path) as descriptor:
        assert os.fstat(descriptor).st_size == len(whole), path
        for _ in range(count):
            offset, length = rng.randint(0, len(whole)), rng.randint(1, rng.choice([9, 5000, 300_000]))
            equal = os.pread(descriptor, length, offset) == whole[offset : offset + length]
            assert equal, f"{path}: {length} bytes at {offset} differ"


def as_text(values):
    """The .txt of an array of integers, or of strings that need no escape."""
    rows = values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1)
    return "".join("\t".join(map(str, row)) + "\n" for row in rows.tolist()).encode()
