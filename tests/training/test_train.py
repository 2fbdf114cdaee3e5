import pytest
import torch
from safetensors.torch import load_file

from adflow.bids.tsv import read_tsv, write_tsv
from adflow.models.folder import fingerprint, read_model, resolve_model, resolve_trials
from adflow.training.trainer import Trainer
from tests.models.one_scan import classify_scan
from tests.training.synthetic import add_scan, make_dataset, run, train

QUICK = ("--name", "quick", "--set", "training.epochs=3", "training.checkpoint_minutes=0")


def test_a_killed_run_resumes_to_the_same_bytes(clinic, tmp_path, monkeypatch):
    whole, step, steps = train(clinic, tmp_path / "whole", *QUICK), Trainer.step, []

    def interrupted(*arguments):
        steps.append(None)
        if len(steps) == 14:  # Nine steps a fold: the second epoch of the second fold.
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(Trainer, "step", interrupted)
    assert run("train", clinic, tmp_path / "killed", "--recipe", clinic / "recipe.toml", *QUICK) == 130
    assert not (tmp_path / "killed/model.json").exists()
    assert fingerprint(train(clinic, tmp_path / "killed", *QUICK)) == fingerprint(whole)
    assert len(steps) == 14 + 6
    assert {path.suffix for path in (tmp_path / "killed.training").rglob("*.*")} == {".json", ".tsv"}


def test_folds_and_trials_run_as_separate_jobs(clinic, tmp_path):
    options = (*QUICK, "split.trials=2")
    whole = train(clinic, tmp_path / "whole", *options)
    for trial, fold in ((2, 2), (1, 2), (2, 1), (1, 1)):
        assert not (tmp_path / "parts/trial-1/model.json").exists()
        parts = train(clinic, tmp_path / "parts", *options, "--trial", trial, "--fold", fold)
    assert list(map(fingerprint, resolve_trials(parts))) == list(map(fingerprint, resolve_trials(whole)))
    assert resolve_model(parts).name == "trial-1"


def test_all_of_a_persons_scans_stay_on_one_side(clinic, tmp_path):
    for index in range(32):
        add_scan(clinic, f"sub-{index:03}_run-2", ("CN", "AD")[index % 2], index + 50)
    train(clinic, tmp_path / "model", *QUICK, "split.trials=2", "--all_scans")
    rows = read_tsv(tmp_path / "model.training/splits.tsv")
    assert len(rows) == 2 * 64
    assert (
        len({(row["participant_id"], row["trial"], row["fold_1"], row["fold_2"]) for row in rows}) == 2 * 32
    )


def test_the_test_set_has_no_say_in_the_model(clinic, tmp_path):
    first = train(clinic, tmp_path / "first", *QUICK)
    for row in read_tsv(tmp_path / "first.training/splits.tsv"):
        if row["fold_1"] == "test":
            add_scan(clinic, row["scan"], "MCI", seed=777)
    assert fingerprint(train(clinic, tmp_path / "second", *QUICK)) == fingerprint(first)


def test_the_model_folder_names_nobody_and_no_path(clinic, tmp_path):
    files = list(train(clinic, tmp_path / "model", *QUICK).iterdir())
    assert {file.suffix for file in files} == {".json", ".md", ".tsv", ".safetensors"}
    assert not [
        file for file in files for text in ("sub-0", str(tmp_path)) if text.encode() in file.read_bytes()
    ]


def test_nothing_is_overwritten(clinic, tmp_path, capsys):
    model = train(clinic, tmp_path / "model", *QUICK)
    before, command = fingerprint(model), ("--recipe", clinic / "recipe.toml", *QUICK)
    assert run("train", clinic, model, *command, "seed=1") == 1
    assert "begun with another recipe" in capsys.readouterr().err
    write_tsv(clinic / "participants.tsv", read_tsv(clinic / "participants.tsv")[1:])
    assert run("train", clinic, model, *command) == 1
    assert "begun with another cohort" in capsys.readouterr().err
    assert run("train", clinic, clinic, *command) == 1
    assert "is not empty" in capsys.readouterr().err
    assert fingerprint(model) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "input.size=[80,30,32]"], "does not cover"),
        (["--set", "network.pretrained=true"], "mtl_cnn has no pretrained weights"),
        (["--fold", "3"], "no fold 3, only 1, 2"),
        (["--classes", "CN", "MCI", "AD"], "Nobody in the cohort has the class MCI"),
        (["--set", "training.learning_rate=1e30"], "diverged"),
    ],
)
def test_a_refused_study_does_not_block_the_corrected_one(clinic, tmp_path, capsys, options, message):
    assert run("train", clinic, tmp_path / "model", "--recipe", clinic / "recipe.toml", *options) == 1
    assert message in capsys.readouterr().err
    assert read_model(train(clinic, tmp_path / "model", *QUICK)).classes == ("CN", "AD")


