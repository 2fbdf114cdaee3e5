"""Refusing a run that would replace other results, mix two methods, or leave faces in the output."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from adflow.bids.derivatives import error_note, mark_revision
from adflow.bids.description import read_description
from adflow.bids.inputs import is_same_input, raw_source
from adflow.bids.names import QC, Scan, people_in, scans_with
from adflow.bids.private import check_private_folder
from adflow.bids.products import IMAGES
from adflow.bids.provenance import Provenance, read_provenance
from adflow.bids.raw import Found
from adflow.errors import AdflowError, DatasetError
from adflow.run.resume import plan_scan
from adflow.workflows.settings import Settings
from adflow.workflows.stages import IMAGES_REVISION, has_private_results

_MOST_COMPARED = 20
"""If this many scans differ from their inputs and none matches, the dataset is a different one."""
_MOST_SEARCHED = 200
"""People in each folder who are searched for such scans. The limit keeps start-up fast."""


def check_work_folder(settings: Settings) -> None:
    """Work files show the face, so they are not kept in the folder that gets shared."""
    if settings.keep_work and settings.work_dir and settings.work_dir.is_relative_to(settings.out_dir):
        raise DatasetError("With --keep-work, give -w a folder outside OUT_DIR: work files show the face.")


def check_private_results(settings: Settings) -> None:
    if has_private_results(settings):
        results = "The results of norms or a model that may have been fitted to these people"
        check_private_folder(settings.out_dir, settings.private_dir, results)


def check_same_dataset(settings: Settings, selected: Iterable[str]) -> None:
    """Compare stored results with their inputs until one matches, starting with the ``selected`` people."""
    bids_dir, out_dir, differing = settings.bids_dir, settings.out_dir, set()
    if settings.overwrite or not read_description(out_dir):
        return
    # Both folders are listed in step, so the smaller one sets the cost.
    pairs = itertools.islice(zip(people_in(out_dir), people_in(bids_dir), strict=False), _MOST_SEARCHED)
    in_both = itertools.chain.from_iterable(pairs)
    for scan, stored in _stored(out_dir, itertools.chain(selected, in_both)):
        source = raw_source(bids_dir, scan)
        same = is_same_input(bids_dir, source, out_dir, stored) if source else None
        if same:
            return
        if same is not None:
            differing.add(scan)
        if len(differing) == _MOST_COMPARED:
            break
    if differing and len(list(itertools.islice(_stored(out_dir, people_in(out_dir)), 2))) > 1:
        raise DatasetError(
            "OUT_DIR seems to hold results of another dataset with the same Name. Every raw scan that was "
            f"checked, such as {min(differing).name}, differs from the one that its results were made from. "
            "Use a new folder or, to replace those results, add --overwrite."
        )


def check_same_method(settings: Settings, listing: Iterable[Found]) -> Iterable[Found]:
    """Stop a run that would add images to those of another method. Returns the listing for further use."""
    redoes_all = settings.overwrite and replace(settings.selection, shard=(1, 1)).is_everything
    if redoes_all or (other := other_method(settings)) is None:
        return listing
    scan, stored = other
    is_older = stored.revision < IMAGES_REVISION
    if is_older and settings.upgrade:
        return listing
    listing = list(listing)
    if source := next((f for found in listing for f in found.files if _needs_images(settings, f)), None):
        remedy = "Add --upgrade to redo the older results too" if is_older else "Install that release"
        raise DatasetError(
            f"{source.name} would be processed by method revision {IMAGES_REVISION}, but OUT_DIR holds "
            f"results of {'an older' if is_older else 'a newer'} method, which are not comparable: "
            f"{scan.name} was made by adflow {stored.version} (revision {stored.revision}). {remedy}, or "
            "use a new folder."
        )
    return listing


def other_method(settings: Settings) -> tuple[Scan, Provenance] | None:
    """A scan whose images another method revision made. The folder's description may rule that out."""
    description = read_description(settings.out_dir)
    if description is None or description.revision == IMAGES_REVISION:
        return None
    leftover, upgraded = None, False
    for scan, stored in _stored(settings.out_dir, people_in(settings.out_dir)):
        if stored.revision == IMAGES_REVISION:
            upgraded = True
        elif raw_source(settings.bids_dir, scan) and not error_note(settings.out_dir, scan).exists():
            return scan, stored
        else:
            leftover = scan, stored
    # --upgrade cannot redo a scan whose input is gone. So after an upgrade, such a scan is ignored.
    return None if upgraded else leftover


def note_revision(settings: Settings) -> str | None:
    """After a run, record that all images have this method revision. If some do not, returns a notice."""
    if other := other_method(settings):
        scan, stored = other
        return (
            f"OUT_DIR holds results of another method, such as {scan.name}'s by adflow "
            f"{stored.version}. They were left as they are. --upgrade redoes those that are older."
        )
    if (description := read_description(settings.out_dir)) and description.revision != IMAGES_REVISION:
        mark_revision(settings.out_dir, IMAGES_REVISION)
    return None


def _needs_images(settings: Settings, source: Path) -> bool:
    with suppress(AdflowError, OSError):  # That scan will be refused, and adds nothing.
        return IMAGES in (plan_scan(settings, source, remember=False).due or ())
    return False


def _stored(out_dir: Path, people: Iterable[str]) -> Iterator[tuple[Scan, Provenance]]:
    for person in people:
        for scan in scans_with(out_dir, QC, person):
            if stored := read_provenance(out_dir, scan):
                yield scan, stored
