import json

import pytest

from adflow.bids.names import Scan
from adflow.cohort import tables
from adflow.cohort.labels import Labels
from adflow.errors import DatasetError
from adflow.study.labels import age_and_sex
from tests.cohort.invented import write

CLEAN = "participant_id\tage\tsex\tdiagnosis\nsub-007\t74.5\tF\tAD\nsub-7\t61\tM\tn/a\n"
SCANS = [Scan("sub-007"), Scan("sub-7")]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\t", ","),
        CLEAN.replace("\n", "\r"),
        CLEAN + CLEAN,
        CLEAN.replace("sub-7", "7.0").replace("74.5", "\uff17\uff14\uff0e\uff15").replace("n/a", "#REF!"),
        CLEAN.replace("\t", ";").replace("74.5", "74,5"),
        CLEAN.replace("\t", " \t ").replace("n/a", ""),
        "Memory clinic, 2024\n\n" + CLEAN.replace("\n", "\n\t\t\t\n"),
        "Subject\n" + CLEAN,
        CLEAN.replace("sub-", "").replace("participant_id", "Participant ID").replace("sex", "SEX"),
        CLEAN.replace("\tF", "\tfemale").replace("\tM", "\tMale"),
        CLEAN + "sub-007\t74.50\tf\tAD\n",
        'Subject,Age,Gender,DX,\n"007","74,5",F,AD,\n7,61,m,\n',
    ],
)
def test_tables_as_people_save_them_read_alike(tmp_path, text):
    labels = Labels(write(tmp_path, "labels.csv", text), SCANS)
    rows = [labels.row(scan) for scan in SCANS]
    found = [(row["age"], row["sex"], row["diagnosis"]) for row in rows]
    assert found == [("74.5", "F", "AD"), ("61", "M", None)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "sub-007\t74.5\tF\tCN\n", "line 4: sub-007 already has a row whose diagnosis is 'AD'"),
        (CLEAN.replace("\t", ",").replace("74.5", "74,5"), "line 2: 5 cells under 4 columns"),
        (CLEAN.replace("participant_id", "name"), "no column named participant_id"),
        (CLEAN.replace("sex", "Age"), "more than one column named 'age'"),
        (CLEAN.replace("\tAD", '\t"AD'), "line 2: a quotation mark is never closed"),
        ("", "no column named participant_id"),
    ],
)
def test_ambiguous_tables_name_the_cause(tmp_path, text, message):
    with pytest.raises(DatasetError, match=message):
        Labels(write(tmp_path, "labels.tsv", text), SCANS)


@pytest.mark.parametrize(
    ("cell", "units", "age"),
    [
        ("74", "years", 74),
        ("89+", "year", 89),
        ("92", "Years", 92),
        ("900", "months", 75),
        ("70-75", "years", None),
        ("n/a", "years", None),
        ("-1", "years", None),
        ("999", "years", None),
    ],
)
def test_ages(tmp_path, cell, units, age):
    write(tmp_path, "participants.tsv", f"participant_id\tage\nsub-7\t{cell}\n")
    write(tmp_path, "participants.json", json.dumps({"Age": {"Units": units}}))
    assert age_and_sex(tmp_path, Scan("sub-7")) == (age, None)


def test_codes_count_only_through_levels(tmp_path):
    write(tmp_path, "participants.tsv", "participant_id\tsex\tdiagnosis\nsub-7\t1\t2\n")
    assert age_and_sex(tmp_path, Scan("sub-7")) == (None, None)
    levels = {"sex": {"Levels": {"1": {"Description": "Female"}}}, "diagnosis": {"Levels": {"2": "AD"}}}
    write(tmp_path, "participants.json", json.dumps(levels))
    assert Labels(tmp_path, SCANS).row(Scan("sub-7")) == {"sex": "F", "diagnosis": "AD"}


def visit(root, session):
    scan = Scan(f"sub-007_ses-{session}")
    row = Labels(root, [scan]).row(scan)
    return row.get("age") and round(float(row["age"]), 1), row["sex"], row.get("diagnosis")


def test_a_follow_up_inherits_only_what_cannot_change(tmp_path):
    write(tmp_path, "participants.tsv", CLEAN)
    for session in ("2", "10"):
        write(tmp_path, f"sub-007/ses-{session}/anat/sub-007_ses-{session}_T1w.nii", "")
    assert visit(tmp_path, "2") == (74.5, "F", "AD")
    assert visit(tmp_path, "10") == (None, "F", None)


def test_sessions_win_and_dates_give_order_and_age(tmp_path):
    write(tmp_path, "participants.tsv", CLEAN)
    sessions = "session_id\tacq_time\tdiagnosis\nses-a\t2012-01-01T09:00:00\tMCI\nses-b\t2010/01/01\tn/a\n"
    write(tmp_path, "sub-007/sub-007_sessions.tsv", sessions)
    assert visit(tmp_path, "b") == (74.5, "F", None)
    assert visit(tmp_path, "a") == (76.5, "F", "MCI")


