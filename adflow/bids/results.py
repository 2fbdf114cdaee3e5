"""What an output folder's tables say of a scan."""

import csv
import os
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from adflow.bids import names
from adflow.bids.derivatives import error_note
from adflow.bids.names import Scan
from adflow.bids.predictions import without_numbers
from adflow.bids.provenance import Provenance, read_provenance
from adflow.bids.publish import withholds_images
from adflow.bids.stored.current import why_outdated
from adflow.bids.tsv import MISSING, read_tsv
from adflow.data.regions import REGIONS_OF, measure_name

ERROR, NOT_RUN = "error", "missing"
VERDICTS = (ERROR, NOT_RUN, "fail", "warn", "pass")
"""Worst first. The first two stand in for the QC verdict of a scan without results."""

TISSUE_VOLUMES = {"Grey matter": "gm_ml", "White matter": "wm_ml", "CSF": "csf_ml"}
ICV = "icv_ml"
LESION_VOLUME = "wm_hypointensity_ml"
_COLUMNS_OF = {
    **{measure_name(tissue): (column,) for tissue, column in TISSUE_VOLUMES.items()},
    **{column.removesuffix("_ml"): (column,) for column in (*TISSUE_VOLUMES.values(), ICV, LESION_VOLUME)},
    "brain": ("gm_ml", "wm_ml"),
}
"""By the name of a volume, the columns of the QC table that add up to it."""
THICKNESS = "thickness_mm"
METHOD_COLUMNS = ("adflow_version", "method_revision")


@dataclass(frozen=True)
class AtlasVolumes:
    """A scan's volumes in one of the user's atlases: in ml, by the region's name as a column has it."""

    digest: str
    whole: dict[str, float]
    grey: dict[str, float]


@dataclass(frozen=True)
class Result:
    scan: Scan
    verdict: str
    reasons: str = ""
    measures: dict[str, float | None] = field(default_factory=dict)
    """The numbers in the QC table."""
    regions: dict[str, float] = field(default_factory=dict)
    """Volumes in ml, by the region's name."""
    predictions: list[dict[str, str]] = field(default_factory=list)
    images_withheld: bool = False
    made: Provenance | None = None
    """What made the scan's images."""
    overruled: str | None = None
    """adflow's own verdict, if ``verdict`` is the user's rating."""
    rated: str = ""
    """Who rated the scan, how and why. ``reasons`` begins with this."""
    disputed: bool = False
    """Whether its raters disagree."""
    rating_notice: str | None = None
    """Why the user's rating is not used, if it is not."""
    thickness: dict[str, float] = field(default_factory=dict)
    """In mm, by the name of each region that has one."""
    atlases: dict[str, AtlasVolumes] = field(default_factory=dict)
    """By the atlas's name. Only the results in a ``Study`` have them."""
    private: Path | None = None
    """The private folder, if this result includes the scan's z-scores and predictions in it."""

    def folders(self, out_dir: Path) -> list[Path]:
        return [self.private, out_dir] if self.private else [out_dir]

    def norms_folder(self, out_dir: Path) -> Path:
        """A scan has one set of z-scores."""
        return out_dir if self.scan.path(out_dir, names.NORMS).exists() else self.private or out_dir

    @property
    def automatic_verdict(self) -> str:
        return self.overruled or self.verdict

    @property
    def automatic_reasons(self) -> str:
        return self.reasons.removeprefix(self.rated).removeprefix("; ")

    @property
    def method(self) -> dict[str, Any]:
        return method_cells(self.made)

    @property
    def processed(self) -> bool:
        return self.verdict not in (ERROR, NOT_RUN)

    @property
    def usable(self) -> bool:
        return self.verdict in ("pass", "warn")

    def volume(self, name: str) -> float | None:
        """In ml, by a measure's name (``left_hippocampus``, ``temporal_lobe``, ``brain``) or in words.

        It is None if the scan has no such volume.
        """
        key = measure_name(name)
        if key in _COLUMNS_OF:
            parts = [self.measures.get(column) for column in _COLUMNS_OF[key]]
        elif key in REGIONS_OF:
            parts = [self.regions.get(region) for region in REGIONS_OF[key]]
        else:
            parts = [self.regions.get(name)]
        return None if None in parts else sum(filter(None, parts), 0.0)

    def share(self, name: str) -> float | None:
        """The same volume as a percentage of the intracranial one."""
        volume, icv = self.volume(name), self.measures.get(ICV)
        return 100 * volume / icv if volume is not None and icv else None


