"""Finding the brain mask that a user has edited for a scan."""

from dataclasses import dataclass
from pathlib import Path

from adflow.bids.inputs import is_same_input
from adflow.bids.names import BRAIN_MASK, Scan
from adflow.bids.provenance import Provenance, read_provenance
from adflow.bids.publish import is_whole
from adflow.bids.raw import scan_of
from adflow.errors import ScanError
from adflow.files import file_digest

EDITED_MASK = "edited_mask"
"""The setting under which a result records the digest of its edited mask."""


@dataclass(frozen=True)
class EditedMask:
    digest: str
    file: Path | None
    """None if it was given to an earlier run, and the output folder has no copy."""


def mask_files(masks_dir: Path, scan: Scan) -> list[Path]:
    """The scan's masks, directly in the folder or laid out as in the output folder."""
    name = f"{scan.name}_{BRAIN_MASK}"
    files = (masks_dir / folder / n for folder in ("", scan.folder) for n in (name, name.removesuffix(".gz")))
    return [file for file in files if file.exists()]


def edited_mask(masks_dir: Path | None, bids_dir: Path, source: Path, out_dir: Path) -> EditedMask | None:
    """The scan's mask in ``masks_dir``, or else the one used before, if the raw scan has not changed.

    An unchanged copy of adflow's own mask is not an edit. A mask that was edited in the output folder is an
    error unless ``masks_dir`` has a copy, because processing the scan would overwrite it.
    """
    scan = scan_of(source)
    stored, published = read_provenance(out_dir, scan), scan.path(out_dir, BRAIN_MASK)
    given = _given_mask(masks_dir, scan)
    given_digest = given.digest if given else None
    digest_on_disk = _digest(published) if stored and is_whole(published) else None
    digest_as_published = (stored and stored.mask_digest) or digest_on_disk
    if digest_on_disk and digest_on_disk not in (digest_as_published, given_digest):
        raise ScanError(
            f"{published.name} was edited in the output folder; move it to a folder of its own, and name "
            "that with --masks"
        )
    if given and given.digest in (_own_mask(stored), *_earlier_masks(out_dir, scan)):
        return None
    last_edit = stored.settings.get(EDITED_MASK) if stored else None
    if given and given.digest not in (digest_as_published, last_edit):
        return given
    if not (stored and last_edit):
        return None
    if is_same_input(bids_dir, source, out_dir, stored):
        copy = published if digest_on_disk else None
        return EditedMask(last_edit, given.file if given else copy)
    if given and given.file:
        raise ScanError(
            f"its T1w was replaced after {given.file.name} was edited; remove it from the --masks folder"
        )
    return None


def _given_mask(masks_dir: Path | None, scan: Scan) -> EditedMask | None:
    files = mask_files(masks_dir, scan) if masks_dir else []
    if len(files) > 1:
        raise ScanError("the folder of edited masks holds two for this scan; keep one")
    return EditedMask(_digest(files[0]), files[0]) if files else None


def remember_own_mask(out_dir: Path, scan: Scan) -> None:
    """Before adflow replaces a mask of its own, note it, so that a copy of it is not taken for an edit."""
    if (digest := _own_mask(read_provenance(out_dir, scan))) and digest not in _earlier_masks(out_dir, scan):
        _list_file(out_dir, scan).parent.mkdir(parents=True, exist_ok=True)
        with _list_file(out_dir, scan).open("a", encoding="ascii") as file:
            print(digest, file=file)


def _own_mask(stored: Provenance | None) -> str | None:
    return stored.mask_digest if stored and EDITED_MASK not in stored.settings else None


def _earlier_masks(out_dir: Path, scan: Scan) -> list[str]:
    file = _list_file(out_dir, scan)
    return file.read_text("ascii", "replace").split() if file.exists() else []


def _list_file(out_dir: Path, scan: Scan) -> Path:
    return out_dir / "logs" / "masks" / f"{scan.name}.txt"


def _digest(file: Path) -> str:
    return file_digest(file)[:24]
