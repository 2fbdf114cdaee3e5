"""Bringing an output folder of an earlier release up to date."""

import re
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from adflow.bids import names
from adflow.bids.names import Person, Scan, people_in, scans_with
from adflow.bids.predictions import (
    DIGEST,
    MADE_FROM,
    described_models,
    identified,
    rewrite_predictions,
    saliency_files,
)
from adflow.bids.products import NORMS
from adflow.bids.provenance import read_provenance
from adflow.bids.publish import atlas_digests, retract
from adflow.bids.stored import older
from adflow.bids.stored.current import readable_rows
from adflow.bids.stored.options import Record, Used
from adflow.bids.tsv import MISSING
from adflow.files import atomic, read_json, write_json, write_text

UNKNOWN_TABLE = Used("")
"""Up to 0.3.0 the name of the labels was not recorded."""
_PEOPLE_ASKED = 50
_LOGGED_PREDICTION = re.compile(
    r"(; [^;\n]+: ([^;\n]* \(probability of |no prediction \()|Predictions, for research).*"
)

ReadPerson = Callable[[Scan], tuple[float | None, str | None]]
"""Gives the age and the sex in the dataset's own tables."""


def infer_record(out_dir: Path, private: Path, read_person: ReadPerson) -> Record:
    """What the results of a few people were made with."""
    record: Record = {}
    for person in sorted(islice(people_in(out_dir), _PEOPLE_ASKED)):
        found = list(_used_for_change(out_dir, Person(person)))
        for scan in scans_with(out_dir, names.QC, person):
            found += [("atlas", Used(*atlas)) for atlas in atlas_digests(out_dir, scan).items()]
            found += [
                pair for folder in (out_dir, private) for pair in _used_for_scores(folder, scan, read_person)
            ]
        for option, used in found:
            if used not in record.setdefault(option, []):
                record[option].append(used)
    if "norms" in record:  # A scan has one set of z-scores. If some are from the user's norms, those count.
        record["norms"] = [min(record["norms"], key=lambda used: used.is_shipped)]
    return record


def _used_for_change(out_dir: Path, person: Person) -> Iterator[tuple[str, Used]]:
    rows = readable_rows(person.path(out_dir, names.CHANGE))
    if rows and rows[0].get("times_from") == "labels":
        yield "labels", UNKNOWN_TABLE


def _used_for_scores(folder: Path, scan: Scan, read_person: ReadPerson) -> Iterator[tuple[str, Used]]:
    had_age = had_sex = False
    for row in readable_rows(scan.path(folder, names.NORMS))[:1]:
        is_shipped = row["norms"] == older.SHIPPED_NORMS
        had_age, had_sex = row["age"] != MISSING, row["sex"] != MISSING
        yield "norms", Used(row["norms"], "" if is_shipped else row["norms_digest"], is_shipped)
    for stored in readable_rows(scan.path(folder, names.PREDICTIONS)):
        row = identified(folder, scan, stored)
        is_shipped = row["model"] == older.SHIPPED_MODEL
        had_age |= row.get("age_adjusted") == "yes"
        yield "model", Used(row["model"], "" if is_shipped else row[DIGEST], is_shipped)
    age, sex = read_person(scan) if had_age or had_sex else (None, None)
    if (had_age and age is None) or (had_sex and sex is None):
        yield "labels", UNKNOWN_TABLE


