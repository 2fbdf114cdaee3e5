"""``adflow-model norms``, and the tables that come of its file."""

import shutil
from dataclasses import replace

import pytest

from adflow.bids import names
from adflow.bids.names import Scan
from adflow.bids.tsv import read_tsv, write_tsv
from adflow.cli import app, model
from adflow.errors import ModelError
from adflow.files import read_json, write_json, write_text
from adflow.stats.norms.file import read_norms, resolve_norms, write_norms
from adflow.stats.norms.people import any_fits, label_pattern
from tests.stats.healthy import MADE, Folder, fitted, invent, scaled

CONTROLS = ("--select", "diagnosis == CN")


def fit(study, *options):
    file = study.out.parent / "ours.json"
    return model.main(["norms", str(study.out), str(file), "--labels", str(study.bids), *options]), file


def group_norms(study):
    assert app.main([str(study.bids), str(study.out), "group"]) == 0
    return {row["scan"]: row for row in read_tsv(study.out / "group_norms.tsv")}


@pytest.fixture
def study(tmp_path):
    """24 controls, three patients with small hippocampi, and one person without a diagnosis."""
    people = invent(28, ages=(61, 79), sites="AB")
    people[24:] = [replace(c, result=scaled(c.result, 0.55, "Hippocampus")) for c in people[24:]]
    return Folder(tmp_path).add_people(people, diagnosis=["CN"] * 24 + ["AD"] * 3 + [None])


def test_from_the_controls_to_the_groups_table(study):
    status, file = fit(study, *CONTROLS, "participant_id != 027", "--site", "Site")
    reference = read_norms(file).reference
    assert (status, reference.people, reference.sites, reference.ages) == (0, 24, ("A", "B"), (60, 80))
    assert not any(word in file.read_text() for word in ("sub-", "participant", "CN", str(study.out.parent)))
    study.apply(file)
    rows = list(group_norms(study).values())
    assert {(row["status"], row["norms"]) for row in rows} == {("ok", "ours")}
    assert [float(row["hippocampus_z"]) < -3 for row in rows] == [False] * 24 + [True] * 4
    assert {"hippocampal_asymmetry_z", "left_temporal_lobe_z", "gm_percentile"} < rows[0].keys()


def test_norms_that_would_show_the_controls_are_named_and_kept_out_of_the_folder(study, capsys):
    inside = study.out / "ours.json"
    assert model.main(["norms", str(study.out), str(inside), "--labels", str(study.bids), *CONTROLS]) == 1
    assert not inside.exists() and "outside DERIVATIVES" in capsys.readouterr().err
    fit(study, *CONTROLS)
    assert "who the controls are" in capsys.readouterr().out


def test_the_file_describes_everybodys_labels_and_not_the_controls(tmp_path):
    people = invent(22)
    for index, control in enumerate(people):
        label = f"sub-Lab{'C' if index < 20 else 'P'}{index:02}"
        people[index] = replace(control, result=replace(control.result, scan=Scan(label)))
    study = Folder(tmp_path).add_people(people, diagnosis=["CN"] * 20 + ["AD"] * 2)
    assert read_norms(fit(study, *CONTROLS)[1]).label_pattern == "lab"


@pytest.mark.parametrize(
    ("people", "other", "fits"),
    [
        (["sub-IXI002", "sub-IXI014"], "sub-ixi600", True),
        (["sub-IXI002", "sub-IXI014"], "sub-OAS10001", False),
        (["sub-1", "sub-20"], "sub-001", True),
        (["sub-1", "sub-20"], "sub-IXI002", False),
        (["sub-ADNI002S0295", "sub-ADNI941S1311"], "sub-002S0295", True),
        (["sub-AD01", "sub-CN01"], "sub-IXI002", True),
    ],
)
def test_who_may_be_one_of_the_norms_people(people, other, fits):
    assert any_fits(label_pattern(people), frozenset([other])) == fits


