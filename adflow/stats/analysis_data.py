"""What an analysis takes from a study: who is in it, and their measures and maps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from adflow.bids import names
from adflow.bids.results import mixed_methods
from adflow.cohort.conditions import Condition
from adflow.cohort.tables import Row
from adflow.data.regions import CORTEX, measure_name, on_side
from adflow.errors import DatasetError
from adflow.imaging.template import region_names
from adflow.stats.analysis.design import Design, build_design
from adflow.stats.analysis.formula import SCANNER, TIME, LinearModel, Variable, variables_in
from adflow.stats.analysis.sample import choose_sample
from adflow.stats.rates import REGISTRATION, GroupChange, gather_change
from adflow.study.flags import excluding
from adflow.study.measures import MEASURES, TISSUES, Measure, find_measures
from adflow.study.selection import Selected
from adflow.study.table import ScanRow, Study

_SITES = ("site", SCANNER)


@dataclass(frozen=True)
class Question:
    model: LinearModel
    conditions: Sequence[Condition]
    measures: Sequence[str] = ()
    """As the user named them. If there are any, no maps are fitted."""
    keep_flagged: bool = False

    @property
    def columns(self) -> list[str]:
        """All that the analysis reads of the tables."""
        variables = [*self.model.variables, *self.model.without_time]
        return [*(v.column for v in variables), *(c.column for c in self.conditions)]


@dataclass(frozen=True, eq=False)
class Data:
    """Each sequence, and ``values``, has an entry for each of the design's people."""

    design: Design
    people: list[Row]
    measures: dict[str, Measure]
    values: pd.DataFrame
    """A column for each measure, in its unit or in percent a year. It is NaN where a person lacks one."""
    maps: list[Path]
    years: list[float] | None = None
    """For rates, the time from the first scan to the last."""


def check_question(study: Study, question: Question) -> None:
    """Refuse what the tables alone show to be wrong. This needs no results."""
    measured = {SCANNER, *(measure.column for measure in TISSUES.values())}
    wanted = sorted({*question.columns} - question.model.optional - measured)
    study.check_columns(wanted, "Another table can be named with --labels.")
    study.check_conditions(question.conditions)
    is_told_apart = TIME.column in question.columns  # as I(years) or C(years) does
    if question.model.of_change and TIME.column in study.sound_labels().columns and not is_told_apart:
        raise DatasetError(
            f"In a formula, {TIME} is the time since a person's first scan, but the tables have a column of "
            f"that name too. Write I({TIME}) for the column, or rename it to compare rates of change."
        )


def gather_data(study: Study, change: GroupChange, question: Question, space: str) -> Data:
    if mixed := mixed_methods(result.made for result in study.results if result.usable):
        raise DatasetError(mixed)
    tested = [variable.column for variable in question.model.variables[:1]]
    study = study.with_findings(tested)
    usable = study.select().map(_with_measured_columns)
    if question.model.of_change:
        return _rates(study, change, usable, question, space)
    return _first_scans(study, usable, question, space)


def _with_measured_columns(row: ScanRow) -> ScanRow:
    """Add the scanner and the tissues' volumes, unless the tables have such a column."""
    cells = row.cells
    tesla = cells.get("field_strength") and f"{cells['field_strength']} T"
    scanner = " ".join(filter(None, [cells.get("manufacturer"), cells.get("scanner_model"), tesla]))
    volumes = {measure.column: measure.read(row.result) for measure in TISSUES.values()}
    measured: Row = {column: str(volume) for column, volume in volumes.items() if volume is not None}
    return replace(row, cells=measured | {SCANNER: scanner or "unknown"} | cells)


def _first_scans(study: Study, usable: Selected[ScanRow], question: Question, space: str) -> Data:
    def grey_matter(row: ScanRow) -> Path:
        return row.scan.path(study.out_dir, names.tissue_map("GM", space, modulated=True))

    if not question.measures:
        usable = usable.keep(lambda row: grey_matter(row).exists(), "without a grey matter map")
    design, rows = _design(study, usable, question)
    regions = [measure_name(region) for region in region_names().values()]
    usual = [
        *regions,
        "hippocampus",
        *(name for name in TISSUES if name != "icv"),
        *_thickness_and_atlases(study),
    ]
    measures = find_measures(question.measures or usual, study.measures)
    values = [{name: measure.read(row.result) for name, measure in measures.items()} for row in rows]
    maps = [] if question.measures else [grey_matter(row) for row in rows]
    return _data(design, rows, measures, values, maps, question)


