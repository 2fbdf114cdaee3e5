"""Training and prediction use only current results of one method, and a model names nobody."""

import shutil

import numpy as np
import pytest

from adflow.bids.inputs import CONTENT, RawFile
from adflow.bids.names import QC, REGION_VOLUMES, Scan
from adflow.bids.provenance import Provenance
from adflow.bids.tsv import read_tsv, write_tsv
from adflow.data.regions import CORTEX, REGIONS, on_side
from adflow.files import write_json, write_text
from adflow.models.folder import read_model
from adflow.models.predict import predict_dataset
from tests.training.synthetic import add_scan, make_dataset, run, train

QUICK = ("--set", "training.epochs=1")


def record(root, name, revision=1, inputs=None):
    write_json(Scan(name).path(root, "qc.json"), Provenance(revision, "f", inputs or {}).as_sidecar())


def people(root):
    return sorted(folder.name for folder in root.glob("sub-*"))


@pytest.fixture
def raw(clinic, tmp_path):
    """The clinic's raw dataset. A person has left it, a scan has changed and a session was renamed."""
    bids = tmp_path / "raw"
    write_json(bids / "dataset_description.json", {"Name": "Clinic"})
    shutil.copy(clinic / "participants.tsv", bids)
    shutil.rmtree(clinic / "sub-002")
    for session in ("1", "2"):
        add_scan(clinic, f"sub-002_ses-{session}", "CN")
    for name in [*set(people(clinic)) - {"sub-000", "sub-002"}, "sub-002_ses-2"]:
        file = write_text(Scan(name).path(bids, "T1w.nii"), name)
        record(clinic, name, inputs={name: RawFile(bids, file.relative_to(bids), clinic).digest(CONTENT)})
    write_text(Scan("sub-001").path(bids, "T1w.nii"), "another person")
    return bids


def test_leftovers_are_named_and_left_out(clinic, raw, tmp_path, caplog):
    gone, model = {"sub-000", "sub-001", "sub-002_ses-1"}, tmp_path / "model"
    train(clinic, model, "--labels", raw, *QUICK)
    used = {row["scan"] for row in read_tsv(tmp_path / "model.training/splits.tsv")}
    assert "sub-002_ses-2" in used and not used & gone
    assert gone <= {row["name"] for row in read_tsv(tmp_path / "model.training/left_out.tsv")}
    (clinic / "sourcedata").mkdir()
    (clinic / "sourcedata/raw").symlink_to(raw)
    description = {"GeneratedBy": [{"Engine": "fast"}], "SourceDatasets": [{"Name": "Clinic"}]}
    write_json(clinic / "dataset_description.json", description | {"DatasetLinks": {"raw": "sourcedata/raw"}})
    assert {row["scan"] for row in predict_dataset(clinic, [model])} == used
    assert all(f"{name} is left out" in caplog.text for name in gone)


def test_a_folder_of_tables_is_not_taken_for_the_raw_dataset(clinic, raw, tmp_path):
    for person in people(raw):
        shutil.rmtree(raw / person)
    train(clinic, tmp_path / "model", "--labels", raw, *QUICK)
    assert len(read_tsv(tmp_path / "model.training/splits.tsv")) == 32


def test_two_methods_are_not_trained_on_together_and_a_model_warns_of_another(clinic, tmp_path, capsys):
    for name in people(clinic):
        record(clinic, name)
    model = train(clinic, tmp_path / "model", *QUICK)
    record(clinic, "sub-000", revision=2)
    first, second = predict_dataset(clinic, [model])[:2]
    assert (first["status"], first["method_revision"], second["warning"]) == ("ok", 2, None)
    assert "revision 1" in first["warning"]
    assert run("train", clinic, tmp_path / "mixed", "--recipe", clinic / "recipe.toml") == 1
    assert run("evaluate", clinic, tmp_path / "scores", "--model", model) == 1
    assert capsys.readouterr().err.count("different methods") == 2


def test_training_does_not_resume_over_images_that_were_made_again(clinic, tmp_path, capsys):
    model = train(clinic, tmp_path / "model", "--fold", "1", *QUICK)
    add_scan(clinic, "sub-000", "CN", seed=0)  # the same image, written again
    train(clinic, model, "--fold", "1", *QUICK)
    add_scan(clinic, "sub-000", "CN", seed=99)
    assert run("train", clinic, model, "--recipe", clinic / "recipe.toml", *QUICK) == 1
    assert "another version of the images" in capsys.readouterr().err


def test_training_does_not_resume_on_another_split(clinic, tmp_path, capsys):
    model, file = (
        train(clinic, tmp_path / "model", "--fold", "1", *QUICK),
        tmp_path / "model.training/splits.tsv",
    )
    file.write_text(file.read_text().replace("test\ttest", "train\tvalidation", 1))
    assert run("train", clinic, model, "--recipe", clinic / "recipe.toml", *QUICK) == 1
    assert "another split of the people" in capsys.readouterr().err


