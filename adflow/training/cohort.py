"""Choosing the scans of a study, and accounting for those left out."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from adflow.bids.names import Scan, counted
from adflow.bids.provenance import read_provenance
from adflow.bids.results import mixed_methods
from adflow.cohort.columns import is_code
from adflow.cohort.conditions import Condition, class_of, controls_first
from adflow.cohort.confounds import confounds
from adflow.cohort.conversion import Outcome, UnknownOutcomeError, outcome
from adflow.cohort.labels import ADULT, Labels, demographics, publishable_age
from adflow.cohort.matching import match_groups
from adflow.cohort.scans import check_columns, first_of_each_person, scan_rows
from adflow.cohort.tables import Row, column_key
from adflow.cohort.values import parse_number, same_value, value_key
from adflow.errors import DatasetError
from adflow.models.recipe import CohortSpec, Recipe
from adflow.models.source import Source

log = logging.getLogger(__name__)

_MOST_CLASSES = 12
_PEOPLE_A_QUANTILE, _MOST_QUANTILES = 20, 4

LeftOut = dict[str, list[str]]
"""Names of scans, or of rows without one, by the reason."""


@dataclass(frozen=True)
class Member:
    scan: Scan
    person: str
    """The key by which a model recognises the person."""
    label: str
    """The class, or the target's number as text."""
    cells: Row

    @property
    def age(self) -> float | None:
        return demographics(self.cells)[0]

    @property
    def years(self) -> int | None:
        return publishable_age(self.age)

    @property
    def sex(self) -> str | None:
        return demographics(self.cells)[1]


