"""Reading what earlier releases did not record, or recorded in another way."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from adflow.files import digest, read_json, write_text

SHIPPED_NORMS, SHIPPED_MODEL = "ixi", "oasis1"
"""Up to 0.3.0 only their names tell these from the user's own."""

_ANALYSIS_FILE = re.compile(
    r"group_vbm-(?P<maps>[0-9A-Za-z]+)(\.html|\.json|_clusters\.(tsv|json)|_methods\.(md|bib)"
    r"|_contrast-\d+_((z|p|thresholded)\.nii\.gz|figure\.(png|pdf)))"
    r"|group_regions-(?P<tables>[0-9A-Za-z]+)(_sites|_harmonized)?\.(tsv|json)"
)
_MODEL_FIELDS = ("Classes", "Threshold", "TrainedOn", "People", "Performance")
_METHODS, _EARLIER_METHODS = "logs/CITATION.md", "logs/CITATION_earlier.md"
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


def model_digest(metadata: Mapping[str, Any]) -> str:
    """Up to 0.2.0 a prediction had no digest, so only its sidecar's description tells a model apart."""
    return digest([metadata.get(key) for key in _MODEL_FIELDS])[:16]


def methods(out_dir: Path, version: str, engine: str) -> list[str]:
    """Up to 0.2.0 only the latest run was described. That text serves if it holds for all runs."""
    start = f"T1-weighted scans were processed with adflow {version} "
    with suppress(OSError, ValueError, LookupError, TypeError):
        runs = [read_json(file) for file in out_dir.glob("logs/runs/*/settings.json")]
        choices = {run["skull_strip"] for run in runs if run["version"] == version and not run["dry_run"]}
        file = out_dir / (_EARLIER_METHODS if (out_dir / _EARLIER_METHODS).exists() else _METHODS)
        text = file.read_text(encoding="utf-8")
        if len(choices) == 1 and text.startswith(start):
            return [part for part in text.strip().split("\n\n") if "were classified by" not in part]
    return [f"{start}and its *{engine}* engine."]


def keep_methods_text(out_dir: Path) -> None:
    """Call this before replacing the text. Up to 0.2.0 it is all that describes the results."""
    file, kept = out_dir / _METHODS, out_dir / _EARLIER_METHODS
    text = file.read_text(encoding="utf-8", errors="replace") if file.exists() else ""
    if re.match(r".{0,60} with adflow 0\.[12]\.", text) and not kept.exists():
        write_text(kept, text)


def has_same_images(rated_as: Sequence[str]) -> bool:
    """Up to 0.3.0 a result did not name its images. Only newer ones have ``rated_as``."""
    return not rated_as


def is_own_prediction(
    row: Mapping[str, str], metadata: Mapping[str, Any], dataset: str, is_adni: bool
) -> bool:
    """Whether a row that 0.3.0 wrote into the output folder may be of a model trained on these people.

    An ADNI participant is known to a model under any dataset's name.
    """
    if metadata.get("TrainedOn") == dataset or row.get("in_training") == "yes":
        return True
    return is_adni and not row["model"].startswith(SHIPPED_MODEL)
