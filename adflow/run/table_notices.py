"""What a run says about the user's tables, masks and atlases."""

from pathlib import Path

from adflow.bids.inputs import raw_source
from adflow.bids.names import BRAIN_MASK, Scan, counted
from adflow.bids.raw import Found, scan_of
from adflow.bids.stored.masks import mask_files
from adflow.errors import DatasetError
from adflow.study.labels import open_labels
from adflow.study.rating_files import read_ratings
from adflow.study.ratings import rating_notices
from adflow.workflows.settings import Settings


def check_labels(settings: Settings) -> None:
    """Raise :class:`DatasetError` before any work if the table named with ``--labels`` cannot be read."""
    if settings.labels:
        open_labels(settings.bids_dir, settings.labels, [])


def check_own_files(settings: Settings) -> None:
    """Check the ratings, the atlases and the edited masks before any work."""
    read_ratings(settings.out_dir)
    if settings.atlases:
        from adflow.anatomy.atlas import check_atlases  # It loads nibabel, which slows a rerun.

        for notice in check_atlases(settings.atlases):
            print(notice)
    if settings.masks_dir:
        _check_masks(settings, settings.masks_dir)


def _check_masks(settings: Settings, folder: Path) -> None:
    """Refuse a folder without a usable mask, and list the files that name no scan."""
    if folder == settings.out_dir or any(
        p.parent == settings.out_dir and p.match("sub-*") for p in (folder, *folder.parents)
    ):
        raise DatasetError("--masks must be a folder of its own: adflow replaces the masks in OUT_DIR.")
    images, used = sorted(folder.rglob("[!.]*.nii*")), set[Path]()
    for scan in {Scan(file.name.partition("_desc-brain_mask")[0]) for file in images}:
        used.update(mask_files(folder, scan) if raw_source(settings.bids_dir, scan) else ())
    if not used and "masks" not in settings.reused:
        raise DatasetError(
            f"'{folder.name}' holds no mask that is named after a scan, as <scan>_{BRAIN_MASK}."
        )
    if unused := [file.name for file in images if file not in used]:
        print(f"Not used, as they are not named after a scan's mask: {counted(unused)}.")


def table_notices(settings: Settings, found: Found) -> list[str]:
    """Lines for the terminal. They may quote cells, so they must stay out of the log."""
    try:
        table = open_labels(settings.bids_dir, settings.labels, map(scan_of, found.files))
    except DatasetError as error:
        return [str(error)]
    everything = settings.selection.is_everything
    about_tables = [] if "labels" in settings.missing else table.notices(all_scans=everything)
    return about_tables + (rating_notices(settings.out_dir, settings.bids_dir) if everything else [])
