"""One person's visits: when each was, and what each inherits."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence

from adflow.cohort import adni, session_names
from adflow.cohort.columns import SINCE_BASELINE, changes_between_visits
from adflow.cohort.rows import WINDOW_DAYS, PersonRows
from adflow.cohort.tables import Row
from adflow.cohort.timeline import (
    BASELINE,
    DATES,
    FIRST_REAL_YEAR,
    WHOLE_AGES,
    Chronology,
    Clock,
    Reading,
    order_advice,
)
from adflow.cohort.values import DAYS_A_YEAR, OLDEST, parse_number


class PersonRecord:
    """What all tables together say of one person.

    ``labels`` give the cells, and later tables win. ``others`` give only times, and a missing age or sex.
    ``scanned`` are the sessions that have a T1w, and ``scan_days`` their dates in ``scans.tsv``.
    """

    def __init__(
        self,
        name: str,
        scanned: Collection[str],
        scan_days: Mapping[str, Reading],
        labels: Sequence[PersonRows],
        others: Sequence[PersonRows] = (),
    ) -> None:
        self.labels, self._name, self._scanned = labels, name, scanned
        tables = [*reversed(labels), *reversed(others)]
        self._visit_names = _visit_names(scanned, tables)
        self._named_times = session_names.time_clock(self._visit_names)
        clocks = _clocks(name, self._visit_names, scan_days, tables)
        self.chronology = Chronology(name, self._visit_names, clocks, scanned)
        self.columns: set[str] = set()
        self._personal: Row = {}
        self._visit_cells: dict[str, Row] = {session: {} for session in self.chronology.sessions}
        lacking = {"age", "sex"}.difference(*(rows.table.columns for rows in labels))
        for rows in others:
            self._take(rows, lacking.intersection(rows.table.columns))
        for rows in labels:
            self._take(rows, set(rows.table.columns))
        self._baselines = [session for session in self.chronology.sessions if self._is_baseline(session)]

    def has_row(self, session: str) -> bool:
        return any(rows.personal or session in rows.visits for rows in self.labels)

    def row(self, session: str, label_column: str) -> Row:
        cells = self._visit_cells[session]
        # Sex does not change, so any of the person's rows may give it.
        all_rows = (cells, self._personal, *self._visit_cells.values())
        sex = next((row["sex"] for row in all_rows if row.get("sex")), None)
        if session in self._baselines:
            return self._personal | cells | {"sex": sex}
        lasting = {
            name: cell
            for name, cell in self._personal.items()
            if name != label_column and not changes_between_visits(name)
        }
        return lasting | cells | {"age": cells.get("age") or self._worked_out_age(session), "sex": sex}

    def history(self, session: str, label_column: str) -> list[tuple[float | None, Row]]:
        """Each visit's years after ``session`` and its row, earliest first. Untimed visits are last."""
        times = self.chronology.years_from(session)
        if session_names.is_screening(session):  # Without a date, it is taken to be just before the baseline.
            times = self.chronology.years_from(BASELINE) | times
        visits = sorted(self.chronology.sessions, key=lambda visit: times.get(visit, math.inf))
        rows = [(times.get(visit), self.row(visit, label_column)) for visit in visits]
        label = self._personal.get(label_column)
        if label and all(row.get(label_column) != label for _, row in rows):
            rows.append((None, self._personal))
        return rows

    def order_advice(self) -> str:
        """Advice if the order of two scanned visits is unknown, or which visit was the first. Else empty."""
        order = self.chronology
        scanned = [session for session in order.sessions if session in self._scanned]
        pairs = list(itertools.pairwise(scanned))
        if self._personal and not self._baselines and not self._is_follow_up(scanned[0]):
            pairs += [(scanned[0], other) for other in order.sessions if other != scanned[0]]
        for first, second in pairs:
            if not order.before(first, second) and not order.before(second, first):
                return order_advice(self._name, first, second)
        return ""

    def _take(self, rows: PersonRows, columns: set[str]) -> None:
        """Take over these columns of one table."""

        def wanted(cells: Row) -> Row:
            return {name: cell for name, cell in cells.items() if name in columns}

        self.columns |= columns
        if rows.personal:
            self._personal |= wanted(rows.personal.cells)
        if rows.baseline_age:
            self._personal |= wanted({"age": rows.baseline_age})
        for session, entry in rows.visits.items():
            self._visit_cells[session] |= wanted(entry.cells)

    def _is_baseline(self, session: str) -> bool:
        """Whether the participant's row describes this visit, as it does the first and its screening."""
        others = (other for other in self.chronology.sessions if other != session)
        return not self._is_follow_up(session) and all(
            self.chronology.before(session, other) or self._is_part_of(other, session) for other in others
        )

    def _is_part_of(self, other: str, session: str) -> bool:
        """Whether ``other`` is the visit's screening, or a further row for the visit."""
        name, other_name = self._visit_names[session], self._visit_names[other]
        both_begin = session_names.is_start(name) and session_names.is_start(other_name)
        if other in self._scanned:
            return both_begin and session_names.is_screening(other_name)
        return both_begin or self.chronology.same_day(session, other)

    def _is_follow_up(self, session: str) -> bool:
        """Whether the visit's own name or row says that there was one before."""
        cells = self._visit_cells[session]
        stated = max((parse_number(cells.get(name)) or 0) / units for name, units in SINCE_BASELINE.items())
        named = self._named_times.time(session) or 0
        is_after_day_one = named * DAYS_A_YEAR > 1.5  # Some studies call the first day 1.
        return session_names.is_later(session) or is_after_day_one or stated * DAYS_A_YEAR > WINDOW_DAYS

    def _worked_out_age(self, session: str) -> str | None:
        """The age at baseline or at another visit, plus the time since, if that is known."""
        ages = {name: self.row(name, "").get("age") for name in reversed(self._baselines)}
        ages = ages or {BASELINE: self._personal.get("age")}
        ages |= {name: row["age"] for name, row in self._visit_cells.items() if row.get("age")}
        for start, age in ages.items():
            if age and (years := self.chronology.years_from(start).get(session)) is not None:
                return f"{float(age) + years:g}"
        return None


