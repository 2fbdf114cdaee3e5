"""Digests of what an analysis was made from, which tell later whether it is out of date."""

from collections.abc import Iterable, Mapping
from typing import Any

from adflow.anatomy.change.course import BRAIN
from adflow.bids.raw import SCANNER_COLUMNS
from adflow.files import digest
from adflow.stats.rates import GroupChange
from adflow.study.table import Study


def describe_sources(
    study: Study, change: GroupChange, columns: Iterable[str], of_change: bool
) -> dict[str, Any]:
    """For the description. It covers all scans that did not fail, so it says nothing of who was selected."""
    usable, columns = [row for row in study.rows if row.result.usable], sorted({*columns, *SCANNER_COLUMNS})
    results = sorted((row.scan.name, row.result.made.identity if row.result.made else "") for row in usable)
    cells = [(row.scan.name, [row.cells.get(column) for column in columns]) for row in usable]
    brains = [row for row in change.rate_rows if row["region"] == BRAIN] if of_change else []
    rates = [(row["participant_id"], row["years"], row["percent_per_year"]) for row in brains]
    return {"ResultsDigest": digest(results), "Columns": columns, "LabelsDigest": digest([cells, rates])}


def is_up_to_date(description: Mapping[str, Any], study: Study, change: GroupChange) -> bool:
    """Whether the results, verdicts, labels and visit times are still those behind an analysis."""
    now = describe_sources(study, change, description.get("Columns", ()), description.get("OfChange", False))
    # Up to 0.3.0, an analysis had no digest of the labels.
    has_same_labels = description.get("LabelsDigest") in (now["LabelsDigest"], None)
    return has_same_labels and description.get("ResultsDigest") == now["ResultsDigest"]
