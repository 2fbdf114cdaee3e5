"""The group level's analysis: from the options and the study to its files and page."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from adflow.bids.description import output_origin
from adflow.bids.methods import references
from adflow.bids.private import check_private_folder, make_private_folder
from adflow.cohort.conditions import Condition
from adflow.errors import DatasetError
from adflow.files import write_json, write_text
from adflow.models.folder import bids_label
from adflow.stats.analysis.files import AnalysisFiles
from adflow.stats.analysis.formula import read_model
from adflow.stats.analysis.sample import counts
from adflow.stats.analysis_data import Data, Question, check_question, gather_data
from adflow.stats.analysis_sources import describe_sources
from adflow.stats.rates import GroupChange
from adflow.study.measures import find_measures
from adflow.study.table import Study
from adflow.workflows.settings import Settings


@dataclass(frozen=True)
class Plan:
    question: Question
    data: Data
    origin: dict[str, Any]
    """What the description records of the scans and labels behind it."""
    advice: list[str]


def read_question(settings: Settings, study: Study) -> Question:
    """Check the options against the tables. This needs no results, and writes nothing."""
    _check_folder(settings)
    analysis = settings.analysis
    conditions = [Condition.parse(text) for text in analysis.select]
    question = Question(read_model(analysis), conditions, analysis.regions, analysis.keep_flagged)
    check_question(study, question)
    if not (settings.dry_run and settings.atlases):  # Their measures are known only from the results.
        find_measures(question.measures, study.measures)
    return question


def plan_analysis(question: Question, study: Study, change: GroupChange, space: str) -> Plan:
    """Choose the people and build the design. This writes nothing."""
    model, data = question.model, gather_data(study, change, question, space)
    method = next(result.method for result in study.results if result.usable)
    origin = {"Dataset": output_origin(study.out_dir).dataset, "Space": space, **method}
    origin |= describe_sources(study, change, question.columns, model.of_change)
    visits, advice = {(row.scan.participant_id, row.scan.session_id) for row in study.rows}, []
    if not model.of_change and len(visits) > len({person for person, _ in visits}):
        term = model.written(model.tests[0])
        advice = [f"One scan a person was used. To compare rates of change, use --formula '{term} * years'."]
    return Plan(question, data, origin, advice)


def run_analysis(settings: Settings, plan: Plan) -> list[str]:
    """Replace the analysis of the same name, or leave it as it is. Returns lines for the user."""
    analysis, model, data = settings.analysis, plan.question.model, plan.data
    name = analysis.name or "".join(map(model.written, model.tests))
    folder = analysis.folder or make_private_folder(settings.out_dir, settings.private_dir)
    files = AnalysisFiles.choose(folder, bids_label(name), name, is_default=not analysis.name)
    with files.replacing() as draft, _work_folder(settings.work_dir, draft.folder) as work_dir:
        # These load torch and matplotlib, which take seconds.
        from adflow.reports.morphometry import write_analysis_page
        from adflow.stats.analysis.outputs import Inputs, write_results

        inputs = Inputs(**vars(data), analysis=analysis, model=model)
        description = write_results(inputs, draft, work_dir, settings.nprocs)
        write_json(draft.description, {"Name": name} | description | plan.origin)
        methods = description["Description"]
        write_text(draft.vbm("_methods.md"), methods + "\n")
        write_text(draft.vbm("_methods.bib"), "\n\n".join(references(methods).values()) + "\n")
        write_analysis_page(draft)
    return [*_summary(description), *plan.advice, f"The analysis is '{files.page}'"]


def _check_folder(settings: Settings) -> None:
    folder, bids_dir = settings.analysis.folder, settings.bids_dir
    if folder is None:
        check_private_folder(settings.out_dir, settings.private_dir, "An analysis")
    elif folder.is_relative_to(settings.out_dir):
        raise DatasetError(
            "--analysis-dir must be outside OUT_DIR, so that OUT_DIR can be shared without the analysis."
        )
    elif folder.is_relative_to(bids_dir) and bids_dir / "derivatives" not in folder.parents:
        raise DatasetError("--analysis-dir lies in the raw dataset, which is only read.")


@contextmanager
def _work_folder(named: Path | None, results: Path) -> Iterator[Path]:
    """For the smoothed maps. By default they lie with the results: a compute node's own disk may be small."""
    work_dir = named or results
    work_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=named) as fonts:
        # matplotlib would list the system's fonts, and keep the list in HOME.
        os.environ.update(MPLCONFIGDIR=fonts, MPL_IGNORE_SYSTEM_FONTS="1")
        yield work_dir


def _summary(description: Mapping[str, Any]) -> Iterator[str]:
    yield f"Analysis of {description['People']} people: {description['Formula']}"
    for name, how in description["Coding"].items():
        yield f"  {name} is {how}."
    for name, why in description["Unused"].items():
        yield f"  The model does not include {name}, which is {why}."
    if description["LeftOut"]:
        yield f"  Scans left out: {counts(description['LeftOut'])}."
    yield from description["Cautions"]
    for contrast in description["Contrasts"]:
        clusters = f"clusters: {contrast['Clusters']}; " if "Clusters" in contrast else ""
        yield f"{contrast['Name']}: significant {clusters}regions: {contrast['SignificantRegions']}."
