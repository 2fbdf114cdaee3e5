"""Choosing a study's controls, one scan a person, and fitting its own norms."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from adflow.bids.description import output_origin
from adflow.bids.names import QC, counted, people_in, scans_with
from adflow.bids.results import mixed_methods
from adflow.cohort.columns import column_key, is_site
from adflow.cohort.conditions import Condition
from adflow.errors import DatasetError
from adflow.stats.norms.curves import OLDEST, Person
from adflow.stats.norms.file import Norms
from adflow.stats.norms.fit import LEAST_PEOPLE, Control, fit_norms, with_measures
from adflow.stats.norms.measures import MEASURES, OPTIONAL, Measure
from adflow.stats.norms.outliers import outlying_controls
from adflow.stats.norms.people import label_pattern, person_in, with_head
from adflow.study.selection import Selected
from adflow.study.table import ScanRow, Study, why_unusable

log = logging.getLogger(__name__)

_MOST_LACKING = 0.05
_LEAST_A_LEVEL = 5
"""With fewer people of a site or sex, its coefficient would nearly reveal their own values."""


@dataclass(frozen=True)
class _Candidate(ScanRow):
    person: Person

    @classmethod
    def of(cls, row: ScanRow, site: str | None) -> "_Candidate":
        return cls(**vars(row), person=with_head(person_in(row.cells, site), row.result))


def study_norms(
    derivatives: Path, labels: Path | None, *, name: str, select: Sequence[str] = (), site: str | None = None
) -> Norms:
    """Norms of the people who meet every condition in ``select``. ``site`` names a column."""
    site = site and column_key(site)
    controls = find_controls(derivatives, labels, select, site)
    provenance = controls[0].result.made
    assert provenance
    engine, study = output_origin(derivatives)
    norms = fit_norms(controls, name=name, engine=engine, revision=provenance.revision, site_column=site)
    # Everybody's labels count, since those of the controls alone could tell them from the patients.
    origin = {"study": study, "label_pattern": label_pattern(people_in(derivatives))}
    return _with_thickness(norms, controls).model_copy(update=origin)


def _with_thickness(norms: Norms, controls: Sequence[Control]) -> Norms:
    """For the regions in which nearly all who have a thickness have one."""
    measured = [control for control in controls if control.result.thickness]
    known = {name: [measure.read(c.result) for c in measured] for name, measure in OPTIONAL.items()}
    usual = {
        n: OPTIONAL[n] for n, values in known.items() if values.count(None) <= _MOST_LACKING * len(measured)
    }
    complete = [c for index, c in enumerate(measured) if all(known[name][index] for name in usual)]
    if not usual or len(complete) < LEAST_PEOPLE:
        log.info("Fewer than %d controls have a cortical thickness, so the norms have none.", LEAST_PEOPLE)
        return norms
    if lacking := sorted({c.result.scan.name for c in controls} - {c.result.scan.name for c in complete}):
        log.info("Left out of the norms of thickness, which they lack: %s.", counted(lacking))
    return with_measures(norms, _without_outliers(complete, usual, "the norms of thickness"), usual)


def _without_outliers(
    controls: list[Control], measures: Mapping[str, Measure], of_what: str
) -> list[Control]:
    outlying = outlying_controls(controls, measures)
    for index, reason in sorted(outlying.items()):
        name = controls[index].result.scan.name
        log.warning("Left out of %s as outlying: %s (%s). Check their age and scan.", of_what, name, reason)
    return [control for index, control in enumerate(controls) if index not in outlying]


def _warn_of_ages(controls: Sequence[Control], others: Sequence[ScanRow]) -> None:
    """``others`` are the scans of those who are no controls."""
    ages = [control.person.age or 0 for control in controls]
    older = [row.scan.name for row in others if row.age and int(row.age) > max(ages)]
    younger = [row.scan.name for row in others if row.age and row.age < min(ages)]
    for word, limit, scans in (("older", max(ages), older), ("younger", min(ages), younger)):
        if scans:
            log.warning(
                "Scans of people who are %s than every control (%d years): %s. They get no z-score beyond "
                "the ages of the norms, and an extrapolated one within them. Add %s controls.",
                *(word, limit, counted(scans), word),
            )


def find_controls(
    derivatives: Path, labels: Path | None, select: Sequence[str] = (), site: str | None = None
) -> list[Control]:
    """Each person's earliest scan that can be used. Those left out are named on the console."""
    output_origin(derivatives)  # Refuses a folder that adflow did not write.
    conditions = [Condition.parse(text) for text in select]
    columns = [condition.column for condition in conditions]
    study = Study.of_derivatives(derivatives, scans_with(derivatives, QC), labels)
    for notice in study.sound_labels().notices():
        log.warning("%s", notice)
    study.check_columns(
        filter(None, ["age", site, *columns]), "Name the raw BIDS folder or a table with --labels."
    )
    # Any of these columns may say who is healthy, which need not last until a later visit.
    study = study.with_findings([column for column in columns if not is_site(column)])
    usable = study.select(conditions, _why_unusable).map(lambda row: _Candidate.of(row, site))
    selected = _without_rare_levels(_complete(usable, site).one_scan_each())
    for line in selected.account():
        log.info("%s", line)
    if len(selected.rows) < LEAST_PEOPLE:
        raise DatasetError(f"Norms need at least {LEAST_PEOPLE} people, and {len(selected.rows)} are left.")
    if mixed := mixed_methods(row.result.made for row in selected.rows):
        raise DatasetError(mixed)
    if not conditions and len({row.cells.get("diagnosis") for row in selected.rows} - {None}) > 1:
        raise DatasetError(
            "These people have different diagnoses. Name the controls: --select 'diagnosis == CN'."
        )
    results = defaultdict(list)
    for row in study.rows:
        results[row.scan.person].append(row.result)
    controls = [Control(row.person, row.result, results[row.scan.person]) for row in selected.rows]
    controls = _without_outliers(controls, MEASURES, "the norms")
    chosen = {row.scan.person for row in usable.rows}
    _warn_of_ages(controls, [row for row in study.rows if row.scan.person not in chosen])
    return controls


