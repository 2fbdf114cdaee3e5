"""ADNI's sheets and Clinica's datasets, in their layouts but with invented people."""

import pytest

from adflow.cohort.conditions import class_of
from adflow.cohort.labels import Labels
from adflow.errors import DatasetError
from tests.cohort.invented import course, findings, scanned, write

MERGE = """\
"RID","COLPROT","PTID","SITE","VISCODE","EXAMDATE","DX_bl","AGE","PTGENDER","MMSE","APOE4","DX","Years_bl"
"901","ADNI1","002_S_0901","002","m24","2008-02-01","LMCI","71.2","Female","-1","1","Dementia","2.08"
"901","ADNI1","002_S_0901","002","bl","2006-01-01","LMCI","71.2","Female","27","1","MCI","0"
"901","ADNI1","002_S_0901","002","m06","2006-07-01","LMCI","71.2","Female","","1","","0.5"
"77","ADNI1","011_S_0077","011","bl","2006-03-01","CN","80","Male","30","-4","CN","0"
"""
DIAGNOSES = """\
PHASE,PTID,RID,VISCODE,VISCODE2,EXAMDATE,DIAGNOSIS,ID
ADNI1,002_S_0901,901,sc,sc,12/01/2005,1,1
ADNI2,002_S_0901,901,v06,m60,01/14/2011,2,2
ADNI2,002_S_0901,901,v06,m60,01/14/2011,2,3
ADNI3,002_S_0901,901,y1,,06/01/2018,3,4
ADNI3,002_S_0901,901,uns1,uns1,-4,-4,5
ADNI3,002_S_0901,901,uns1,uns1,01/01/2020,3,6
"""


def read(root, sheet, scans):
    return Labels(write(root, "sheet.csv", sheet), scans, root)


@pytest.mark.parametrize("names", [("M000", "M006", "M024"), ("M00", "M06", "M24"), ("bl", "m06", "m24")])
def test_rows_are_found_by_visit_code_and_age_is_the_baselines(tmp_path, names):
    scans = scanned(tmp_path, "ADNI002S0901", *names) + scanned(tmp_path, "011S0077", names[0])
    labels = read(tmp_path, MERGE, scans)
    assert findings(labels, scans) == [(71.2, "MCI"), (71.7, None), (73.3, "Dementia"), (80, "CN")]
    assert [(row["sex"], row["mmse"], row["apoe4"]) for row in map(labels.row, scans)] == [
        ("F", "27", "1"),
        ("F", None, "1"),
        ("F", None, "1"),
        ("M", "30", None),
    ]
    assert (labels.unmatched(), labels.warnings(), labels.kind("site")) == ([], [], "category")


def test_a_sheet_without_the_baselines_row_still_gives_no_follow_up_its_age(tmp_path):
    scans = scanned(tmp_path, "ADNI002S0901", "M024", "M036")
    labels = read(tmp_path, "\n".join(MERGE.splitlines()[:2]), scans)
    assert findings(labels, scans) == [(73.3, "Dementia"), (74.3, None)]
    assert [labels.has_row(scan) for scan in scans] == [True, False]


def test_rows_are_otherwise_found_by_the_nearest_date_within_90_days(tmp_path):
    dates = ["2006-02-01", "2008-05-01", "2008-05-02"]
    scans = scanned(tmp_path, "ADNI002S0901", "c", "b", "a", dates=dates)
    labels = read(tmp_path, MERGE, scans)
    assert findings(labels, scans) == [(71.2, "MCI"), (73.4, "Dementia"), (73.4, None)]
    assert labels.unmatched()[0] == "Scans without a row: 1 (sub-ADNI002S0901_ses-a)."


def test_a_scan_without_a_session_needs_a_date_to_choose_among_rows(tmp_path):
    scans = scanned(tmp_path, "ADNI002S0901", "")
    labels = read(tmp_path, MERGE, scans)
    assert findings(labels, scans) == [(None, None)]
    assert "No visit matches" in labels.mismatch() and "90 days" in labels.mismatch()
    scanned(tmp_path, "ADNI002S0901", "", dates=["2008-01-20"])
    assert findings(read(tmp_path, MERGE, scans), scans) == [(73.3, "Dementia")]
    assert findings(read(tmp_path, "PTID,VISCODE,AGE\n002_S_0901,m24,70\n", scans), scans) == [(72, None)]


