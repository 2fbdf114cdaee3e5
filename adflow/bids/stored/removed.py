"""The scans that have results but are gone from the raw dataset, as the group level last found them.

So commands that cannot find the raw dataset leave out the same scans as the group's tables.
"""

from pathlib import Path

from adflow.bids.inputs import raw_source
from adflow.bids.names import QC, Scan, scans_with
from adflow.files import write_text


def note_removed_scans(out_dir: Path, bids_dir: Path) -> None:
    removed = [scan for scan in scans_with(out_dir, QC) if not raw_source(bids_dir, scan)]
    if removed:
        write_text(_list_file(out_dir), "".join(f"{scan.name}\n" for scan in removed))
    else:
        _list_file(out_dir).unlink(missing_ok=True)


def removed_scans(out_dir: Path) -> set[Scan]:
    file = _list_file(out_dir)
    return set(map(Scan, file.read_text(encoding="utf-8").split())) if file.exists() else set()


def _list_file(out_dir: Path) -> Path:
    return out_dir / "logs" / "removed_scans.txt"
