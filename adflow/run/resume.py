"""Deciding what is still to be done for a scan or a person, and clearing away what no longer holds."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from adflow.bids.inputs import RawFile
from adflow.bids.names import Person, Scan
from adflow.bids.products import IMAGES
from adflow.bids.provenance import Provenance, read_provenance
from adflow.bids.publish import is_complete, remove_atlases, retract
from adflow.bids.raw import check_readable
from adflow.bids.results import Result, usable_images
from adflow.bids.stored.current import Basis, is_person_current
from adflow.cohort.labels import publishable_age
from adflow.engines.registry import ENGINES
from adflow.errors import DatasetError
from adflow.run.privacy import remove_scores
from adflow.study.labels import age_and_sex
from adflow.workflows.settings import Job, PersonJob, Settings
from adflow.workflows.stages import STAGES, Stage, images_stage, later_stages, person_stages, with_rated_input


def clear_scan(settings: Settings, scan: Scan) -> None:
    """Remove the results that ``none`` asks to be rid of, and withhold the numbers of outdated ones."""
    out_dir = settings.out_dir
    remove_scores(settings, scan)
    if "atlas" in settings.dropped:
        remove_atlases(out_dir, scan)
    if images := read_provenance(out_dir, scan):
        Basis(scan, (out_dir, settings.private), images, _age_and_sex(settings, scan)).withhold_outdated()


def _age_and_sex(settings: Settings, scan: Scan) -> dict[str, object] | None:
    if "labels" in settings.missing:
        return None
    try:
        age, sex = age_and_sex(settings.bids_dir, scan, settings.labels)
    except DatasetError:  # The command names the fault.
        return None
    return {"age": publishable_age(age), "sex": sex}


def plan_scan(settings: Settings, source: Path, remember: bool = True) -> Job:
    """The job whose ``due`` holds the stages that are left. ``remember`` saves the input's digests."""
    job = Job(source)
    check_readable(settings.bids_dir / source)
    raw = RawFile(settings.bids_dir, source, settings.out_dir)
    images = images_stage(settings, job, raw)
    if _due(settings, job, {IMAGES: images}):
        images = with_rated_input(settings, job, images)
        due = {IMAGES: images} | later_stages(settings, job, raw, images)
    else:
        stored = read_provenance(settings.out_dir, job.unit) or images
        due = _due(settings, job, later_stages(settings, job, raw, stored))
    if remember:
        raw.remember()
    return replace(job, due=due)


def plan_person(settings: Settings, person: Person, results: Mapping[Path, Result]) -> PersonJob:
    """The job with the person's stages that are left, given the result of each of their raw files."""
    usable = {source: r for source, r in results.items() if r.usable and r.made and not r.images_withheld}
    job = PersonJob(person, tuple(usable), results=tuple(usable.values()))
    return replace(job, due=_due(settings, job, person_stages(settings, job)))


def clear_person(settings: Settings, job: PersonJob) -> None:
    """Remove what the person's stages have stored, where that is no longer current."""
    out_dir, usable = settings.out_dir, usable_images(job.results)
    for name in (stage.name for stage in STAGES if stage.scope == "person"):
        stored, due = read_provenance(out_dir, job.unit, name), job.due.get(name)
        has_changed = stored and due and stored.fingerprint != due.fingerprint
        if has_changed or not is_person_current(out_dir, job.unit, name, usable):
            retract(out_dir, job.unit, name)


def _due(settings: Settings, job: Job | PersonJob, wanted: Mapping[str, Provenance]) -> dict[str, Provenance]:
    def is_due(stage: Stage) -> bool:
        folders = set(stage.folders(settings))
        return any(_is_due_in(folder, settings, job, stage, wanted[stage.name]) for folder in folders)

    stages = (stage for stage in STAGES if stage.name in wanted)
    return {stage.name: wanted[stage.name] for stage in stages if settings.overwrite or is_due(stage)}


def _is_due_in(
    folder: Path, settings: Settings, job: Job | PersonJob, stage: Stage, wanted: Provenance
) -> bool:
    stored, space = read_provenance(folder, job.unit, stage.name), ENGINES[settings.engine].space
    if stored is None or not is_complete(folder, job.unit, stage.name, stored, space):
        return True
    has_older_method = stored.revision < stage.revision
    if has_older_method and settings.upgrade:
        return True
    if stored.fingerprint == wanted.fingerprint:
        return False
    is_older = has_older_method or not stored.made_from
    return not (is_older and stage.keeps_older(settings, job))
