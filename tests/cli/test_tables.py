"""One table, as a spreadsheet saves it, through every command that reads tables."""

import json
import shutil

import pytest

from adflow.bids import names
from adflow.bids.raw import Selection, find_t1w
from adflow.bids.tsv import read_tsv, write_tsv
from adflow.cli.app import main
from adflow.errors import DatasetError
from adflow.evaluation.results import Results
from adflow.models.folder import fingerprint
from adflow.run.table_notices import check_labels, table_notices
from adflow.workflows.settings import Settings
from tests.cohort.invented import scanned, write
from tests.datasets import DEMO, adflow_here
from tests.models.one_scan import classify_scan
from tests.reports.synthetic import Study
from tests.training.synthetic import make_dataset, run, train

OPTIONS = ("--name", "aged", "--set", 'input.covariates=["age","sex"]', "training.epochs=1")
SPELLINGS = {"CN": "NL", "AD": "Dementia", "M": "1", "F": "2"}
SIDECAR = {"AGE": {"Units": "months"}, "Gender": {"Levels": {"1": "Male", "2": "female"}}}


def save_as_spreadsheet(file, rows):
    lines = ["Memory clinic;;;", "", "Participant ID; AGE ;Gender;DX"]
    for row in rows:
        cells = [row["participant_id"].removeprefix("sub-"), f"{12 * int(row['age'])},0"]
        lines += ["; ".join([*cells, SPELLINGS[row["sex"]], SPELLINGS.get(row["diagnosis"], "")]), ";;;"]
    file.write_text("\r\n".join(lines), encoding="utf-8-sig")
    file.with_suffix(".json").write_text(json.dumps(SIDECAR))
    return file


def person(name, age=70, diagnosis="CN"):
    return {"participant_id": name, "age": age, "sex": "M", "diagnosis": diagnosis}


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """With a model that reads age and sex, from the clean table."""
    root = make_dataset(tmp_path_factory.mktemp("clinic"))
    train(root, root / "model", *OPTIONS)
    return root


def test_train_predict_and_evaluate_read_it_as_the_clean_one(clinic, tmp_path, caplog):
    rows = [*read_tsv(clinic / "participants.tsv"), person("sub-7")]
    labels = ("--labels", save_as_spreadsheet(tmp_path / "labels.csv", rows))
    model = train(clinic, tmp_path / "model", *labels, *OPTIONS)
    assert fingerprint(model) == fingerprint(clinic / "model")
    assert read_tsv(tmp_path / "model.training/left_out.tsv") == [
        {"name": "sub-7", "reason": "row without a scan"}
    ]
    assert run("predict", clinic, tmp_path / "clean.tsv", "--model", model) == 0
    assert run("predict", clinic, tmp_path / "saved.tsv", "--model", model, *labels) == 0
    assert "Rows without a scan: 1 (sub-7)." in caplog.messages
    assert read_tsv(tmp_path / "saved.tsv") == read_tsv(tmp_path / "clean.tsv")
    save_as_spreadsheet(labels[1], [rows[0] | {"diagnosis": "n/a"}, *rows[2:]])
    assert run("evaluate", clinic, tmp_path / "out", "--model", model, *labels) == 0
    left_out = Results.read(tmp_path / "out").table("left_out").query("trial == 'all'")
    assert dict(zip(left_out["reason"], left_out["names"], strict=True)) == {
        "row without a scan": "sub-7",
        "no diagnosis": "sub-000",
        "scan without a row": "sub-001",
    }


def test_training_says_why_no_label_matches(clinic, tmp_path, caplog):
    labels = write(tmp_path, "labels.csv", "subject,diagnosis\n0,CN\n1,AD\n")
    assert run("train", clinic, tmp_path / "new", "--recipe", clinic / "recipe.toml", "--labels", labels) == 1
    assert "labels.csv has 'sub-0' where the scans have 'sub-000'" in caplog.text


