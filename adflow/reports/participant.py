"""``sub-X.html``: all of one participant's scans, from what is in the output folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from adflow.anatomy.quality.checks import CHECKS
from adflow.bids.description import output_origin
from adflow.bids.names import Person, Scan
from adflow.bids.results import LESION_VOLUME, TISSUE_VOLUMES, Result, mixed_methods
from adflow.engines.registry import ENGINES
from adflow.reports.change import read_course
from adflow.reports.norms import read_opening
from adflow.reports.page import methods_html, write_page
from adflow.reports.results import Prediction, read_predictions
from adflow.reports.scan.figures import ScanFigures
from adflow.reports.scan.strip import remove_old_strips, strip_file, write_strip
from adflow.reports.slices import Figure
from adflow.study.times import can_compare

_STRUCTURES = (
    *TISSUE_VOLUMES,
    "Hippocampus",
    "Amygdala",
    "Entorhinal",
    "Inferior Lateral Ventricle",
    "Lateral Ventricle",
)
"""The volumes that are shown first."""


@dataclass(frozen=True)
class Section:
    result: Result
    predictions: list[Prediction]
    findings: list[Figure]
    checks: list[Figure]


def write_participant_page(
    page: Path,
    bids_dir: Path,
    results: Sequence[Result],
    leftovers: Sequence[Scan],
    fingerprint: str,
    advice: str,
) -> Path:
    """``results`` are earliest first, as far as is known. ``advice`` says what would settle the rest.

    ``leftovers`` are scans whose input is gone. They are only named.
    """
    out_dir, scans = page.parent, [result.scan for result in results if result.processed]
    engine, _ = output_origin(out_dir)
    usable = [result for result in results if result.usable]
    mixed = mixed_methods(result.made for result in usable)
    methods, references = methods_html(out_dir, scans)
    remove_old_strips(out_dir, page.stem, results)
    return write_page(
        page,
        "participant.html",
        fingerprint=fingerprint,
        rated=any(result.overruled or result.rating_notice for result in results),
        participant=page.stem,
        opening=read_opening(out_dir, results),
        sections=[_section(out_dir, bids_dir, result, ENGINES[engine].space) for result in results],
        comparable=can_compare(usable),
        course=read_course(out_dir, Person(page.stem), results, ENGINES[engine].space),
        mixed=mixed,
        advice=advice,
        leftovers=leftovers,
        structures=_STRUCTURES,
        quality_checks=CHECKS,
        methods=methods,
        references=references,
    )


def _section(out_dir: Path, bids_dir: Path, result: Result, space: str) -> Section:
    if not result.processed:
        return Section(result, [], [], [])
    predictions = read_predictions(out_dir, result)
    if result.images_withheld:
        return Section(result, predictions, [], [])
    figures = ScanFigures(out_dir, result.scan, space, bids_dir)
    write_strip(strip_file(out_dir, result), figures)
    maps = [
        figures.saliency(item.saliency, f"Saliency of {item.model}") for item in predictions if item.saliency
    ]
    lesions = [figures.lesions()] if LESION_VOLUME in result.measures else []
    return Section(
        result,
        predictions,
        [*maps, figures.temporal_lobes(), figures.hippocampus(), *lesions],
        figures.checks(),
    )