def _visit_names(scanned: Collection[str], tables: Sequence[PersonRows]) -> dict[str, str]:
    """For every visit, its session's name or, if that gives no time, the name in its row."""
    names = {session: session for session in scanned}
    for rows in tables:
        for session, entry in rows.visits.items():
            name = names.setdefault(session, session)
            if entry.session and session_names.years_in_name(name) is None:
                names[session] = entry.session
    return names


def _clocks(
    person: str, names: Mapping[str, str], scan_days: Mapping[str, Reading], tables: Sequence[PersonRows]
) -> list[Clock]:
    """All the evidence, the most exact first."""
    named_days = {session: day for session in names if (day := session_names.date_in_name(session))}
    sources = [scan_days, *(rows.days for rows in tables), named_days]
    # Dates in one file are compared first, then dates across files. Shifted dates never meet real ones.
    dated = {session: day for days in reversed(sources) for session, day in days.items()}
    real = {session: day for session, day in dated.items() if day[0] >= FIRST_REAL_YEAR * DAYS_A_YEAR}
    shifted = {session: day for session, day in dated.items() if session not in real}
    ages = [_age_clock(rows) for rows in tables]
    misleading = {session for session, name in names.items() if adni.is_of_later_phase(person, name)}
    clocks = [
        *(_date_clock(_settled(days)) for days in (*sources, real, shifted)),
        *(_elapsed_clock(rows, column) for rows in tables for column in SINCE_BASELINE),
        *(clock for clock in ages if clock.name != WHOLE_AGES),
        session_names.time_clock({session: names[session] for session in names.keys() - misleading}),
        *(clock for clock in ages if clock.name == WHOLE_AGES),
        *session_names.order_clocks(names.keys() - misleading.intersection(dated)),
        # Dates whose day and month are not settled count where both ways of reading them agree.
        *(Clock(DATES, _date_clock(days).readings, in_years=False) for days in sources),
    ]
    return [clock for clock in clocks if len(clock.readings) > 1]


def _settled(days: Mapping[str, Reading]) -> dict[str, Reading]:
    return {session: day for session, day in days.items() if day[0] == day[1]}


def _age_clock(rows: PersonRows) -> Clock:
    """BIDS writes all ages above 89 as 89, and some studies as 90. Such an age gives no time."""
    ages = {session: entry.age for session, entry in rows.visits.items() if entry.age}
    oldest = max((age for age, _ in ages.values()), default=0)
    may_be_capped = oldest in (89, 90)
    if may_be_capped:
        ages |= {session: (oldest, OLDEST) for session, (age, _) in ages.items() if age == oldest}
    has_decimals = any(age % 1 for age, _ in ages.values())
    return Clock("ages", ages) if has_decimals else Clock(WHOLE_AGES, ages, slack=1)


def _date_clock(days: Mapping[str, Reading]) -> Clock:
    """Times of day count only if every date has one."""
    if not all(day % 1 for day, _ in days.values()):
        days = {session: (math.floor(one), math.floor(other)) for session, (one, other) in days.items()}
    return Clock(
        DATES, {session: (one / DAYS_A_YEAR, other / DAYS_A_YEAR) for session, (one, other) in days.items()}
    )


def _elapsed_clock(rows: PersonRows, column: str) -> Clock:
    times = {session: parse_number(entry.cells.get(column)) for session, entry in rows.visits.items()}
    years = {session: time / SINCE_BASELINE[column] for session, time in times.items() if time is not None}
    return Clock(
        "times since baseline", {name: (time, time) for name, time in {**years, BASELINE: 0}.items()}
    )
