"""``group_review.html``: a row of pictures for each scan, and keys to rate it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from adflow.bids.names import Scan
from adflow.bids.results import VERDICTS, Result
from adflow.errors import ScanError
from adflow.files import digest
from adflow.imaging.threads import ahead
from adflow.reports.page import write_page
from adflow.reports.scan.figures import ScanFigures
from adflow.reports.scan.strip import strip_file, write_strip
from adflow.study.ratings import read_ratings, why_final

PAGE = "group_review.html"


def write_review_page(
    out_dir: Path,
    bids_dir: Path,
    dataset: str,
    results: Sequence[Result],
    outliers: Mapping[Scan, list[str]],
    space: str,
    threads: int,
) -> Path:
    """The doubtful scans come first, by adflow's own verdict, so that rating does not change the order."""
    ratings = read_ratings(out_dir)
    shown = sorted(
        (result for result in results if result.processed),
        key=lambda r: (VERDICTS.index(r.automatic_verdict), r.scan not in outliers, r.scan.name),
    )
    pictures = ahead(lambda result: _picture_link(out_dir, bids_dir, result, space), shown, threads)
    rows: list[dict[str, Any]] = [
        {
            "scan": result.scan.name,
            "report": f"{result.scan.participant_id}.html",
            "automatic": result.automatic_verdict,
            "reasons": "; ".join(filter(None, [result.reasons, result.rating_notice])),
            "outlying": ", ".join(outliers.get(result.scan, ())),
            "final": why_final(result),
            "fingerprint": result.made.fingerprint if result.made else "",
            "picture": picture,
        }
        for result, picture in zip(shown, pictures, strict=True)
    ]
    lapsed = {r.scan for r in shown if r.scan in ratings and ratings[r.scan].has_lapsed(r.made)}
    stored = {scan.name: vars(rating) | {"lapsed": scan in lapsed} for scan, rating in ratings.items()}
    content = {"rows": rows, "stored": stored, "key": digest(dataset)[:16]}
    return write_page(out_dir / PAGE, "review.html", dataset=dataset, content=content)


def _picture_link(out_dir: Path, bids_dir: Path, result: Result, space: str) -> str | None:
    """The participant's report draws the picture. For results of an earlier release it is drawn here."""
    file = strip_file(out_dir, result)
    if result.images_withheld:
        return None
    with suppress(ScanError):  # An image is missing or damaged.
        if not file.exists():
            write_strip(file, ScanFigures(out_dir, result.scan, space, bids_dir))
        return file.relative_to(out_dir).as_posix()
    return None