def test_rows_that_disagree_stop_every_command(clinic, tmp_path, capsys):
    study = Study(tmp_path)
    study.add_tables("sub-000")
    labels = (
        "--labels",
        save_as_spreadsheet(tmp_path / "labels.csv", [person("000", 70), person("000", 71)]),
    )
    assert main([str(word) for word in (study.bids, study.out, "group", *labels)]) == 1
    assert run("train", clinic, tmp_path / "new", "--recipe", clinic / "recipe.toml", *labels) == 1
    for command in ("predict", "evaluate"):
        assert run(command, clinic, tmp_path / "new", "--model", clinic / "model", *labels) == 1
    assert capsys.readouterr().err.count("sub-000 already has a row whose age is '70', not '71'") == 4


def test_the_group_level_reports_what_does_not_match_and_dates_no_follow_up(tmp_path, capsys):
    study = Study(tmp_path)
    for name in ("sub-007_ses-1", "sub-007_ses-2", "sub-8_ses-2"):
        study.add_tables(name)
    labels = save_as_spreadsheet(tmp_path / "labels.csv", [person("007"), person("08")])
    command = [str(word) for word in (study.bids, study.out, "group", "--labels", labels)]
    assert main(command) == 0
    assert (
        "Scans without a row: 1 (sub-8_ses-2).\nRows without a scan: 1 (sub-08)." in capsys.readouterr().out
    )
    assert "Nothing is plotted" not in (study.out / "group.html").read_text()
    assert main([*command, "--session-label", "2"]) == 0
    assert "Nothing is plotted" in (study.out / "group.html").read_text()


def test_the_participant_level_takes_the_age_from_the_labels_and_the_sex_from_the_dataset(
    clinic, demo_run, tmp_path
):
    bids, out = shutil.copytree(DEMO, tmp_path / "bids"), shutil.copytree(demo_run.out, tmp_path / "out")
    save_as_spreadsheet(bids / "participants.tsv", [person("colin27", age=50)])
    labels = write(tmp_path, "ages.csv", "subject,age,mmse\ncolin27,70,999\n")
    misnamed = write(bids, "sub-colin27/anat/sub-colin27_T1w_Eq_1.nii.gz", "")
    options = ("--model", clinic / "model", "--labels", labels, "--no-saliency")
    done = adflow_here(bids, out, "participant", *options)
    assert done.returncode == 0, done.stderr
    assert f"{misnamed.name} is not used" in done.stdout and "'999' is outside the scale" in done.stdout
    assert not [log for log in out.glob("logs/runs/*/log.txt") if "'999'" in log.read_text()]
    (found,) = (row for row in read_tsv(demo_run.scan.path(out, names.PREDICTIONS)) if row["model"] == "aged")
    expected = classify_scan(out, demo_run.scan, clinic / "model", age=70, sex="M")
    assert float(found["p_AD"]) == pytest.approx(expected["p_AD"], abs=1e-5)


def test_the_participant_level_says_what_is_wrong_with_the_labels(tmp_path):
    scanned(tmp_path, "007", "a1", "fu")
    settings = Settings(tmp_path, tmp_path / "out", Selection(["007"]), labels=tmp_path / "labels.csv")
    with pytest.raises(DatasetError, match="do not exist"):
        check_labels(settings)
    write(tmp_path, "labels.csv", "subject,age\n7,70\n")
    mismatch, order = table_notices(settings, find_t1w(tmp_path, settings.selection))
    assert "'sub-7' where the scans have 'sub-007'" in mismatch
    assert "sub-007's ses-a1 and ses-fu is unknown. Give each visit a date" in order


def test_a_scanners_name_stays_text_in_the_group_files(tmp_path):
    study, name = Study(tmp_path), '=HYPERLINK("x")<script>alert(1)</script>'
    study.add_tables("sub-1", scanner={"Manufacturer": name})
    assert main([str(study.bids), str(study.out), "group"]) == 0
    tables = [file for file in study.out.glob("group_*.tsv") if "HYPERLINK" in file.read_text()]
    assert tables and all("'=HYPERLINK" in file.read_text() for file in tables)
    assert all(read_tsv(file)[0]["manufacturer"] == name for file in tables)
    assert "<script>alert" not in (study.out / "group.html").read_text()


def test_an_evaluation_reads_back_classes_that_look_like_formulas(tmp_path):
    write_tsv(
        tmp_path / "scores.tsv", [{"label": "+ve", "predicted": None}, {"label": "-ve", "predicted": None}]
    )
    assert list(Results(tmp_path, "study", {}, ["scores"], []).table("scores")["label"]) == ["+ve", "-ve"]