def _thickness_and_atlases(study: Study) -> list[str]:
    """What is tested by default beside the volumes: thickness, and the user's atlases."""
    cortex = [measure_name(f"{region} thickness") for region in on_side("", CORTEX)]
    atlases = [name for name in study.measures if name not in MEASURES]
    return [*cortex, "cortex_thickness", "ad_signature_thickness", *atlases]


def _rates(
    study: Study, change: GroupChange, usable: Selected[ScanRow], question: Question, space: str
) -> Data:
    """A person's covariates are those of their first timed scan."""
    if not change.courses:
        raise DatasetError("A model with years needs people with several visits, and there are none.")
    # The other conditions choose people by their first scan. These leave out single visits.
    of_visits = [c for c in question.conditions if c.column in ("scan", "session_id") and c.relation == "!="]
    if of_visits:
        usable = usable.meeting(of_visits, "not selected")
        change = gather_change(study, [row.result for row in usable.rows])

    def annual_map(row: ScanRow) -> Path:
        return row.scan.person.path(study.out_dir, names.change_map(space, "annual"))

    def why_unsuited(row: ScanRow) -> str | None:
        course = change.courses.get(row.scan.person)
        if course is None or row.scan not in course.times.slope_weights():
            return "without a rate of change"
        if all(rate["percent_per_year"] is None for rate in change.rates[row.scan.person]):
            return "without a rate of change"
        if (changed := excluding(course.rows[0]["flags"])) and not question.keep_flagged:
            return f"whose {changed[0]}"
        if question.measures:
            return None
        if not annual_map(row).exists():
            return "without a map of change"
        return None if course.fits_map else "whose map of change was made from other visits or times"

    timed = usable.without(why_unsuited)
    firsts = [row for row in timed.rows if row.scan == change.courses[row.scan.person].times.order[0]]
    design, rows = _design(study, Selected(firsts, timed.left_out), question)
    rates = [change.rates[row.scan.person] for row in rows]
    registered = {
        rate["region"]: None for own in rates for rate in own if rate["measured_by"] == REGISTRATION
    }
    usual = [name for name in (*registered, *_thickness_and_atlases(study)) if name in study.measures]
    measures = find_measures(question.measures or usual, study.measures)
    if flagged := sum(any(rate["flags"] for rate in own if rate["region"] in measures) for own in rates):
        design.cautions.append(
            f"For {flagged} of the {len(rows)} people, the measured change carries a warning (flags in "
            "group_rates.tsv). They were included."
        )
    values = [{rate["region"]: rate["percent_per_year"] for rate in own} for own in rates]
    maps = [] if question.measures else [annual_map(row) for row in rows]
    years = [max(change.courses[row.scan.person].times.years.values()) for row in rows]
    data = _data(design, rows, measures, values, maps, question)
    # As slopes of the logarithm, rates have no bias from their noise, which is larger over a short time.
    slopes = 100 * np.log1p(data.values.where(data.values > -100) / 100)
    return replace(data, values=slopes, years=years)


def _design(study: Study, candidates: Selected[ScanRow], question: Question) -> tuple[Design, list[ScanRow]]:
    """The design, and its people's rows."""
    model, by_scan = question.model, {row.scan: row for row in candidates.rows}
    cells = {scan: row.cells for scan, row in by_scan.items()}
    sample = choose_sample(cells, model, question.conditions, study.sound_labels().kind, candidates.counts)
    design, rows = build_design(sample, model.terms, model.tests), [by_scan[scan] for scan in sample.scans]
    design.cautions.extend(_unmodelled_sites(model, design, rows))
    return design, rows


def _unmodelled_sites(model: LinearModel, design: Design, rows: Sequence[ScanRow]) -> Iterator[str]:
    if any(design.sample.codings[variable].is_site for variable in variables_in(design.terms)):
        return
    for column in _SITES:
        count = len({row.cells.get(column) for row in rows} - {None})
        if count > 1:
            term = model.written((Variable(column),))
            yield f"The scans come from {count} {column}s, but the model has no term {term}."


def _data(
    design: Design,
    rows: Sequence[ScanRow],
    measures: Mapping[str, Measure],
    values: Sequence[Mapping[str, float | None]],
    maps: list[Path],
    question: Question,
) -> Data:
    """A measure that nobody has is left out, or is an error if the user named it."""
    known = pd.DataFrame(list(values), columns=list(measures), dtype=float).dropna(axis=1, how="all")
    if question.measures and (absent := [name for name in measures if name not in known]):
        kind = "a rate of change in" if question.model.of_change else "the measure"
        raise DatasetError(f"None of the {len(rows)} people has {kind} {absent[0]}.")
    return Data(design, [row.cells for row in rows], {name: measures[name] for name in known}, known, maps)