def test_no_identifier_enters_the_model_folder(clinic, tmp_path):
    rows = [
        {"subject": row.pop("participant_id")[4:], "record": f"MRN{index}", **row}
        for index, row in enumerate(read_tsv(clinic / "participants.tsv"))
    ]
    rows[0]["record"] = rows[1]["record"] = "unknown"
    write_tsv(clinic / "participants.tsv", rows)
    select = ["subject != 007", "record != MRN8|MRN9", "scan != sub-010", "site != C", "age >= 60"]
    emphasize = 'training.emphasize=["participant_id == sub-011", "site == A"]'
    model = train(clinic, tmp_path / "model", "--select", *select, *QUICK, emphasize)
    text = "".join((model / name).read_text() for name in ("model.json", "README.md"))
    assert not [word for word in ("!= 007", "MRN", "sub-01") if word in text]
    recipe = read_model(model).recipe
    assert (recipe.cohort.select, recipe.training.emphasize) == (("site != C", "age >= 60"), ("site == A",))


def left_out_of_the_test(clinic, model, results, *options):
    assert run("evaluate", clinic, results, "--model", model, *options) == 0
    return {row["reason"]: row["names"].split() for row in read_tsv(results / "left_out.tsv")}


def test_evaluation_remembers_who_was_excluded_and_which_sites_trained(clinic, tmp_path):
    rows = [row | {"site": n // 8} for n, row in enumerate(read_tsv(clinic / "participants.tsv"))]
    write_tsv(clinic / "participants.tsv", rows)
    select = ("--select", "participant_id != 000", "scan != sub-031")
    model = train(clinic, tmp_path / "model", *select, *QUICK, "split.group_by=site")
    for site in range(4):
        add_scan(clinic, f"sub-new{site}", "CN")
        rows.append(rows[0] | {"participant_id": f"sub-new{site}", "site": site})
    write_tsv(clinic / "participants.tsv", rows)
    splits = read_tsv(tmp_path / "model.training/splits.tsv")
    used = sorted({int(row["scan"][4:]) // 8 for row in splits if row["fold_1"] != "test"})
    left_out = left_out_of_the_test(clinic, model, tmp_path / "scores", "--select", "age > 0")
    assert left_out["excluded by name when the model was trained"] == ["sub-000", "sub-031"]
    assert left_out["from a site that the model learned from"] == [f"sub-new{site}" for site in used]
    assert len(used) == 3
    left_out = left_out_of_the_test(clinic, model, tmp_path / "scores", "--select", "participant_id != 001")
    assert left_out["excluded by name when the model was trained"] == ["sub-000", "sub-031"]


def test_thickness_reaches_the_volume_baseline_and_drops_nobody(clinic, tmp_path):
    random = np.random.default_rng(0)
    for number, name in enumerate(people(clinic)):
        mm = None if number < 2 else random.normal(2.6 - 0.5 * (number % 2), 0.05)
        cortex = on_side("", CORTEX)
        regions = [
            {
                "name": region,
                "volume_ml": random.normal(4, 0.1),
                "thickness_mm": mm if region in cortex else None,
            }
            for region in on_side("", REGIONS)
        ]
        write_tsv(Scan(name).path(clinic, REGION_VOLUMES), regions)
        write_tsv(Scan(name).path(clinic, QC), [{"verdict": "pass", "reasons": None, "icv_ml": 1400}])
    model = train(clinic, tmp_path / "model", *QUICK, "split.test=0")
    info = read_model(model)
    (score,) = (score for score in info.performance if score.method == "baseline-volumes")
    assert score.people == 32 and score.auc > 0.95
    assert info.thickness["cortex_thickness"] == pytest.approx(2.35, abs=0.03)


def test_emphasis_that_no_scan_gets_is_reported_and_not_claimed(clinic, tmp_path, caplog):
    model = train(clinic, tmp_path / "model", *QUICK, 'training.emphasize=["cdr >= 1", "site == A"]')
    assert "no scan meets 'cdr >= 1'" in caplog.text and "site == A" not in caplog.text
    assert "Scans with site = A were shown twice" in (model / "README.md").read_text()


def test_an_interval_that_is_unknown_is_not_given_as_numbers(tmp_path):
    """One person of each class validates."""
    split = ("split.test=0", "split.folds=1", "split.validation=0.1")
    model = train(make_dataset(tmp_path / "clinic", 12), tmp_path / "model", *QUICK, *split)
    score, card = read_model(model).performance[0], (model / "README.md").read_text()
    assert (score.people, score.auc_low, score.auc_high) == (2, None, None)
    assert f"| model | 2 | {score.auc:.3f} | n/a |" in card and "95% CI" not in card


def test_a_missing_baseline_is_reported_once(clinic, tmp_path, caplog):
    train(clinic, tmp_path / "model", *QUICK, "split.trials=2")
    assert caplog.text.count("There is no baseline-volumes") == 1
