"""File formats, and the meaning of cells."""

import io
import json
import os
import tracemalloc
from datetime import datetime

import openpyxl
import pytest

from adflow.bids.names import Scan
from adflow.cohort.columns import column_kind
from adflow.cohort.labels import Labels, publishable_age
from adflow.errors import DatasetError
from adflow.study.labels import age_and_sex
from tests.cohort.invented import course, findings, scanned, write


def column(root, name, cells, **description):
    """What is read of a column, and the warnings."""
    rows = "".join(f"{number} | {cell}\n" for number, cell in enumerate(cells))
    write(root, "t.json", json.dumps({name: description}))
    scans = [Scan(f"sub-{number}") for number in range(len(cells))]
    labels = Labels(write(root, "t.tsv", f"participant_id | {name}\n{rows}"), scans)
    return [labels.row(scan)[name.lower()] for scan in scans], labels


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("site", ["Zürich", "€", "São Paulo – “Sul”"])
def test_encodings(tmp_path, encoding, site):
    (tmp_path / "t.csv").write_text(f"participant_id;site\r\n1;{site}\r\n", encoding=encoding)
    (tmp_path / "t.json").write_text(f'{{"site": {{"Description": "{site}"}}}}', encoding=encoding)
    assert Labels(tmp_path / "t.csv", [Scan("sub-1")]).row(Scan("sub-1"))["site"] == site


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    for row in (
        ["Memory clinic"],
        [],
        ["Subject", "Session", "Date", "Age", "DX"],
        [7, "z", datetime(2010, 1, 2), 74.5, "MCI"],
        ["007", "a", datetime(2011, 1, 2)],
    ):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    book.save(tmp_path / "t.xlsx")
    scans = [Scan("sub-007_ses-z"), Scan("sub-007_ses-a")]
    labels = Labels(tmp_path / "t.xlsx", scans)
    assert findings(labels, scans) == [(74.5, "MCI"), (75.5, None)]
    assert course(labels.timeline(scans)) == [("z", 0), ("a", 1)]


def test_a_workbook_with_merged_cells_and_formatting_far_away(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.active
    for row in (["Subject"], ["Subject", "Session", "DX"], [7, 1, "CN"], [None, 2, "AD"], [None, 3, "AD"]):
        sheet.append(row)
    for cells in ("A1:F1", "A3:A4"):
        sheet.merge_cells(cells)
    sheet["XFD20000"].number_format = sheet["XFD3"].number_format = "0.0"
    book.save(tmp_path / "t.xlsx")
    scans = [Scan("sub-7_ses-1"), Scan("sub-7_ses-2")]
    tracemalloc.start()
    labels = Labels(tmp_path / "t.xlsx", scans)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert findings(labels, scans) == [(None, "CN"), (None, "AD")] and peak < 50e6
    assert labels.warnings() == ["Rows of t.xlsx without an identifier, not used: 1 (line 5)."]


def test_a_field_strength_is_a_number(tmp_path):
    cells = ["3 Tesla MRI", "1.5 Tesla MRI", "3T", "3,0", ""]
    assert column(tmp_path, "field_strength", cells)[0] == ["3", "1.5", "3", "3", None]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"PK\x03\x04 cut short", "not a readable .xlsx"),
        (b"\xd0\xcf\x11\xe0 an old workbook", "Save it as .xlsx or CSV"),
        (b"\x81\x8d\x00\xff", "not text in UTF-8"),
        (b"participant_id,age,diagnosis,town\n1,70,Leeds\n", "line 2: 3 cells under 4 columns. Write n/a"),
    ],
)
def test_files_that_cannot_be_trusted(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(DatasetError, match=message):
        Labels(tmp_path / "t.csv", [Scan("sub-1")])


def test_ages_as_people_write_them(tmp_path):
    ages = {
        "74": "74",
        "74,5": "74.5",
        "74,500": "74.5",
        ">89": "90",
        ">=89": "89",
        "≥ 90": "90",
        "074Y": "74",
        "900M": "75",
    }
    ages |= {"74 years": "74", "70-75": None, "65+": None, "<50": None, "old": None, "0": None}
    assert column(tmp_path, "age", ages)[0] == list(ages.values())


def test_the_age_that_may_be_published():
    assert [publishable_age(age) for age in (74.9, 89.5, 92, None)] == [74, 89, 89, None]


def test_a_value_outside_its_scale_is_missing_and_named(tmp_path):
    cells, labels = column(tmp_path, "MMSE", ["30", "999", "-1", "0"])
    assert cells == ["30", None, None, "0"]
    assert labels.warnings() == [
        "Values of mmse taken as missing: 2. In t.tsv, line 3, '999' is outside the scale of 0 to 30."
    ]
    assert column(tmp_path, "cdr", ["0.5", "9"])[0] == ["0.5", None]
    assert column(tmp_path, "cdr", ["0.5", "9"], Maximum=18)[0] == ["0.5", "9"]
    assert column(tmp_path, "pain", ["-3", "10", "99"], Maximum=10)[0] == ["-3", "10", None]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,456", "998"], [None, "998"]),
        (["1,456", "998.5"], [None, "998.5"]),
        (["1,456", "0,742"], ["1.456", "0,742"]),
        (["1,456", "1,602.5"], ["1456", "1602.5"]),
        (["1.456", "1.602,5"], ["1456", "1602,5"]),
        (["1.456", "998,5"], [None, "998,5"]),
        (["1.456", "1,456.5", "1,456,000"], ["1.456", "1456.5", "1456000"]),
    ],
)
def test_an_ambiguous_number_is_missing_unless_its_column_settles_it(tmp_path, cells, expected):
    found, labels = column(tmp_path, "etiv", cells)
    assert found == expected
    assert ("could be 1.456 or 1456" in "".join(labels.warnings())) == (None in expected)


