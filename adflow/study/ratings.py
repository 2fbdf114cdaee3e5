"""The raters' verdicts, which overrule adflow's wherever a result is read."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from adflow.anatomy.quality.checks import CHECKS
from adflow.bids.inputs import raw_source
from adflow.bids.names import QC, RATING_FILES, RATINGS, Scan, counted
from adflow.bids.predictions import without_numbers
from adflow.bids.provenance import Provenance, read_provenance
from adflow.bids.results import Result, read_stored_result
from adflow.study.rating_files import WORST_FIRST, Rating, named_like_ratings, rating_files, read_ratings

_MOST_LISTED = 50


def read_result(out_dir: Path, scan: Scan, bids_dir: Path | None = None) -> Result:
    """A scan's results, with the raters' verdict as theirs if there is one that holds.

    Given the raw dataset, it is an error if the scan there has been replaced or removed.
    """
    result = read_stored_result(out_dir, scan, bids_dir)
    result = _rated(result, _given(out_dir, scan)) if result.processed else result
    if result.usable:
        return result
    # Its predictions may have been written under another rating.
    return replace(result, predictions=[without_numbers(row, "failed_qc") for row in result.predictions])


def rated_verdict(out_dir: Path, scan: Scan, provenance: Provenance | None = None) -> str | None:
    """What the ratings say of the images with this ``provenance``. None if they say nothing."""
    counting = _counting(_given(out_dir, scan), provenance)
    return counting[0].verdict if counting else None


def marks(out_dir: Path, scan: Scan) -> str | None:
    """For ``Provenance.lapsed_rating``, when the scan's input has changed."""
    return " ".join(rating.mark for rating in _given(out_dir, scan) if not rating.fingerprint) or None


def _given(out_dir: Path, scan: Scan) -> list[Rating]:
    """The ratings that were not removed, worst first."""
    ratings = (rating for rating in read_ratings(out_dir).get(scan, ()) if rating.verdict)
    return sorted(ratings, key=lambda rating: (WORST_FIRST.index(rating.verdict), rating.rater))


def _counting(ratings: Sequence[Rating], provenance: Provenance | None) -> list[Rating]:
    holding = [rating for rating in ratings if not rating.has_lapsed(provenance)]
    return [rating for rating in holding if rating.settles] or holding


def _rated(result: Result, ratings: Sequence[Rating]) -> Result:
    if not ratings:
        return result
    if not (counting := _counting(ratings, result.made)):
        cause = "the scan's input has changed. Rate it again on the review page, or give a new reason"
        return replace(result, rating_notice=f"its rating, {ratings[0].verdict}, is not used: {cause}")
    verdict = counting[0].verdict
    if verdict != "fail" and (final := why_final(result)):
        return replace(result, rating_notice=f"its rating, {verdict}, is not used: {final}")
    disputed = counting[-1].verdict != verdict
    rated = "; ".join([*(["the raters disagree"] if disputed else []), *map(_in_words, counting)])
    return replace(
        result,
        verdict=verdict,
        reasons="; ".join(filter(None, [rated, result.reasons])),
        overruled=result.verdict,
        rated=rated,
        disputed=disputed,
    )


def _in_words(rating: Rating) -> str:
    rated = f"rated {rating.verdict} by {rating.rater}" if rating.rater else f"rated {rating.verdict}"
    return f"{rated}: {rating.reason}" if rating.reason else rated


def why_final(result: Result) -> str | None:
    """Why no rating can make a failed scan usable."""
    if result.images_withheld:
        return "its images are withheld"
    measured = (check for check in CHECKS if check.final and result.measures.get(check.measure) is not None)
    failed = (check for check in measured if check.verdict(result.measures[check.measure]) == "fail")
    return next((check.reason for check in failed), None) if result.automatic_verdict == "fail" else None


def rating_notices(out_dir: Path, raw: Path | None, known: Collection[Scan] = ()) -> list[str]:
    """Lines that name the files which were read, and the files and rows which have no effect."""

    def exists(scan: Scan) -> bool:
        return scan in known or bool(raw_source(raw, scan) if raw else scan.path(out_dir, QC).exists())

    files, ratings = [file.name for file in rating_files(out_dir)], read_ratings(out_dir)
    lists = {
        "Files of ratings": files,
        f"Not read, as they are not named {RATING_FILES}": sorted({*named_like_ratings(out_dir)} - {*files}),
        "Ratings that name no scan": [scan.name for scan in ratings if not exists(scan)],
        f"Scans whose row without a rater in {RATINGS} overrules another rating": [
            scan.name for scan, rows in ratings.items() if _is_settled(rows, read_provenance(out_dir, scan))
        ],
    }
    return [f"{what}: {counted(names, _MOST_LISTED)}." for what, names in lists.items() if names]


def _is_settled(ratings: Sequence[Rating], provenance: Provenance | None) -> bool:
    holding = [rating for rating in ratings if rating.verdict and not rating.has_lapsed(provenance)]
    return any(rating.settles for rating in holding) and len({rating.verdict for rating in holding}) > 1
