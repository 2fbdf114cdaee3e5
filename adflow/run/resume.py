"""Deciding what is still to be done for a scan or a person."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from adflow.bids.inputs import RawFile
from adflow.bids.names import Person, Unit
from adflow.bids.products import IMAGES
from adflow.bids.provenance import Provenance, read_provenance
from adflow.bids.publish import is_complete
from adflow.bids.raw import check_readable
from adflow.bids.results import Result, is_current
from adflow.engines.registry import ENGINES
from adflow.workflows.settings import Job, PersonJob, Settings
from adflow.workflows.stages import STAGES, Stage, images_stage, later_stages, person_stages, with_rated_input


def plan_scan(settings: Settings, source: Path, remember: bool = True) -> Job:
    """The job whose ``due`` holds the stages that are left. ``remember`` saves the input's digests."""
    job = Job(source)
    check_readable(settings.bids_dir / source)
    raw = RawFile(settings.bids_dir, source, settings.out_dir)
    images = images_stage(settings, job, raw)
    if _is_due(settings, job.unit, STAGES[0], images):
        images = with_rated_input(settings, job, images)
        due = {IMAGES: images} | later_stages(settings, job, raw, images)
    else:
        stored = read_provenance(settings.out_dir, job.unit) or images
        due = _due(settings, job.unit, later_stages(settings, job, raw, stored))
    if remember:
        raw.remember()
    return replace(job, due=due)


def plan_person(settings: Settings, person: Person, results: Mapping[Path, Result]) -> PersonJob:
    """The job with the person's stages that are left, given the result of each of their raw files."""
    made = {source: r.made for source, r in results.items() if r.usable and r.made and not r.images_withheld}
    job = PersonJob(person, tuple(made))
    inputs = {results[source].scan.name: item.identity for source, item in made.items()}
    return replace(job, due=_due(settings, person, person_stages(settings, job, inputs)))


def outdated_stages(settings: Settings, job: PersonJob, results: Mapping[Path, Result]) -> list[str]:
    """The person's stages that have no current results. What they have stored must be removed."""

    def is_outdated(name: str) -> bool:
        stored, due = read_provenance(settings.out_dir, job.unit, name), job.due.get(name)
        changed = stored and due and stored.fingerprint != due.fingerprint
        return bool(changed) or not is_current(settings.out_dir, job.unit, name, results.values())

    return [stage.name for stage in STAGES if stage.scope == "person" and is_outdated(stage.name)]


def _due(settings: Settings, unit: Unit, wanted: Mapping[str, Provenance]) -> dict[str, Provenance]:
    stages = [stage for stage in STAGES if stage.name in wanted]
    return {s.name: wanted[s.name] for s in stages if _is_due(settings, unit, s, wanted[s.name])}


def _is_due(settings: Settings, unit: Unit, stage: Stage, wanted: Provenance) -> bool:
    folders = set(stage.folders(settings))
    return settings.overwrite or any(_is_due_in(folder, settings, unit, stage, wanted) for folder in folders)


def _is_due_in(folder: Path, settings: Settings, unit: Unit, stage: Stage, wanted: Provenance) -> bool:
    stored = read_provenance(folder, unit, stage.name)
    if stored is None or not is_complete(folder, unit, stage.name, stored, ENGINES[settings.engine].space):
        return True
    if stored.revision < stage.revision and (settings.upgrade or stage.is_default(settings)):
        return settings.upgrade
    return stored.fingerprint != wanted.fingerprint