@pytest.mark.parametrize(
    "name", ["site", "siteid", "mri_site", "centre_no", "scanner", "scanner_model", "family_id"]
)
def test_codes_are_categories(name):
    assert column_kind(name, map(str, range(20))) == "category"


def test_other_columns_are_judged_by_their_cells_and_levels(tmp_path):
    assert column_kind("study_hours", ["1", "2,5", None]) == "number"
    assert column_kind("hand", ["left", "right"]) == "category"
    assert column(tmp_path, "race", "123", Levels=dict.fromkeys("123", "x"))[1].kind("race") == "category"
    assert column(tmp_path, "cdr", "012", Levels=dict.fromkeys("012", "x"))[1].kind("cdr") == "number"
    with pytest.raises(DatasetError, match="holds numbers, and also 'refused'"):
        column_kind("weight", [*map(str, range(60, 70)), "refused"])


def test_identifiers_that_match_nothing_are_shown_side_by_side(tmp_path):
    labels = Labels(write(tmp_path, "t.csv", "subject,age\n7,70\n8,71\n"), [Scan("sub-007"), Scan("sub-008")])
    assert "t.csv has 'sub-7' where the scans have 'sub-007'" in labels.unmatched()[-1]


def test_visits_may_be_told_apart_by_date_or_by_a_visit_column(tmp_path):
    scans = scanned(tmp_path, "1", "a", "b", dates=["2012-02-01", "2010-01-10"])
    for text in ("date,dx\n1,2010-01-01,CN\n1,2012-01-01,AD\n", "visit,dx\n1,b,CN\n1,a,AD\n"):
        labels = Labels(write(tmp_path, "t.csv", f"subject,{text}"), scans, tmp_path)
        assert findings(labels, scans) == [(None, "AD"), (None, "CN")]


def test_the_dataset_gives_dates_and_what_the_labels_have_no_column_for(tmp_path):
    write(tmp_path, "participants.tsv", "participant_id | age | sex | diagnosis\n1 | 50 | F | AD\n")
    write(tmp_path, "sub-1/sub-1_sessions.tsv", "session_id | acq_time\nz | 2010-01-01\na | 2012-01-01\n")
    first, second = scanned(tmp_path, "1", "z", "a")
    table = write(tmp_path, "t.csv", "subject,age\n1,70\n")
    assert age_and_sex(tmp_path, second, table) == (pytest.approx(72, abs=0.01), "F")
    assert Labels(table, [first], tmp_path).row(first) == {"subject": "1", "age": "70", "sex": "F"}
    write(tmp_path, "participants.tsv", "not a table")
    labels = Labels(table, [first], tmp_path)
    assert labels.row(first)["age"] == "70" and "was not used" in labels.warnings()[0]


def test_one_persons_job_decodes_no_other_row_and_opens_no_other_folder(tmp_path, monkeypatch):
    write(tmp_path, "participants.tsv", "subject | age\n" + "".join(f"{n} | 70\n" for n in range(500)))
    scans = [
        scan for person in range(5) for scan in scanned(tmp_path, person, "1", "2", dates=["2010-01-01"])
    ]
    ages, opened = [], []
    monkeypatch.setattr("adflow.cohort.values.parse_age", lambda text, _: ages.append(text) or (70, 70))
    for module, name in ((os, "listdir"), (os, "scandir"), (io, "open")):
        real = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda path, *a, real=real, **k: opened.append(str(path)) or real(path, *a, **k)
        )
    assert age_and_sex(tmp_path, scans[0]) == (70, None)
    inside = {path.removeprefix(str(tmp_path)).split("/")[1] for path in opened if str(tmp_path) in path}
    assert (len(ages), inside) == (1, {"participants.tsv", "sub-0"})


def test_cells_that_look_alike_are_equal(tmp_path):
    sheet = "PTID,VISCODE,SITE,LDELTOTAL\n002_S_0901,bl,Zu\u0308rich\u00a0A,\u22124\n"
    sheet += "002_S_0901,m12,Z\u00fcrich A,5\n"
    scans = scanned(tmp_path, "ADNI002S0901", "M000", "M012")
    labels = Labels(write(tmp_path, "sheet.csv", sheet), scans)
    assert [(row["site"], row["ldeltotal"]) for row in map(labels.row, scans)] == [
        ("Zürich A", None),
        ("Zürich A", "5"),
    ]
