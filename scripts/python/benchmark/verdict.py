"""Turns the laps of a row into figures, and holds them to their targets."""

from dataclasses import dataclass

from benchmark.race import Memory, Rival, Row
from project import MIB

MEMORY_BESIDE_CACHE = 100 * MIB
MEMORY_GROWTH_PER_UNIT = 1.5


@dataclass(frozen=True)
class Comparison:
    rival: str
    seconds: float
    ratio: float
    target: float | None
    met: bool | None


@dataclass(frozen=True)
class Verdict:
    name: str
    seconds: float
    comparisons: list[Comparison]
    memory: Memory | None
    memory_limit: int | None
    time_met: bool | None
    memory_met: bool | None


def judge(name: str, row: Row) -> Verdict:
    comparisons = [_compare(row, rival) for rival in row.rivals]
    outcomes = [comparison.met for comparison in comparisons if comparison.met is not None]
    time_met = (any if row.either else all)(outcomes) if outcomes else None
    memory = row.ours.memory
    limit = _memory_limit(row, memory) if memory else None
    memory_met = memory.peak <= limit if memory and limit else None
    return Verdict(name, row.ours.seconds, comparisons, memory, limit, time_met, memory_met)


def _compare(row: Row, rival: Rival) -> Comparison:
    seconds = rival.contender.seconds
    ratio = seconds * rival.scale / row.ours.seconds
    return Comparison(
        rival.contender.name, seconds, ratio, rival.target, ratio >= rival.target if rival.target else None
    )


def _memory_limit(row: Row, memory: Memory) -> int:
    for rival in row.rivals:
        if rival.scale > 1 and (smaller := rival.contender.memory):
            return int(smaller.peak * rival.scale * MEMORY_GROWTH_PER_UNIT)
    return row.memory_limit or memory.cache_limit + MEMORY_BESIDE_CACHE