def people_fitted(study, table):
    file = study.out.parent / "ours.json"
    assert model.main(["norms", str(study.out), str(file), "--labels", str(table), *CONTROLS]) == 0
    return read_norms(file).reference.people


@pytest.mark.parametrize("found_by", ["the private folder", "the table's place"])
def test_a_removed_scan_is_left_out_though_the_labels_are_a_table(study, tmp_path, caplog, found_by):
    table = study.bids / "participants.tsv"
    if found_by == "the private folder":
        table = shutil.copy(table, tmp_path / "clinic.tsv")
        assert app.main([str(study.bids), str(study.out), "group", "--labels", str(table)]) == 0
    shutil.rmtree(study.bids / "sub-003")
    assert people_fitted(study, table) == 23 and "cannot be found" not in caplog.text


def test_without_the_raw_dataset_it_leaves_out_what_the_group_level_does(study, tmp_path, caplog):
    table = shutil.copy(study.bids / "participants.tsv", tmp_path / "clinic.tsv")
    assert people_fitted(study, table) == 24 and "The raw dataset cannot be found" in caplog.text
    for source, target, people in ((study.bids, tmp_path, 23), (tmp_path, study.bids, 24)):
        shutil.move(source / "sub-003", target)
        assert app.main([str(study.bids), str(study.out), "group"]) == 0
        assert people_fitted(study, table) == people and not study.private.exists()


def test_each_person_counts_once_and_failed_scans_and_children_not_at_all(tmp_path):
    people = invent(22)
    people[0] = replace(people[0], result=replace(people[0].result, verdict="fail"))
    study = Folder(tmp_path).add_people(people, age=[c.person.age for c in people[:-1]] + [17])
    status, file = fit(study)
    alone = read_norms(file)
    study.add(replace(scaled(people[1].result, 3), scan=Scan("sub-001_run-2")))
    assert (status, fit(study)[0], alone.reference.people) == (0, 0, 20)
    assert read_norms(file) == alone


def test_faulty_controls_are_named_and_neither_bend_nor_extend_the_norms(tmp_path, caplog):
    people = invent(26, ages=(20, 50))
    clean = read_norms(fit(Folder(tmp_path / "clean").add_people(people[:23]))[1])
    people[23] = replace(people[23], result=scaled(people[23].result, 3, "Hippocampus"))
    ages = [*(control.person.age for control in people[:24]), 99, 74]
    study = Folder(tmp_path).add_people(people, age=ages)
    assert read_norms(fit(study)[1]) == clean
    assert all(name in caplog.text for name in ("sub-023", "sub-024", "sub-025"))


def test_it_warns_of_patients_who_are_older_than_every_control(tmp_path, caplog):
    people = invent(22, ages=(60, 70))
    ages = [*(control.person.age for control in people[:20]), 65, 84]
    assert (
        fit(Folder(tmp_path).add_people(people, age=ages, diagnosis=["CN"] * 20 + ["AD"] * 2), *CONTROLS)[0]
        == 0
    )
    assert "older than every control (70 years): 1 (sub-021)" in caplog.text


def test_thickness_has_norms_from_those_who_have_it_without_head_size(tmp_path):
    people = invent(24)
    study = Folder(tmp_path).add_people(people)
    for control in people[2:]:
        study.add_thickness(control.result.scan, lambda _: study.random.normal(2.5, 0.1))
    file = fit(study)[1]
    norms = read_norms(file)
    models = [model for model in norms.models if "cortex_thickness" in model.curves]
    assert (norms.reference.people, models[0].reference.people) == (24, 22)
    assert [model.covariates for model in models] == [("age", "sex"), ("age",)]
    study.apply(file)
    rows = list(group_norms(study).values())
    assert [row["cortex_thickness_z"] == "n/a" for row in rows] == [True] * 2 + [False] * 22


