"""The tab-separated tables that adflow writes."""

import csv
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from adflow.files import write_text

MISSING = "n/a"


def write_tsv(path: Path, rows: Iterable[Mapping[str, Any]], columns: Sequence[str] | None = None) -> Path:
    """Write ``rows``, with ``n/a`` for None, NaN and absent cells. Columns default to those of all rows."""
    rows = list(rows)
    columns = columns or list(dict.fromkeys(column for row in rows for column in row))
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return write_text(path, text.getvalue())


def read_tsv(path: Path) -> list[dict[str, str]]:
    """The rows of a table that :func:`write_tsv` wrote, as text."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}" if math.isfinite(value) else MISSING
    return MISSING if value is None or value == "" else str(value)