@dataclass(frozen=True)
class Exposed:
    """A scan's results that may have been fitted to the dataset's labels, but lie in the output folder."""

    out_dir: Path
    scan: Scan
    norms: list[str]
    models: list[str]

    @classmethod
    def find(
        cls, out_dir: Path, scan: Scan, dataset: str, is_adni: bool, private: Collection[str]
    ) -> "Exposed | None":
        """``private`` has the digests of the norms and models that are now known to be the dataset's own.

        Z-scores of 0.3.0 do not say whose controls gave their norms, so all but adflow's own count.
        """
        norms, models = [], []
        stored = read_provenance(out_dir, scan, NORMS)
        if stored and (private or not stored.made_from):
            for row in readable_rows(scan.path(out_dir, names.NORMS))[:1]:
                is_unknown = not stored.made_from and row["norms"] != older.SHIPPED_NORMS
                if is_unknown or row.get("norms_digest") in private:
                    norms.append(row["norms"])
        described = described_models(out_dir, scan)
        if private or any(MADE_FROM not in metadata for metadata in described.values()):
            for row in readable_rows(scan.path(out_dir, names.PREDICTIONS)):
                metadata = described.get(row["model"], {})
                was_own = MADE_FROM not in metadata and older.is_own_prediction(
                    row, metadata, dataset, is_adni
                )
                if was_own or row.get(DIGEST) in private:
                    models.append(row["model"])
        return cls(out_dir, scan, norms, models) if norms or models else None

    def move(self, private: Path) -> None:
        """Copies come first, so that an interrupted move loses nothing. The person's page goes too."""
        out_dir, scan = self.out_dir, self.scan
        page = f"{scan.participant_id}.html"
        if (out_dir / page).exists():
            _move(out_dir / page, private / page)
        if self.norms:
            for suffix in (names.CENTILES, names.sidecar(names.NORMS), names.NORMS):
                _copy(scan.path(out_dir, suffix), scan.path(private, suffix))
            retract(out_dir, scan, NORMS)
        if self.models:
            rows = readable_rows(scan.path(out_dir, names.PREDICTIONS))
            private_rows = [row for row in rows if row["model"] in self.models]
            for file in saliency_files(out_dir, scan, private_rows):
                _move(file, private / file.relative_to(out_dir))
            self._add_predictions(private, private_rows)
            rewrite_predictions(out_dir, scan, [row for row in rows if row not in private_rows])

    def _add_predictions(self, private: Path, rows: list[dict[str, str]]) -> None:
        """Those that the private folder already has stay as they are."""
        out_dir, scan, sidecar = self.out_dir, self.scan, names.sidecar(names.PREDICTIONS)
        kept = readable_rows(scan.path(private, names.PREDICTIONS))
        if described := kept and described_models(private, scan):
            models = {"Models": described_models(out_dir, scan) | described}
            write_json(scan.path(private, sidecar), read_json(scan.path(private, sidecar)) | models)
        else:
            _copy(scan.path(out_dir, sidecar), scan.path(private, sidecar))
        known = {row["model"] for row in kept}
        rewrite_predictions(private, scan, [*kept, *(row for row in rows if row["model"] not in known)])


def move_logs(out_dir: Path, private: Path, models: Collection[str]) -> None:
    """Up to 0.3.0 a run's log gave every model's prediction, and a dry run described own norms and models."""
    for file in out_dir.glob("logs/runs/*/CITATION.*"):
        _move(file, private / file.relative_to(out_dir))
    for log in out_dir.glob("logs/runs/*/log.txt") if models else ():
        with suppress(FileNotFoundError):  # Another job has just moved it.
            text = log.read_text(encoding="utf-8", errors="replace")
            if any(f"; {model}: " in text for model in models):
                _move(log, private / log.relative_to(out_dir))


def remove_logged_predictions(out_dir: Path) -> None:
    """Beside the images, a logged probability tells the age that the model was given."""
    for log in out_dir.glob("logs/runs/*/log.txt"):
        text, count = _LOGGED_PREDICTION.subn("", log.read_text(encoding="utf-8", errors="replace"))
        if count:
            write_text(log, text)


def _copy(file: Path, target: Path) -> None:
    if file.exists():
        with atomic(target) as partial:
            shutil.copyfile(file, partial)


def _move(file: Path, target: Path) -> None:
    with suppress(FileNotFoundError):  # The job with another scan of this person may be first.
        _copy(file, target)
        file.unlink()
