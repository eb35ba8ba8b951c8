"""Damages sample files at random, then walks and reads each through a mount.

Errors are expected, and so is the odd crash of a worker. A hang, a dead mount, a panic, a false size, an .info
that is not JSON or memory beyond the cap is a fault. Mutants at fault, or that crash a worker, are kept in
target/mutants.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, as_completed, wait
from pathlib import Path
from typing import TypeVar

import numpy as np

from mounting import Mount, mounted
from project import MIB, TARGET
from specimens import specimens, write_companions
from walking import Fault, Walk

T = TypeVar("T")

KEPT = TARGET / "mutants"
# Mutants share the mount of a folder, since mounting costs as much as a walk.
BATCH = 25
MEMORY_CAP = 2048 * MIB
# After this long, a walk starts no further call.
WALK_SECONDS = 20
# The daemon ends a spinning worker after 30 s of CPU, which takes longer on busy cores.
HANG_SECONDS = 180


def mutate(original: bytes, rng: random.Random) -> bytes:
    data = bytearray(original)
    # Much of a small file is padding, so aim near the bytes in use, but spare the signature.
    used = np.flatnonzero(np.frombuffer(original, "u1"))[8:]
    for _ in range(rng.choice((1, 1, 2, 4, 8))):
        place = min(int(rng.choice(used)) + rng.choice((0, 0, 0, 1, 2, 4, 7)), len(data) - 1)
        width = rng.choice((1, 2, 4, 8))
        edges = (0, 1, (1 << 8 * width) - 1, 1 << 8 * width - 1, (1 << 8 * width - 1) - 1)
        elsewhere = int(rng.choice(used))
        patches = (
            bytes([data[place] ^ 1 << rng.randrange(8)]),
            bytes([(data[place] + rng.choice((-1, 1))) % 256]),
            rng.randbytes(width),
            rng.choice(edges).to_bytes(width, "little"),
            original[elsewhere : elsewhere + 4 * width],
        )
        patch = rng.choice(patches)[: len(data) - place]
        data[place : place + len(patch)] = patch
    return bytes(data[: rng.randrange(len(data) // 2, len(data))] if rng.random() < 0.01 else data)


def _in_background(action: Callable[[], T]) -> Future[T]:
    """On a thread that nothing waits for, since a call to a hung mount never returns."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(action())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _crashes_if_healthy(mount: Mount) -> int:
    def check() -> int:
        stats = mount.stats()
        if stats["pid"] != mount.pid:
            raise Fault("the daemon died")
        if panics := [line for line in mount.log().splitlines() if "panic" in line.lower()]:
            raise Fault(panics[0])
        if (peak := mount.peak_memory()) > MEMORY_CAP:
            raise Fault(f"memory reached {peak // MIB} MiB")
        return int(stats["worker_crashes"])

    try:
        return _in_background(check).result(HANG_SECONDS)
    except TimeoutError as error:
        raise Fault("hang: the mount's own files do not answer") from error
    except OSError as error:
        raise Fault(f"dead mount: {error}") from error


def _examine(mount: Mount, name: str) -> str:
    """Walks one mutant, and says how it went."""
    before = mount.stats()["worker_crashes"]
    walk = Walk()
    walking = _in_background(lambda: walk.directory(mount.path / name))
    start = moved = time.monotonic()
    progress = (0, before)
    while not wait([walking], timeout=0.25).done:
        now, latest = time.monotonic(), (walk.steps, _crashes_if_healthy(mount))
        if latest != progress:
            progress, moved = latest, now
        elif now - moved > HANG_SECONDS:
            raise Fault(f"hang: no answer for {HANG_SECONDS} s")
        walk.stopped = now - start > WALK_SECONDS
    walking.result()
    if _crashes_if_healthy(mount) > before:
        return "crashed a worker"
    return "gave errors" if walk.errors else "read without error"


def _run_batch(originals: dict[str, bytes], seed: int, numbers: range) -> Counter[str]:
    outcomes: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        folder, waiting = Path(scratch), []
        write_companions(folder)
        for number in numbers:
            rng = random.Random(f"{seed} {number}")
            kind = rng.choice(sorted(originals))
            waiting.append(folder / f"{seed}-{number}-{kind}")
            waiting[-1].write_bytes(mutate(originals[kind], rng))
        while waiting:  # A fault spoils its mount, so the rest get a new one.
            with mounted(folder, "--cache-size", "16M") as mount:
                while waiting:
                    mutant = waiting.pop(0)
                    try:
                        outcome = _examine(mount, mutant.name)
                    except Fault as fault:
                        print(f"FAULT: {KEPT / mutant.name}: {fault}", flush=True)
                        mount.kill()
                        outcome = "at fault"
                    outcomes[outcome] += 1
                    if outcome in ("at fault", "crashed a worker"):
                        (KEPT / mutant.name).write_bytes(mutant.read_bytes())
                    if outcome == "at fault":
                        break
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/mutate", description=__doc__)
    parser.add_argument("--count", type=int, default=10_000, help="how many mutants (default: 10000)")
    parser.add_argument("--seed", type=int, default=1, help="(default: 1)")
    parser.add_argument("--first", type=int, default=0, help="the first mutant's number; files are SEED-NUMBER-KIND.h5")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)) + 1, help="mounts at a time")
    arguments = parser.parse_args()

    KEPT.mkdir(parents=True, exist_ok=True)
    write_companions(KEPT)
    with tempfile.TemporaryDirectory() as scratch:
        originals = specimens(Path(scratch))
    numbers = range(arguments.first, arguments.first + arguments.count)
    outcomes = Counter({"read without error": 0, "gave errors": 0, "crashed a worker": 0, "at fault": 0})
    start = time.monotonic()
    with ProcessPoolExecutor(arguments.jobs) as pool:
        parts = [numbers[index : index + BATCH] for index in range(0, len(numbers), BATCH)]
        batches = {pool.submit(_run_batch, originals, arguments.seed, part): part for part in parts}
        for done, batch in enumerate(as_completed(batches), 1):
            try:
                outcomes.update(batch.result())
            except (OSError, RuntimeError, subprocess.SubprocessError) as error:
                print(f"FAULT: mounting or unmounting mutants {batches[batch][0]} to {batches[batch][-1]}: {error}")
                outcomes["at fault"] += len(batches[batch])
            if done % 40 == 0 or done == len(batches):
                counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
                print(f"{outcomes.total()} mutants in {time.monotonic() - start:.0f} s: {counts}", flush=True)
    if not outcomes["read without error"] and len(numbers) >= 100:
        sys.exit("no mutant could be read whole, though many are harmless: the walk tests nothing")
    return int(outcomes["at fault"] > 0)


if __name__ == "__main__":
    sys.exit(main())
