"""Runs docs/cookbook.md as it is printed, a section at a time."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import support

DOCS = Path(__file__).parent.parent / "docs"
SECTIONS = dict(re.findall(r"(?ms)^## (.+?)\n(.*?)(?=^## |\Z)", (DOCS / "cookbook.md").read_text()))
# For each language, where its code is saved and how that is run.
PROGRAMS = {
    "python": ("recipe.py", "python recipe.py"),
    "c": ("recipe.c", "cc -Wall -Werror recipe.c -o recipe && ./recipe"),
    "gnuplot": ("recipe.gp", "gnuplot recipe.gp"),
    "r": ("recipe.R", "Rscript recipe.R"),
    "matlab": ("recipe.m", "octave-cli --no-history --norc recipe.m"),
}
# R and Octave are too large to install for every run; scripts/test --with-r-octave does.
LEFT_OUT = () if os.environ.get("H5MOUNT_TEST_R_OCTAVE") else ("r", "matlab")


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    support.output(sys.executable, DOCS / "examples/make_samples.py", cwd=folder)
    return folder


def installed(folder):
    """An environment in which `h5mount` and `python` are the ones under test. The first is put in folder/bin."""
    (folder / "bin").mkdir()
    (folder / "bin/h5mount").symlink_to(support.H5MOUNT)
    return os.environ | {"PATH": f"{folder}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}"}


def steps(section, folder):
    """Yields each command with what it should print."""
    for language, code in re.findall(r"(?ms)^```(\w*)\n(.*?)^```", section):
        if language == "console":
            yield from re.findall(r"(?ms)^\$ (.+?)\n(.*?)(?=^\$ |\Z)", code)
        elif language not in LEFT_OUT:
            name, command = PROGRAMS[language]
            (folder / name).write_text(code)
            yield command, re.search(r"prints: (.+)", code)[1]


@pytest.mark.parametrize("title", SECTIONS)
def test_recipe(title, samples, tmp_path, mount):
    shutil.copytree(samples, tmp_path, dirs_exist_ok=True, copy_function=os.link)
    mount.point(tmp_path / "mnt")
    ran, environment = 0, installed(tmp_path)
    for command, expected in steps(SECTIONS[title], tmp_path):
        result = support.tool("bash", "-c", command, cwd=tmp_path, env=environment, stdin=subprocess.DEVNULL)
        assert (result.returncode, result.stderr) == (0, b""), command
        # The page lays columns out as a terminal would.
        assert result.stdout.decode().split() == expected.split(), command
        ran += 1
    assert ran, "the section has no commands"