def _why_unusable(row: ScanRow) -> str | None:
    return why_unusable(row) or (None if row.result.made else "without results")


def _complete(selected: Selected[_Candidate], site: str | None) -> Selected[_Candidate]:
    """Keep the adults who have all that the norms use."""
    selected = selected.keep(lambda row: row.age is not None, "no age").adults()
    selected = selected.keep(
        lambda row: (row.person.age or 0) <= OLDEST, f"older than {OLDEST}, where all norms end"
    )
    selected = selected.having([site] if site else []).keep(_has_volumes, "a volume is missing or zero")
    return _with_covariate(_with_covariate(selected, "sex", "sex"), "icv", "intracranial volume")


def _has_volumes(row: _Candidate) -> bool:
    volumes = [measure.read(row.result) for measure in MEASURES.values()]
    return bool(row.person.voxel_mm) and None not in volumes


def _with_covariate(selected: Selected[_Candidate], field: str, words: str) -> Selected[_Candidate]:
    """Keep those who have it or, if most lack it, do without it."""
    complete = selected.keep(lambda row: getattr(row.person, field), f"no {words}")
    if 2 * len(complete.rows) >= len(selected.rows):
        return complete
    log.warning("Most controls have no %s, so the norms do not adjust for it.", words)
    return selected.map(lambda row: replace(row, person=replace(row.person, **{field: None})))


def _without_rare_levels(selected: Selected[_Candidate]) -> Selected[_Candidate]:
    """Without rare sites and sexes. Leaving out one may make another rare."""
    fewer = _without_rare(_without_rare(selected, "site"), "sex")
    return fewer if len(fewer.rows) == len(selected.rows) else _without_rare_levels(fewer)


def _without_rare(selected: Selected[_Candidate], field: str) -> Selected[_Candidate]:
    counts = Counter(getattr(row.person, field) for row in selected.rows)
    rare = {level for level, count in counts.items() if level is not None and count < _LEAST_A_LEVEL}
    reason = f"fewer than {_LEAST_A_LEVEL} people of their {field}"
    return selected.keep(lambda row: getattr(row.person, field) not in rare, reason)
