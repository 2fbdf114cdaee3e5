"""``sub-X.html``: all of one participant's scans, from what is in the output folder."""

from dataclasses import dataclass
from pathlib import Path

from adflow.bids import names
from adflow.bids.derivatives import output_origin
from adflow.bids.labels import Labels
from adflow.bids.names import Scan
from adflow.imaging.qc import CHECKS
from adflow.reports.methods import read_methods
from adflow.reports.page import write_page
from adflow.reports.pending import Report
from adflow.reports.predictions import Prediction, read_predictions
from adflow.reports.results import ERROR, TISSUE_VOLUMES, Result, read_result
from adflow.reports.scan_figures import ScanFigures
from adflow.reports.slices import Figure

_STRUCTURES = (
    *TISSUE_VOLUMES,
    "Hippocampus",
    "Amygdala",
    "Entorhinal",
    "Inferior Lateral Ventricle",
    "Lateral Ventricle",
)
"""The volumes that are shown first, and followed across scans."""


@dataclass(frozen=True)
class Section:
    result: Result
    predictions: list[Prediction]
    findings: list[Figure]
    checks: list[Figure]


def write_participant_page(report: Report) -> Path:
    # Taken first: if another job changes a result meanwhile, the page counts as out of date.
    fingerprint = report.fingerprint()
    out_dir, scans = report.out_dir, report.scans()
    if len(scans) > 1:
        scans.sort(key=Labels(out_dir, scans).visit_number)
    engine, _ = output_origin(out_dir)
    results = [read_result(out_dir, scan) for scan in scans]
    results += [Result(Scan(name), ERROR, cause) for name, cause in sorted(report.refused.items())]
    methods, references = read_methods(out_dir)
    return write_page(
        report.path,
        "participant.html",
        fingerprint=fingerprint,
        participant=report.participant,
        sections=[_section(out_dir, result, names.ENGINE_SPACES[engine]) for result in results],
        comparable=[result for result in results if result.usable],
        structures=_STRUCTURES,
        limits={check.measure: check for check in CHECKS},
        methods=methods,
        references=references,
    )


def _section(out_dir: Path, result: Result, space: str) -> Section:
    if not result.processed:
        return Section(result, [], [], [])
    predictions = read_predictions(out_dir, result)
    if names.WITHHELD in result.reasons:
        return Section(result, predictions, [], [])
    figures = ScanFigures(out_dir, result.scan, space)
    maps = [
        figures.saliency(item.saliency, f"Saliency of {item.model}") for item in predictions if item.saliency
    ]
    return Section(result, predictions, [*maps, figures.hippocampus()], figures.checks())