def test_controls_without_sex_or_head_size_give_norms_that_do_not_need_them(tmp_path):
    people = invent(20)
    for control in people:
        control.result.measures["icv_ml"] = None
    study = Folder(tmp_path).add_people(people, sex=[None] * 20)
    study.apply(fit(study)[1])
    assert {row["status"] for row in group_norms(study).values()} == {"ok"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "different diagnoses"),
        (("--select", "diagnosis == AD"), "at least 20 people"),
        (("--select", "group == CN"), "no column 'group'"),
        ((*CONTROLS, "--site", "sex"), "site cannot be separated"),
        ((*CONTROLS, "--site", "participant_id"), "at least 20 people"),
    ],
)
def test_what_is_refused(study, capsys, options, message):
    status, file = fit(study, *options)
    assert status == 1 and message in capsys.readouterr().err and not file.exists()


def test_methods_are_not_pooled_and_another_file_is_not_replaced(study, capsys):
    mine = write_text(study.out.parent / "ours.json", "{}")
    assert fit(study, *CONTROLS)[0] == 1 and mine.read_text() == "{}"
    study.add(replace(invent(1)[0].result, made=replace(MADE, revision=1)))
    assert fit(study, *CONTROLS)[0] == 1
    assert "different methods" in capsys.readouterr().err


@pytest.mark.parametrize("other", [{"engine": "ants"}, {"revision": 1}])
def test_results_of_another_method_get_a_status_and_no_z(tmp_path, other):
    study = Folder(tmp_path).add_people(invent(1))
    study.apply(write_norms(tmp_path / "other.json", fitted(invent(20), **other)))
    rows = read_tsv(Scan("sub-000").path(study.out, names.NORMS))
    assert {(row["status"], row["z"], row["percentile"]) for row in rows} == {("other_method", "n/a", "n/a")}


def test_the_group_level_tells_of_missing_and_mixed_scores(tmp_path, capsys):
    people = invent(3, ages=(40, 60))
    study = Folder(tmp_path).add_people(people, age=[50, 50, 93])
    study.apply(write_norms(tmp_path / "ours.json", fitted(invent(40))))
    table = Scan("sub-000").path(study.out, names.NORMS)
    write_tsv(table, [row | {"norms_digest": "another"} for row in read_tsv(table)])
    old = group_norms(study)["sub-002"]
    assert (old["status"], old["age"], old["hippocampus_z"]) == ("older_than_norms", "89", "n/a")
    said = capsys.readouterr().out
    assert all(words in said for words in ("older than everyone", "different norms"))


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content["models"][0]["curves"]["gm"]["coefficients"].pop(),
        lambda content: content["models"][0]["curves"]["gm"].update(sd=0),
        lambda content: content["models"].pop(),
        lambda content: content["reference"].update(icv_ml=None),
        lambda content: content["reference"].update(ages=[80, 20]),
        lambda content: content.update(format_version=2),
    ],
)
def test_a_damaged_file_is_refused_before_any_work(tmp_path, damage):
    content = read_json(resolve_norms("ixi"))
    damage(content)
    with pytest.raises(ModelError, match="is not a file that"):
        resolve_norms(write_json(tmp_path / "damaged.json", content))
    with pytest.raises(ModelError, match="neither a file nor one of: ixi"):
        resolve_norms("typo")


@pytest.mark.parametrize("order", [1, -1])
def test_a_follow_up_is_no_control_by_the_first_visits_finding_in_any_order(tmp_path, order):
    people = invent(21)
    study = Folder(tmp_path).add_people(people, health=["good"] * 21)
    shutil.rmtree(study.out / "sub-000")
    shutil.rmtree(study.bids / "sub-000")
    study.add(replace(people[0].result, scan=Scan("sub-000_ses-M00"), verdict="fail"))
    study.add(replace(people[0].result, scan=Scan("sub-000_ses-M24")))
    status, file = fit(study, "--select", *["age > 17", "health == good"][::order])
    assert (status, read_norms(file).reference.people) == (0, 20)
