"""Whether stored results are current: made from the raw scan, images, age and sex as they are now.

Every reader asks here. Planning also compares fingerprints, to tell whether other settings were asked for.
"""

import csv
from collections import ChainMap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from adflow.bids import names
from adflow.bids.inputs import is_same_input, raw_source
from adflow.bids.names import OUTDATED, Person, Scan
from adflow.bids.predictions import MADE_FROM, TOLD, described_models, rewrite_predictions, without_numbers
from adflow.bids.products import NORMS
from adflow.bids.provenance import Provenance, read_provenance
from adflow.bids.stored import older
from adflow.bids.tsv import MISSING, read_tsv, write_tsv
from adflow.files import read_json, write_json

REPLACED = "its T1w was replaced after it was processed; run the participant level again"
REMOVED = "its T1w is no longer in the raw dataset"

_NORMS_KEPT = ("measure", "unit", "age", "sex", "norms", "norms_digest")

Row = dict[str, str]


def why_outdated(out_dir: Path, scan: Scan, bids_dir: Path, images: Provenance | None) -> str | None:
    """:data:`REMOVED` or :data:`REPLACED`, unless the scan's images belong to the raw dataset as it is."""
    source = raw_source(bids_dir, scan)
    if source is None:
        return REMOVED
    return REPLACED if images and is_same_input(bids_dir, source, out_dir, images) is False else None


def is_person_current(out_dir: Path, person: Person, stage: str, usable: Mapping[str, str]) -> bool:
    """Whether a person's stage has finished, from images that are all among the ``usable`` identities."""
    stored = read_provenance(out_dir, person, stage)
    return stored is not None and stored.inputs.items() <= usable.items()


@dataclass(frozen=True)
class Basis:
    """What a scan's z-scores and predictions must have been made from."""

    scan: Scan
    folders: Sequence[Path]
    """The output folder and the private one."""
    images: Provenance | None
    person: Mapping[str, Any] | None = None
    """The ``age`` in whole years and the ``sex``. None if the tables cannot be read."""

    def norms(self, folder: Path, rows: list[Row]) -> list[Row]:
        """These rows of the scan's table of z-scores in one of the folders."""
        stored = read_provenance(folder, self.scan, NORMS) if rows else None
        if not rows or self._holds(stored.made_from if stored else "", _person_in(rows)):
            return rows
        blank = dict.fromkeys(rows[0], MISSING) | {"status": OUTDATED}
        return [blank | {name: row[name] for name in _NORMS_KEPT if name in row} for row in rows]

    def predictions(self, folders: Sequence[Path], rows: Sequence[Row]) -> list[Row]:
        """These rows of the scan's tables of predictions in some of the folders."""
        described = ChainMap(*(described_models(folder, self.scan) for folder in folders if rows))

        def holds(row: Row) -> bool:
            metadata = described.get(row.get("model", ""), {})
            return self._holds(metadata.get(MADE_FROM, ""), metadata.get(TOLD) or self._person_of_norms)

        return [row if holds(row) else without_numbers(row, OUTDATED) for row in rows]

    def withhold_outdated(self) -> None:
        """Remove the outdated numbers from the scan's own tables, and make their stages due."""
        for folder in self.folders:
            stored = readable_rows(table := self.scan.path(folder, names.NORMS))
            if (rows := self.norms(folder, stored)) != stored:
                _forget_fingerprint(table)
                self.scan.path(folder, names.CENTILES).unlink(missing_ok=True)
                write_tsv(table, rows)
            stored = readable_rows(table := self.scan.path(folder, names.PREDICTIONS))
            if (rows := self.predictions([folder], stored)) != stored:
                _forget_fingerprint(table)
                rewrite_predictions(folder, self.scan, rows)

    def _holds(self, made_from: str, told: Mapping[str, Any]) -> bool:
        has_same_person = self.person is None or told.items() <= self.person.items()
        return has_same_person and self._has_same_images(made_from)

    def _has_same_images(self, made_from: str) -> bool:
        if self.images is None:
            return True
        if made_from:
            return made_from == self.images.identity
        return older.has_same_images(self.images.rated_as)

    @cached_property
    def _person_of_norms(self) -> dict[str, Any]:
        """Up to 0.3.0 a prediction did not record the age. The z-scores beside it did."""
        tables = (readable_rows(self.scan.path(folder, names.NORMS)) for folder in self.folders)
        return next((_person_in(rows) for rows in tables if rows), {})


def _person_in(norms: Sequence[Row]) -> dict[str, Any]:
    age, sex = (norms[0].get(name) or MISSING for name in ("age", "sex"))
    return {"age": int(age) if age.isdecimal() else None, "sex": None if sex == MISSING else sex}


def readable_rows(table: Path) -> list[Row]:
    """No rows of a damaged table, which the next run makes again."""
    try:
        rows = read_tsv(table)
    except (OSError, ValueError, csv.Error):
        return []
    return rows if all(None not in (*row, *row.values()) for row in rows) else []


def _forget_fingerprint(table: Path) -> None:
    with suppress(OSError, ValueError, TypeError):  # Without a readable sidecar, the stage is due anyway.
        write_json(sidecar := table.with_suffix(".json"), read_json(sidecar) | {"Fingerprint": ""})
