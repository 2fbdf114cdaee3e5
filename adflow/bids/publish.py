"""Moving a stage's finished files into the output folder, and telling whether they are all still there."""

import csv
import fnmatch
import glob
import io
import math
import shutil
import struct
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from adflow.bids import names
from adflow.bids.derivatives import error_note
from adflow.bids.names import Scan, Unit
from adflow.bids.products import (
    ATLASES,
    CLASSIFICATION,
    IMAGES,
    NORMS,
    PRODUCTS,
    belongs_to,
    product_of,
    stage_tables,
    template_reference,
)
from adflow.bids.provenance import Provenance, read_provenance
from adflow.bids.stored import older
from adflow.bids.tsv import describe_columns, read_tsv
from adflow.files import atomic, file_digest, read_json, remove_partials, write_json


def publish(
    out_dir: Path,
    unit: Unit,
    stage: str,
    files: Iterable[Path],
    provenance: Provenance,
    sources: Sequence[Path],
    fields: Mapping[str, Mapping[str, Any]] | None = None,
    meanings: Mapping[str, str] | None = None,
) -> Path:
    """Copy a stage's files, which are named by their suffixes, and write their sidecars. Returns its table.

    ``sources`` are the raw scans, and ``fields`` holds more for some sidecars, by their files' suffixes.
    An image may also bring those as a JSON file. ``meanings`` describes further columns of the tables.
    Earlier results stay until every new file is on the disk under a hidden name. The stage's table is
    removed first and appears last. So if that table exists, the stage is finished.
    """
    by_suffix, table = {file.name: file for file in files}, stage_tables()[stage]
    withheld = _is_withheld(unit, stage, by_suffix.get(names.QC, unit.path(out_dir, names.QC)))
    fields = dict(fields or {})
    for suffix in [suffix for suffix in by_suffix if suffix.endswith(".nii.gz")]:
        if file := by_suffix.pop(names.sidecar(suffix), None):
            fields[suffix] = read_json(file)
    tables = (file for file in by_suffix.values() if file.suffix == ".tsv")
    columns = {names.sidecar(file.name): describe_columns(file, meanings) for file in tables}
    freely_named = sorted(suffix for suffix in by_suffix if "*" in product_of(suffix).suffix)
    provenance = replace(provenance, files=freely_named)
    if names.BRAIN_MASK in by_suffix and not withheld:
        provenance = replace(provenance, mask_digest=file_digest(by_suffix[names.BRAIN_MASK])[:24])
    tidy(out_dir, unit)
    with ExitStack() as renames:  # in reverse order

        def hidden(suffix: str) -> Path:
            return renames.enter_context(atomic(unit.path(out_dir, suffix)))

        for suffix in sorted(by_suffix, key=lambda suffix: (suffix != table, suffix)):
            product, beside = product_of(suffix), names.sidecar(suffix)
            if product.shows_no_anatomy or not withheld:
                shutil.copyfile(by_suffix[suffix], hidden(suffix))
                if product.description or product.ends_stage:
                    content = sidecar(suffix, sources, provenance) | dict(fields.get(suffix, {}))
                    write_json(hidden(beside), content | columns.get(beside, {}))
                elif withheld and beside in columns:  # It usually shares the sidecar of an image.
                    write_json(hidden(beside), columns[beside])
        if stage == IMAGES and isinstance(unit, Scan):
            _clear_for_images(out_dir, unit, provenance)
        else:
            retract(out_dir, unit, stage)
    return unit.path(out_dir, table)


def sidecar(suffix: str, sources: Sequence[Path], provenance: Provenance) -> dict[str, Any]:
    product, raw = product_of(suffix), [f"bids:raw:{source.as_posix()}" for source in sources]
    content = {"Description": product.description, **product.sidecar, "Sources": raw}
    if suffix.endswith(".nii.gz"):
        space = names.space_of(suffix)
        content |= template_reference(space) if space else {"SpatialReference": raw[0]}
    return content | provenance.as_sidecar() if product.ends_stage else content


def tidy(out_dir: Path, unit: Unit) -> None:
    """Remove the unfinished files of a job that was killed."""
    remove_partials(out_dir / unit.folder, partial(belongs_to, unit))


def retract(out_dir: Path, unit: Unit, stage: str) -> None:
    """Remove the stage's results, its table first."""
    start, files = f"{unit.name}_", (out_dir / unit.folder).glob("sub-*")
    present = [file.name.removeprefix(start) for file in files if file.name.startswith(start)]
    products = [product for product in PRODUCTS if product.stage == stage and not product.outlasts_stage]
    for product in sorted(products, key=lambda product: not product.ends_stage):
        for pattern in (product.pattern, names.sidecar(product.pattern)):
            for suffix in fnmatch.filter(present, pattern):
                unit.path(out_dir, suffix).unlink(missing_ok=True)


