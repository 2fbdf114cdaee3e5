"""Every stage of the participant level, declared once.

Planning, locks, resuming and provenance follow from :data:`STAGES`. Importing this does not import Nipype.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from adflow.anatomy.change.course import Times, stored_times
from adflow.bids import names
from adflow.bids.description import dataset_name
from adflow.bids.inputs import CONTENT, RawFile, is_same_input, people_of, voxel_digest
from adflow.bids.products import ATLASES, CHANGE, CLASSIFICATION, IMAGES, NORMS
from adflow.bids.provenance import Provenance, read_provenance
from adflow.bids.raw import scanner_metadata
from adflow.bids.results import usable_images
from adflow.bids.stored.current import readable_rows
from adflow.bids.stored.masks import EDITED_MASK, edited_mask
from adflow.files import digest, file_digest
from adflow.models.age import told_to_model
from adflow.models.folder import BUNDLED, fingerprint, read_model, resolve_model
from adflow.models.source import is_own_model
from adflow.stats.norms.file import BUNDLED as BUNDLED_NORMS
from adflow.stats.norms.file import read_norms, resolve_norms
from adflow.stats.norms.people import any_fits, person_in
from adflow.study.change import read_change
from adflow.study.flags import read_flags
from adflow.study.labels import read_row
from adflow.study.ratings import marks, rated_verdict, read_result
from adflow.study.times import can_compare, read_times
from adflow.workflows.settings import Job, PersonJob, Settings


@dataclass(frozen=True)
class Stage:
    name: str
    """Its files are the products with this ``stage``."""
    scope: Literal["scan", "person"]
    revision: int
    """Of its method. Raise it whenever the same input would give other numbers."""
    workflow: str
    """Its factory as ``module:name``, which takes ``settings`` and ``job``.

    The workflow's ``outputnode.files`` are published. A scan's stage may have an ``inputnode``, with the
    named outputs of ``init_anatomical_wf`` and ``verdict``, ``age``, ``sex`` and ``site``. ``qc`` arrives
    once the images have been published.
    """
    depends_on: Callable[[Settings, Any], tuple[object, ...] | None] = lambda settings, job: ()
    """What its results depend on besides the scans' images, or None if it is not to run for this job."""
    options: tuple[str, ...] = ()
    """The settings that its results record."""
    folders: Callable[[Settings], list[Path]] = lambda settings: [settings.out_dir]
    """Where its results go. Those that were fitted to the dataset's own labels go to the private folder."""
    reads_labels: bool = False
    """Such a stage waits while the folder's table of labels cannot be found."""
    keeps_older: Callable[[Settings, Any], bool] = lambda settings, job: False
    """Whether an earlier release's results stay until ``--upgrade``, though their fingerprint differs."""


def _models_and_person(settings: Settings, job: Job) -> tuple[object, ...] | None:
    if not settings.models:
        return None
    has_covariates = any(read_model(folder).covariates for folder in settings.models)
    person = told_to_model(settings.bids_dir, job.unit, settings.labels, has_covariates=has_covariates)
    return (
        [fingerprint(folder) for folder in settings.models],
        settings.saliency,
        person if has_covariates else person[0],
    )


def _norms_and_person(settings: Settings, job: Job) -> tuple[object, ...] | None:
    if not settings.norms:
        return None
    row = read_row(settings.bids_dir, settings.labels, job.unit)
    person = person_in(row, read_norms(settings.norms).reference.site_column)
    return file_digest(settings.norms), person.age, person.sex, person.site


def _has_shipped_model(settings: Settings, job: Job) -> bool:
    wants_it = settings.models == (resolve_model(BUNDLED),)
    return wants_it and _has_answer(settings, job, names.PREDICTIONS, "model", BUNDLED)


def _has_shipped_norms(settings: Settings, job: Job) -> bool:
    wants_them = settings.norms == resolve_norms(BUNDLED_NORMS)
    return wants_them and _has_answer(settings, job, names.NORMS, "norms", BUNDLED_NORMS)