def test_clinica_datasets(tmp_path):
    write(tmp_path, "participants.tsv", "participant_id\tsex\tage_bl\tdiagnosis_sc\nsub-007\tM\t70\tLMCI\n")
    assert visit(tmp_path, "M000") == (70, "M", "LMCI")
    assert visit(tmp_path, "M018") == (71.5, "M", None)


def test_a_session_without_its_own_age_is_dated_by_its_name(tmp_path):
    write(tmp_path, "participants.tsv", "participant_id\tsex\nsub-007\tM\n")
    write(
        tmp_path,
        "sub-007/sub-007_sessions.tsv",
        "session_id\tage\nses-M000\t70\nses-M012\tn/a\nses-M024\t72\n",
    )
    assert visit(tmp_path, "M012") == (71, "M", None)


def test_rows_without_scans_and_scans_without_rows_are_known(tmp_path):
    labels = Labels(write(tmp_path, "labels.tsv", CLEAN), [Scan("sub-7"), Scan("sub-07")])
    assert labels.unmatched() == ["Scans without a row: 1 (sub-07).", "Rows without a scan: 1 (sub-007)."]
    assert [labels.has_row(Scan(name)) for name in ("sub-7", "sub-07")] == [True, False]


def test_faults_in_other_peoples_rows_do_not_stop_a_job(tmp_path):
    assert age_and_sex(tmp_path, Scan("sub-7")) == (None, None)
    write(tmp_path, "participants.tsv", CLEAN + "sub-007\t20\tM\tCN\nsub-8\t70\tF\tCN\textra\n")
    write(tmp_path, "sub-007/sub-007_sessions.tsv", "not a table")
    assert age_and_sex(tmp_path, Scan("sub-7")) == (61, "M")


def test_baseline_columns_do_not_describe_a_later_visit(tmp_path):
    (tmp_path / "visits.csv").write_text("participant_id,session_id,age_bl,diagnosis_bl\n01,M096,70,CN\n")
    scan = Scan("sub-01_ses-M096")
    row = Labels(tmp_path / "visits.csv", [scan]).row(scan)
    assert (row.get("age"), row.get("diagnosis")) == (None, None)


def test_sessions_win_over_a_participants_table_that_lists_sessions(tmp_path):
    write(tmp_path, "participants.tsv", "participant_id\tsession_id\tage\tdiagnosis\n007\t1\t70\tCN\n")
    write(tmp_path, "sub-007/sub-007_sessions.tsv", "session_id\tdiagnosis\nses-1\tMCI\n")
    assert visit(tmp_path, "1") == (70, None, "MCI")


def test_a_follow_up_is_no_baseline_because_the_baseline_was_not_selected(tmp_path):
    for session in ("1", "2"):
        write(tmp_path, f"bids/sub-007/ses-{session}/anat/sub-007_ses-{session}_T1w.nii", "")
    scan = Scan("sub-007_ses-2")
    row = Labels(write(tmp_path, "labels.tsv", CLEAN), [scan], tmp_path / "bids").row(scan)
    assert row == {"age": None, "sex": "F"}


@pytest.mark.parametrize("name", ["participants.tsv", "participants.json", "sub-7/sub-7_sessions.tsv"])
def test_a_table_that_was_not_fetched_is_not_taken_for_absent(tmp_path, name):
    write(tmp_path, "participants.tsv", CLEAN)
    write(tmp_path, name, "").unlink()
    (tmp_path / name).symlink_to("annex")
    with pytest.raises(DatasetError, match="datalad get"):
        age_and_sex(tmp_path, Scan("sub-7"))


def test_a_table_is_parsed_once_until_it_or_its_sidecar_changes(tmp_path, monkeypatch):
    parsed, records = [], tables.read_records
    monkeypatch.setattr(tables, "read_records", lambda *given: parsed.append(given[0]) or records(*given))
    write(tmp_path, "participants.tsv", "participant_id\tage\n" + "".join(f"{n}\t60\n" for n in range(20)))
    for number in range(20):
        write(tmp_path, f"sub-{number}/sub-{number}_sessions.tsv", "session_id\tsex\n1\tF\n")
        assert age_and_sex(tmp_path, Scan(f"sub-{number}")) == (60, "F")
    assert parsed.count("participants.tsv") == 1
    write(tmp_path, "participants.tsv", "participant_id\tage\n7\t72\n")
    assert age_and_sex(tmp_path, Scan("sub-7"))[0] == 72
    write(tmp_path, "participants.json", json.dumps({"age": {"Units": "months"}}))
    assert age_and_sex(tmp_path, Scan("sub-7"))[0] == 6
