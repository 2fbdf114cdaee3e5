"""The group's tables."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from adflow.anatomy.quality.checks import MEANINGS
from adflow.bids.names import IMAGES_WITHHELD, SCAN_COLUMNS, Scan
from adflow.bids.raw import SCANNER_COLUMNS
from adflow.bids.results import METHOD_COLUMNS, Result
from adflow.bids.tsv import write_sidecar, write_tsv
from adflow.data.regions import measure_name
from adflow.errors import DatasetError
from adflow.stats.rates import RATE_COLUMNS
from adflow.study.measures import THICKNESS, TISSUES, Measure
from adflow.study.table import ScanRow, Study

Cells = dict[str, Any]

_ATLAS_DIGEST = "atlas_digest"


def check_replaceable(out_dir: Path) -> None:
    """Refuse to overwrite a table of the user's that has the name of one of adflow's."""
    for name in ("qc", "volumes", "thickness", "norms", "predictions", "change", "rates"):
        file = out_dir / f"group_{name}.tsv"
        if file.exists() and not _is_ours(file, RATE_COLUMNS[:3] if name == "rates" else SCAN_COLUMNS):
            raise DatasetError(f"OUT_DIR holds a {file.name} that adflow did not write. Move or rename it.")


def _is_ours(file: Path, first_columns: Sequence[str]) -> bool:
    start = file.read_bytes()[:100].removeprefix(b"\xef\xbb\xbf")
    return not start or start.startswith("\t".join(first_columns).encode())


def write_qc(folder: Path, study: Study, outliers: Mapping[Scan, list[str]]) -> None:
    """The only table that also has the scans without results."""

    def cells(result: Result) -> Cells:
        row = {
            "verdict": result.verdict,
            "reasons": result.reasons,
            "outlying": ", ".join(outliers.get(result.scan, ())),
            "automatic_verdict": result.automatic_verdict,
            **result.measures,
        }
        return row | {IMAGES_WITHHELD: "yes" if result.images_withheld else "no"} if result.processed else row

    rows = [(row, cells(row.result)) for row in study.rows]
    _write(folder, "qc", rows, ["verdict", "reasons", "outlying"], MEANINGS)


def write_measures(folder: Path, study: Study) -> None:
    """The volumes and the thickness. A failed scan has a row, but no numbers."""
    done = _processed(study)
    volumes = [(row, _numbers(row.result, _volumes(row.result))) for row in done]
    _write(folder, "volumes", volumes, ["verdict", *(measure.column for measure in TISSUES.values())])
    thickness = [(row, _numbers(row.result, _read(THICKNESS, row.result))) for row in done]
    _write(folder, "thickness", thickness, ["verdict", *(measure.column for measure in THICKNESS.values())])


def _read(measures: Mapping[str, Measure], result: Result) -> Cells:
    return {measure.column: measure.read(result) for measure in measures.values()}


def _volumes(result: Result) -> Cells:
    """The tissues, and the regions as the scan's own table has them."""
    return _read(TISSUES, result) | {f"{measure_name(name)}_ml": ml for name, ml in result.regions.items()}


def _numbers(result: Result, numbers: Cells) -> Cells:
    return {"verdict": result.verdict} | (numbers if result.usable else dict.fromkeys(numbers))


def write_atlases(folder: Path, study: Study) -> None:
    """A table for each of the user's atlases. That of an atlas which no scan has any more is removed."""
    atlases = dict.fromkeys(atlas for row in study.rows for atlas in row.result.atlases)
    for sidecar in folder.glob("group_desc-*_volumes.json"):
        atlas = sidecar.name.split("_")[1].removeprefix("desc-")
        if atlas not in atlases and _ATLAS_DIGEST.encode() in sidecar.read_bytes():
            sidecar.with_suffix(".tsv").unlink(missing_ok=True)
            sidecar.unlink()
    for atlas in atlases:
        rows = [(row, _atlas_cells(row.result, atlas)) for row in study.rows if atlas in row.result.atlases]
        _write(folder, f"desc-{atlas}_volumes", rows)


def _atlas_cells(result: Result, atlas: str) -> Cells:
    """Each region's whole volume, then its grey matter."""
    volumes = result.atlases[atlas]
    numbers: Cells = {f"{region}_ml": ml for region, ml in volumes.whole.items()}
    numbers |= {f"{region}_ml_gm": ml for region, ml in volumes.grey.items()}
    return _numbers(result, numbers) | {_ATLAS_DIGEST: volumes.digest}


def write_norms(folder: Path, study: Study, norms: Mapping[Scan, dict[str, str]]) -> None:
    rows = [
        (row, _norms_cells(row.result, norms[row.scan])) for row in _processed(study) if row.scan in norms
    ]
    _write(folder, "norms", rows, ["verdict"])


def _norms_cells(result: Result, stored: dict[str, str]) -> Cells:
    """A scan may have been rated as failed since its z-scores were written."""
    cells: Cells = {"verdict": result.verdict} | stored
    if result.usable:
        return cells
    numbers = [name for name in stored if name.endswith(("_z", "_percentile"))]
    return cells | dict.fromkeys(numbers) | {"status": "failed_qc"}


def write_predictions(folder: Path, study: Study) -> None:
    rows = [(row, cells) for row in _processed(study) for cells in row.result.predictions]
    _write(folder, "predictions", rows, ["model", "status", "predicted"])


def _processed(study: Study) -> list[ScanRow]:
    return [row for row in study.rows if row.result.processed]


def _write(
    folder: Path,
    name: str,
    rows: Iterable[tuple[ScanRow, Cells]],
    first_columns: Sequence[str] = (),
    meanings: Mapping[str, str] | None = None,
) -> None:
    """In the order of the scans' names, with the scanner and the method after each row's own cells."""
    rows = sorted(rows, key=lambda pair: pair[0].scan)
    columns = dict.fromkeys(
        [*SCAN_COLUMNS, *first_columns, *(column for _, cells in rows for column in cells)]
    )
    whole = ({**row.scan.columns, **cells, **row.scanner, **row.result.method} for row, cells in rows)
    table = write_tsv(folder / f"group_{name}.tsv", whole, [*columns, *SCANNER_COLUMNS, *METHOD_COLUMNS])
    write_sidecar(table, meanings)
