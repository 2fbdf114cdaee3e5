"""Choosing among a study's scans, with an account of each one that is left out."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from adflow.bids.names import Scan, counted
from adflow.cohort.conditions import Condition
from adflow.cohort.labels import ADULT, demographics
from adflow.cohort.tables import Row


class Labelled(Protocol):
    @property
    def scan(self) -> Scan: ...

    @property
    def cells(self) -> Row: ...


Item = TypeVar("Item", bound=Labelled)
Other = TypeVar("Other", bound=Labelled)


@dataclass(frozen=True)
class Selected(Generic[Item]):
    """Each method gives a narrower selection. A scan is left out once, for the first reason that applies."""

    rows: Sequence[Item]
    """By person, earliest scan first."""
    left_out: Mapping[str, list[str]] = field(default_factory=dict)
    """Names of scans, by the reason."""

    def without(self, why: Callable[[Item], str | None]) -> "Selected[Item]":
        """Leave out the scans for which ``why`` gives a reason."""
        kept, left_out = [], {reason: list(names) for reason, names in self.left_out.items()}
        for row in self.rows:
            if reason := why(row):
                left_out.setdefault(reason, []).append(row.scan.name)
            else:
                kept.append(row)
        return Selected(kept, left_out)

    def keep(self, stays: Callable[[Item], object], otherwise: str) -> "Selected[Item]":
        return self.without(lambda row: None if stays(row) else otherwise)

    def meeting(self, conditions: Sequence[Condition], otherwise: str = "not {}") -> "Selected[Item]":
        """``{}`` in the reason stands for the condition, which may name people."""
        return self.without(
            lambda row: next((otherwise.format(c.text) for c in conditions if not c.is_met(row.cells)), None)
        )

    def having(self, columns: Sequence[str], otherwise: str = "no {}") -> "Selected[Item]":
        return self.without(
            lambda row: next((otherwise.format(c) for c in columns if row.cells.get(c) is None), None)
        )

    def adults(self) -> "Selected[Item]":
        """Somebody of unknown age stays."""
        return self.keep(lambda row: (demographics(row.cells)[0] or ADULT) >= ADULT, f"under {ADULT}")

    def one_scan_each(self) -> "Selected[Item]":
        first = {row.scan for row in first_scans(self.rows)}
        return self.keep(lambda row: row.scan in first, "later scan of a person")

    def noting(self, reason: str, names: Sequence[str]) -> "Selected[Item]":
        """Account for more that was left out, such as rows of a table that have no scan."""
        return Selected(self.rows, {**self.left_out, reason: list(names)}) if names else self

    def map(self, change: Callable[[Item], Other]) -> "Selected[Other]":
        return Selected([change(row) for row in self.rows], self.left_out)

    @property
    def counts(self) -> Counter[str]:
        """Numbers of scans by the reason, for where their names would tell who has which label."""
        return Counter({reason: len(names) for reason, names in self.left_out.items()})

    def account(self) -> list[str]:
        """Lines for the terminal."""
        return [f"Left out, {reason}: {counted(names)}." for reason, names in self.left_out.items()]


def first_scans(rows: Iterable[Item]) -> list[Item]:
    """Of rows in a study's order, each person's first."""
    first: dict[str, Item] = {}
    for row in rows:
        first.setdefault(row.scan.participant_id, row)
    return list(first.values())