def _has_answer(settings: Settings, job: Job, table: str, column: str, name: str) -> bool:
    """Whether the scan has the result of an earlier edition of this model or norms, which fits its images."""
    rows = readable_rows(job.unit.path(settings.out_dir, table))
    status = next((row.get("status") for row in rows if row.get(column) == name), None)
    if status == "failed_qc":
        return not read_result(settings.out_dir, job.unit).usable
    return status not in (None, names.OUTDATED)


def _norms_folder(settings: Settings) -> list[Path]:
    if not settings.norms:
        return []
    return [settings.private if are_private_norms(settings.norms, settings) else settings.out_dir]


def are_private_norms(file: Path, settings: Settings) -> bool:
    """Whether they may have been fitted on people of this dataset, under whatever name."""
    norms, bids_dir = read_norms(file), settings.bids_dir
    if norms.study is None:
        return False
    has_same_name = norms.study == dataset_name(bids_dir)
    return has_same_name or any_fits(norms.label_pattern, people_of(bids_dir, settings.out_dir))


def _model_folders(settings: Settings) -> list[Path]:
    private = (is_private_model(model, settings) for model in settings.models)
    return [settings.private if is_private else settings.out_dir for is_private in private]


def is_private_model(folder: Path, settings: Settings) -> bool:
    return is_own_model(folder, dataset_name(settings.bids_dir), settings.bids_dir, settings.out_dir)


def _atlases(settings: Settings, job: Job) -> tuple[object, ...] | None:
    if not settings.atlases:
        return None
    from adflow.anatomy.atlas import read_atlas  # It loads nibabel, which slows a rerun.

    return tuple((atlas.name, atlas.digest) for atlas in map(read_atlas, settings.atlases))


def _times_and_scanners(settings: Settings, job: PersonJob) -> tuple[object, ...] | None:
    if not can_compare(job.results):
        return None
    flags = read_flags(settings.bids_dir, settings.labels, job.results)
    return *_as_numbers(_times(settings, job)), [flag.name for flag in flags]


def _has_same_times(settings: Settings, job: PersonJob) -> bool:
    """The fingerprints of 0.3.0 hashed its messages, so the times in its table are compared instead."""
    rows = read_change(settings.out_dir, job.unit, job.results)
    has_all = {row["scan"] for row in rows} == {result.scan.name for result in job.results}
    return has_all and _as_numbers(stored_times(rows)) == _as_numbers(_times(settings, job))


def _times(settings: Settings, job: PersonJob) -> Times:
    return read_times(settings.bids_dir, settings.labels, [result.scan for result in job.results])


def _as_numbers(times: Times) -> tuple[object, ...]:
    """Each visit's name and time, without the advice for the user."""
    years = {scan: round(years, 3) for scan, years in times.years.items()}
    return [(scan.name, years.get(scan)) for scan in times.order], times.timed_by, times.source


STAGES = (
    Stage(
        IMAGES,
        "scan",
        3,
        "adflow.workflows.scan:images_for",
        options=("engine", "release", "skull_strip"),
    ),
    Stage(ATLASES, "scan", 1, "adflow.workflows.atlases:init_atlases_wf", _atlases),
    Stage(
        NORMS,
        "scan",
        1,
        "adflow.workflows.scan:norms_for",
        _norms_and_person,
        folders=_norms_folder,
        reads_labels=True,
        keeps_older=_has_shipped_norms,
    ),
    Stage(
        CLASSIFICATION,
        "scan",
        3,
        "adflow.workflows.scan:classification_for",
        _models_and_person,
        options=("saliency",),
        folders=_model_folders,
        reads_labels=True,
        keeps_older=_has_shipped_model,
    ),
    Stage(
        CHANGE,
        "person",
        2,
        "adflow.workflows.change:init_change_wf",
        _times_and_scanners,
        reads_labels=True,
        keeps_older=_has_same_times,
    ),
)
IMAGES_REVISION = STAGES[0].revision


def has_private_results(settings: Settings) -> bool:
    return any(settings.private in stage.folders(settings) for stage in STAGES)


def scan_stages(settings: Settings, job: Job) -> dict[str, Provenance]:
    """The stages that the settings ask for, each with what its results would record."""
    raw = RawFile(settings.bids_dir, job.source, settings.out_dir)
    images = with_rated_input(settings, job, images_stage(settings, job, raw))
    return {IMAGES: images} | later_stages(settings, job, raw, images)


