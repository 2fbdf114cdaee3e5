import pytest

from adflow.cohort.conversion import UnknownOutcomeError, outcome, parse_months
from adflow.cohort.labels import Labels
from tests.cohort.invented import scanned, write


def told(visits, change="MCI:AD"):
    try:
        return outcome(visits, *change.split(":"), 36)
    except UnknownOutcomeError as reason:
        return str(reason)


@pytest.mark.parametrize(
    ("change", "visits", "expected"),
    [
        ("MCI:AD", {0: "MCI", 12: "AD"}, "converted"),
        ("MCI:AD", {0: "MCI", 36.3: "AD"}, "converted"),
        ("MCI:AD", {0: "MCI", 35.9: "MCI"}, "stable"),
        ("MCI:AD", {0: "MCI", 36: "MCI", 48: "AD"}, "stable"),
        ("MCI:AD", {0: "MCI", 48: "CN"}, "stable"),
        ("MCI:AD", {0: "MCI"}, "followed too briefly"),
        ("MCI:AD", {0: "MCI", 32.5: "MCI"}, "followed too briefly"),
        ("MCI:AD", {0: "MCI", 35.4: "MCI"}, "stable"),
        ("MCI:AD", {0: "MCI", 24: "MCI", 38.5: "AD"}, "converted"),
        ("MCI:AD", {0: "MCI", 34: "MCI", 37: "AD"}, "converted"),
        ("MCI:AD", {0: "MCI", 36.2: "MCI", 38.9: "AD"}, "stable"),
        ("MCI:AD", {0: "MCI", 24: "MCI", 48: "AD"}, "reached AD between two visits"),
        ("MCI:AD", {-12: "AD", 0: "MCI", 12: "AD"}, "had AD before"),
        ("MCI:AD", {0: "MCI", 12: "FTD", 40: "FTD"}, "went on to a diagnosis other"),
        ("CN:MCI", {0: "CN", 24: "AD"}, "converted"),
        ("MCI:CN", {0: "MCI", 40: "AD"}, "stable"),
        ("0.5:1", {0: "0,5", 24: "2"}, "converted"),
        ("0.5:1", {0: "0.5", 40: "0"}, "stable"),
    ],
)
def test_an_outcome_is_given_only_where_the_visits_tell(change, visits, expected):
    timed = [(months / 12, label) for months, label in visits.items()]
    assert told(timed, change).startswith(expected)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("sc,2009-12-01,MCI bl,2010-01-01,MCI m24,2012-01-01,MCI m36,2013-01-18,AD", "converted"),
        ("sc,,MCI bl,,MCI m36,,MCI", "stable"),
        ("sc,2009-12-01,MCI m36,2013-01-01,MCI uns1,,AD", "has AD in a row of unknown time"),
        ("sc,2009-12-01,MCI m36,2013-01-01,MCI ,,AD", "has AD in a row of unknown time"),
    ],
)
def test_a_scan_at_screening_and_rows_without_a_date(tmp_path, rows, expected):
    sheet = "subject,session,date,dx\n" + "".join(f"1,{row}\n" for row in rows.split())
    (scan,) = scanned(tmp_path, "1", "sc")
    history = Labels(write(tmp_path, "t.csv", sheet), [scan]).history(scan)
    assert told([(years, row["diagnosis"]) for years, row in history]) == expected


def test_a_time_needs_its_unit():
    texts = ("36m", "3y", "1.5 years", "36", "-3y", "soon")
    assert [parse_months(text) for text in texts] == [36, 36, 18, None, None, None]
