"""Reading what earlier releases did not record, or recorded in another way."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from adflow.files import digest

SHIPPED_NORMS, SHIPPED_MODEL = "ixi", "oasis1"
"""Up to 0.3.0 only their names tell these from the user's own."""

_ANALYSIS_FILE = re.compile(
    r"group_vbm-(?P<maps>[0-9A-Za-z]+)(\.html|\.json|_clusters\.(tsv|json)|_methods\.(md|bib)"
    r"|_contrast-\d+_((z|p|thresholded)\.nii\.gz|figure\.(png|pdf)))"
    r"|group_regions-(?P<tables>[0-9A-Za-z]+)(_sites|_harmonized)?\.(tsv|json)"
)
_MODEL_FIELDS = ("Classes", "Threshold", "TrainedOn", "People", "Performance")
_SKULL_STRIP = ("auto", "force", "skip")


def method_revision(version: str) -> int:
    """Of a release that did not record one: 0 for 0.1.0, and 1 for 0.2.0."""
    return 0 if version.startswith("0.1.") else 1


def analysis_of(file_name: str) -> str | None:
    """Up to 0.3.0 an analysis kept no list of its files, so they are known by their exact names."""
    found = _ANALYSIS_FILE.fullmatch(file_name)
    return found and (found["maps"] or found["tables"])


def source_name(source_datasets: Iterable[Mapping[str, Any]]) -> Any:
    """Up to 0.2.0 the raw dataset's name was in ``SourceDatasets``, where BIDS has no such key."""
    return next((entry["Name"] for entry in source_datasets if entry.get("Name")), None)


def withholds_images(qc: Mapping[str, str]) -> bool:
    """Up to 0.2.0 a QC table said it only in words."""
    return "no images were written" in (qc.get("reasons") or "")


def fingerprint_parts(scanners: Sequence[Mapping[str, Any]], engine: str | None) -> Iterator[tuple[Any, ...]]:
    """Up to 0.2.0 only the fingerprint was recorded. These may have gone into it beside the raw file."""
    return ((fields, engine, choice) for choice in _SKULL_STRIP for fields in scanners)


def model_digest(about: Mapping[str, Any]) -> str:
    """Up to 0.2.0 a prediction had no digest, so only its sidecar's description tells a model apart."""
    return digest([about.get(key) for key in _MODEL_FIELDS])[:16]


def has_same_images(rated_as: Sequence[str]) -> bool:
    """Up to 0.3.0 a result did not name its images. Only newer ones have ``rated_as``."""
    return not rated_as


def is_own_prediction(row: Mapping[str, str], about: Mapping[str, Any], dataset: str, is_adni: bool) -> bool:
    """Whether a row that 0.3.0 wrote into the output folder may be of a model trained on these people.

    An ADNI participant is known to a model under any dataset's name.
    """
    if about.get("TrainedOn") == dataset or row.get("in_training") == "yes":
        return True
    return is_adni and not row["model"].startswith(SHIPPED_MODEL)
