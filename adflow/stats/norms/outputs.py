"""A scan's two files of norms: the table, and what its report draws."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np

from adflow.bids import names
from adflow.bids.names import Scan
from adflow.bids.results import result_in_tables
from adflow.bids.tsv import write_tsv
from adflow.captions import Caption
from adflow.cohort.labels import publishable_age
from adflow.files import file_digest, write_text
from adflow.stats.norms.curves import Person
from adflow.stats.norms.file import Norms, read_norms
from adflow.stats.norms.people import whole_years, with_head
from adflow.stats.norms.scores import OK, STATUSES, Score, ages_covered, nearest, score_scan

CHARTED = (
    "hippocampus",
    "hippocampal_occupancy",
    "entorhinal",
    "inferior_lateral_ventricle",
    "lateral_ventricle",
    "brain",
)
SHARED_COLUMNS = ("age", "sex", "norms", "norms_digest")
"""Those that are the same in all of a scan's rows."""
_COLUMNS = ("measure", "value", "unit", "expected", "z", "percentile", "percentile_low", "percentile_high")
_CHART_POINTS = 16
_Z_DRAWN = 4
"""Far from the data, an interval would otherwise run off any chart."""
_Z_95TH = NormalDist().inv_cdf(0.95)


@dataclass(frozen=True)
class Centiles:
    """One measure at each of some ages, for people of one sex and head size."""

    ages: list[int]
    median: list[float]
    fifth: list[list[float]]
    """At each age: the centile, and the ends of its 95% interval."""
    ninety_fifth: list[list[float]]


@Caption("Normative comparison", "regression on healthy people", "z-scores, percentiles")
def compare_with_norms(
    qc: Path,
    volumes: Path,
    norms_file: Path,
    engine: str,
    revision: int,
    folder: Path,
    verdict: str | None = None,
    age: float | None = None,
    sex: str | None = None,
    site: str | None = None,
) -> list[Path]:
    """Write both files into ``folder``, from the tables that this engine and method revision made."""
    norms, result = read_norms(norms_file), result_in_tables(Scan(""), qc, volumes)
    result = replace(result, verdict=verdict or result.verdict)
    person = with_head(Person(whole_years(age), sex, site=site), result)
    scores = score_scan(norms, result, person, (engine, revision) == (norms.engine, norms.revision))
    shared = dict(
        zip(
            SHARED_COLUMNS,
            (publishable_age(age), person.sex, norms.name, file_digest(norms_file)[:16]),
            strict=True,
        )
    )
    table = write_tsv(
        folder / names.NORMS, [_row(score) | shared for score in scores], [*_COLUMNS, "status", *shared]
    )
    drawn = {
        "About": norms.model_dump(include={"name", "description"})
        | norms.reference.model_dump(include={"ages", "sexes", "icv_ml"}),
        "Person": {"age": publishable_age(age), "sex": person.sex, "icv": person.icv},
        "Scores": {
            s.measure.name: {
                "value": s.value,
                "status": s.status,
                "nearest": s.comparison and asdict(s.comparison),
            }
            for s in scores
        },
        "Centiles": {
            score.measure.name: asdict(_centiles(norms, score, person))
            for score in scores
            if score.measure.name in CHARTED and (score.comparison or score.status == "missing_age")
        },
    }
    return [table, write_text(folder / names.CENTILES, json.dumps(drawn, allow_nan=False) + "\n")]


def _row(score: Score) -> dict[str, Any]:
    row = {"measure": score.measure.name, "value": score.value, "unit": score.measure.unit}
    numbers = asdict(score.comparison) if score.comparison and score.status == OK else {}
    return row | numbers | {"status": score.status}


def _centiles(norms: Norms, score: Score, person: Person) -> Centiles:
    ages = sorted(
        set(np.linspace(*ages_covered(norms, score.measure), _CHART_POINTS).round().astype(int).tolist())
    )
    expected = [nearest(norms, score.measure, replace(person, age=age)) for age in ages]

    def line(z: float) -> list[list[float]]:
        return [
            [round(e.value(one), 3) for one in np.clip((z, *e.interval(z)), -_Z_DRAWN, _Z_DRAWN)]
            for e in expected
        ]

    return Centiles(ages, [round(e.value(0), 3) for e in expected], line(-_Z_95TH), line(_Z_95TH))


def group_row(rows: Sequence[Mapping[str, str]]) -> dict[str, str] | None:
    """A scan's cells in ``group_norms.tsv``, from its own table. ``status`` is that of the hippocampus."""
    try:
        status, *others = dict.fromkeys(row["status"] for row in rows)
        statuses = {"status": status, "other_statuses": ", ".join(s for s in others if s != OK)}
        numbers = {f"{row['measure']}_{kind}": row[kind] for kind in ("z", "percentile") for row in rows}
        return statuses | {name: rows[0][name] for name in SHARED_COLUMNS} | numbers
    except (ValueError, LookupError):  # It has no table, or a damaged one.
        return None


def group_notices(rows: Mapping[Scan, Mapping[str, str]]) -> list[str]:
    """What a reader of ``group_norms.tsv`` must know."""
    named = (s for row in rows.values() for s in (row["status"], *row["other_statuses"].split(", ")))
    statuses = Counter(status for status in named if status not in (OK, "failed_qc", names.OUTDATED, ""))
    notices = [
        f"Scans that lack some or all z-scores because {STATUSES.get(status, status)}: {count}."
        for status, count in statuses.most_common()
    ]
    if len({row["norms_digest"] for row in rows.values()}) > 1:
        notices.append("The z-scores come from different norms: run the participant level with one --norms.")
    return notices
