"""Every row of the benchmark, by group."""

from collections.abc import Sequence

from benchmark.race import Row
from benchmark.rows import arrays, formats, scale, shapes, tables, trees

GROUPS = {
    "wide": tables.wide,
    "records": tables.records,
    "grid": arrays.grid,
    "huge": arrays.huge,
    "filters": arrays.filters,
    "formats": formats.rows,
    "many": trees.many,
    "folder": trees.folder,
    "mount": trees.mounting,
    "shapes": shapes.rows,
    "scale": scale.rows,
}
# Slow enough that only its own name selects it.
ON_REQUEST = "scale"


def select(words: Sequence[str]) -> dict[str, Row]:
    """The rows of the groups named; a word that is no group's name selects the rows whose names hold it."""
    rows = {f"{group}: {row.name}": row for group, make in GROUPS.items() for row in make()}
    chosen: set[str] = set()
    for word in words or [""]:
        if word in GROUPS or word.startswith(f"{ON_REQUEST}:"):
            names = [name for name in rows if name.startswith(word)]
        else:
            names = [name for name in rows if word in name and not name.startswith(ON_REQUEST)]
        if not names:
            raise LookupError(f"no row matches {word!r}; the groups are {', '.join(GROUPS)}")
        chosen.update(names)
    return {name: row for name, row in rows.items() if name in chosen}
