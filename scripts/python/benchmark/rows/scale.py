"""The same work at ten times the size, where time and memory per unit should hold."""

from collections.abc import Callable, Iterator
from functools import partial

from benchmark import data
from benchmark.contenders import Work, files, mount
from benchmark.race import Rival, Row
from benchmark.rows.tables import MEMBERS
from benchmark.rows.trees import find


def _tenfold(name: str, make: Callable[[int], data.Source], size: int, work: Work) -> Row:
    tenth = mount(make(size), work, name="a tenth the size")
    return Row(name, mount(make(10 * size), work), [Rival(tenth, 1 / 1.5, scale=10)])


def rows() -> Iterator[Row]:
    yield _tenfold("2 million records", data.wide, data.WIDE_RECORDS, files([f"data/{MEMBERS[0]}"]))
    yield _tenfold("a million chunks", data.tiny_chunks, data.TINY_CHUNKS, files(["data"]))
    yield _tenfold("170,000 groups", data.groups, data.MANY_GROUPS, find)
    for age, libver in {"old": "earliest", "new": "latest"}.items():
        yield _tenfold(f"200,000 links, {age} format", partial(data.links, libver=libver), 20_000, find)
