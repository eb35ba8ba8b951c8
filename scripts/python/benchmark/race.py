"""What a row of the benchmark is, and how it is timed."""

import hashlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from benchmark.measurements import Array

Data = Sequence[bytes | Array]
# What some work produced, or a function that gives it in a comparable form once the clock has stopped.
Output = Data | Callable[[], Data]

# Two equal costs do not time equally, so "no more than" allows this much.
SAME = 1 / 1.1
# A virtual machine may hand idle memory back to its host, and then pays seconds for each gigabyte that it touches
# again. Touching this much before a lap keeps that cost from falling on whoever follows the longest pause.
WARM_BYTES = 3 << 30


@dataclass(frozen=True)
class Memory:
    peak: int
    shared_once: int
    cache_limit: int


@dataclass(frozen=True)
class Lap:
    seconds: float
    digest: str
    memory: Memory | None = None


@dataclass(eq=False)
class Contender:
    name: str
    run: Callable[[], Lap]
    laps: list[Lap] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        """The best lap: noise on a shared machine only ever adds time."""
        return min(lap.seconds for lap in self.laps)

    @property
    def memory(self) -> Memory | None:
        return max((lap.memory for lap in self.laps if lap.memory), key=lambda memory: memory.peak, default=None)


@dataclass(frozen=True)
class Rival:
    contender: Contender
    target: float | None = None  # The least ratio of its time to ours; below 1, we may be that much slower.
    scale: int = 1  # We do this many times its work, so outputs differ, and time and memory compare per unit.


@dataclass(frozen=True)
class Row:
    name: str
    ours: Contender
    rivals: Sequence[Rival]
    either: bool = False  # One target met is enough.
    memory_limit: int | None = None  # In place of the cache's size plus a fixed allowance.
    most_laps: int | None = None

    @property
    def contenders(self) -> list[Contender]:
        return [self.ours, *(rival.contender for rival in self.rivals)]


def timed(work: Callable[[], Output]) -> tuple[float, Output]:
    start = time.perf_counter()
    output = work()
    return time.perf_counter() - start, output


def digest(output: Output) -> str:
    state = hashlib.sha256()
    for part in output() if callable(output) else output:
        state.update(part if isinstance(part, bytes) else np.ascontiguousarray(part).reshape(-1).view("u1").data)
    return state.hexdigest()


def race(row: Row, laps: int, warm_memory: bool) -> None:
    """Takes turns, so that drift falls on all alike. A contender that an earlier row timed is not timed again."""
    for lap in range(min(laps, row.most_laps or laps)):
        for contender in row.contenders:
            if len(contender.laps) <= lap:
                if warm_memory:
                    np.ones(WARM_BYTES, "u1")
                contender.laps.append(contender.run())
    for rival in row.rivals:
        compared = [*row.ours.laps, *(rival.contender.laps if rival.scale == 1 else [])]
        if len({lap.digest for lap in compared}) > 1:
            raise RuntimeError(f"WRONG BYTES: {row.ours.name} and {rival.contender.name} disagree")
