"""Makes the HDF5 objects that several topics need, also those beyond h5py's high-level API."""

import ctypes
import os
import zlib

import h5py
import numpy as np
from h5py import h5d, h5p, h5s

from support import KIB, write

STRING = h5py.string_dtype()
UNKNOWN_FILTER = 401
NUMBERS = np.arange(1000, dtype="<i4") * 3 + 1
# The dataset of write_damaged(): eight chunks, of which this range of bytes is the one that is damaged.
CHUNKED = np.arange(8 * 16 * KIB, dtype="<i4")
DAMAGED = range(3 * 64 * KIB, 4 * 64 * KIB)

# Any extension module of h5py leads the loader to the libhdf5 that h5py uses.
_LIBHDF5 = ctypes.CDLL(h5py.h5.__file__)


def libhdf5(function, *arguments):
    """Calls a function that h5py does not wrap. Integers and h5py's identifiers pass as 64 bits."""
    plain = [getattr(argument, "id", argument) for argument in arguments]
    outcome = getattr(_LIBHDF5, function)(*(ctypes.c_int64(a) if isinstance(a, int) else a for a in plain))
    assert outcome >= 0, f"{function} failed"


def library_type(name):
    identifier = ctypes.c_int64.in_dll(_LIBHDF5, f"H5T_{name}_g").value
    libhdf5("H5Iinc_ref", identifier)
    return h5py.h5t.TypeID(identifier)


def chunked_plist(*chunks):
    plist = h5p.create(h5p.DATASET_CREATE)
    plist.set_chunk(chunks)
    return plist


def typed_dataset(group, name, type_id, values, plist=None, convert=True):
    """Stores values under any HDF5 type: converted by libhdf5, or else as the bytes that they are."""
    dataset = h5d.create(group.id, name.encode(), type_id, h5s.create_simple(values.shape), dcpl=plist)
    dataset.write(h5s.ALL, h5s.ALL, values, mtype=None if convert else type_id)


def repeated(group, name, chunk, count):
    """Stacks copies of one chunk along its first axis: gigabytes to decode, for one compression."""
    shape = (len(chunk) * count, *chunk.shape[1:])
    dataset = group.create_dataset(name, shape, chunk.dtype, chunks=chunk.shape, compression="gzip")
    stored = zlib.compress(chunk.tobytes())
    for row in range(0, shape[0], len(chunk)):
        dataset.id.write_direct_chunk((row, *[0] * (chunk.ndim - 1)), stored)


def foreign_filtered(group, name, stored, number=UNKNOWN_FILTER, parameters=()):
    """A dataset like NUMBERS, whose one chunk went through a filter that h5py does not have."""
    options = {"compression": number, "compression_opts": parameters, "allow_unknown_filter": True}
    dataset = group.create_dataset(name, NUMBERS.shape, NUMBERS.dtype, chunks=NUMBERS.shape, **options)
    dataset.id.write_direct_chunk((0,), stored)


def virtual(group, name, parts, like=NUMBERS):
    """Joins (file name, dataset name) parts, each with the shape and type of `like`, along the first axis."""
    layout = h5py.VirtualLayout((len(like) * len(parts), *like.shape[1:]), like.dtype)
    for i, (file, dataset) in enumerate(parts):
        layout[i * len(like) : (i + 1) * len(like)] = h5py.VirtualSource(str(file), dataset, like.shape)
    group.create_virtual_dataset(name, layout, fillvalue=-1)


def raw_storage(group, name, file):
    """A dataset like NUMBERS, whose bytes are those of a plain file."""
    group.create_dataset(name, NUMBERS.shape, NUMBERS.dtype, external=[(str(file), 0, NUMBERS.nbytes)])


def write_other(kind, path, values=NUMBERS):
    """Makes the file that depend() names."""
    if kind == "raw":
        values.tofile(path)
    else:
        write(path, {"x": values})


def depend(kind, group, name, file):
    """Makes a name whose values lie in another file, by a "link", as a "virtual" dataset or as "raw" storage."""
    if kind == "link":
        group[name] = h5py.ExternalLink(str(file), "/x")
    elif kind == "virtual":
        virtual(group, name, [(file, "x")])
    else:
        raw_storage(group, name, file)


def write_dependent(kind, path, file):
    """A file whose `x` depends on another file, beside a `good` that does not."""
    with h5py.File(path, "w") as source:
        source["good"] = NUMBERS
        depend(kind, source, "x", file)
    return path


def flip(path, offset, count=8):
    with open(path, "r+b") as file:
        old = os.pread(file.fileno(), count, offset)
        os.pwrite(file.fileno(), bytes(byte ^ 0xFF for byte in old), offset)


def damage_chunk(path, name, index):
    with h5py.File(path) as file:
        chunk = file[name].id.get_chunk_info(index)
    flip(path, chunk.byte_offset + chunk.size // 2)


def write_damaged(path, **filters):
    """A file whose `bad` is CHUNKED with one damaged chunk, beside an intact `good`."""
    write(path, {"bad": CHUNKED, "good": CHUNKED}, chunks=(len(DAMAGED) // 4,), **filters or {"compression": "gzip"})
    damage_chunk(path, "bad", DAMAGED.start // len(DAMAGED))
    return path


def wide_table(records, members):
    """Members m0, m1, ... of four bytes, with no value repeated."""
    values = np.arange(records * members, dtype="<u4")
    return values.view([(f"m{i}", "<u4") for i in range(members)])


def particles(count=130):
    dtype = [("id", ">i4"), ("energy", "<f8"), ("v", "<i2", (2,)), ("pos", [("x", ">f4"), ("y", "<f4")])]
    table, index = np.zeros(count, np.dtype(dtype, align=True)), np.arange(count)
    table["id"], table["energy"], table["v"] = index, index + 0.5, np.stack([index * 2, -index], axis=1)
    table["pos"]["x"], table["pos"]["y"] = index + 0.25, index + 0.75
    return table
