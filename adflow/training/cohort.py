"""Choosing the scans of a study, and accounting for those left out."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from adflow.bids.names import Scan
from adflow.bids.provenance import read_provenance
from adflow.bids.results import mixed_methods
from adflow.cohort.columns import is_code
from adflow.cohort.conditions import Condition, class_of, controls_first
from adflow.cohort.confounds import confounds
from adflow.cohort.conversion import Outcome, UnknownOutcomeError, outcome
from adflow.cohort.labels import ADULT, Labels
from adflow.cohort.matching import match_groups
from adflow.cohort.tables import column_key
from adflow.cohort.values import parse_number, same_value, value_key
from adflow.errors import DatasetError
from adflow.models.recipe import CohortSpec, Recipe
from adflow.models.source import Source
from adflow.study.flags import copy_notices
from adflow.study.selection import Selected, first_scans
from adflow.study.table import ScanRow, Study

log = logging.getLogger(__name__)

_MOST_CLASSES = 12
_PEOPLE_A_QUANTILE, _MOST_QUANTILES = 20, 4


@dataclass(frozen=True)
class Member(ScanRow):
    person: str
    """The key by which a model recognises the person."""
    label: str
    """The class, or the target's number as text."""


@dataclass(frozen=True)
class Cohort:
    members: list[Member]
    """By person, earliest scan first."""
    classes: tuple[str, ...]
    """Empty if the labels are numbers to estimate."""
    left_out: Mapping[str, list[str]]
    """Names of scans, or of rows without one, by the reason."""
    method_revision: int | None = None
    """Of the members' images."""
    private_rules: frozenset[str] = frozenset()
    """Those of the recipe's conditions that name people."""
    excluded: frozenset[str] = frozenset()
    """Keys of the people and scans that those conditions leave out."""
    other_ages: Sequence[Member] = ()
    """One scan of each healthy adult who is left out only for their age. They help to fit the age curve."""
    all_rows: Sequence[ScanRow] = ()
    """Of the whole study, also those that are left out."""

    @property
    def everyone(self) -> list[Member]:
        return [*self.members, *self.other_ages]

    def anyone_meets(self, condition: str) -> bool:
        parsed = Condition.parse(condition)
        return any(parsed.is_met(member.cells) for member in self.members)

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


def build_cohort(
    source: Source,
    labels: Path | None,
    recipe: Recipe,
    *,
    fixed_classes: bool,
    columns: Sequence[str] = (),
    excluded: Collection[str] = (),
) -> Cohort:
    """The scans that the recipe's rules admit. ``columns`` must exist in the labels.

    Unless ``fixed_classes``, a class that nobody has is dropped, and labels that are none of the
    recipe's classes become the classes. ``excluded`` is the ``Cohort.excluded`` of a model's training. It
    applies unless the recipe itself admits people by name.
    """
    spec = recipe.cohort
    conditions = [Condition.parse(text) for text in spec.select]
    study = _open_study(source, labels, recipe, [*columns, *(condition.column for condition in conditions)])
    rules = [*conditions, *map(Condition.parse, recipe.training.emphasize)]
    private = [rule for rule in rules if _names_people(rule, study.rows)]
    by_name = [condition for condition in conditions if condition in private]
    admitted = _admitted(study, source, recipe, conditions)
    if all(condition.relation == "!=" for condition in by_name):
        admitted = admitted.keep(
            lambda row: {source.person_key(row.scan), source.scan_key(row.scan)}.isdisjoint(excluded),
            "excluded by name when the model was trained",
        )
    selected = _labelled(admitted, study.sound_labels(), source, spec)
    selected, classes = (
        _with_numbers(selected, spec) if spec.regress else _in_classes(selected, recipe, fixed_classes)
    )
    if spec.scans == "first":
        selected = selected.one_scan_each()
    if group := recipe.split.group_by:
        selected = _in_one_group(selected, column_key(group))
    if spec.match_years:
        matched = _matched(selected.rows, spec.match_years, spec.match_mean_years)
        selected = selected.keep(lambda member: member.person in matched, "no match in age and sex")
    members = _shuffled(selected.rows, recipe.seed) if spec.shuffle_labels else list(selected.rows)
    sizes = _counts(Counter(member.label for member in members)) if classes else f"{len(members)} scans"
    for line in [f"Cohort: {sizes}.", *selected.account()]:
        log.info("%s", line)
    for line in copy_notices(member.result for member in members):
        log.warning("%s", line)
    provenances = [read_provenance(source.root, member.scan) for member in members]
    if cause := mixed_methods(provenances):
        raise DatasetError(cause)
    others = _other_ages(study, source, recipe, classes, members) if recipe.age.adjust else []
    others = [m for m in others if not mixed_methods([provenances[0], read_provenance(source.root, m.scan)])]
    return Cohort(
        members,
        classes,
        selected.left_out,
        method_revision=next((provenance.revision for provenance in provenances if provenance), None),
        private_rules=frozenset(rule.text for rule in private),
        excluded=_excluded_keys(study, source, by_name),
        other_ages=first_scans(others),
        all_rows=study.rows,
    )