@dataclass(frozen=True)
class Cohort:
    members: list[Member]
    """By person, earliest scan first."""
    classes: tuple[str, ...]
    """Empty if the labels are numbers to estimate."""
    left_out: LeftOut
    method_revision: int | None = None
    """Of the members' images."""
    private_rules: frozenset[str] = frozenset()
    """Those of the recipe's conditions that name people."""
    other_ages: Sequence[Member] = ()
    """One scan of each healthy adult who is left out only for their age. They help to fit the age curve."""

    @property
    def everyone(self) -> list[Member]:
        return [*self.members, *self.other_ages]

    def targets(self, members: Sequence[Member]) -> np.ndarray:
        """The classes' indices as integers, or the numbers as floats."""
        if not self.classes:
            return np.array([parse_number(member.label) for member in members], float)
        return np.array([self.classes.index(member.label) for member in members], int)

    def strata(self) -> dict[str, str]:
        """Each person's class, or the quantile of their number: what a split keeps in proportion."""
        people = first_scans(self.members)
        if self.classes:
            return {person.person: person.label for person in people}
        values, count = self.targets(people), min(max(len(people) // _PEOPLE_A_QUANTILE, 1), _MOST_QUANTILES)
        edges = np.quantile(values, np.arange(1, count) / count, method="lower")
        quantiles = np.searchsorted(edges, values)
        for small in np.flatnonzero(np.bincount(quantiles) < _PEOPLE_A_QUANTILE // 2):  # as ties can leave
            quantiles[quantiles == small] = np.bincount(quantiles).argmax()
        return {person.person: f"quantile {q + 1}" for person, q in zip(people, quantiles, strict=True)}

    def confounds(self, label_column: str) -> list[dict[str, Any]]:
        people = first_scans(self.members)
        return confounds([person.cells for person in people], list(self.strata().values()), label_column)


def first_scans(members: Sequence[Member]) -> list[Member]:
    return first_of_each_person(members, lambda member: member.scan)


def build_cohort(
    source: Source, labels: Path | None, recipe: Recipe, *, fixed_classes: bool, columns: Sequence[str] = ()
) -> Cohort:
    """The scans that the recipe's rules admit. ``columns`` must exist in the labels.

    Unless ``fixed_classes``, a class that nobody has is dropped, and labels that are none of the
    recipe's classes become the classes.
    """
    spec = recipe.cohort
    left_out: LeftOut = defaultdict(list)
    source = source.with_raw(labels)
    members, rows = _labelled(source, labels or source.root, recipe, columns, left_out)
    classes: tuple[str, ...] = ()
    if not spec.regress:
        members, classes = _in_classes(members, recipe, fixed_classes, left_out)
    elif len({parse_number(member.label) for member in members}) < 3:
        raise DatasetError(
            f"A --target needs three or more different numbers, which '{spec.label_column}' does not have. "
            f"{_tally(left_out)} For classes, use --label-column."
        )
    if spec.scans == "first":
        members = _keep(members, {m.scan for m in first_scans(members)}, "later scan of a person", left_out)
    if group := recipe.split.group_by:
        members = _in_one_group(members, column_key(group), left_out)
    if spec.match_years:
        members = _keep(
            members,
            _matched(members, spec.match_years, spec.match_mean_years),
            "no match in age and sex",
            left_out,
        )
    if spec.shuffle_labels:
        people = first_scans(members)
        order = np.random.default_rng(recipe.seed).permutation(len(people))
        shuffled = {person.person: people[other].label for person, other in zip(people, order, strict=True)}
        members = [replace(member, label=shuffled[member.person]) for member in members]
    sizes = _counts(Counter(member.label for member in members)) if classes else f"{len(members)} scans"
    log.info("Cohort: %s.", sizes)
    for reason, names in left_out.items():
        log.info("Left out, %s: %s.", reason, counted(names))
    made = [read_provenance(source.root, member.scan) for member in members]
    if cause := mixed_methods(made):
        raise DatasetError(cause)
    rules = (*spec.select, *recipe.training.emphasize)
    private = frozenset(text for text in rules if _names_people(Condition.parse(text), rows))
    revision = next((m.revision for m in made if m), None)
    others = _other_ages(source, recipe, classes, rows, members) if recipe.age.adjust else []
    others = [m for m in others if not mixed_methods([made[0], read_provenance(source.root, m.scan)])]
    return Cohort(members, classes, dict(left_out), revision, private, first_scans(others))


def _in_classes(
    members: Sequence[Member], recipe: Recipe, fixed: bool, left_out: LeftOut
) -> tuple[list[Member], tuple[str, ...]]:
    """The classes, and the members who have one of them."""
    found = Counter(member.label for member in members)
    classes = recipe.cohort.classes if fixed else _choose_classes(found, recipe)
    scans = {member.scan for member in members if member.label in classes}
    members = _keep(members, scans, "label is not one of the classes", left_out)
    if len({member.label for member in members}) < 2 or len(set(classes)) < len(classes):
        raise DatasetError(
            f"The cohort needs two or more different classes ({', '.join(classes) or 'none found'}). "
            f"The column '{recipe.cohort.label_column}' gives: {_counts(found)}. {_tally(left_out)} "
            "See --label-column, --classes, --merge and --select."
        )
    return members, classes


def _tally(left_out: LeftOut) -> str:
    return f"Left out: {_counts({reason: len(names) for reason, names in left_out.items()})}."


def _labelled(
    source: Source, labels: Path, recipe: Recipe, columns: Sequence[str], left_out: LeftOut
) -> tuple[list[Member], dict[Scan, Row]]:
    """The scans that have a label and meet the conditions, and the cells of all scans."""
    scans = source.scans(recipe.input)
    outdated = source.outdated(scans)
    for scan, cause in outdated.items():
        left_out[cause].append(scan.name)
    scans = [scan for scan in scans if scan not in outdated]
    table = Labels(labels, scans, source.raw or source.root)
    label_column = column_key(recipe.cohort.label_column)
    conditions = {text: Condition.parse(text) for text in recipe.cohort.select}
    _check_table(table, recipe, [*columns, *(condition.column for condition in conditions.values())])
    if unscanned := table.without_scans:
        left_out["row without a scan"] = unscanned
    members, spellings = [], list(recipe.cohort.classes)
    rows = scan_rows(table, source.root, scans, label_column)
    for scan, cells in rows.items():
        faults = {
            "failed QC": source.failed_qc(scan),
            "input file is missing": not all(file.exists() for file in source.files(scan, recipe.input)),
            "scan without a row": not table.has_row(scan),
            f"no {label_column}": cells.get(label_column) is None,
            **{f"not {text}": not rule.holds(cells.get(rule.column)) for text, rule in conditions.items()},
            **{f"no {name}": cells.get(name) is None for name in recipe.input.covariates},
        }
        if reason := next((reason for reason, applies in faults.items() if applies), None):
            left_out[reason].append(scan.name)
            continue
        label = class_of(
            str(cells[label_column]), recipe.cohort.merge, recipe.cohort.conversion or recipe.cohort.classes
        )
        if recipe.cohort.regress:
            if parse_number(label) is None:
                left_out[f"{label_column} is not a number"].append(scan.name)
            else:
                members.append(Member(scan, source.person_key(scan), label, cells))
            continue
        if recipe.cohort.conversion:
            try:
                label = _conversion(table, scan, label, recipe.cohort).value
            except UnknownOutcomeError as reason:
                left_out[str(reason)].append(scan.name)
                continue
        spelling = next((known for known in spellings if same_value(known, label)), None)
        if not spelling:
            spellings.append(label)
        members.append(Member(scan, source.person_key(scan), spelling or label, cells))
    return members, rows


def _check_table(table: Labels, recipe: Recipe, columns: Sequence[str]) -> None:
    """Refuse a table that lacks the recipe's columns or these, and show the notices about it."""
    label_column = column_key(recipe.cohort.label_column)
    group = [column_key(recipe.split.group_by)] if recipe.split.group_by else []
    option = "--target" if recipe.cohort.regress else "--label-column"
    advice = f"Name the raw BIDS folder or a table with --labels, and the column with {option}."
    check_columns(table, [label_column, *recipe.input.covariates, *columns, *group], advice)
    for notice in table.notices(all_scans=False):  # What does not match is listed with those left out.
        log.warning(notice)
    if recipe.cohort.regress and is_code(label_column):
        raise DatasetError(f"The column '{label_column}' holds codes, so it cannot be a --target.")


def _conversion(table: Labels, scan: Scan, label: str, spec: CohortSpec) -> Outcome:
    """The class that the person's later visits give a scan with this label."""
    assert spec.conversion and spec.within_months
    column, (start, end) = column_key(spec.label_column), spec.conversion
    if not same_value(label, start):
        raise UnknownOutcomeError(f"not {start} at the scan")
    cells = ((years, row.get(column)) for years, row in table.history(scan, column))
    visits = [(years, class_of(cell, spec.merge, spec.conversion)) for years, cell in cells if cell]
    return outcome(visits, start, end, spec.within_months)


def _in_one_group(members: Sequence[Member], column: str, left_out: LeftOut) -> list[Member]:
    """Keep only a person's scans from their first site, and spell each site in one way.

    Otherwise a held-out site could be in training too.
    """
    spellings: dict[float | str, str] = {}
    known = []
    for member in _keep(members, {m.scan for m in members if m.cells.get(column)}, f"no {column}", left_out):
        text = str(member.cells[column])
        known.append(
            replace(member, cells=member.cells | {column: spellings.setdefault(value_key(text), text)})
        )
    first = {member.person: member.cells[column] for member in first_scans(known)}
    same = {member.scan for member in known if member.cells[column] == first[member.person]}
    return _keep(known, same, f"another {column} than at the person's first scan", left_out)


def _other_ages(
    source: Source,
    recipe: Recipe,
    classes: tuple[str, ...],
    rows: Mapping[Scan, Row],
    members: Sequence[Member],
) -> list[Member]:
    """Usable scans of adults who are healthy at every visit, and fail only the conditions on age."""
    spec = recipe.cohort.model_copy(update={"classes": classes})
    control, rules = classes[spec.control], [Condition.parse(text) for text in spec.select]
    found, excluded = [], {member.person for member in members}
    for scan, cells in rows.items():
        member = Member(scan, source.person_key(scan), control, cells)
        label = cells.get(column_key(spec.label_column))
        if label is not None and class_of(label, spec.merge, classes) != control:
            excluded.add(member.person)
        elif (
            member.age is not None
            and ADULT <= member.age < (recipe.age.healthy_below if label is None else math.inf)
            and {rule.column for rule in rules if not rule.holds(cells.get(rule.column))} == {"age"}
            and all(cells.get(name) for name in recipe.input.covariates)
            and all(file.exists() for file in source.files(scan, recipe.input))
            and not source.failed_qc(scan)
        ):
            found.append(member)
    return [member for member in found if member.person not in excluded]


def _names_people(rule: Condition, rows: Mapping[Scan, Row]) -> bool:
    """Whether a condition picks out people by an identifier: a column in which few of them agree."""
    owners = defaultdict(set)
    for scan, row in rows.items():
        if cell := row.get(rule.column):
            owners[cell].add(scan.participant_id)
    is_equality = rule.relation in ("=", "==", "!=")
    is_identifier = sum(len(people) == 1 for people in owners.values()) >= 0.8 * len(owners)
    return rule.column == "participant_id" or (is_equality and is_identifier)


def _choose_classes(found: Counter[str], recipe: Recipe) -> tuple[str, ...]:
    present = tuple(name for name in recipe.cohort.classes if name in found)
    numbers = [name for name in found if parse_number(name) is not None]
    if not present and len(numbers) > min(max(2, found.total() / 2), _MOST_CLASSES):
        raise DatasetError(
            f"The column '{recipe.cohort.label_column}' holds {len(numbers)} different numbers. Estimate "
            "them with --target, or make classes of them, as with --merge 'young=<50' 'old=>=50'."
        )
    if len(present) == 1 or (not present and len(found) > _MOST_CLASSES):
        return recipe.cohort.classes
    classes = present or tuple(controls_first(found, then=[*recipe.cohort.merge, "MCI", "AD"]))
    if classes and classes != recipe.cohort.classes:
        message = f"The classes are {', '.join(classes)}, as found in the labels."
        if len(classes) == 2:
            message += f" Sensitivity is that for {classes[-1]}; --classes sets the order."
        log.warning(message)
    return classes


def _matched(members: Sequence[Member], years: float, mean_years: float) -> set[Scan]:
    people = [member for member in first_scans(members) if member.age is not None and member.sex]
    kept = match_groups(
        [p.label for p in people],
        [p.age or 0 for p in people],
        [str(p.sex) for p in people],
        years,
        mean_years,
    )
    if len({people[index].label for index in kept}) < 2:
        raise DatasetError(f"Nobody has a match in every class, of the same sex and within {years:g} years.")
    ages = defaultdict(list)
    for index in kept:
        ages[people[index].label].append(people[index].age or 0)
    log.info(
        "Mean ages after matching: %s.", ", ".join(f"{name} {np.mean(a):.1f}" for name, a in ages.items())
    )
    persons = {people[index].person for index in kept}
    return {member.scan for member in members if member.person in persons}


def _keep(members: Sequence[Member], scans: set[Scan], reason: str, left_out: LeftOut) -> list[Member]:
    if dropped := [member.scan.name for member in members if member.scan not in scans]:
        left_out[reason] = dropped
    return [member for member in members if member.scan in scans]


def _counts(counts: dict[str, int]) -> str:
    shown = [f"{name} ({count})" for name, count in sorted(counts.items())]
    if len(shown) > _MOST_CLASSES:
        shown[_MOST_CLASSES:] = ["..."]
    return ", ".join(shown) or "none"
