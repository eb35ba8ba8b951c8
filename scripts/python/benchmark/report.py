"""Prints verdicts, and saves them as JSON."""

import json
import os
import platform
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import h5py

from benchmark.verdict import Comparison, Verdict
from project import MIB

_LINE = "{:<52} {:>9}  {:<16} {:>9} {:>8}  {:<13} {:<6}  {}"
_WORDS = {True: "met", False: "MISSED", None: ""}


def machine() -> dict[str, object]:
    return {
        "cores": len(os.sched_getaffinity(0)),
        "kernel": platform.release(),
        "h5py": h5py.__version__,
        "hdf5": h5py.version.hdf5_version,
    }


def print_header(laps: int) -> None:
    print(", ".join(f"{key} {value}" for key, value in machine().items()), f"- best of {laps}, mounting included")
    print("ratio: the rival's time over h5mount's; memory: peaks of all processes summed (PSS at the end) / limit\n")
    print(_LINE.format("row", "h5mount", "rival", "time", "ratio", "target", "", "memory, MiB"))


def print_verdict(verdict: Verdict) -> None:
    name, seconds, memory = verdict.name, f"{verdict.seconds:.3f} s", _memory(verdict)
    for each in verdict.comparisons:
        # Where one target of two is enough, the other is not missed.
        outcome = "-" if verdict.time_met and each.met is False else _WORDS[each.met]
        figures = f"{each.seconds:.3f} s", f"{each.ratio:.2f}x", _target(each)
        print(_LINE.format(name, seconds, each.rival, *figures, outcome, memory).rstrip(), flush=True)
        name = seconds = memory = ""


def print_summary(verdicts: Sequence[Verdict]) -> None:
    missed = [verdict.name for verdict in verdicts if False in (verdict.time_met, verdict.memory_met)]
    print(f"\n{len(verdicts)} rows timed, {len(missed)} missed a target", *missed, sep="\n  ")


def save_json(path: Path, verdicts: Sequence[Verdict], laps: int) -> None:
    document = {"machine": machine(), "repeat": laps, "rows": [asdict(verdict) for verdict in verdicts]}
    path.write_text(json.dumps(document, indent=2) + "\n")


def _target(comparison: Comparison) -> str:
    if comparison.target is None:
        return ""
    return f"{comparison.target:g}x" if comparison.target >= 1 else f"within {1 / comparison.target:.3g}x"


def _memory(verdict: Verdict) -> str:
    if not verdict.memory or not verdict.memory_limit:
        return ""
    peak, shared_once, limit = (
        size // MIB for size in (verdict.memory.peak, verdict.memory.shared_once, verdict.memory_limit)
    )
    return f"{peak} ({shared_once}) / {limit} {_WORDS[verdict.memory_met]}"