def test_training_goes_on_from_a_model_and_remembers_its_people(clinic, tmp_path):
    old = train(clinic, tmp_path / "old", *QUICK)
    grown = make_dataset(tmp_path / "grown", people=48)
    new = train(grown, tmp_path / "new", *QUICK, "training.learning_rate=1e-9", "--start-from", old)
    heads = [load_file(model / "mtl_cnn_fold-2.safetensors")["head.weight"] for model in (old, new)]
    assert torch.allclose(*heads, atol=1e-6)
    rows = [read_tsv(tmp_path / f"{name}.training/splits.tsv") for name in ("old", "new")]
    seen = {row["scan"] for row in rows[0] if row["fold_1"] != "test"}
    assert {(row["fold_1"], row["fold_2"]) for row in rows[1] if row["scan"] in seen} == {("train", "train")}
    elsewhere = make_dataset(tmp_path / "elsewhere", classes=("CN", "MCI", "AD"), name="Elsewhere")
    assert (
        read_model(old).seen
        < read_model(train(elsewhere, tmp_path / "far", *QUICK, "--start-from", old)).seen
    )


def test_a_model_folder_does_not_name_the_people_who_were_dropped(clinic, tmp_path):
    person = read_tsv(clinic / "participants.tsv")[0]["participant_id"]
    model = train(clinic, tmp_path / "model", *QUICK, "--select", f"participant_id != {person}", "age > 1")
    assert read_model(model).recipe.cohort.select == ("age > 1",)
    assert [file.name for file in model.iterdir() if person.encode() in file.read_bytes()] == []


def test_the_best_epoch_is_kept_through_a_kill(clinic, tmp_path, monkeypatch):
    losses = iter([0.9, 0.2, KeyboardInterrupt, 0.5, 0.9, 0.2])

    def scripted(*_):
        if (loss := next(losses)) is KeyboardInterrupt:
            raise loss
        return {"validation_loss": loss, "validation_accuracy": 0.5}

    monkeypatch.setattr(Trainer, "_validate", scripted)
    options = (*QUICK, "split.folds=1", "training.schedule=step")
    best = (*options, "training.keep_best=true")
    assert run("train", clinic, tmp_path / "best", "--recipe", clinic / "recipe.toml", *best) == 130
    kept = read_model(train(clinic, tmp_path / "best", *best))
    assert kept.weights == read_model(train(clinic, tmp_path / "two", *options, "training.epochs=2")).weights
    assert "optimistic" in kept.performance[0].data


def test_a_network_with_constant_output_is_named(clinic, tmp_path):
    for index in range(32):
        add_scan(clinic, f"sub-{index:03}", "CN", seed=1)
    model = train(clinic, tmp_path / "model", *QUICK, "training.epochs=1")
    words = "the same answer: mtl_cnn fold 1, mtl_cnn fold 2."
    assert words in (model / "README.md").read_text()
    assert words in classify_scan(clinic, add_scan(clinic, "sub-new", "AD"), model)["warning"]


@pytest.mark.parametrize(("network", "status"), [("mtl_cnn", 1), ("alexnet3d", 0)])
def test_micro_batch_may_change_only_without_batch_normalisation(clinic, tmp_path, capsys, network, status):
    options = (*QUICK, "training.epochs=1", f'network.architectures=["{network}"]')
    model = train(clinic, tmp_path / "model", *options, "--fold", 1)
    command = ("train", clinic, model, "--recipe", clinic / "recipe.toml", "--dry-run", *options)
    assert run(*command, "training.micro_batch=4") == status
    assert ("begun with training.micro_batch=8" in capsys.readouterr().err) == bool(status)
