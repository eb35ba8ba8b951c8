"""Small HDF5 files that between them hold every kind of type, layout, filter and link: what mutants are made from."""

from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np

from benchmark.data import FILTERS

STRING = h5py.string_dtype()
VALUES = (np.arange(24 * 16, dtype="<i4") % 23).reshape(24, 16)
# What the specimens link to. These stay beside the mutants, undamaged.
OTHER_FILE, RAW_FILE = "other.h5", "raw.bin"


def _numbers(file: h5py.File) -> None:
    for code in ("i1", ">u2", "<i8", "<f2", ">f4", "<f8", "<c8", "?"):
        file[np.dtype(code).name] = np.arange(6).astype(code)
    file["long"] = np.frombuffer(bytes(range(1, 49)), np.longdouble)
    narrow = h5py.h5t.STD_I32BE.copy()
    narrow.set_precision(17)
    narrow.set_offset(3)
    file.create_dataset("narrow", data=np.arange(6), dtype=h5py.Datatype(narrow))
    timeless = file["narrow"].id.get_create_plist()
    timeless.set_obj_track_times(False)
    bits = h5py.h5d.create(file.id, b"bits", h5py.h5t.STD_B16BE, h5py.h5s.create_simple((6,)), timeless)
    bits.write(h5py.h5s.ALL, h5py.h5s.ALL, np.arange(6, dtype="<u2"), h5py.h5t.STD_B16LE)
    file.create_dataset("enum", data=[0, 7, 1], dtype=h5py.enum_dtype({"off": 0, "on": 1, "odd": 7}, ">i2"))
    file["opaque"] = np.void(b"\x01\x02\x03")
    file["scalar"], file["null"], file["empty"] = 2.5, h5py.Empty("f4"), np.zeros((0, 3))


def _strings(file: h5py.File) -> None:
    file["fixed"], file["title"] = np.array([b"a", b"full", b""]), "a title"
    file.create_dataset("words", data=["one", "", "tw\to", "größe"] * 3, dtype=STRING, chunks=(5,), compression="gzip")
    sequences = file.create_dataset("sequences", (3,), h5py.vlen_dtype("<i2"))
    sequences[0], sequences[2] = [1, 2, 3], [4]
    file.create_dataset("references", data=[file["fixed"].ref, file.ref], dtype=h5py.ref_dtype)
    file.create_dataset("regions", data=[file["words"].regionref[2:7]], dtype=h5py.regionref_dtype)
    file.attrs.update(text="words", number=1.5, array=np.eye(2), words=["a", "b"], target=file["title"].ref)


def _compounds(file: h5py.File) -> None:
    point = np.dtype([("x", "<f4"), ("y", ">f8")], align=True)
    record = np.dtype([("id", "<u2"), ("at", point), ("path", point, 2), ("grid", "<i4", (2, 3)), ("tag", "S3")])
    records = np.frombuffer(bytes(number % 61 for number in range(9 * record.itemsize)), record)
    if file.libver[0] == "earliest":  # Later formats stamp a named type with the time.
        file["type"] = record
    file.create_dataset("records", data=records, dtype=file.get("type"), chunks=(4,), compression="gzip")
    file["named"] = np.array([("first", 1), ("second", 2)], [("name", STRING), ("count", "<i4")])
    file["records"].attrs["origin"] = np.frombuffer(bytes(range(point.itemsize)), point)


def _layouts(file: h5py.File) -> None:
    compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    compact.set_layout(h5py.h5d.COMPACT)
    file.create_dataset("compact", data=VALUES[0], dcpl=compact)
    file["contiguous"] = VALUES[:2]
    file.create_dataset("unwritten", (5,), "<f8", fillvalue=7)
    file.create_dataset("sparse", (40, 40), "u1", chunks=(8, 8), fillvalue=9)[10:12, 30:34] = 1
    file.create_dataset("one chunk", data=VALUES, chunks=VALUES.shape, compression="gzip")
    # With the latest format, each gets another kind of chunk index.
    limits = {"fixed": VALUES.shape, "rows": (None, 16), "columns": (24, None), "both": (None, None)}
    for name, limit in limits.items():
        file.create_dataset(name, data=VALUES, chunks=(10, 6), maxshape=limit, compression="gzip")


def _filters(file: h5py.File) -> None:
    for name, options in FILTERS.items():
        file.create_dataset(name, data=VALUES, chunks=(16, 16), **options)


def _links(file: h5py.File) -> None:
    file.create_group("a").create_group("b")["data"] = VALUES[0]
    file["a/b/ancestor"], file["again"] = file["a"], file["a/b"]
    file["soft"], file["dangling"] = h5py.SoftLink("/a/b/data"), h5py.SoftLink("nowhere")
    file["external"], file["lost"] = h5py.ExternalLink(OTHER_FILE, "/data"), h5py.ExternalLink("lost.h5", "/")
    dense = file.create_group("dense", track_order=True)
    for number in range(12):
        dense[f"link {number}"] = h5py.SoftLink("/again")
        dense.attrs[f"attribute {number}"] = number
    file.create_dataset("raw", (16,), VALUES.dtype, external=[(RAW_FILE, 8, 64)])
    layout = h5py.VirtualLayout((3, 16), VALUES.dtype)
    layout[0] = h5py.VirtualSource(".", "a/b/data", (16,))
    layout[1] = h5py.VirtualSource(OTHER_FILE, "data", VALUES.shape)[5]
    layout.dcpl.set_obj_track_times(False)
    file.create_virtual_dataset("virtual", layout, fillvalue=-1)


def write_companions(folder: Path) -> None:
    VALUES.tofile(folder / RAW_FILE)
    with h5py.File(folder / OTHER_FILE, "w") as file:
        file["data"] = VALUES


def specimens(scratch: Path) -> dict[str, bytes]:
    """Each kind in the oldest and the newest format. Only the oldest lacks checksums to stop a mutant early.

    They hold no times and no uninitialised padding, so that a seed always gives the same mutants.
    """
    kinds: list[Callable[[h5py.File], None]] = [_numbers, _strings, _compounds, _layouts, _filters, _links]
    made = {}
    for fill in kinds:
        for libver in ("earliest", "latest"):
            path = scratch / f"{fill.__name__.lstrip('_')}-{libver}.h5"
            with h5py.File(path, "w", libver=libver, userblock_size=512 if fill is _layouts else 0) as file:
                fill(file)
            made[path.name] = path.read_bytes()
    return made