def test_codes_of_later_phases_are_not_times_since_baseline(tmp_path):
    scans = scanned(
        tmp_path, "ADNI002S0901", "M000", "M012", "M060", "M150", dates=[None] * 3 + ["2018-06-20"]
    )
    labels = read(tmp_path, DIAGNOSES, scans)
    assert [diagnosis for _, diagnosis in findings(labels, scans)] == ["CN", None, "MCI", "AD"]


def test_each_phase_has_its_own_column_of_diagnoses(tmp_path):
    rows = [f"ADNI1,901,m0{code},{code},,-4" for code in (1, 2, 3)]
    rows += [f"ADNI2,901,m1{code},,{code},-4" for code in range(1, 10)]
    rows += [f"ADNI3,901,m2{code},,,{code}" for code in (1, 2, 3)]
    scans = scanned(tmp_path, "ADNI002S0901", *(row.split(",")[2] for row in rows))
    labels = read(tmp_path, "\n".join(["Phase,RID,VISCODE2,DXCURREN,DXCHANGE,DIAGNOSIS", *rows]), scans)
    expected = "CN MCI AD  CN MCI AD MCI AD AD CN MCI CN  CN MCI AD"
    assert [diagnosis for _, diagnosis in findings(labels, scans)] == expected.split()


def test_a_code_that_comes_again_is_told_apart_by_the_scans_date(tmp_path):
    sheet = (
        "PTID,VISCODE,EXAMDATE,DXCURREN,MMSE\n002_S_0901,sc,2005-01-01,1,28\n002_S_0901,sc,2007-01-01,2,28\n"
    )
    scans = scanned(tmp_path, "ADNI002S0901", "M000")
    labels = read(tmp_path, sheet, scans)
    assert (labels.row(scans[0])["diagnosis"], labels.row(scans[0])["mmse"]) == (None, "28")
    assert any("diagnosis taken as missing" in line and "no date" in line for line in labels.warnings())
    scanned(tmp_path, "ADNI002S0901", "M000", dates=["2007-01-20"])
    assert findings(read(tmp_path, sheet, scans), scans) == [(None, "MCI")]


@pytest.mark.parametrize("last", ["M144", "y1"])
def test_the_image_search_has_a_row_an_image(tmp_path, last):
    sheet = """\
"Image Data ID","Subject","Group","Sex","Age","Visit","Modality","Description","Type","Acq Date","Format"
"I1","002_S_0901","CN","F","70","sc","MRI","MPRAGE","Original","1/14/2006","DCM"
"I2","002_S_0901","CN","F","70","sc","MRI","MPRAGE Repeat","Original","1/14/2006","DCM"
"I3","002_S_0901","CN","F","71","sc","MRI","MPRAGE","Original","2/01/2006","DCM"
"I4","002_S_0901","CN","F","82","y1","MRI","MPRAGE","Original","1/20/2018","DCM"
"I5","002_S_0901","CN","F","82","y1","MRI","MPRAGE_ND","Original","1/20/2018","DCM"
"""
    scans = scanned(tmp_path, "ADNI002S0901", "M000", "M012", last, dates=[None, None, "2018-01-20"])
    labels = read(tmp_path, sheet, scans)
    assert [age for age, _ in findings(labels, scans)] == [70, 71, 82]
    assert [labels.row(scan).get("group") for scan in scans] == ["CN", None, "CN"]
    assert course(labels.timeline(scans[::2])) == [("M000", 0), (last, 12)]
    assert not [line for line in labels.warnings() if "missing" in line or "disagree" in line]


@pytest.mark.parametrize("header", ["PTID,VISCODE,session_id", "participant_id,old,session_id"])
def test_a_column_of_sessions_does_not_change_what_age_means(tmp_path, header):
    rows = "002_S_0901,bl,ses-M000,2006-01-01,1,70\n002_S_0901,m60,ses-M060,2011-01-01,1,70\n"
    scans = scanned(tmp_path, "ADNI002S0901", "M000", "M060")
    labels = read(tmp_path, f"{header},EXAMDATE,PTGENDER,AGE\n{rows}", scans)
    assert findings(labels, scans) == [(70, None), (75, None)]


