"""Every stage of the participant level, declared once.

Planning, locks, resuming and provenance follow from :data:`STAGES`. Importing this does not import Nipype.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from adflow.bids.inputs import CONTENT, RawFile
from adflow.bids.masks import EDITED_MASK, edited_mask
from adflow.bids.products import ATLASES, CHANGE, CLASSIFICATION, IMAGES, NORMS
from adflow.bids.provenance import Provenance, read_provenance
from adflow.bids.raw import scan_of, scanner_metadata
from adflow.files import digest, file_digest
from adflow.models.age import told_to_model
from adflow.models.folder import BUNDLED, fingerprint, read_model, resolve_model
from adflow.stats.norms.file import read_norms
from adflow.stats.norms.people import person_in, read_row
from adflow.study.flags import scanner_flags
from adflow.study.ratings import read_ratings, read_result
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

    The workflow's ``outputnode.files`` are published. If it has an ``inputnode.qc``, it is given the scan's
    QC table once the images have been published.
    """
    depends_on: Callable[[Settings, Any], tuple[object, ...] | None] = lambda settings, job: ()
    """What its results depend on besides the scans' images, or None if it is not to run for this job."""
    options: tuple[str, ...] = ()
    """The settings that its results record."""
    publishes_itself: bool = False
    is_default: Callable[[Settings], bool] = lambda settings: False
    """Whether it uses only files that ship with adflow. Older results then stay until ``--upgrade``."""


def _scanner_and_method(settings: Settings, job: Job) -> tuple[object, ...]:
    return scanner_metadata(settings.bids_dir, job.source), settings.engine, settings.skull_strip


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


def _atlases(settings: Settings, job: Job) -> tuple[object, ...] | None:
    if not settings.atlases:
        return None
    from adflow.anatomy.atlas import read_atlas  # It loads nibabel, which slows a rerun.

    return tuple((atlas.name, atlas.digest) for atlas in map(read_atlas, settings.atlases))


def _times_and_scanners(settings: Settings, job: PersonJob) -> tuple[object, ...] | None:
    scans = [scan_of(source) for source in job.sources]
    if len(scans) < 2 or not can_compare([read_result(settings.out_dir, scan) for scan in scans]):
        return None
    times = read_times(settings.bids_dir, settings.labels, scans)
    return times, scanner_flags(settings.bids_dir, settings.labels, job.sources)


STAGES = (
    Stage(
        IMAGES,
        "scan",
        2,
        "adflow.workflows.scan:init_images_wf",
        _scanner_and_method,
        options=("engine", "release", "skull_strip"),
    ),
    Stage(ATLASES, "scan", 1, "adflow.workflows.atlases:init_atlases_wf", _atlases),
    Stage(NORMS, "scan", 1, "adflow.workflows.norms:init_norms_wf", _norms_and_person),
    Stage(
        CLASSIFICATION,
        "scan",
        2,
        "adflow.workflows.classification:init_classification_wf",
        _models_and_person,
        options=("saliency",),
        publishes_itself=True,
        is_default=lambda settings: settings.models == (resolve_model(BUNDLED),),
    ),
    Stage(CHANGE, "person", 1, "adflow.workflows.change:init_change_wf", _times_and_scanners),
)
IMAGES_REVISION = STAGES[0].revision


def scan_stages(settings: Settings, job: Job, raw: RawFile | None = None) -> dict[str, Provenance]:
    """The stages that the settings ask for, each with what its results would record."""
    raw = raw or RawFile(settings.bids_dir, job.source, settings.out_dir)
    inputs = {job.unit.name: raw.digest(CONTENT)}
    mask = edited_mask(settings.masks_dir, settings.bids_dir, job.source, settings.out_dir)
    edited = {EDITED_MASK: mask.digest} if mask else {}
    first, *later = (stage for stage in STAGES if stage.scope == "scan")
    fingerprint = raw.digest(CONTENT, *first.depends_on(settings, job) or (), *edited.values())
    images = _made(first, settings, fingerprint, inputs)
    lapsed, overruling = _rating_effects(settings, job, fingerprint)
    images = replace(images, settings={**images.settings, **edited})
    stages = {IMAGES: replace(images, lapsed_rating=lapsed)}
    for stage in later:
        if (parts := stage.depends_on(settings, job)) is not None:
            own = raw.digest(fingerprint, CONTENT, *parts, *overruling)
            stages[stage.name] = _made(stage, settings, own, inputs)
    return stages


def _rating_effects(settings: Settings, job: Job, fingerprint: str) -> tuple[str | None, tuple[bool, ...]]:
    """What the user's rating of the scan adds to its provenance.

    Returns the mark of a rating that was given to an earlier input, and a part for the later stages'
    fingerprints if the rating changes whether the scan is usable.
    """
    if (rating := read_ratings(settings.out_dir).get(job.unit)) is None:
        return None, ()
    stored = read_provenance(settings.out_dir, job.unit)
    if stored and (stored.fingerprint != fingerprint or rating.has_lapsed(stored)):
        return None if rating.fingerprint else rating.mark, ()
    result = read_result(settings.out_dir, job.unit)
    changes_nothing = result.processed and result.usable == (result.automatic_verdict != "fail")
    return None, () if changes_nothing else (rating.verdict == "fail",)


def person_stages(settings: Settings, job: PersonJob, inputs: Mapping[str, str]) -> dict[str, Provenance]:
    """A person's stages, each with what it would record. ``inputs`` identifies their scans' images."""
    return {
        stage.name: _made(stage, settings, digest((sorted(inputs.items()), parts))[:24], inputs)
        for stage in STAGES
        if stage.scope == "person" and inputs and (parts := stage.depends_on(settings, job)) is not None
    }


def _made(stage: Stage, settings: Settings, fingerprint: str, inputs: Mapping[str, str]) -> Provenance:
    options = {name: value for name in stage.options if (value := getattr(settings, name)) is not None}
    return Provenance(stage.revision, fingerprint, inputs, options)
