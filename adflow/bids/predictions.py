"""A scan's table of predictions. A model is known by its digest, since two may have one name."""

import glob
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from adflow.bids import names
from adflow.bids.names import OUTDATED, Scan
from adflow.bids.products import CLASSIFICATION
from adflow.bids.provenance import Provenance
from adflow.bids.publish import retract, sidecar
from adflow.bids.raw import scan_of
from adflow.bids.stored import older
from adflow.bids.tsv import MISSING, describe_columns, read_tsv, write_tsv
from adflow.files import atomic, read_json, write_json

DIGEST = "model_digest"
MADE_FROM, TOLD = "MadeFrom", "Person"
"""Keys for each model in the sidecar: the identity of the images, and the age and sex that it was told."""

Row = dict[str, str]


def publish_predictions(
    folder: Path, source: Path, rows: list[dict[str, Any]], metadata: dict[str, Any], provenance: Provenance
) -> Path:
    """Write a row for each model, and in the sidecar what ``metadata`` says of it under its name.

    Rows of other models stay. One that has the name of a new model gets its digest added to that name,
    unless it is of other images.
    """
    scan, rows = scan_of(source), list(rows)
    images = {MADE_FROM: provenance.made_from} if provenance.made_from else {}
    metadata = {name: facts | images for name, facts in metadata.items()}
    table, earlier = scan.path(folder, names.PREDICTIONS), described_models(folder, scan)
    new_names, new_digests = set(metadata), {row[DIGEST] for row in rows}
    new_digests |= {older.model_digest(facts) for facts in metadata.values()}
    for stored in read_tsv(table) if table.exists() else ():
        row, facts = identified(folder, scan, stored), earlier.get(stored["model"], {})
        is_namesake = row["model"] in new_names
        if row[DIGEST] in new_digests or (is_namesake and row["status"] == OUTDATED):
            continue
        name = _with_digest(row) if is_namesake else stored["model"]
        rows.append(row | {"model": name})
        metadata[name] = earlier.get(name, facts)
    file = scan.path(folder, names.sidecar(names.PREDICTIONS))
    write_json(
        file, {"Models": earlier | metadata}
    )  # Without its provenance, the stage counts as unfinished.
    write_tsv(table, rows)
    provenance = replace(provenance, methods=model_paragraphs(metadata))
    content = sidecar(names.PREDICTIONS, [source], provenance) | {"Models": metadata}
    write_json(file, content | describe_columns(table))
    return table


def rewrite_predictions(folder: Path, scan: Scan, rows: Sequence[Row]) -> None:
    """Leave these rows in a scan's table. The sidecar and the maps of those without numbers follow suit."""
    table = scan.path(folder, names.PREDICTIONS)
    for file in saliency_files(folder, scan, [row for row in rows if row["status"] == OUTDATED]):
        file.unlink(missing_ok=True)
    if not rows:
        retract(folder, scan, CLASSIFICATION)
        return
    described = described_models(folder, scan)
    metadata = {row["model"]: described.get(row["model"], {}) for row in rows}
    write_tsv(table, rows)
    with suppress(OSError, ValueError, TypeError):  # Without a readable sidecar, the stage is due anyway.
        content = read_json(file := table.with_suffix(".json"))
        write_json(file, content | {"Methods": model_paragraphs(metadata), "Models": metadata})


def without_numbers(row: Row, status: str) -> Row:
    kept = ("model", DIGEST, "in_training")
    return {name: cell if name in kept else MISSING for name, cell in row.items()} | {"status": status}


def saliency_files(folder: Path, scan: Scan, rows: Sequence[Row]) -> list[Path]:
    """The maps of these rows' models, each followed by its sidecar."""
    found = []
    pattern = f"{glob.escape(scan.name)}_space-*_saliency.json"
    for file in sorted((folder / scan.folder).glob(pattern)) if rows else ():
        with suppress(OSError, ValueError, LookupError, TypeError):
            metadata = read_json(file)
            if any(_made_map(row, metadata) for row in rows):
                found += [file.with_suffix(".nii.gz"), file]
    return found


def _made_map(row: Row, metadata: Mapping[str, Any]) -> bool:
    if "ModelDigest" in metadata and row.get(DIGEST, MISSING) != MISSING:
        return metadata["ModelDigest"] == row[DIGEST]
    return metadata["Model"] == row["model"]


def replace_saliency(
    folder: Path, scan: Scan, maps: Sequence[Path], suffixes: Sequence[str], inputs: Sequence[str]
) -> None:
    """Publish a model's new ``maps`` under these suffixes, or remove its old ones if there are none.

    ``inputs`` are the suffixes of the images that the model read.
    """
    sources = [f"bids::{scan.path(Path(), suffix).as_posix()}" for suffix in inputs]
    for suffix in suffixes:
        scan.path(folder, suffix).unlink(missing_ok=True)
        scan.path(folder, names.sidecar(suffix)).unlink(missing_ok=True)
    for file, suffix in zip(maps, suffixes, strict=False):
        with atomic(scan.path(folder, suffix)) as partial:
            shutil.copyfile(file, partial)
        metadata = read_json(file.with_name(names.sidecar(file.name)))
        write_json(scan.path(folder, names.sidecar(suffix)), metadata | {"Sources": sources})


def described_models(out_dir: Path, scan: Scan) -> dict[str, Any]:
    """What the sidecar of a scan's predictions records of each model; nothing if it cannot be read."""
    try:
        return dict(read_json(scan.path(out_dir, names.sidecar(names.PREDICTIONS)))["Models"])
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def model_paragraphs(described: Mapping[str, Any]) -> list[str]:
    """The methods text of each model in :func:`described_models`."""
    return [
        metadata.get("Methods")
        or f"Scans were classified by the model *{name}* (trained on {metadata.get('TrainedOn')})."
        for name, metadata in described.items()
        if "Methods" in metadata or "TrainedOn" in metadata
    ]


def told_apart(out_dir: Path, tables: Mapping[Scan, Sequence[Row]]) -> dict[Scan, list[Row]]:
    """The rows of several scans, with one name for each model and one model for each name."""
    known = {scan: [identified(out_dir, scan, row) for row in rows] for scan, rows in tables.items()}
    digests = defaultdict(set)
    for rows in known.values():
        for row in rows:
            digests[row["model"]].add(row[DIGEST])
    return {
        scan: [row | {"model": _with_digest(row)} if len(digests[row["model"]]) > 1 else row for row in rows]
        for scan, rows in known.items()
    }


def identified(out_dir: Path, scan: Scan, row: Row) -> Row:
    """The row with a digest, and with the name that its model was given."""
    if row.get(DIGEST, MISSING) == MISSING:
        return row | {DIGEST: older.model_digest(described_models(out_dir, scan).get(row["model"], {}))}
    return row | {"model": given_name(row)}


def given_name(row: Row) -> str:
    """The name of a row's model, without the digest that tells two models of one name apart."""
    return row["model"].removesuffix(f"-{row[DIGEST][:8]}")


def _with_digest(row: Row) -> str:
    return f"{row['model']}-{row[DIGEST][:8]}"
