"""Fitting an analysis, and writing its maps, tables and description."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from adflow.bids.results import ICV
from adflow.bids.tsv import write_sidecar, write_tsv
from adflow.errors import DatasetError
from adflow.imaging.image import save_image
from adflow.stats.analysis import clusters, methods, regions, summaries, vbm
from adflow.stats.analysis.design import Design, build_design
from adflow.stats.analysis.files import AnalysisFiles
from adflow.stats.analysis.formula import LinearModel, Variable, variables_in
from adflow.stats.analysis.harmonize import harmonize
from adflow.stats.analysis.options import ALPHA, Analysis
from adflow.stats.analysis.regions import Block
from adflow.stats.analysis_data import Data
from adflow.study.measures import Measure

_USUALLY_DRAWN = (
    *("hippocampus", "left_entorhinal", "right_entorhinal"),
    *("gm", "cortex_thickness", "ad_signature_thickness"),
)
"""Without ``--regions``. A figure of the lowest p-values would show effects that chance has enlarged."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Inputs(Data):
    analysis: Analysis
    model: LinearModel


def write_results(inputs: Inputs, files: AnalysisFiles, work_dir: Path, threads: int = 1) -> dict[str, Any]:
    """Returns the description, for its JSON file."""
    analysis, model = inputs.analysis, inputs.model
    design = inputs.design if inputs.years is None else inputs.design.for_rates(inputs.years)
    values = inputs.values
    blocks = regions.testable_blocks(values, _designs(inputs, design))
    tested = {name: block.design for block in blocks for name in block.names}
    if analysis.regions and (untested := [name for name in values if name not in tested]):
        raise DatasetError(
            f"'{untested[0]}' cannot be tested: too few people have it ({values[untested[0]].count()} of "
            f"{len(values)}), or it does not vary once the model's terms are allowed for."
        )
    rows = _regional_rows(inputs, values, regions.fit_regions(blocks, analysis))
    write_sidecar(write_tsv(files.regions(), rows, regions.COLUMNS))
    drawn = [name for name in (values if analysis.regions else _USUALLY_DRAWN) if name in tested]
    _write_summaries(inputs, blocks, drawn, files)
    if model.site and tested:
        _write_harmonized(inputs, values[[name for name in values if name in tested]], files)
    voxels = _write_maps(inputs, design, files, work_dir, threads) if inputs.maps else {}
    contrasts = [
        {
            "Name": contrast.name,
            "Term": model.written(contrast.term),
            **voxels.get(contrast.name, {}),
            "SignificantRegions": sum(
                bool(row.get("p_corrected", 1) <= ALPHA) for row in rows if row["contrast"] == contrast.name
            ),
        }
        for contrast in design.contrasts
    ]
    measures = {inputs.measures[name]: tested[name] for name in values if name in tested}
    return _description(inputs, measures) | {
        "Measures": {name: _title_and_unit(inputs.measures[name], model) for name in values},
        "Drawn": drawn,
        "Contrasts": contrasts,
    }


def _designs(inputs: Inputs, design: Design) -> dict[str, Design]:
    """Thickness and ratios are adjusted for head size only if the user named it."""
    without = design
    if ICV in inputs.model.optional:
        terms = [term for term in design.terms if Variable(ICV) not in term]
        without = build_design(design.sample, terms, inputs.model.tests, design.precision)
    return {name: design if "icv" in measure.needs else without for name, measure in inputs.measures.items()}


def _title_and_unit(measure: Measure, model: LinearModel) -> dict[str, str]:
    return {"Title": measure.words, "Unit": "percent a year" if model.of_change else measure.unit}


def _regional_rows(inputs: Inputs, values: pd.DataFrame, fitted: Sequence[regions.Row]) -> list[regions.Row]:
    """In the order of the measures. One that could not be tested has no numbers."""
    found, rows = {(row["contrast"], row["region"]): row for row in fitted}, []
    for contrast in inputs.design.contrasts:
        for name, own in values.items():
            unit = _title_and_unit(inputs.measures[name], inputs.model)["Unit"]
            row = {"contrast": contrast.name, "region": name, "people": own.count()}
            row |= found.get((contrast.name, name), {})
            row["unit"] = unit if contrast.between_groups else f"{unit} per unit"
            if "effect" in row and not inputs.model.of_change and own.min() >= 0:
                row["percent"] = 100 * row["effect"] / own.mean()
            rows.append(row)
    return rows


