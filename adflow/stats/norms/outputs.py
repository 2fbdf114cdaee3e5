"""A scan's two files of norms: the table, and what its report draws."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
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
from adflow.files import file_digest
from adflow.stats.norms.centiles import Centiles, CentilesFile, NormsFacts, PersonFacts, StoredScore
from adflow.stats.norms.curves import Person
from adflow.stats.norms.file import Norms, read_norms
from adflow.stats.norms.people import whole_years, with_head
from adflow.stats.norms.scores import OK, STATUSES, ScoredMeasure, ages_covered, nearest, score_scan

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
    facts = (publishable_age(age), person.sex, norms.name, file_digest(norms_file)[:16])
    shared = dict(zip(SHARED_COLUMNS, facts, strict=True))
    rows = [_row(score) | shared for score in scores]
    table = write_tsv(folder / names.NORMS, rows, [*_COLUMNS, "status", *shared])
    drawn = CentilesFile(
        about=NormsFacts(
            name=norms.name,
            description=norms.description,
            **norms.reference.model_dump(include={"ages", "sexes", "icv_ml"}),
        ),
        person=PersonFacts(age=publishable_age(age), sex=person.sex, icv=person.icv),
        scores={
            s.measure.name: StoredScore(value=s.value, status=s.status, nearest=s.comparison) for s in scores
        },
        centiles={
            score.measure.name: _centiles(norms, score, person)
            for score in scores
            if score.measure.name in CHARTED and (score.comparison or score.status == "missing_age")
        },
    )
    return [table, drawn.write(folder / names.CENTILES)]


def _row(score: ScoredMeasure) -> dict[str, Any]:
    row = {"measure": score.measure.name, "value": score.value, "unit": score.measure.unit}
    numbers = asdict(score.comparison) if score.comparison and score.status == OK else {}
    return row | numbers | {"status": score.status}


def _centiles(norms: Norms, score: ScoredMeasure, person: Person) -> Centiles:
    ages = sorted(
        set(np.linspace(*ages_covered(norms, score.measure), _CHART_POINTS).round().astype(int).tolist())
    )
    expected = [nearest(norms, score.measure, replace(person, age=age)) for age in ages]

    def line(z: float) -> list[list[float]]:
        return [
            [round(e.value(one), 3) for one in np.clip((z, *e.interval(z)), -_Z_DRAWN, _Z_DRAWN)]
            for e in expected
        ]

    median = [round(e.value(0), 3) for e in expected]
    return Centiles(ages=ages, median=median, fifth=line(-_Z_95TH), ninety_fifth=line(_Z_95TH))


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