def test_a_sheet_that_has_only_the_roster_number(tmp_path):
    scans = scanned(tmp_path, "ADNI002S0901", "M000", "M012")
    labels = read(tmp_path, "RID,VISCODE,PTGENDER,MMSCORE\n901,sc,2,28\n901,m12,-4,25\n", scans)
    assert [(row["sex"], row["mmse"]) for row in map(labels.row, scans)] == [("F", "28"), ("F", "25")]


def test_ages_that_somebody_worked_out_for_each_visit_are_kept(tmp_path):
    scans = scanned(tmp_path, "ADNI002S0901", "M000", "M024")
    labels = read(tmp_path, "PTID,VISCODE,AGE\n002_S_0901,bl,70\n002_S_0901,m24,72.4\n", scans)
    assert findings(labels, scans) == [(70, None), (72.4, None)]


def test_one_mistyped_age_does_not_change_what_the_column_means(tmp_path):
    sheet = "PTID,VISCODE,AGE\n002_S_0901,bl,70\n002_S_0901,m24,70.0\n011_S_0077,bl,80\n011_S_0077,m12,08\n"
    scans = scanned(tmp_path, "ADNI002S0901", "M024")
    assert findings(read(tmp_path, sheet, scans), scans) == [(72, None)]
    with pytest.raises(DatasetError, match="line 5: sub-ADNI011S0077 has the ages 80 and 8"):
        read(tmp_path, sheet, scanned(tmp_path, "ADNI011S0077", "M000"))


def test_clinicas_adni(tmp_path):
    people = "participant_id | alternative_id_1 | sex | age_bl | diagnosis_sc\n"
    write(tmp_path, "participants.tsv", people + "sub-ADNI002S0901 | 002_S_0901 | F | 71.2 | LMCI\n")
    visits = "session_id | examination_date | age | diagnosis | cdr_global | MMSE\n"
    visits += "ses-M000 | 2006-01-01 | 71.2 | MCI | 0.5 | 27.0\nses-M006 | n/a | n/a | n/a | -4.0 | n/a\n"
    write(tmp_path, "sub-ADNI002S0901/sub-ADNI002S0901_sessions.tsv", visits)
    scans = scanned(tmp_path, "ADNI002S0901", "M000", "M006")
    name = "sub-ADNI002S0901/ses-M000/sub-ADNI002S0901_ses-M000_scans.tsv"
    write(
        tmp_path,
        name,
        f"filename | scan_id | mri_field\npet/x.nii\nanat/{scans[0].name}_T1w.nii.gz | 7 | 3.0\n",
    )
    labels = Labels(tmp_path, scans)
    assert findings(labels, scans) == [(71.2, "MCI"), (71.7, None)]
    assert ([labels.row(scan)["cdr"] for scan in scans], labels.warnings()) == (["0.5", None], [])
    assert [labels.row(scan).get("field_strength") for scan in scans] == ["3", None]


@pytest.mark.parametrize(("second", "years"), [("10/02/2011", 1.5), ("12/20/2011", 1.8), ("-4", 1.5)])
def test_clinicas_aibl(tmp_path, second, years):
    write(
        tmp_path,
        "participants.tsv",
        "participant_id | date_of_birth | sex | site\nsub-AIBL9 | 1940 | M | 2\n",
    )
    visits = "session_id | examination_date | age | cdr_global | MMS | diagnosis\n"
    visits += f"ses-M000 | 03/04/2010 | 70 | 0 | 29 | CN\nses-M018 | {second} | 71 | 0.5 | 26 | MCI\n"
    write(tmp_path, "sub-AIBL9/sub-AIBL9_sessions.tsv", visits + "ses-M036 | n/a | n/a | n/a | n/a | -4\n")
    scans = scanned(tmp_path, "AIBL9", "M000", "M018", "M036")
    labels = Labels(tmp_path, scans)
    assert [diagnosis for _, diagnosis in findings(labels, scans)] == ["CN", "MCI", None]
    assert course(labels.timeline(scans[:2])) == [("M000", 0), ("M018", years)]
    assert (labels.row(scans[1])["mmse"], labels.warnings()) == ("26", [])


def test_adnis_spellings():
    spellings = ["CN", "NL", "MCI", "EMCI", "LMCI", "NL to MCI", "AD", "Dementia", "MCI to Dementia", "SMC"]
    assert [class_of(label, {}, []) for label in spellings] == [*["CN"] * 2, *["MCI"] * 4, *["AD"] * 3, "SMC"]
