"""Whether stored results still belong to the raw files."""

import hashlib
import math
import time
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

from adflow.bids.derivatives import published_scanner
from adflow.bids.description import read_description
from adflow.bids.names import Scan, people_in
from adflow.bids.provenance import Provenance
from adflow.bids.raw import SCANNER_COLUMNS, SUFFIXES, scan_of, scanner_metadata
from adflow.bids.stored import older
from adflow.errors import ScanError
from adflow.files import digest, file_digest, write_text

CONTENT = "<content>"
"""Stands for the file's bytes among the parts of a digest."""

_VOXELS_AT_ONCE = 2**18
_SETTLED_SECONDS = 2
"""Time stamps can be this coarse, so a newer file could change again and keep the same ones."""


class RawFile:
    """Digests of a raw scan. They are remembered in ``logs/inputs``, so the file is seldom read."""

    def __init__(self, bids_dir: Path, source: Path, out_dir: Path) -> None:
        self._file, self._memo = bids_dir / source, memo_file(out_dir, scan_of(source))
        stat = self._file.stat()
        # Unlike the time of modification, that of the last change cannot be set back.
        self._state = (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        self._settled = time.time() - stat.st_ctime > _SETTLED_SECONDS
        self._known: dict[str, str] = {}
        self._used: dict[str, str] = {}
        with suppress(OSError, ValueError):
            self._known = dict(line.split() for line in self._memo.read_text(encoding="utf-8").splitlines())

    def digest(self, *parts: object) -> str:
        """The digest of ``parts``, among which :data:`CONTENT` stands for the file's SHA-256.

        That SHA-256 is never published. So if a part is an age, nobody can find it by trying every age.
        """
        key = digest((self._state, parts))[:24]
        if key not in self._known:
            self._known[key] = digest(tuple(self._content if p is CONTENT else p for p in parts))[:24]
        return self._used.setdefault(key, self._known[key])

    def remember(self) -> None:
        """Save the digests that were asked for, if the file had to be read for them."""
        if self._settled and "_content" in vars(self):
            with suppress(OSError):
                write_text(self._memo, "".join(f"{key} {value}\n" for key, value in self._used.items()))

    @cached_property
    def _content(self) -> str:
        return file_digest(self._file)


def voxel_digest(file: Path) -> str:
    """The same for a scan's values however they are stored, and whatever else its header says."""
    import nibabel  # These would slow a rerun, which does not come here.
    import numpy as np
    from isal import igzip

    try:
        voxels = nibabel.load(file).dataobj  # type: ignore[attr-defined]
        found, count = hashlib.sha256(), math.prod(voxels.shape)
        with igzip.open(file) if file.suffix == ".gz" else file.open("rb") as stream:
            stream.seek(voxels.offset)
            for start in range(0, count, _VOXELS_AT_ONCE):
                size = min(_VOXELS_AT_ONCE, count - start)
                stored = np.frombuffer(stream.read(size * voxels.dtype.itemsize), voxels.dtype, size)
                values = stored.astype(np.float32) * np.float32(voxels.slope) + np.float32(voxels.inter)
                found.update(values.data)
    except Exception:  # gzip and nibabel have no error in common. Processing the scan names the cause.
        return file_digest(file)
    return found.hexdigest()


def memo_file(out_dir: Path, scan: Scan) -> Path:
    return out_dir / "logs" / "inputs" / f"{scan.name}.txt"


def raw_source(bids_dir: Path, scan: Scan) -> Path | None:
    """The scan's file, relative to the dataset's root. A DataLad link without content counts too."""
    files = (
        scan.path(bids_dir, suffix + extension) for suffix in SUFFIXES for extension in (".nii.gz", ".nii")
    )
    return next((f.relative_to(bids_dir) for f in files if f.is_symlink() or f.exists()), None)


def is_same_input(bids_dir: Path, source: Path, out_dir: Path, stored: Provenance) -> bool | None:
    """Whether the raw file is the one that the scan's images were made from. None if it cannot be read."""
    scan = scan_of(source)
    try:
        raw = RawFile(bids_dir, source, out_dir)
        if scan.name in stored.inputs:
            return raw.digest(CONTENT) == stored.inputs[scan.name]
        published = published_scanner(out_dir, scan).items()
        scanner = {SCANNER_COLUMNS[column]: value for column, value in published if value is not None}
        description = read_description(out_dir)
        engine = description.engine if description else None
        scanners = (scanner, scanner_metadata(bids_dir, source))
        tried = (raw.digest(CONTENT, *parts) for parts in older.fingerprint_parts(scanners, engine))
        return stored.fingerprint in tried
    except (OSError, ScanError):
        return None


def find_raw_dataset(derivatives: Path, labels: Path | None, remembered: Path | None) -> Path | None:
    """The raw dataset behind adflow's derivatives, if it can be found.

    It may be ``labels``, the folder that they link to, the ``remembered`` one, or one that holds ``labels``.
    A folder that has the dataset's tables but none of its scans is not taken for it.
    """
    description = read_description(derivatives)
    if description is None or description.engine is None:
        return None
    linked = derivatives / description.raw_link if description.raw_link else None
    around_labels = labels.resolve().parents if labels else ()
    for folder in filter(None, [labels, linked, remembered, *around_labels]):
        found = read_description(folder)
        if found and found.name == description.source and _has_t1w(folder):
            return folder
    return None


def people_of(dataset: Path, *derivatives: Path) -> frozenset[str]:
    """The participant labels in a dataset and its derivatives, listed once until the dataset's change."""
    return _people_of((dataset, *derivatives), dataset.stat().st_mtime_ns)


@lru_cache(maxsize=1)
def _people_of(folders: tuple[Path, ...], changed: int) -> frozenset[str]:
    return frozenset(name for folder in folders if folder.is_dir() for name in people_in(folder))


def _has_t1w(root: Path) -> bool:
    patterns = (
        f"sub-*/{session}anat/sub-*_{suffix}.nii*" for suffix in SUFFIXES for session in ("", "ses-*/")
    )
    return any(any(root.glob(pattern)) for pattern in patterns)