def images_stage(settings: Settings, job: Job, raw: RawFile) -> Provenance:
    stored = read_provenance(settings.out_dir, job.unit)
    skull_strip = settings.skull_strip or (stored and stored.settings.get("skull_strip")) or "auto"
    masks_dir, is_dropped = settings.masks_dir, "masks" in settings.dropped
    mask = edited_mask(masks_dir, settings.bids_dir, job.source, settings.out_dir)
    edited = {EDITED_MASK: mask.digest} if mask and not is_dropped else {}
    scanner = scanner_metadata(settings.bids_dir, job.source)
    fingerprint = raw.digest(CONTENT, scanner, settings.engine, skull_strip, *edited.values())
    images = _provenance(STAGES[0], settings, fingerprint, {job.unit.name: raw.digest(CONTENT)})
    return replace(images, settings={**images.settings, "skull_strip": skull_strip, **edited})


def with_rated_input(settings: Settings, job: Job, images: Provenance) -> Provenance:
    """Add, for images that are about to be made, which ratings hold for them. This reads the raw scan."""
    mask = images.settings.get(EDITED_MASK)
    rated_input = digest((voxel_digest(settings.bids_dir / job.source), mask))[:24]
    stored = read_provenance(settings.out_dir, job.unit)
    if stored is None:
        return replace(images, rated_as=(rated_input,))
    has_same_mask = stored.settings.get(EDITED_MASK) == mask
    has_same_file = is_same_input(settings.bids_dir, job.source, settings.out_dir, stored)
    if stored.is_rated_input(rated_input) or (has_same_mask and has_same_file):
        rated_as = tuple(dict.fromkeys([rated_input, *(stored.rated_as or [stored.fingerprint])]))
        return replace(images, rated_as=rated_as, lapsed_rating=stored.lapsed_rating)
    return replace(images, rated_as=(rated_input,), lapsed_rating=marks(settings.out_dir, job.unit))


def later_stages(settings: Settings, job: Job, raw: RawFile, images: Provenance) -> dict[str, Provenance]:
    """The scan's other stages that the settings ask for."""
    overruling, stages = _overruling(settings, job, images), {}
    for stage, parts in _wanted(settings, job, "scan"):
        fingerprint = raw.digest(images.fingerprint, CONTENT, *parts, *overruling)
        stages[stage.name] = _provenance(stage, settings, fingerprint, images.inputs, images.identity)
    return stages


def _overruling(settings: Settings, job: Job, images: Provenance) -> tuple[bool, ...]:
    """A part for the later stages' fingerprints, if the user's rating changes whether the scan is usable."""
    if not (verdict := rated_verdict(settings.out_dir, job.unit, images)):
        return ()
    result = read_result(settings.out_dir, job.unit)
    changes_nothing = result.processed and result.usable == (result.automatic_verdict != "fail")
    return () if changes_nothing else (verdict == "fail",)


def person_stages(settings: Settings, job: PersonJob) -> dict[str, Provenance]:
    """A person's stages, each with what it would record."""
    inputs, stages = usable_images(job.results), {}
    images = sorted(inputs.items())
    for stage, parts in _wanted(settings, job, "person") if inputs else ():
        fingerprint = digest((images, parts))[:24]
        stages[stage.name] = _provenance(stage, settings, fingerprint, inputs, digest(images)[:24])
    return stages


def _wanted(
    settings: Settings, job: Job | PersonJob, scope: str
) -> Iterator[tuple[Stage, tuple[object, ...]]]:
    """The stages after the images that are to run, each with what it depends on."""
    for stage in STAGES[1:]:
        lacks_labels = stage.reads_labels and "labels" in settings.missing
        if (
            stage.scope == scope
            and not lacks_labels
            and (parts := stage.depends_on(settings, job)) is not None
        ):
            yield stage, parts


def _provenance(
    stage: Stage, settings: Settings, fingerprint: str, inputs: Mapping[str, str], made_from: str = ""
) -> Provenance:
    options = {name: value for name in stage.options if (value := getattr(settings, name)) is not None}
    return Provenance(stage.revision, fingerprint, inputs, options, made_from=made_from)
