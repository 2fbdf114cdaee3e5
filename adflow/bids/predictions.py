"""A scan's table of predictions. A model is known by its digest, since two may have one name."""

import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from adflow.bids import names
from adflow.bids.names import Scan
from adflow.bids.provenance import Provenance
from adflow.bids.publish import sidecar
from adflow.bids.raw import scan_of
from adflow.bids.tsv import MISSING, describe_columns, read_tsv, write_tsv
from adflow.files import atomic, digest, read_json, write_json

DIGEST = "model_digest"
_IDENTIFYING = ("Classes", "Threshold", "TrainedOn", "People", "Performance")
"""The fields of a sidecar that identify a model of 0.2.0, which recorded no digest."""

Row = dict[str, str]


def publish_predictions(
    out_dir: Path, source: Path, rows: list[dict[str, Any]], about: dict[str, Any], made: Provenance
) -> Path:
    """Write a row for each model, and in the sidecar what ``about`` says of it under its name.

    Rows of other models stay. One that has the name of a new model gets its digest added to that name.
    """
    scan, rows, about = scan_of(source), list(rows), dict(about)
    table, earlier = scan.path(out_dir, names.PREDICTIONS), described_models(out_dir, scan)
    new = {row[DIGEST] for row in rows}
    for row in read_tsv(table) if table.exists() else ():
        name, said = row["model"], earlier.get(row["model"], {})
        if row.get(DIGEST, MISSING) == MISSING:  # Up to 0.2.0, only its description tells a model apart.
            if name in about and all(about[name].get(key) == said.get(key) for key in _IDENTIFYING):
                continue
            row[DIGEST] = _stand_in_digest(said)
        if row[DIGEST] not in new:
            label = _with_digest(row) if name in about else name
            rows.append(row | {"model": label})
            about[label] = earlier.get(label, said)
    file = scan.path(out_dir, names.sidecar(names.PREDICTIONS))
    write_json(file, {"Models": earlier | about})  # Without its provenance, the stage counts as unfinished.
    write_tsv(table, rows)
    made = replace(made, methods=model_paragraphs(about))
    write_json(file, sidecar(names.PREDICTIONS, [source], made) | {"Models": about} | describe_columns(table))
    return table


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
        about = read_json(file.with_name(names.sidecar(file.name)))
        write_json(scan.path(folder, names.sidecar(suffix)), about | {"Sources": sources})


def described_models(out_dir: Path, scan: Scan) -> dict[str, Any]:
    """What the sidecar of a scan's predictions records of each model; nothing if it cannot be read."""
    try:
        return dict(read_json(scan.path(out_dir, names.sidecar(names.PREDICTIONS)))["Models"])
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def model_paragraphs(described: Mapping[str, Any]) -> list[str]:
    """The methods text of each model in :func:`described_models`."""
    return [
        said.get("Methods")
        or f"Scans were classified by the model *{name}* (trained on {said.get('TrainedOn')})."
        for name, said in described.items()
        if said
    ]


def told_apart(out_dir: Path, tables: Mapping[Scan, Sequence[Row]]) -> dict[Scan, list[Row]]:
    """The rows of several scans, with one name for each model and one model for each name."""
    known = {scan: [_identified(out_dir, scan, row) for row in rows] for scan, rows in tables.items()}
    digests = defaultdict(set)
    for rows in known.values():
        for row in rows:
            digests[row["model"]].add(row[DIGEST])
    return {
        scan: [row | {"model": _with_digest(row)} if len(digests[row["model"]]) > 1 else row for row in rows]
        for scan, rows in known.items()
    }


def _identified(out_dir: Path, scan: Scan, row: Row) -> Row:
    """The row with a digest, and with the name that its model was given."""
    if row.get(DIGEST, MISSING) == MISSING:
        return row | {DIGEST: _stand_in_digest(described_models(out_dir, scan).get(row["model"], {}))}
    return row | {"model": given_name(row)}


def given_name(row: Row) -> str:
    """The name of a row's model, without the digest that tells two models of one name apart."""
    return row["model"].removesuffix(f"-{row[DIGEST][:8]}")


def _with_digest(row: Row) -> str:
    return f"{row['model']}-{row[DIGEST][:8]}"


def _stand_in_digest(said: Mapping[str, Any]) -> str:
    return digest([said.get(key) for key in _IDENTIFYING])[:16]