def _admitted(
    study: Study, source: Source, recipe: Recipe, conditions: Sequence[Condition]
) -> Selected[ScanRow]:
    """The adults' scans that have a label and meet the conditions."""
    table, label_column = study.sound_labels(), column_key(recipe.cohort.label_column)

    def why_unlabelled(row: ScanRow) -> str | None:
        if not table.has_row(row.scan):
            return "scan without a row"
        return f"no {label_column}" if row.cells.get(label_column) is None else None

    selected = study.select(
        conditions, lambda row: source.why_unusable(row, recipe.input) or why_unlabelled(row)
    )
    unused = table.without_scans
    if recipe.cohort.conversion:  # The other visits of a person with a scan give their class.
        scanned = {row.scan.participant_id for row in study.rows}
        unused = [name for name in unused if name.partition("_")[0] not in scanned]
    return selected.having(recipe.input.covariates).adults().noting("row without a scan", unused)


def _labelled(
    admitted: Selected[ScanRow], table: Labels, source: Source, spec: CohortSpec
) -> Selected[Member]:
    """With each class spelt in one way."""
    labels, unknown = {}, {}
    spellings = {value_key(name): name for name in spec.classes}
    for row in admitted.rows:
        cell = str(row.cells[column_key(spec.label_column)])
        label = _class_of(cell, spec, spec.conversion or spec.classes)
        try:
            label = _conversion(table, row.scan, label, spec).value if spec.conversion else label
        except UnknownOutcomeError as reason:
            unknown[row.scan] = str(reason)
        labels[row.scan] = label if spec.regress else spellings.setdefault(value_key(label), label)
    known = admitted.without(lambda row: unknown.get(row.scan))
    return known.map(lambda row: _member(row, source, labels[row.scan]))


def _class_of(cell: str, spec: CohortSpec, classes: Sequence[str]) -> str:
    return class_of(cell, spec.merge, classes, column_key(spec.label_column))


def _member(row: ScanRow, source: Source, label: str) -> Member:
    return Member(**vars(row), person=source.person_key(row.scan), label=label)


def _with_numbers(selected: Selected[Member], spec: CohortSpec) -> tuple[Selected[Member], tuple[str, ...]]:
    """The members whose label is a number, and no classes."""
    reason = f"{column_key(spec.label_column)} is not a number"
    selected = selected.keep(lambda member: parse_number(member.label) is not None, reason)
    if len({parse_number(member.label) for member in selected.rows}) < 3:
        raise DatasetError(
            f"A --target needs three or more different numbers, which '{spec.label_column}' does not have. "
            f"Left out: {_counts(selected.counts)}. For classes, use --label-column."
        )
    return selected, ()


def _in_classes(
    selected: Selected[Member], recipe: Recipe, fixed: bool
) -> tuple[Selected[Member], tuple[str, ...]]:
    """The members who have one of the classes, and the classes."""
    found = Counter(member.label for member in selected.rows)
    classes = recipe.cohort.classes if fixed else _choose_classes(found, recipe)
    selected = selected.keep(lambda member: member.label in classes, "label is not one of the classes")
    if len({member.label for member in selected.rows}) < 2 or len(set(classes)) < len(classes):
        raise DatasetError(
            f"The cohort needs two or more different classes ({', '.join(classes) or 'none found'}). "
            f"The column '{recipe.cohort.label_column}' gives: {_counts(found)}. "
            f"Left out: {_counts(selected.counts)}. See --label-column, --classes, --merge and --select."
        )
    return selected, classes


def _shuffled(members: Sequence[Member], seed: int) -> list[Member]:
    """Each person gets another's label."""
    people = first_scans(members)
    order = np.random.default_rng(seed).permutation(len(people))
    labels = {person.person: people[other].label for person, other in zip(people, order, strict=True)}
    return [replace(member, label=labels[member.person]) for member in members]


