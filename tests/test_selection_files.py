"""The files of --selections, as people save them."""

import errno
import io

import numpy as np
import pytest

from samples import NUMBERS, particles
from support import assert_same, cat, error_of, eventually, load, packed, read, write

PICKS = [1, 100, 121]
MASK = np.isin(np.arange(1000), PICKS)


def npy(values):
    file = io.BytesIO()
    np.save(file, values)
    return file.getvalue()


def mask_text(false, true, separator="\n"):
    return separator.join(np.where(MASK, true, false)).encode()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("selections")


@pytest.fixture(scope="module")
def view(module_mount, module_source, folder):
    write(module_source, {"x": NUMBERS, "grid": np.stack([NUMBERS, -NUMBERS]), "t": particles()})
    return module_mount(module_source, "--selections", folder)


def save(folder, name, content):
    path = folder / (name + (".npy" if content.startswith(b"\x93NUMPY") else ".txt"))
    path.write_bytes(content)
    return path


ACCEPTED = {
    "lines": ("at", b"1\n100\n121\n"),
    "no_last_newline": ("at", b"1\n100\n121"),
    "commas": ("at", b"1,100, 121\n"),
    "semicolons": ("at", b"1;100;121\n"),
    "blanks": ("at", b"  1 100\t121 \n"),
    "crlf": ("at", b"1\r\n100\r\n121\r\n"),
    "byte_order_mark": ("at", b"\xef\xbb\xbf1\n100\n121\n"),
    "utf16": ("at", "1\r\n100\r\n121\r\n".encode("utf-16")),
    "empty_lines": ("at", b"\n1\n\n \n100\n121\n\n"),
    "brackets": ("at", b"[1, 100, 121]\n"),
    "matlab": ("at", b"   1.0000000e+00\n   1.0000000e+02\n   1.2100000e+02\n"),
    "savetxt": ("at", b"1.000000000000000000e+00\n1.000000000000000000e+02\n1.210000000000000000e+02\n"),
    "header": ("at", b"index\n1\n100\n121\n"),
    "excel": ("at", b'\xef\xbb\xbf"row"\r\n1\r\n100\r\n121\r\n'),
    "negative": ("at", b"1\n-900\n121\n"),
    **{f"npy_{i}": ("at", npy(np.array(PICKS, code))) for i, code in enumerate(["i1", "u1", ">i2", "<u4", "<i8"])},
    "From_1": ("at1", b"2\n101\n122\n"),
    "from_1_npy": ("at1", npy(np.add(PICKS, 1))),
    "mask_digits": ("mask", mask_text("0", "1")),
    "mask_words": ("mask", mask_text("FALSE", "true", "\r\n")),
    "mask_python": ("mask", b"[" + mask_text("False", "True", ", ") + b"]"),
    "mask_header": ("mask", b"good\n" + mask_text("0.0000000e+00", "1.0000000e+00")),
    "mask_bool": ("mask", npy(MASK)),
    "mask_integer": ("mask", npy(MASK.astype(">i4"))),
}


@pytest.mark.parametrize("name", ACCEPTED)
def test_file_gives_the_rows_of_a_clean_one(view, folder, name):
    form, content = ACCEPTED[name]
    save(folder, name, content)
    assert_same(load(view / f"x@{form}-{name}.npy"), NUMBERS[PICKS])


REFUSED = {
    "fraction": ("at", b"1\n2\n2.5\n", "line 3"),
    "word": ("at", b"1\n2\nthree\n4\n", "line 3"),
    "two_headers": ("at", b"a\nb\n1\n", "line 2"),
    "not_a_number": ("at", b"1\nnan\n", "line 2"),
    "enormous": ("at", b"1\n1e300\n", "line 2"),
    "two_columns": ("at", b"0,1\n1,100\n2,121\n", "line"),
    "beyond": ("at", b"1\n1000\n", "1000"),
    "zero_from_one": ("at1", b"0\n1\n", ""),
    "booleans_as_indices": ("at", npy(MASK), ""),
    "floats": ("at", npy([1.5]), ""),
    "matrix": ("at", npy(np.ones((2, 2), int)), ""),
    "cut": ("at", npy(PICKS)[:-3], ""),
    "pickled": ("at", npy(np.array([1, None])), ""),
    "short_mask": ("mask", b"1\n0\n", ""),
    "long_mask": ("mask", npy(np.ones(1001, bool)), ""),
    "mask_of_twos": ("mask", mask_text("0", "2"), ""),
}


@pytest.mark.parametrize("name", REFUSED)
def test_ambiguous_file_is_refused(view, folder, name):
    form, content, word = REFUSED[name]
    path = save(folder, name, content)
    assert error_of(view / f"x@{form}-{name}") == errno.ENOENT
    view.assert_logged(path.name if word.startswith("line") else name, word)


def test_name_that_both_files_claim(view, folder):
    save(folder, "both", b"1\n")
    save(folder, "both", npy([1]))
    assert error_of(view / "x@at-both") == errno.ENOENT
    view.assert_logged("both.txt", "both.npy")


@pytest.mark.parametrize("name", ["a-b", "a.b", "é", ""])
def test_name_is_letters_digits_and_underscores(view, folder, name):
    save(folder, name, b"1\n")
    assert error_of(view / f"x@at-{name}") == errno.ENOENT


def test_files_select_on_any_axis_and_without_fuse(view, folder, module_source):
    save(folder, "rows", b"121\n1\n1\n")
    save(folder, "one", b"7\n")
    save(folder, "second", b"0\n1\n")
    assert_same(load(view / "grid@mask-second,at-rows.npy"), -NUMBERS[None, [121, 1, 1]])
    assert_same(load(view / "x@at-one.npy"), NUMBERS[[7]])
    assert read(view / "t@at-rows/id.txt") == b"121\n1\n1\n"
    assert cat(module_source, "t/id,energy@at-one.csv", "--selections", folder) == b"id,energy\n7,7.5\n"


def test_file_may_appear_change_and_vanish(view, folder):
    name = view / "x@at-live"
    assert error_of(name) == errno.ENOENT
    for picks in [[1], [2], [3, 4]]:
        path = save(folder, "live", " ".join(map(str, picks)).encode())
        eventually(lambda picks=picks: name.read_bytes() == packed(NUMBERS[picks]))
    path.unlink()
    eventually(lambda: not name.exists())


def test_a_million_indices_in_any_order_decode_each_chunk_once(mount, source, folder):
    values = np.arange(16_000_000, dtype="<u4")
    picks = np.random.default_rng(0).integers(0, len(values), 1_000_000)
    save(folder, "million", "\n".join(map(str, picks.tolist())).encode())
    write(source, {"x": values}, chunks=(160_000,), shuffle=True, compression="gzip", compression_opts=1)
    m = mount(source, "--selections", folder, "--cache-size", "24M")
    assert read(m / "x@at-million") == packed(values[picks])
    assert m.decoded() == 100
