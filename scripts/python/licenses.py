"""Gathers the licences of all that is linked into h5mount on Linux, C code inside crates included."""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from project import ROOT

OUTPUT = ROOT / "packaging/THIRD-PARTY-LICENSES.txt"
PLATFORMS = ("x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu")
LICENCE_NAME = re.compile(r"(?i)(un)?licen[cs]e|copying|copyright|notice")
CODE_SUFFIXES = (".c", ".h", ".rs", ".py", ".sh", ".cmake", ".in", ".yml", ".html", ".dox")
# Parts of a bundled library that are not compiled into it.
NOT_BUILT = {"contrib", "doc", "docs", "examples", "hdf5examples", "java", "test", "tests"}
RULE = "=" * 100


def linked_packages() -> list[Any]:
    platforms = [f"--filter-platform={platform}" for platform in PLATFORMS]
    metadata = json.loads(
        subprocess.check_output(["cargo", "metadata", "--format-version=1", "--locked", *platforms], cwd=ROOT)
    )
    packages = {package["id"]: package for package in metadata["packages"]}
    edges = {node["id"]: node["deps"] for node in metadata["resolve"]["nodes"]}
    linked: dict[str, Any] = {}
    waiting = [metadata["resolve"]["root"]]
    while waiting:
        for edge in edges[waiting.pop()]:
            package = packages[edge["pkg"]]
            if package["id"] not in linked and _is_linked(package, {kind["kind"] for kind in edge["dep_kinds"]}):
                linked[package["id"]] = package
                waiting.append(package["id"])
    return sorted(linked.values(), key=lambda package: (package["name"], package["version"]))


def _is_linked(package: Any, kinds: set[str | None]) -> bool:
    if any("proc-macro" in target["kind"] for target in package["targets"]):
        return False
    # A -src crate may be a build dependency, and its C code is linked all the same.
    return None in kinds or ("build" in kinds and package["name"].endswith("-src"))


def licence_files(package: Any) -> Iterator[tuple[Path, str]]:
    folder = Path(package["manifest_path"]).parent
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        is_licence = LICENCE_NAME.match(name.name) or name.parent.name.lower() == "licenses"
        is_built = NOT_BUILT.isdisjoint(part.lower() for part in name.parts)
        if is_licence and is_built and path.is_file() and path.suffix not in CODE_SUFFIXES:
            yield name, path.read_text(errors="replace")


def document() -> str:
    index = ["the Rust standard library: MIT OR Apache-2.0"]
    texts: dict[str, tuple[str, list[str]]] = {}
    for package in linked_packages():
        crate = f"{package['name']} {package['version']}"
        files = list(licence_files(package))
        index.append(f"{crate}: {package['license'] or 'see below'}")
        if not files:
            index[-1] += f" (the crate ships no text; by {', '.join(package['authors']) or package['repository']})"
        for name, text in files:
            # Copies of one licence often differ in white space alone.
            texts.setdefault("".join(text.split()), (text.strip("\n"), []))[1].append(f"{crate}: {name}")
    lines = ["h5mount includes these crates, and the C libraries inside them. Written by scripts/licenses.", "", *index]
    for text, owners in texts.values():
        lines += ["", RULE, *owners, RULE, "", *text.splitlines()]
    return "".join(f"{line.rstrip()}\n" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/licenses", description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the file is out of date")
    if not parser.parse_args().check:
        OUTPUT.write_text(document())
    elif OUTPUT.read_text() != document():
        sys.exit(f"{OUTPUT.relative_to(ROOT)} is out of date; run scripts/licenses")


if __name__ == "__main__":
    main()
