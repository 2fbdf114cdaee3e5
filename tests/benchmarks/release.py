"""Measure the figures of docs/validation.md, and write them into its tables.

A finished part's table is kept in WORK_DIR/tables, and is not measured again until that file is deleted.
An interrupted part goes on from the scans that it has processed. Give changed code a new WORK_DIR.
"""

import argparse
import re
import sys
import traceback
from pathlib import Path

from adflow.files import write_text
from tests.benchmarks import (
    bundled_model,
    change,
    error_rates,
    hard_scans,
    intervals,
    learning,
    manual_labels,
    networks,
    norms,
    quality,
    raw_heads,
    real_labels,
    reliability,
    scaling,
    speed,
    statistics,
    thickness,
    whole_brain,
)
from tests.benchmarks.usage import print_table
from tests.datasets import REPOSITORY

PAGE = REPOSITORY / "docs/validation.md"
TABLE = re.compile(r"(<!-- part: ([^>]+) -->\n).*?(<!-- end -->)", re.DOTALL)
MODULES = (
    *(raw_heads, whole_brain, manual_labels, thickness, change, norms, bundled_model),
    *(hard_scans, quality, statistics, error_rates, intervals, scaling, networks, reliability),
    *(real_labels, learning, speed),
)
PARTS = {name: rows for module in MODULES for name, rows in module.PARTS.items()}
"""A part takes the work folder and yields a table's rows, as dictionaries with the same keys."""


def fill(page, tables):
    """A marker may name several parts with the same columns. Its table changes once all are stored."""

    def replaced(found):
        files = [tables / f"{name}.md" for name in found[2].split()]
        if not all(file.exists() for file in files):
            return found[0]
        stored = [lines for file in files if (lines := file.read_text(encoding="utf-8").splitlines(True))]
        if not stored:  # as for want of a GPU
            return found[0]
        header, rows = stored[0][:2], [row for lines in stored for row in lines[2:]]
        return "".join([found[1], *header, *rows, found[3]])

    write_text(page, TABLE.sub(replaced, page.read_text(encoding="utf-8")))


def measure(parts, work, page):
    """Returns the names of the parts that failed."""
    failed = []
    for name, rows in parts.items():
        print(f"\nPart {name}", flush=True)
        file = work / "tables" / f"{name}.md"
        try:
            if not file.exists():
                write_text(file, print_table(rows(work)))
        except (Exception, SystemExit):
            traceback.print_exc()
            failed.append(name)
        fill(page, file.parent)
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, metavar="WORK_DIR")
    parser.add_argument(
        "--parts", nargs="+", choices=PARTS, default=list(PARTS), metavar="PART", help="of %(choices)s"
    )
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    if failed := measure({name: PARTS[name] for name in arguments.parts}, arguments.work.resolve(), PAGE):
        sys.exit(f"These parts failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