def _write_summaries(
    inputs: Inputs, blocks: Sequence[Block], drawn: Sequence[str], files: AnalysisFiles
) -> None:
    people = list(inputs.people)
    if inputs.years is not None:
        people = [row | {summaries.FOLLOW_UP: str(y)} for row, y in zip(people, inputs.years, strict=True)]
    by_scan = dict(zip(inputs.design.sample.scans, people, strict=True))
    means = [row for block in blocks for row in summaries.mean_rows(block)]
    adjusted = [
        row
        for block in blocks
        if set(block.names) & set(drawn)
        for row in summaries.value_rows(block, [by_scan[scan] for scan in block.design.sample.scans])
        if row["region"] in drawn
    ]
    write_sidecar(write_tsv(files.regions("_cohort.tsv"), summaries.participant_rows(inputs.design, people)))
    write_sidecar(write_tsv(files.regions("_means.tsv"), means, summaries.MEAN_COLUMNS))
    write_sidecar(write_tsv(files.regions("_adjusted.tsv"), adjusted, summaries.VALUE_COLUMNS))


def _write_harmonized(inputs: Inputs, values: pd.DataFrame, files: AnalysisFiles) -> None:
    assert inputs.model.site
    harmonized = harmonize(values.dropna(axis=1), inputs.design, inputs.model.site)
    write_sidecar(write_tsv(files.regions("_sites.tsv"), harmonized.sites))
    cells = harmonized.values.rename(columns=lambda name: inputs.measures[name].column).to_dict("records")
    rows = (scan.columns | row for scan, row in zip(inputs.design.sample.scans, cells, strict=True))
    write_sidecar(write_tsv(files.regions("_harmonized.tsv"), rows))


def _write_maps(
    inputs: Inputs, design: Design, files: AnalysisFiles, work_dir: Path, threads: int
) -> dict[str, dict[str, Any]]:
    """Write each contrast's maps, and the table of peaks. Returns each contrast's description."""
    analysis, described, peaks = inputs.analysis, {}, []
    for number, finding in enumerate(_findings(inputs, design, work_dir, threads), 1):
        found = clusters.find_clusters(finding, analysis.cluster_extent)
        p_values = finding.p.with_data(finding.p.data.astype(np.float32))
        for kind, image in {"thresholded": found.thresholded, "p": p_values, "z": finding.z}.items():
            save_image(image, files.contrast(number, f"{kind}.nii.gz"), in_template=True)
        described[finding.contrast.name] = {
            "File": files.contrast(number, "z.nii.gz").name,
            "Voxels": finding.voxels,
            "FdrZ": finding.fdr_z,
            "BonferroniZ": finding.bonferroni_z,
            "SignificantVoxels": int(np.count_nonzero(found.thresholded.data)),
            "Clusters": found.count,
            "ClustersBelowExtent": found.too_small,
        }
        peaks += found.rows
    write_sidecar(write_tsv(files.clusters, peaks, clusters.COLUMNS))
    return described


def _findings(inputs: Inputs, design: Design, work_dir: Path, threads: int) -> Iterator[vbm.Finding]:
    least_mean = -np.inf if inputs.model.of_change else vbm.LEAST_GM
    with vbm.smoothed_maps(inputs.maps, inputs.analysis.smoothing_mm, least_mean, work_dir, threads) as maps:
        yield from vbm.fit_vbm(maps, design, inputs.analysis, threads)


def _description(inputs: Inputs, measures: Mapping[Measure, Design]) -> dict[str, Any]:
    analysis, model, design = inputs.analysis, inputs.model, inputs.design
    tested, codings = variables_in(model.tests), design.sample.codings
    sloped = summaries.shown_variables(design)[1]
    return {
        "Description": methods.methods_paragraph(analysis, model, design, measures),
        "People": len(design.sample.scans),
        "Groups": methods.group_sizes(model, design),
        "Slope": sloped and methods.with_unit(sloped.column),
        "Covariates": [str(variable) for variable in codings if variable not in tested],
        "Formula": methods.written_formula(model, design),
        "Coding": methods.describe_coding(design),
        "Unused": design.sample.unused,
        "Selection": methods.describe_conditions(analysis.select),
        "LeftOut": dict(design.sample.left_out),
        "Cautions": design.cautions,
        "OfChange": model.of_change,
        "Correction": analysis.correction,
        "ClusterExtent": analysis.cluster_extent,
    }
