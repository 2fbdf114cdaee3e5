"""``ratings.tsv``: the user's own verdicts, which overrule adflow's wherever a result is read."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from adflow.anatomy.quality.checks import CHECKS
from adflow.bids.names import RATINGS, Scan
from adflow.bids.provenance import Provenance
from adflow.bids.results import Result, read_stored_result
from adflow.bids.tsv import MISSING, unguarded
from adflow.cohort.columns import column_key
from adflow.cohort.sheets import read_records
from adflow.errors import DatasetError
from adflow.files import digest

_VERDICTS = ("pass", "warn", "fail")


@dataclass(frozen=True)
class Rating:
    verdict: str
    reason: str = ""
    fingerprint: str = ""
    """Of the result that was rated, as the review page records it."""

    @property
    def mark(self) -> str:
        """Identifies a rating that has no fingerprint, so that it can be ignored after the input changes."""
        return digest((self.verdict, self.reason))[:16]

    def has_lapsed(self, made: Provenance | None) -> bool:
        if made is None:
            return False
        if self.fingerprint:
            return not made.is_rated_input(self.fingerprint)
        return self.mark == made.lapsed_rating


def read_result(out_dir: Path, scan: Scan, bids_dir: Path | None = None) -> Result:
    """A scan's results, with the user's rating as their verdict if there is one that holds.

    Given the raw dataset, it is an error if the scan there has been replaced or removed.
    """
    result, rating = read_stored_result(out_dir, scan, bids_dir), read_ratings(out_dir).get(scan)
    result = _rated(result, rating) if rating and result.processed else result
    return result if result.usable else replace(result, predictions=list(map(_withheld, result.predictions)))


def _rated(result: Result, rating: Rating) -> Result:
    if cause := _why_not_used(rating, result):
        return replace(result, rating_notice=f"its rating, {rating.verdict}, is not used: {cause}")
    if rating.verdict == result.verdict and not rating.reason:
        return result
    rated = f"rated {rating.verdict}: {rating.reason}" if rating.reason else f"rated {rating.verdict}"
    reasons = "; ".join(filter(None, [rated, result.reasons]))
    return replace(result, verdict=rating.verdict, reasons=reasons, overruled=result.verdict)


def why_final(result: Result) -> str | None:
    """Why no rating can make a failed scan usable."""
    if result.images_withheld:
        return "its images are withheld"
    measured = (check for check in CHECKS if check.final and result.measures.get(check.measure) is not None)
    failed = (check for check in measured if check.verdict(result.measures[check.measure]) == "fail")
    return next((check.reason for check in failed), None) if result.automatic_verdict == "fail" else None


def _why_not_used(rating: Rating, result: Result) -> str | None:
    if rating.has_lapsed(result.made):
        return "the scan's input has changed. Rate it again on the review page, or give a new reason"
    return None if rating.verdict == "fail" else why_final(result)


def _withheld(row: dict[str, str]) -> dict[str, str]:
    """A failed scan's row of predictions, which may have been written under another rating."""
    kept = ("model", "model_digest", "in_training")
    return {name: cell if name in kept else MISSING for name, cell in row.items()} | {"status": "failed_qc"}


def read_ratings(out_dir: Path) -> dict[Scan, Rating]:
    """Empty without the file. The result is shared until the file changes: do not change it."""
    file = out_dir / RATINGS
    if not file.exists():
        return {}
    stat = file.stat()
    return _parsed(file, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


@lru_cache(maxsize=4)
def _parsed(file: Path, state: object) -> dict[Scan, Rating]:
    if not (content := file.read_bytes()).strip():
        return {}
    (_, header), *records = read_records(RATINGS, content, ("scan",))
    columns, ratings = [column_key(name) for name in header], dict[Scan, Rating]()
    if "verdict" not in columns:
        raise DatasetError(f"{RATINGS} needs the columns scan, verdict and reason.")
    for line, cells in records:
        if any(cell.strip() for cell in cells[len(columns) :]):
            raise DatasetError(f"{RATINGS}, line {line}: too many cells. Put quotes around the reason.")
        texts = (unguarded(cell.strip()) for cell in cells)
        row = {
            name: "" if text.casefold() == MISSING else text
            for name, text in zip(columns, texts, strict=False)
        }
        name, verdict = row.get("scan", ""), row.get("verdict", "").casefold()
        if not verdict or column_key(name) == "scan":  # not rated yet, or the header again
            continue
        if verdict not in _VERDICTS or not name:
            raise DatasetError(f"{RATINGS}, line {line}: a row needs a scan, and pass, warn or fail.")
        scan = Scan("sub-" + re.split("_T1w|_UNIT1", name.removeprefix("sub-"))[0])
        rating = Rating(verdict, " ".join(row.get("reason", "").split()), row.get("fingerprint", ""))
        if ratings.setdefault(scan, rating).verdict != verdict:
            raise DatasetError(
                f"{RATINGS}, line {line}: {scan.name} already has another verdict. Keep one row."
            )
    return ratings
