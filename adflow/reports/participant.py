"""``sub-X.html``: all of one participant's scans, from what is in the output folder."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from adflow.anatomy.quality.checks import CHECKS
from adflow.bids.description import output_origin
from adflow.bids.names import Person, Scan
from adflow.bids.results import LESION_VOLUME, TISSUE_VOLUMES, Result, mixed_methods
from adflow.data.regions import LOBES
from adflow.engines.registry import ENGINES
from adflow.reports.change import read_course
from adflow.reports.norms import Opening, read_opening
from adflow.reports.page import methods_html, write_page
from adflow.reports.results import Prediction, read_predictions
from adflow.reports.scan.figures import ScanFigures
from adflow.reports.scan.strip import remove_old_strips, strip_file, write_strip
from adflow.reports.slices import Figure
from adflow.study.measures import THICKNESS
from adflow.study.thickness import why_no_thickness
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
_CORTEX = ("cortex", "ad_signature", "entorhinal", *(f"{lobe}_lobe" for lobe in LOBES))
_SIDES = ("left_", "right_", "")
_RESCAN_PERCENT = {"grey matter": 2.5, "left hippocampus": 5, "right hippocampus": 5}
"""Two sound scans of one visit seldom differ by more."""


@dataclass(frozen=True)
class Section:
    result: Result
    predictions: list[Prediction]
    findings: list[Figure]
    checks: list[Figure]
    thickness: Sequence[Figure] = ()


def write_participant_page(
    page: Path,
    out_dir: Path,
    bids_dir: Path,
    results: Sequence[Result],
    leftovers: Sequence[Scan],
    fingerprint: str,
    advice: str,
) -> Path:
    """``results`` are earliest first, as far as is known. ``advice`` says what would settle the rest.

    ``leftovers`` are scans whose input is gone. They are only named. ``page`` may lie in the private folder.
    """
    scans = [result.scan for result in results if result.processed]
    space = ENGINES[output_origin(out_dir).engine].space
    usable = [result for result in results if result.usable]
    mixed = mixed_methods(result.made for result in usable)
    methods, references = methods_html([out_dir, page.parent], scans)
    remove_old_strips(out_dir, page.stem, results)
    sections = [_section(out_dir, bids_dir, result, space) for result in results]
    best_last = _best_last(sections)
    opening = read_opening(out_dir, [section.result for section in best_last])
    return write_page(
        page,
        "participant.html",
        fingerprint=fingerprint,
        rated=any(result.overruled or result.rating_notice for result in results),
        participant=page.stem,
        opening=opening,
        sections=sections,
        main=_main(best_last, opening),
        disagreements=_disagreements(sections),
        comparable=can_compare(usable),
        course=read_course(out_dir, Person(page.stem), results, space),
        mixed=mixed,
        advice=advice,
        leftovers=leftovers,
        why_no_thickness=why_no_thickness,
        structures=_STRUCTURES,
        thicknesses=[[THICKNESS[f"{side}{part}_thickness"] for side in _SIDES] for part in _CORTEX],
        quality_checks=CHECKS,
        methods=methods,
        references=references,
    )


def _best_last(sections: Sequence[Section]) -> list[Section]:
    """In the order of the visits. Within one, a scan that passed comes after one with a warning."""
    visits = [section.result.scan.session_id for section in sections]
    return sorted(
        sections, key=lambda s: (visits.index(s.result.scan.session_id), s.result.verdict == "pass")
    )


def _main(sections: Sequence[Section], opening: Opening | None) -> Section | None:
    """The scan that the page opens with: the one compared with the norms, or else the latest usable one."""
    compared = opening.shown.result if opening else None
    return max(
        reversed(sections),
        key=lambda s: (s.result.usable, s.result is compared, s.result.processed),
        default=None,
    )


def _disagreements(sections: Sequence[Section]) -> dict[str | None, list[str]]:
    """By session, how its usable scans differ by more than they should."""
    visits = defaultdict(list)
    for section in (section for section in sections if section.result.usable):
        visits[section.result.scan.session_id].append(section)
    return {visit: found for visit, runs in visits.items() if (found := list(_differences(runs)))}


def _differences(runs: Sequence[Section]) -> Iterator[str]:
    for name, limit in _RESCAN_PERCENT.items():
        volumes = [volume for run in runs if (volume := run.result.volume(name))]
        low, high = min(volumes, default=1), max(volumes, default=1)
        if (percent := 200 * (high - low) / (high + low)) > limit:
            yield f"{name} {low:.3g} and {high:.3g} ml ({percent:.1f}% apart)"
    classes = defaultdict(set)
    for item in (item for run in runs for item in run.predictions):
        if item.predicted and not item.is_estimate:
            classes[item.model].add(item.predicted)
    for model, predicted in classes.items():
        if len(predicted) > 1:
            yield f"the model {model} says {' and '.join(sorted(predicted))}"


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
        figures.thickness() if result.thickness else (),
    )
