"""A folder of derivatives, as models see it."""

import csv
import hashlib
import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from adflow.bids.derivatives import error_note
from adflow.bids.description import read_description
from adflow.bids.inputs import people_of
from adflow.bids.names import MNI, QC, Scan, scans_with
from adflow.bids.tsv import read_tsv
from adflow.cohort import adni
from adflow.engines.registry import ENGINES
from adflow.errors import DatasetError
from adflow.models.folder import MODELS_DIR, ModelInfo, fingerprint, read_model
from adflow.models.recipe import InputSpec
from adflow.study.ratings import rated_verdict, read_result
from adflow.study.table import ScanRow

log = logging.getLogger(__name__)

OVERLAP_UNKNOWN = (
    "The model, or one that it started from, was trained on a dataset of another name, so adflow cannot tell "
    "whether it has seen these people, unless they have ADNI's identifiers. "
    "If it has, the scores are too high."
)


@dataclass(frozen=True)
class Source:
    root: Path
    dataset: str
    """The name of the raw dataset, which stays the same when it is processed again."""
    engine: str | None

    @classmethod
    def open(cls, root: Path) -> "Source":
        description = read_description(root)
        if description is None:
            raise DatasetError(
                f"'{root.name}' is not a folder of derivatives: it has no valid dataset_description.json."
            )
        return cls(root, description.source or description.name or "", description.engine)

    def check_outside(self, path: Path, what: str) -> None:
        """Refuse to write ``what`` into adflow's output folder, unless the user keeps the labels there."""
        is_shareable = self.engine and not (self.root / "participants.tsv").exists()
        if is_shareable and path.resolve().is_relative_to(self.root.resolve()):
            raise DatasetError(
                f"'{path.name}' lies in DERIVATIVES, which is made to be shared, but {what} can give away "
                "diagnoses. Name a place outside it."
            )

    def suffixes(self, spec: InputSpec) -> list[str]:
        return input_suffixes(spec, self.engine)

    def files(self, scan: Scan, spec: InputSpec) -> list[Path]:
        return [scan.path(self.root, suffix) for suffix in self.suffixes(spec)]

    def space(self, spec: InputSpec) -> str:
        """The entity, such as ``space-MNIaffine``, of the files that ``spec`` reads."""
        return self.suffixes(spec)[0].split("_")[0]

    def scans(self, spec: InputSpec) -> list[Scan]:
        """Every scan that has the input, or a QC verdict that may say why it has not."""
        suffix = self.suffixes(spec)[0]
        found = scans_with(self.root, suffix)
        if not found:
            raise DatasetError(
                f"No scan in '{self.root.name}' has the file that the model reads, *_{suffix}. "
                "Give the output folder of `adflow BIDS_DIR OUT_DIR participant`."
            )
        return sorted({*found, *scans_with(self.root, QC)})

    def failed_qc(self, scan: Scan) -> bool:
        """Derivatives that other software made have no verdict, and are taken as they are.

        adflow's own count as failed if they have no verdict (unfinished) or an error note (outdated).
        """
        file, rated = scan.path(self.root, QC), rated_verdict(self.root, scan)
        if rated and (result := read_result(self.root, scan)).processed:
            return not result.usable
        if rated == "fail":
            return True
        if not file.exists():
            return self.engine is not None
        try:
            verdicts = [row.get("verdict") for row in read_tsv(file)]
        except (UnicodeDecodeError, csv.Error):
            return True
        return verdicts not in (["pass"], ["warn"]) or error_note(self.root, scan).exists()

    def why_unusable(self, row: ScanRow, spec: InputSpec) -> str | None:
        if row.is_outdated:
            return row.result.reasons
        if self.failed_qc(row.scan):
            return "failed QC"
        return None if all(file.exists() for file in self.files(row.scan, spec)) else "input file is missing"

    def scan_key(self, scan: Scan) -> str:
        return _key(self.dataset, scan.name)

    def person_key(self, scan: Scan) -> str:
        """Recognises a person without listing labels. Whoever knows the dataset's name can reverse it."""
        return _key(self.dataset, scan.participant_id)

    def keys_in(self, info: ModelInfo, scan: Scan) -> set[str]:
        """The keys under which a model may know this person.

        ADNI's identifiers mean one person in every dataset. Others, such as ``sub-001``, only in their own.
        """
        if everywhere := adni_key(scan):
            return {self.person_key(scan), everywhere, *_keys_by_label(info, scan)}
        return {self.person_key(scan)}

    def in_training(self, info: ModelInfo, scan: Scan) -> str:
        """``yes``, ``no``, or ``unknown`` if the model learned from another dataset, which may overlap."""
        if self.keys_in(info, scan) & info.seen:
            return "yes"
        return "no" if self.is_all_data_of(info) else "unknown"

    def is_all_data_of(self, info: ModelInfo) -> bool:
        """Whether the model learned from no other dataset, so that everyone it has seen is recognised."""
        return info.datasets == (self.dataset,)

    def warn_of_overlap(self, info: ModelInfo, scans: Iterable[Scan]) -> None:
        """Say so if the model may have learned from these people in a dataset of another name."""
        if self.is_all_data_of(info):
            return
        log.info("%s: %s", info.name, OVERLAP_UNKNOWN)
        new = (scan for scan in scans if self.in_training(info, scan) != "yes")
        if same := {scan.participant_id for scan in new if _keys_by_label(info, scan) & info.seen}:
            log.warning(
                "%d people share labels with people in '%s', on which %s was trained, and count as new. "
                "If this is that dataset under another name, the scores are too high: restore its name.",
                len(same),
                "' or '".join(name for name in info.datasets if name != self.dataset),
                info.name,
            )


def input_suffixes(spec: InputSpec, engine: str | None) -> list[str]:
    """Of the files that a model reads. ``engine`` is None for another program's derivatives."""
    space = ENGINES[engine].space if engine in ENGINES else MNI
    suffixes = [file.replace("{template}", space) for file in spec.files]
    if spec.modulated and engine not in (None, "spm"):
        return [re.sub(r"(_label-[A-Z]+)_probseg", r"\1_desc-mod_probseg", suffix) for suffix in suffixes]
    return suffixes


def is_own_model(model: Path, dataset: str, *folders: Path) -> bool:
    """Whether it may have learned from the dataset of this name, or from a person in one of its folders.

    One label in common is enough, though two cohorts can both have a ``sub-01``. The models that ship with
    adflow are public.
    """
    if model.is_relative_to(MODELS_DIR.resolve()):
        return False
    return dataset in read_model(model).datasets or _knows_any(model, fingerprint(model), people_of(*folders))


@cache
def _knows_any(model: Path, version: str, people: frozenset[str]) -> bool:
    info = read_model(model)
    keys = (key for scan in map(Scan, people) for key in (adni_key(scan), *_keys_by_label(info, scan)))
    return not info.seen.isdisjoint(keys)


def adni_key(scan: Scan) -> str | None:
    """A key from ADNI's roster number, which a person keeps across phases and sites."""
    name = adni.participant_id(scan.participant_id)
    return name and _key("ADNI's roster", str(int(name.rpartition("S")[2])))


def _keys_by_label(info: ModelInfo, scan: Scan) -> set[str]:
    """The keys that a person with this label has in the model's own datasets."""
    return {_key(dataset, scan.participant_id) for dataset in info.datasets}


def _key(dataset: str, person: str) -> str:
    return hashlib.sha256(f"{dataset}\n{person}".encode()).hexdigest()[:16]
