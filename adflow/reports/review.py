"""``group_review.html``: a row of pictures for each scan, and keys to rate it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from adflow.bids.names import Scan
from adflow.bids.provenance import Provenance
from adflow.bids.results import VERDICTS, Result
from adflow.errors import ScanError
from adflow.files import digest
from adflow.imaging.threads import ahead
from adflow.reports.page import plain, write_page
from adflow.reports.scan.figures import ScanFigures
from adflow.reports.scan.strip import strip_file, write_strip
from adflow.study.rating_files import NO_TIME, Rating, rating_files, read_ratings
from adflow.study.ratings import why_final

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
            "reasons": "; ".join(filter(None, [result.automatic_reasons, result.rating_notice])),
            "outlying": ", ".join(map(plain, outliers.get(result.scan, ()))).lower(),
            "final": why_final(result),
            "same_input": [result.made.rated_input, *result.made.rated_as] if result.made else [""],
            "picture": picture,
        }
        for result, picture in zip(shown, pictures, strict=True)
    ]
    provenances = {result.scan: result.made for result in shown}
    stored = {
        scan.name: [_stored_row(rating, provenances.get(scan)) for rating in ratings]
        for scan, ratings in read_ratings(out_dir).items()
    }
    files = [file.name for file in rating_files(out_dir)]
    content = {"rows": rows, "stored": stored, "files": files, "key": digest(dataset)[:16]}
    return write_page(out_dir / PAGE, "review.html", dataset=dataset, content=content)


def _stored_row(rating: Rating, provenance: Provenance | None) -> dict[str, Any]:
    """With the time as JavaScript writes it, so that the page can compare times as text."""
    time = rating.time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return vars(rating) | {
        "time": "" if rating.time == NO_TIME else time,
        "lapsed": rating.has_lapsed(provenance),
    }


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
