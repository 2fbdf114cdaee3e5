"""The output folder: which folders may be one, and the files at its root."""

import os
from pathlib import Path
from typing import Any

from adflow import __version__
from adflow.bids import names
from adflow.bids.description import FORMAT_VERSION, dataset_name, output_origin, source_dataset
from adflow.bids.locks import lock_shared_files
from adflow.bids.names import DESCRIPTION, TISSUES, Scan
from adflow.bids.products import ignored_patterns
from adflow.bids.raw import SCANNER_COLUMNS
from adflow.bids.tsv import write_tsv
from adflow.errors import DatasetError
from adflow.files import read_json, write_json, write_text

_RAW_FOLDERS = ("sourcedata", "code", "stimuli", "phenotype")
_OWN_NAMES = ("sub-*", "group.html", "group_*", "README", "dseg.tsv", ".bidsignore")
_README = """\
Derivatives of T1-weighted MRI, made by adflow: tissue maps, regional volumes, medial temporal lobe
slices, transforms, a quality verdict (*_qc.tsv) and class probabilities (*_predictions.tsv) for each
scan. The methods and their references are in logs/CITATION.md.

Predictions are for research. They are not a diagnosis.
"""
_SHARING = """\
What this folder shows of each person: the time between their scans and, if it has z-scores
(*_norms.tsv) or predictions, their sex and their age in whole years (89 at most). It holds no face,
diagnosis, test score, exact age or scan date.

Statistical analyses, z-scores from norms of the study's own controls, and predictions of a model that
was trained on these people can give away diagnoses. adflow keeps them in a separate, private folder.
"""


def check_output_folder(out_dir: Path, bids_dir: Path, engine: str) -> None:
    """Refuse a folder in which a run would overwrite, or mix with, anything but its own results."""
    if not (out_dir / DESCRIPTION).exists() or out_dir == bids_dir:
        cause = _why_taken(out_dir, bids_dir)
        # Looked for again, as another job may have set the folder up in the meantime.
        if cause and (out_dir == bids_dir or not (out_dir / DESCRIPTION).exists()):
            raise DatasetError(f"OUT_DIR {cause}. Use a new folder, such as BIDS_DIR/derivatives/adflow.")
        return
    made_with, source = output_origin(out_dir)
    if made_with != engine:
        raise DatasetError(f"OUT_DIR holds results of the {made_with} engine. Use a new folder for {engine}.")
    if source != dataset_name(bids_dir):
        raise DatasetError(
            f"OUT_DIR holds results of another dataset, '{source}', whose participants may share labels "
            f"with this one's. Use a new folder or, if it was only renamed, restore its Name."
        )


def _why_taken(out_dir: Path, bids_dir: Path) -> str | None:
    """Why a folder that adflow has not set up cannot become an output folder."""
    inside = out_dir.relative_to(bids_dir).parts if out_dir.is_relative_to(bids_dir) else ("",)
    if not inside or inside[0].startswith("sub-") or inside[0] in _RAW_FOLDERS:
        return "must not be the input dataset, or a part of its raw data"
    taken = [file for pattern in _OWN_NAMES for file in out_dir.glob(pattern)]
    logs = out_dir / "logs"
    # A dry run leaves logs, and begins them with its settings.
    if (logs.is_file() or any(logs.glob("[!.]*"))) and not any(logs.glob("runs/*-*-*")):
        taken.append(logs)
    for folder in out_dir.glob("[!.]*/"):
        is_dataset = os.path.lexists(folder / DESCRIPTION) and folder.resolve() != bids_dir
        if is_dataset or (out_dir.name == "derivatives" and folder != logs):
            taken.append(folder)
    return f"holds '{taken[0].name}', which adflow did not make" if taken else None


def write_dataset_files(out_dir: Path, bids_dir: Path, engine: str, revision: int) -> None:
    """Write what is missing at the root. What users have added to those files stays."""
    # A path to a dataset elsewhere would name the user's folders, so BIDS's usual place is given instead.
    link = os.path.relpath(bids_dir, out_dir) if out_dir.is_relative_to(bids_dir) else "sourcedata/raw"
    maker = {"Name": "adflow", "Version": __version__, "Engine": engine, "FormatVersion": FORMAT_VERSION}
    description = {
        "Name": "adflow derivatives",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [maker | {"MethodRevision": revision, "SourceName": dataset_name(bids_dir)}],
        "SourceDatasets": [source_dataset(bids_dir)],
        "DatasetLinks": {"raw": link},
    }
    tissues = [{"index": index, "name": tissue} for index, tissue in enumerate(TISSUES, 1)]
    files: list[tuple[str, Any, Any]] = [
        (DESCRIPTION, write_json, description),
        ("README", write_text, f"{_README}\n{_SHARING}"),
        ("dseg.tsv", write_tsv, tissues),
    ]
    if all((out_dir / name).exists() for name, _, _ in files) and not _additions(out_dir):
        return
    with lock_shared_files(out_dir):
        check_output_folder(out_dir, bids_dir, engine)  # Another engine's job may have been first.
        for name, write, content in files:
            if not (out_dir / name).exists():
                write(out_dir / name, content)
        for file, text in _additions(out_dir).items():
            write_text(file, text)


def _additions(out_dir: Path) -> dict[Path, str]:
    """New text for ``.bidsignore`` and ``README`` if they lack lines, as those of earlier releases do."""
    ignore, readme, longer = out_dir / ".bidsignore", out_dir / "README", {}
    lines = ignore.read_text(encoding="utf-8", errors="replace").splitlines() if ignore.exists() else []
    if missing := [pattern for pattern in ignored_patterns() if pattern not in lines]:
        longer[ignore] = "\n".join([*lines, *missing, ""])
    text = readme.read_text(encoding="utf-8", errors="replace")
    if _SHARING.partition(":")[0] not in text:
        longer[readme] = f"{text.rstrip()}\n\n{_SHARING}"
    return longer


def mark_revision(out_dir: Path, revision: int) -> None:
    """Record that all images in the folder are now of this adflow's method."""
    with lock_shared_files(out_dir):
        description = read_json(out_dir / DESCRIPTION)
        for maker in description["GeneratedBy"]:
            if maker.get("Name") == "adflow":
                maker.update(Version=__version__, MethodRevision=revision)
        write_json(out_dir / DESCRIPTION, description)


def published_scanner(out_dir: Path, scan: Scan) -> dict[str, Any]:
    """The scanner's fields by their columns, which are None without a readable sidecar."""
    try:
        sidecar = dict(read_json(scan.path(out_dir, names.sidecar(names.PREPROC_T1W))))
    except (OSError, ValueError, TypeError):
        sidecar = {}
    return {column: sidecar.get(key) for column, key in SCANNER_COLUMNS.items()}


def error_note(out_dir: Path, scan: Scan) -> Path:
    """The text file that holds the cause, for as long as a scan cannot be processed."""
    return out_dir / "logs" / "errors" / f"{scan.name}.txt"
