"""Reading ``ratings*.tsv``. adflow never writes these files, and the review page saves only new ones."""

import fnmatch
import os
import re
import time
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from adflow.bids.names import RATING_FILES, RATINGS, Scan
from adflow.bids.provenance import Provenance
from adflow.bids.tsv import MISSING, unguarded
from adflow.cohort.columns import column_key
from adflow.cohort.sheets import read_records
from adflow.errors import DatasetError
from adflow.files import digest

WORST_FIRST = ("fail", "warn", "pass")
NO_TIME = datetime.fromtimestamp(0, UTC)
"""A row without a time is older than any with one."""

_SETTLED_SECONDS = 2
"""Time stamps can be this coarse, so a folder that changed since could change again and keep its own."""


@dataclass(frozen=True)
class Rating:
    """One row."""

    verdict: str
    """Empty if the rater removed their rating."""
    reason: str = ""
    fingerprint: str = ""
    """Of the input that was rated, as the review page records it."""
    rater: str = ""
    """A row without one has its file's name, unless that is ``ratings.tsv``."""
    time: datetime = NO_TIME

    @property
    def rater_key(self) -> str:
        """The same for ``A.N.`` and ``an``."""
        return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", self.rater).lower())) or self.rater

    @property
    def settles(self) -> bool:
        """Whether it is a row without a rater in ``ratings.tsv``, which overrules all raters."""
        return not self.rater

    @property
    def mark(self) -> str:
        """Identifies a rating that has no fingerprint, so that it can be ignored after the input changes."""
        signed = (self.rater, self.time.isoformat()) if self.rater else ()
        return digest((self.verdict, self.reason, *signed))[:16]

    def has_lapsed(self, provenance: Provenance | None) -> bool:
        if provenance is None:
            return False
        if self.fingerprint:
            return not provenance.is_rated_input(self.fingerprint)
        return self.mark in (provenance.lapsed_rating or "").split()


def read_ratings(out_dir: Path) -> Mapping[Scan, Sequence[Rating]]:
    """Each rater's latest row for each scan, from all the files."""
    return _merged(tuple((file, _state(file)) for file in rating_files(out_dir)))


def rating_files(out_dir: Path) -> list[Path]:
    return [out_dir / name for name in named_like_ratings(out_dir) if fnmatch.fnmatch(name, RATING_FILES)]


def named_like_ratings(out_dir: Path) -> Sequence[str]:
    """Every result asks for this, so a large folder is listed again only if it may have changed."""
    if not out_dir.is_dir():
        return ()
    is_settled = time.time() - out_dir.stat().st_ctime > _SETTLED_SECONDS
    return _listed(out_dir, _state(out_dir) if is_settled else object())


def _state(path: Path) -> tuple[int, ...]:
    stat = path.stat()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


@lru_cache(maxsize=4)
def _listed(out_dir: Path, state: object) -> Sequence[str]:
    return sorted(name for name in os.listdir(out_dir) if name.lower().startswith("ratings"))  # noqa: PTH208


@lru_cache(maxsize=4)
def _merged(files: tuple[tuple[Path, object], ...]) -> dict[Scan, list[Rating]]:
    rows: dict[Scan, list[Rating]] = defaultdict(list)
    for file, _ in files:
        for line, scan, rating in _read(file):
            if rating.settles and any(_contradict(rating, other) for other in rows[scan]):
                raise DatasetError(
                    f"{file.name}, line {line}: {scan.name} already has another verdict. Keep one row."
                )
            rows[scan].append(rating)
    return {scan: _latest(ratings) for scan, ratings in rows.items()}


def _contradict(one: Rating, other: Rating) -> bool:
    return (one.rater, one.time) == (other.rater, other.time) and one.verdict != other.verdict


def _latest(ratings: Sequence[Rating]) -> list[Rating]:
    """Rows of one rater and time that differ all stay, as nothing says which was meant."""
    last = {rating.rater_key: rating.time for rating in sorted(ratings, key=lambda r: r.time)}
    return list(dict.fromkeys(rating for rating in ratings if rating.time == last[rating.rater_key]))


def _read(file: Path) -> Iterator[tuple[int, Scan, Rating]]:
    if not (content := file.read_bytes()).strip():
        return
    (_, header), *records = read_records(file.name, content, ("scan",))
    columns = [column_key(name) for name in header]
    if "verdict" not in columns:
        raise DatasetError(f"{file.name} needs the columns scan and verdict.")
    for line, cells in records:
        where = f"{file.name}, line {line}"
        if any(cell.strip() for cell in cells[len(columns) :]):
            raise DatasetError(f"{where}: too many cells. Put quotes around the reason.")
        texts = (unguarded(" ".join(cell.split())) for cell in cells)
        known = (
            (name, text) for name, text in zip(columns, texts, strict=False) if text.casefold() != MISSING
        )
        row = defaultdict(str, known)
        verdict, is_removal = row["verdict"].casefold(), row["rater"] and row["time"]
        if not (verdict or is_removal) or column_key(row["scan"]) == "scan":  # unrated, or the header again
            continue
        if verdict not in (*WORST_FIRST, "") or not row["scan"]:
            raise DatasetError(f"{where}: a row needs a scan, and pass, warn or fail.")
        scan = Scan("sub-" + re.split("_T1w|_UNIT1", row["scan"].removeprefix("sub-"))[0])
        rater = row["rater"] or ("" if file.name == RATINGS else file.name)
        when = _time(row["time"], where) if row["rater"] and row["time"] else NO_TIME
        yield line, scan, Rating(verdict, row["reason"], row["fingerprint"], rater, when)


def _time(cell: str, where: str) -> datetime:
    try:
        when = datetime.fromisoformat(cell)
    except ValueError:
        raise DatasetError(f"{where}: write the time as 2026-03-14T09:30:00Z, or leave it out.") from None
    return when.astimezone(UTC) if when.tzinfo else when.replace(tzinfo=UTC)
