"""Choosing a study's controls, one scan a person, and fitting its own norms."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from adflow.bids.description import output_origin
from adflow.bids.inputs import find_raw_dataset
from adflow.bids.names import QC, counted, scans_with
from adflow.bids.results import mixed_methods
from adflow.cohort.conditions import Condition
from adflow.cohort.labels import ADULT, Labels
from adflow.cohort.scans import check_columns, first_of_each_person, scan_rows
from adflow.cohort.tables import column_key
from adflow.errors import DatasetError
from adflow.stats.norms.file import Norms
from adflow.stats.norms.fit import Control, fit_norms
from adflow.stats.norms.measures import MEASURES
from adflow.stats.norms.people import person_in, with_head
from adflow.study.ratings import read_result

log = logging.getLogger(__name__)

LEAST_PEOPLE = 20
_LEAST_A_LEVEL = 5
"""With fewer people of a site or sex, its coefficient would nearly reveal their own values."""


def study_norms(
    derivatives: Path, labels: Path | None, *, name: str, select: Sequence[str] = (), site: str | None = None
) -> Norms:
    """Norms of the people who meet every condition in ``select``. ``site`` names a column."""
    site = site and column_key(site)
    controls = find_controls(derivatives, labels, select, site)
    made = controls[0].result.made
    assert made
    engine, study = output_origin(derivatives)
    norms = fit_norms(controls, name=name, engine=engine, revision=made.revision, site_column=site)
    return norms.model_copy(update={"study": study})


def find_controls(
    derivatives: Path, labels: Path | None, select: Sequence[str] = (), site: str | None = None
) -> list[Control]:
    """Each person's earliest scan that can be used. Those left out are named on the console."""
    output_origin(derivatives)
    scans, conditions = scans_with(derivatives, QC), {text: Condition.parse(text) for text in select}
    raw = find_raw_dataset(derivatives, labels)
    table = Labels(labels or raw or derivatives, scans, raw or derivatives)
    for notice in table.notices():
        log.warning("%s", notice)
    columns = [condition.column for condition in conditions.values()]
    wanted = filter(None, ["age", site, *columns])
    check_columns(table, wanted, "Name the raw BIDS folder or a table with --labels.")
    rows = scan_rows(table, derivatives, scans, columns[0] if columns else "diagnosis")
    results = {scan: read_result(derivatives, scan, raw) for scan in rows}
    found = [
        Control(with_head(person_in(row, site), results[scan]), results[scan]) for scan, row in rows.items()
    ]
    usable = [control.result.usable and control.result.made for control in found]
    found = _keep(found, "failed QC, or has no results of the present raw scan", usable)
    for text, rule in conditions.items():
        found = _keep(found, f"not {text}", [rule.holds(rows[c.result.scan].get(rule.column)) for c in found])
    found = _complete(found, site)
    first = {c.result.scan for c in first_of_each_person(found, lambda control: control.result.scan)}
    found = _common(_keep(found, "later scan of a person", [c.result.scan in first for c in found]))
    if len(found) < LEAST_PEOPLE:
        raise DatasetError(f"Norms need at least {LEAST_PEOPLE} people, and {len(found)} are left.")
    if mixed := mixed_methods(control.result.made for control in found):
        raise DatasetError(mixed)
    if not conditions and len({rows[c.result.scan].get("diagnosis") for c in found} - {None}) > 1:
        raise DatasetError(
            "These people have different diagnoses. Name the controls: --select 'diagnosis == CN'."
        )
    return found


def _complete(found: list[Control], site: str | None) -> list[Control]:
    """Keep the adults who have all that the norms use. If most lack a sex or head size, it is not used."""
    found = _keep(found, "no age", [c.person.age is not None for c in found])
    found = _keep(found, f"under {ADULT}", [(c.person.age or 0) >= ADULT for c in found])
    found = _keep(found, f"no {site}", [c.person.site or not site for c in found])
    whole = [
        c.person.voxel_mm and all(m.read(c.result) is not None for m in MEASURES.values()) for c in found
    ]
    found = _keep(found, "a volume is missing or zero", whole)
    for field, words in (("sex", "sex"), ("icv", "intracranial volume")):
        has_it = [bool(getattr(control.person, field)) for control in found]
        if 2 * sum(has_it) >= len(found):
            found = _keep(found, f"no {words}", has_it)
        else:
            log.warning("Most controls have no %s, so the norms do not adjust for it.", words)
            found = [replace(c, person=replace(c.person, **{field: None})) for c in found]
    return found


def _common(found: list[Control]) -> list[Control]:
    """Without rare sites and sexes. Leaving out one may make another rare."""
    before = len(found)
    for field in ("site", "sex"):
        levels = [getattr(control.person, field) for control in found]
        counts = Counter(levels)
        enough = [level is None or counts[level] >= _LEAST_A_LEVEL for level in levels]
        found = _keep(found, f"fewer than {_LEAST_A_LEVEL} people of their {field}", enough)
    return found if len(found) == before else _common(found)


def _keep(controls: list[Control], reason: str, kept: Sequence[object]) -> list[Control]:
    if names := [c.result.scan.name for c, stays in zip(controls, kept, strict=True) if not stays]:
        log.info("Left out, %s: %s.", reason, counted(names))
    return [control for control, stays in zip(controls, kept, strict=True) if stays]