def _open_study(source: Source, labels: Path | None, recipe: Recipe, columns: Sequence[str]) -> Study:
    """Refuse tables that lack the recipe's columns or these, and show the notices about them."""
    label_column = column_key(recipe.cohort.label_column)
    study = Study.of_derivatives(source.root, source.scans(recipe.input), labels)
    group = [column_key(recipe.split.group_by)] if recipe.split.group_by else []
    option = "--target" if recipe.cohort.regress else "--label-column"
    advice = f"Name the raw BIDS folder or a table with --labels, and the column with {option}."
    study.check_columns([label_column, *recipe.input.covariates, *columns, *group], advice)
    # Rows and scans that do not match are listed with those left out.
    for notice in study.sound_labels().notices(all_scans=False):
        log.warning("%s", notice)
    if recipe.cohort.regress and is_code(label_column):
        raise DatasetError(f"The column '{label_column}' holds codes, so it cannot be a --target.")
    return study.with_findings([label_column])


def _conversion(table: Labels, scan: Scan, label: str, spec: CohortSpec) -> Outcome:
    """The class that the person's later visits give a scan with this label."""
    assert spec.conversion and spec.within_months
    column, (start, end) = column_key(spec.label_column), spec.conversion
    if not same_value(label, start):
        raise UnknownOutcomeError(f"not {start} at the scan")
    cells = ((years, row.get(column)) for years, row in table.history(scan, column))
    visits = [(years, _class_of(cell, spec, spec.conversion)) for years, cell in cells if cell]
    return outcome(visits, start, end, spec.within_months)


def _in_one_group(selected: Selected[Member], column: str) -> Selected[Member]:
    """Keep only a person's scans from their first site, and spell each site in one way.

    Otherwise a held-out site could be in training too.
    """
    spellings: dict[float | str, str] = {}

    def respelt(member: Member) -> Member:
        text = str(member.cells[column])
        return replace(member, cells=member.cells | {column: spellings.setdefault(value_key(text), text)})

    selected = selected.having([column]).map(respelt)
    first = {member.person: member.cells[column] for member in first_scans(selected.rows)}
    reason = f"another {column} than at the person's first scan"
    return selected.keep(lambda member: member.cells[column] == first[member.person], reason)


def _other_ages(
    study: Study, source: Source, recipe: Recipe, classes: tuple[str, ...], members: Sequence[Member]
) -> list[Member]:
    """Usable scans of adults who are healthy at every visit, and fail only the conditions on age."""
    spec = recipe.cohort.model_copy(update={"classes": classes})
    control, rules = classes[spec.control], [Condition.parse(text) for text in spec.select]
    found, unwanted = [], {member.person for member in members}
    for row in study.rows:
        label = row.cells.get(column_key(spec.label_column))
        if label is not None and _class_of(label, spec, classes) != control:
            unwanted.add(source.person_key(row.scan))
            continue
        oldest = recipe.age.healthy_below if label is None else math.inf
        is_healthy_adult = row.age is not None and ADULT <= row.age < oldest
        fails_only_by_age = {rule.column for rule in rules if not rule.is_met(row.cells)} == {"age"}
        has_covariates = all(row.cells.get(name) for name in recipe.input.covariates)
        if (
            is_healthy_adult
            and fails_only_by_age
            and has_covariates
            and not source.why_unusable(row, recipe.input)
        ):
            found.append(_member(row, source, control))
    return [member for member in found if member.person not in unwanted]


def _names_people(rule: Condition, rows: Sequence[ScanRow]) -> bool:
    """Whether a condition picks out people by an identifier: a column in which few of them agree."""
    owners = defaultdict(set)
    for row in rows:
        if cell := row.cells.get(rule.column):
            owners[cell].add(row.scan.participant_id)
    is_identifier = sum(len(people) == 1 for people in owners.values()) >= 0.8 * len(owners)
    return rule.names_people or (bool(rule.values) and is_identifier)


def _excluded_keys(study: Study, source: Source, conditions: Sequence[Condition]) -> frozenset[str]:
    return frozenset(
        source.scan_key(row.scan) if condition.column != "participant_id" else source.person_key(row.scan)
        for row in study.rows
        for condition in conditions
        if not condition.is_met(row.cells)
    )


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


def _matched(members: Sequence[Member], years: float, mean_years: float) -> set[str]:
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
    return {people[index].person for index in kept}


def _counts(counts: dict[str, int]) -> str:
    shown = [f"{name} ({count})" for name, count in sorted(counts.items())]
    if len(shown) > _MOST_CLASSES:
        shown[_MOST_CLASSES:] = ["..."]
    return ", ".join(shown) or "none"