def _clear_for_images(out_dir: Path, scan: Scan, new: Provenance) -> None:
    """Remove the scan's images and, if the new ones differ, what was made from them.

    Z-scores and predictions of the same raw file stay, so that they can be marked as outdated.
    """
    stored = read_provenance(out_dir, scan)
    retract(out_dir, scan, IMAGES)
    if stored is None or stored.identity != new.identity:
        remove_atlases(out_dir, scan)
        for stage in sorted(stage_tables().keys() - {IMAGES}):
            later = read_provenance(out_dir, scan, stage)
            if not (stage in (NORMS, CLASSIFICATION) and later and later.inputs == new.inputs):
                retract(out_dir, scan, stage)
                retract(out_dir, scan.person, stage)
    error_note(out_dir, scan).unlink(missing_ok=True)


def atlas_digests(out_dir: Path, scan: Scan) -> dict[str, str]:
    """By the name of each atlas that adflow has carried to the scan. A user's own label image has none."""
    found, start = {}, f"{scan.name}_desc-"
    for file in sorted((out_dir / scan.folder).glob(f"{glob.escape(start)}*_dseg.json")):
        with suppress(OSError, ValueError, LookupError, TypeError):
            found[file.name.removeprefix(start).removesuffix("_dseg.json")] = read_json(file)["AtlasDigest"]
    return found


def remove_atlases(out_dir: Path, scan: Scan) -> None:
    retract(out_dir, scan, ATLASES)
    for name in atlas_digests(out_dir, scan):
        for extension in ("tsv", "nii.gz", "json"):
            scan.path(out_dir, f"desc-{name}_dseg.{extension}").unlink(missing_ok=True)


def is_complete(out_dir: Path, unit: Unit, stage: str, provenance: Provenance, space: str) -> bool:
    """Whether nothing that the stage published has been deleted or cut short."""
    try:
        withheld = _is_withheld(unit, stage, unit.path(out_dir, names.QC))
        present = {file.name for file in (out_dir / unit.folder).iterdir()}
        for product in PRODUCTS:
            is_due = product.stage == stage and product.since <= provenance.revision and not product.optional
            if is_due and (product.shows_no_anatomy or not withheld):
                suffix = product.in_space(space)
                has_sidecar = f"{unit.name}_{names.sidecar(suffix)}" in present or not product.description
                if not (has_sidecar and is_whole(unit.path(out_dir, suffix))):
                    return False
        return all(is_whole(unit.path(out_dir, suffix)) for suffix in provenance.files)
    except (OSError, ValueError, LookupError, csv.Error):
        return False


def withholds_images(qc: Mapping[str, str]) -> bool:
    """Whether a row of a QC table says that the mask may include the face."""
    return qc[names.IMAGES_WITHHELD] != "no" if names.IMAGES_WITHHELD in qc else older.withholds_images(qc)


def _is_withheld(unit: Unit, stage: str, qc_table: Path) -> bool:
    """Whether the stage's images must be held back. Z-scores and predictions may lie apart from the table."""
    can_show_face = isinstance(unit, Scan) and stage not in (NORMS, CLASSIFICATION)
    return can_show_face and withholds_images(read_tsv(qc_table)[0])


def is_whole(path: Path) -> bool:
    """Whether a file is as long as its header says. Of a large one, only the two ends are read."""
    try:
        return _is_whole(path)
    except (OSError, ValueError, struct.error, zlib.error):
        return False


def _is_whole(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(4096)
        size = file.seek(-8, io.SEEK_END) + 8
        end = file.read()
    if path.suffix == ".h5":
        return struct.unpack_from("<Q", start, 40)[0] <= size  # the superblock's address of the end
    if path.suffix == ".gz":  # It ends with the size of its content.
        header = zlib.decompressobj(wbits=31).decompress(start, 352)
        (axes, *shape), (bits,) = struct.unpack_from("<8h", header, 40), struct.unpack_from("<h", header, 72)
        (offset,) = struct.unpack_from("<f", header, 108)
        return int.from_bytes(end[-4:], "little") == int(offset) + math.prod(shape[:axes]) * bits // 8
    if path.suffix == ".json":
        return bool(read_json(path))
    if path.suffix == ".html":
        return b"</html>" in end
    if path.suffix == ".tsv":
        return end.endswith(b"\n") and len(path.read_text(encoding="utf-8").strip().splitlines()) > 1
    return True