def read_stored_result(out_dir: Path, scan: Scan, bids_dir: Path | None = None) -> Result:
    """A scan's result with adflow's own verdict. ``study.ratings.read_result`` adds the user's.

    An error hides any tables of an earlier run, which may describe another image.

    Given the raw dataset, it is also an error if the scan there has been replaced or removed.
    """
    note = error_note(out_dir, scan)
    try:
        if note.exists():
            return Result(scan, ERROR, note.read_text(encoding="utf-8").strip())
        if not scan.path(out_dir, names.QC).exists():
            return Result(scan, NOT_RUN, "not processed, or interrupted")
        images = read_provenance(out_dir, scan)
        if bids_dir and (cause := why_outdated(out_dir, scan, bids_dir, images)):
            return Result(scan, ERROR, cause)
        result = result_in_tables(scan, *(scan.path(out_dir, s) for s in (names.QC, names.REGION_VOLUMES)))
        return replace(result, predictions=stored_predictions(out_dir, scan), made=images)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, csv.Error):
        return Result(scan, ERROR, "one of its tables is missing or damaged; process it with --overwrite")


def result_in_tables(scan: Scan, qc_table: Path, regions_table: Path) -> Result:
    """What these two tables say, wherever they lie."""
    (qc,), regions = read_tsv(qc_table), read_tsv(regions_table)
    withheld = withholds_images(qc)
    verdict, reasons = VERDICTS[VERDICTS.index(qc.pop("verdict"))], qc.pop("reasons")
    qc.pop(names.IMAGES_WITHHELD, None)
    return Result(
        scan,
        verdict,
        "" if reasons == MISSING else reasons,
        {name: None if cell == MISSING else float(cell) for name, cell in qc.items()},
        {sys.intern(row["name"]): float(row["volume_ml"]) for row in regions},
        images_withheld=withheld,
        thickness={
            sys.intern(row["name"]): float(row[THICKNESS])
            for row in regions
            if row.get(THICKNESS, MISSING) != MISSING
        },
    )


def stored_predictions(folder: Path, scan: Scan) -> list[dict[str, str]]:
    table = scan.path(folder, names.PREDICTIONS)
    return [_checked(row) for row in read_tsv(table)] if table.exists() else []


def with_private(result: Result, private: Path) -> Result:
    """The result with the scan's z-scores and predictions in the private folder, if it has any."""
    tables = (result.scan.path(private, table) for table in (names.NORMS, names.PREDICTIONS))
    if not result.processed or not any(os.access(table, os.R_OK) for table in tables):
        return result
    rows = []
    with suppress(OSError, ValueError, LookupError, TypeError, csv.Error):  # The next run makes it again.
        rows = stored_predictions(private, result.scan)
    rows = rows if result.usable else [without_numbers(row, "failed_qc") for row in rows]
    return replace(result, predictions=[*rows, *result.predictions], private=private)


def method_cells(images: Provenance | None) -> dict[str, Any]:
    """The cells that say, in a table of several scans, what made one scan's images."""
    cells = (images.version, images.revision) if images else (None, None)
    return dict(zip(METHOD_COLUMNS, cells, strict=True))


def mixed_methods(images: Iterable[Provenance | None]) -> str | None:
    """If these images are of different method revisions, why they cannot be pooled."""
    counts = Counter((item.revision, item.version) for item in images if item)
    if len({revision for revision, _ in counts}) < 2:
        return None
    kinds = (f"{n} by adflow {version} (revision {r})" for (r, version), n in sorted(counts.items()))
    return (
        f"The scans were processed by different methods: {', '.join(kinds)}. Their results are not "
        "comparable. Run the participant level with --upgrade."
    )


def usable_images(results: Iterable[Result]) -> dict[str, str]:
    """By the name of each usable scan, the identity of its images."""
    return {result.scan.name: result.made.identity for result in results if result.usable and result.made}


def probabilities(row: dict[str, str]) -> dict[str, float]:
    """By class, from a row of a predictions table. Other models' classes are left out."""
    cells = {name[2:]: cell for name, cell in row.items() if name.startswith("p_")}
    return {name: float(cell) for name, cell in cells.items() if cell != MISSING}


def estimate_of(row: dict[str, str]) -> float | None:
    """The number in a row of a model that estimates one."""
    return None if MISSING in (row.get("target", MISSING), row["predicted"]) else float(row["predicted"])


def call_of(row: dict[str, str]) -> str:
    """The class or estimate in a row whose status is ``ok``, or why it has probabilities only."""
    if (estimate := estimate_of(row)) is not None:
        return f"{row['target']} {estimate:.4g}"
    return "undecided without an age" if row["predicted"] == MISSING else row["predicted"]


def _checked(row: dict[str, str]) -> dict[str, str]:
    known = probabilities(row)
    answered = estimate_of(row) is not None or (known and row["predicted"] in (*known, MISSING))
    if not row["model"] or (row["status"] == "ok" and not answered):
        raise ValueError(row)
    return row
