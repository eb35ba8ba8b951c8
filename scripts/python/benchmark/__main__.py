"""Races h5mount against its peers, on files made from a seed and kept in target/bench-data.

Exits non-zero if a row fails or its bytes differ. A missed target is reported, and is no failure.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmark import report
from benchmark.chart import save_chart
from benchmark.race import race
from benchmark.rows import select
from benchmark.verdict import judge


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("rows", nargs="*", help="a group, or a part of a row's name (default: every group but scale)")
    parser.add_argument("--list", action="store_true", help="name the rows and stop")
    parser.add_argument("--repeat", type=int, default=3, metavar="N", help="take the best of N (default: 3)")
    parser.add_argument("--cold-memory", action="store_true", help="do not touch free memory before each lap")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the figures")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the ratios")
    arguments = parser.parse_args()
    if arguments.repeat < 1:
        parser.error("--repeat must be at least 1")
    try:
        rows = select(arguments.rows)
    except LookupError as error:
        parser.error(str(error))
    if arguments.list:
        print(*rows, sep="\n")
        return 0

    verdicts = []
    report.print_header(arguments.repeat)
    for name, row in rows.items():
        try:
            race(row, arguments.repeat, warm_memory=not arguments.cold_memory)
        except (OSError, RuntimeError, ValueError, subprocess.SubprocessError) as error:
            print(f"{name}: FAILED: {error}", flush=True)
        else:
            verdicts.append(judge(name, row))
            report.print_verdict(verdicts[-1])
    report.print_summary(verdicts)
    if arguments.json:
        report.save_json(arguments.json, verdicts, arguments.repeat)
    if arguments.chart and verdicts:
        save_chart(arguments.chart, verdicts)
    if failed := len(rows) - len(verdicts):
        print(f"{failed} rows FAILED")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
