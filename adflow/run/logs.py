"""What a run records in ``logs/``: its methods, references, graph and settings."""

import json
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from pkgutil import resolve_name

from adflow import __version__
from adflow.bids.locks import lock_shared_files
from adflow.bids.methods import Passage, methods_text, passages, references
from adflow.bids.names import QC, Scan, scans_with
from adflow.bids.products import ATLASES, CLASSIFICATION, IMAGES, NORMS
from adflow.bids.provenance import Provenance
from adflow.bids.raw import scan_of
from adflow.bids.results import Result
from adflow.bids.stored import older
from adflow.files import digest, read_json, write_json, write_text
from adflow.models.folder import read_model
from adflow.stats.norms.file import read_norms
from adflow.study.counts import count_scans
from adflow.workflows.settings import Job, PersonJob, Settings
from adflow.workflows.stages import STAGES

_NOT_COUNTED = "*The group level adds the numbers of scans here.*"
_EXAMPLE = Path("sub-01/anat/sub-01_T1w.nii.gz")


def describe_study(settings: Settings, results: Sequence[Result]) -> None:
    """Write the methods text of these results, with their counts.

    What was fitted to the dataset's labels is described only in a second text, in the private folder.
    """
    out_dir, scans, counts = settings.out_dir, {result.scan for result in results}, count_scans(results)
    shared = passages([out_dir], scans)
    whole = passages([out_dir, settings.private], scans) if settings.private.is_dir() else shared
    with lock_shared_files(out_dir):
        if shared:
            older.keep_methods_text(out_dir)
            _write_text(methods_text(shared, counts), out_dir / "logs")
        if shared and settings.selection.is_everything:
            _write_examples(out_dir, shared)
        if whole != shared or (settings.private / "logs/CITATION.md").exists():
            _write_text(methods_text(whole, counts), settings.private / "logs")


def update_methods(out_dir: Path, scans: Iterable[Scan]) -> None:
    """After a run on a few ``scans``, make the text describe all results without reading them all.

    ``methods.json`` names one example scan for each passage of the text. The other scans are read only if
    an example no longer has its passage.
    """
    known = None
    with lock_shared_files(out_dir):
        with suppress(OSError, ValueError, TypeError):
            known = dict(read_json(out_dir / "logs/methods.json"))
        found = passages([out_dir], {*scans, *map(Scan, (known or {}).values())})
        if known is None or not known.keys() <= {digest(passage)[:16] for passage in found}:
            found = passages([out_dir], scans_with(out_dir, QC))
        if found:
            older.keep_methods_text(out_dir)
            _write_text(methods_text(found, _NOT_COUNTED, counts=False), out_dir / "logs")
            _write_examples(out_dir, found)


def _write_examples(out_dir: Path, found: Mapping[Passage, set[Scan]]) -> None:
    examples = {digest(passage)[:16]: min(scans).name for passage, scans in found.items()}
    _write_if_changed(out_dir / "logs/methods.json", json.dumps(examples, indent=2, sort_keys=True) + "\n")


def _write_text(text: str, logs: Path) -> None:
    if _write_if_changed(logs / "CITATION.md", f"{text}\n") or not (logs / "CITATION.html").exists():
        from adflow.reports.page import write_citation  # Jinja, which a run with nothing to do never needs

        write_text(logs / "CITATION.bib", "\n\n".join(references(text).values()) + "\n")
        write_citation(logs / "CITATION.html", text)


def _write_if_changed(file: Path, text: str) -> bool:
    if is_changed := not (file.exists() and file.read_bytes() == text.encode()):
        write_text(file, text)
    return is_changed


def write_plan(settings: Settings, logs: Path, with_methods: bool = False) -> None:
    """Draw the graph of a scan and of a person, and for a dry run describe the scan's too."""
    from adflow.workflows.graph import figure, steps, vector  # These load Nipype, which the parent avoids.
    from adflow.workflows.scan import init_scan_wf

    asked_for = {CLASSIFICATION: settings.models, NORMS: settings.norms, ATLASES: settings.atlases}
    stages = [stage for stage in STAGES if stage.scope == "scan" and asked_for.get(stage.name, True)]
    due = {stage.name: Provenance(stage.revision, "") for stage in stages}
    workflow = init_scan_wf(settings=settings, job=Job(_EXAMPLE, due))
    person = PersonJob(scan_of(_EXAMPLE).person, sources=())
    later = (resolve_name(stage.workflow) for stage in STAGES if stage.scope == "person")
    graph = steps.steps_of(workflow, *(factory(settings=settings, job=person) for factory in later))
    drawing = figure.draw(graph)
    with lock_shared_files(settings.out_dir):
        if with_methods:
            _write_text(methods_text({(IMAGES, tuple(workflow.paragraphs())): {scan_of(_EXAMPLE)}}), logs)
        write_text(logs / "workflow.dot", steps.to_dot(graph))
        write_text(logs / "workflow.svg", vector.to_svg(drawing))
        write_text(logs / "workflow.pdf", vector.to_pdf(drawing))


def write_settings(settings: Settings) -> Path:
    """Record the run's settings, paths aside, in a folder of its own. Returns that folder."""
    folder = settings.out_dir / "logs" / "runs" / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}"
    selection = settings.selection
    plain = (
        "engine",
        "skull_strip",
        "saliency",
        "device",
        "nprocs",
        "omp_nthreads",
        "mem_gb",
        "overwrite",
        "upgrade",
        "dry_run",
    )
    content = {name: getattr(settings, name) for name in plain} | {
        "version": __version__,
        "models": [read_model(model).name for model in settings.models],
        "norms": settings.norms and read_norms(settings.norms).name,
        "atlases": [file.name for file in settings.atlases],
        "masks": settings.masks_dir is not None,
        "participants": list(selection.participants),
        "sessions": list(selection.sessions),
        "shard": list(selection.shard),
        "bids_filter_file": selection.filter_file and selection.filter_file.name,
    }
    with lock_shared_files(settings.out_dir):
        write_json(folder / "settings.json", content)
    return folder
