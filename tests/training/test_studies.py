"""What a study can ask for besides two classes: a number, conversion, whole sites and its own network."""

from collections import Counter

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from adflow.bids.names import QC, REGION_VOLUMES, Scan
from adflow.bids.results import call_of, read_stored_result
from adflow.bids.tsv import read_tsv, write_tsv
from adflow.errors import ModelError
from adflow.evaluation.compare import compare
from adflow.evaluation.results import Results
from adflow.files import file_digest, read_json
from adflow.imaging.template import region_names
from adflow.models.folder import check_models, read_arrays, read_model
from adflow.models.predict import model_input, predict_dataset
from adflow.models.source import Source
from adflow.models.trained import load_model
from tests.training.synthetic import add_scan, make_dataset, run, train

NETWORK = """
import math
from pathlib import Path
import torch
from adflow.models.network import Network

Path(__file__).with_name("ran").touch()

class Architecture(Network):
    def __init__(self, size):
        super().__init__()
        self.gain = torch.ones(())
        self.body = torch.nn.Linear(math.prod(size.shape), 4)
        self.head = torch.nn.Linear(4, size.classes)

    def forward(self, images, covariates):
        return self.head(self.body(self.gain * (images.flatten(1) - 0.9)))
"""


def evaluated(root, model, *options):
    assert run("evaluate", root, model.with_name("scores"), "--model", model, *options) == 0
    return Results.read(model.with_name("scores"))


def change_table(root, cells):
    rows = [row | cells(index, row) for index, row in enumerate(read_tsv(root / "participants.tsv"))]
    write_tsv(root / "participants.tsv", rows)
    return rows


def add_volumes(root, person, hippocampus_ml, random):
    qc = {"verdict": "pass", "reasons": None, "gm_ml": 700, "wm_ml": 500, "csf_ml": 300, "icv_ml": 1500}
    write_tsv(Scan(person).path(root, QC), [qc])
    volumes = {
        n: hippocampus_ml if "Hippocampus" in n else random.normal(5, 0.5) for n in region_names().values()
    }
    write_tsv(
        Scan(person).path(root, REGION_VOLUMES), [{"name": n, "volume_ml": v} for n, v in volumes.items()]
    )


def test_a_target_is_estimated_and_never_given_away(tmp_path):
    root, random = make_dataset(tmp_path / "clinic", 48, ("CN", "MCI", "AD")), np.random.default_rng(0)
    rows = change_table(root, lambda index, _: {"age": 60 + index % 3 * 10 + index % 2})
    for row in rows:
        add_volumes(root, row["participant_id"], random.normal(10 - row["age"] / 10, 0.2), random)
    model = train(root, tmp_path / "model", "--target", "age", "--set", 'input.covariates=["age","sex"]')
    assert read_model(model).covariates == ("sex",)
    baselines = read_arrays(model / "baselines.safetensors")
    assert not any(baselines[name][..., 0].any() for name in ("baseline-volumes", "baseline-age-sex"))
    results = evaluated(root, model, "--saliency", "--by", "site")
    scores = results.table("metrics").set_index("method")
    assert (scores["r2"] > 0.7).to_dict() == {
        name: "sex" not in name and "scanner" not in name for name in scores.index
    }
    assert ((scores["mae_low"] < scores["mae"]) & (scores["mae"] < scores["mae_high"])).all()
    own = results.table("predictions").query("method == 'model'")
    error = (own["predicted"].astype(float) - own["label"].astype(float)).abs().mean()
    assert scores.loc["model", "mae"] == pytest.approx(error, abs=1e-3)
    assert (
        results.table("error_differences").set_index("other_method")["difference_high"]["baseline-age-sex"]
        < 0
    )
    assert compare(results.folder, results.folder)["error_differences"][0]["difference"] == 0
    assert "Estimates age" in (results.folder / "evaluation.html").read_text()
    row = predict_dataset(root, [model])[2]
    assert (row["target"], row["predicted"]) == ("age", pytest.approx(80, abs=6))
    write_tsv(Scan(row["scan"]).path(root, "predictions.tsv"), [row])
    assert (
        call_of(read_stored_result(root, Scan(row["scan"])).predictions[0]) == f"age {row['predicted']:.4g}"
    )


def test_a_target_in_small_units_or_a_site_of_one_person_is_no_sign_of_a_constant_network(clinic, tmp_path):
    change_table(clinic, lambda n, _: {"rate": f"{1 + n % 2 + n / 100}e-6", "site": min(n, 1 + n % 2)})
    settings = ("split.group_by=site", "split.test=0", "split.folds=3", "training.epochs=2")
    model = train(clinic, tmp_path / "model", "--target", "rate", "--set", *settings)
    assert not read_model(model).constant_networks


def test_the_volume_baseline_does_without_ages_or_the_controls_sex(clinic, tmp_path):
    rows = change_table(clinic, lambda n, row: {"age": None, "sex": row["sex"] if n % 2 else None})
    random = np.random.default_rng(0)
    for row in rows:
        add_volumes(clinic, row["participant_id"], random.normal(3 + (row["diagnosis"] == "CN"), 0.1), random)
    results = evaluated(clinic, train(clinic, tmp_path / "model", "--set", "training.epochs=1"))
    assert set(results.table("metrics").query("method == 'baseline-volumes'")["auc"]) == {1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--target", "age", "--select", "age == 60"), "three or more different numbers"),
        (("--target", "site"), "holds codes"),
        (("--target", "agee"), "the column with --target"),
        (("--label-column", "age"), "Estimate them with --target"),
        (("--target", "age", "--match-years", "2"), "has no classes"),
        (("--conversion", "MCI:AD"), "go together"),
        (("--conversion", "CN:AD", "--within", "3y"), "followed too briefly"),
        (("--set", "split.group_by=ward"), "no column 'ward'"),
        (("--set", "split.group_by=diagnosis"), "too few values of diagnosis"),
        (("--set", "split.group_by=site", "--select", "site == A"), "two or more values"),
    ],
)
def test_an_impossible_study_is_refused(clinic, tmp_path, capsys, options, message):
    assert run("train", clinic, tmp_path / "model", "--recipe", clinic / "recipe.toml", *options) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("options", [("--target", "age"), ("--conversion", "CN:AD", "--within", "3y")])
def test_a_classifier_is_not_scored_on_another_task(clinic, tmp_path, capsys, options):
    assert run("evaluate", clinic, tmp_path / "scores", "--model", "oasis1", *options) == 1
    assert "was not trained with" in capsys.readouterr().err


def test_conversion_is_read_from_visits_without_a_scan(tmp_path):
    root, rows = make_dataset(tmp_path / "clinic", 0), []
    courses = [{24: "Dementia"}, {36: "LMCI"}] * 6 + [{12: "MCI"}, {12: "MCI", 48: "AD"}, {0: "CN", 12: "AD"}]
    for index, course in enumerate(courses):
        add_scan(root, f"sub-{index:02}_ses-M000", "CN" if index % 2 else "AD", index)
        for month, label in ({0: "EMCI"} | course).items():
            rows.append(
                {"participant_id": f"sub-{index:02}", "session_id": f"ses-M{month:03}", "diagnosis": label}
            )
    rows.append({"participant_id": "sub-unscanned", "session_id": "ses-M000", "diagnosis": "EMCI"})
    write_tsv(tmp_path / "visits.tsv", rows)
    labels = ("--labels", tmp_path / "visits.tsv")
    model = train(
        root,
        tmp_path / "model",
        *labels,
        "--conversion",
        "MCI:AD",
        "--within",
        "36m",
        "--set",
        "training.epochs=1",
    )
    assert [row["label"] for row in read_tsv(tmp_path / "model.training/splits.tsv")] == [
        "converted",
        "stable",
    ] * 6
    assert read_model(model).classes == ("stable", "converted")
    unused = read_tsv(tmp_path / "model.training/left_out.tsv")
    assert [row["name"] for row in unused if row["reason"] == "row without a scan"] == ["sub-unscanned"]
    left_out = evaluated(root, model, *labels).table("left_out").set_index("names")["reason"]
    assert [left_out[f"sub-{n}_ses-M000"].split()[0] for n in (12, 13, 14)] == ["followed", "reached", "not"]


def test_whole_sites_are_held_out_and_a_sites_look_scores_nothing_within_them(tmp_path):
    root = make_dataset(tmp_path / "clinic", 64)  # The dark spot is at sites 1 and 3, with most patients.
    rows = change_table(root, lambda n, _: {"site": n % 4, "diagnosis": ("CN", "AD")[(n % 2) ^ (n < 12)]})
    add_scan(root, "sub-999", "CN")
    write_tsv(root / "participants.tsv", [*rows, {"participant_id": "sub-999", "diagnosis": "CN"}])
    settings = (
        "split.group_by=site",
        "split.test=0.2",
        "split.trials=5",
        "split.rotate_test=true",
        "split.folds=5",
    )
    model = train(root, tmp_path / "model", "--set", *settings, "training.epochs=1")
    splits, site = (
        read_tsv(tmp_path / "model.training/splits.tsv"),
        {r["participant_id"]: r["site"] for r in rows},
    )
    roles = Counter(
        (row["trial"], site[row["scan"]], *(row[f"fold_{n}"] for n in (1, 2, 3))) for row in splits
    )
    assert list(roles.values()) == [16] * 16
    assert sorted(key[1] for key in roles if key[2] == "test") == [0, 1, 2, 3]
    results = evaluated(root, model)
    assert "site" in set(results.table("confounds")["column"])
    assert "no site" in set(results.table("left_out")["reason"])
    pooled = "trial == 'pooled' and method == 'baseline-voxels'"
    assert results.table("metrics").query(f"{pooled} and scope == 'test'")["auc_low"].min() > 0.5
    groups = results.table("groups").query(pooled).set_index("value")
    within = groups.loc["(within each)"]
    assert within["auc"] == pytest.approx(groups["auc"][:4].mean(), abs=1e-5)
    assert within["auc_low"] < 0.5 < within["auc_high"]
    leading = results.table("headline").set_index("method").loc["baseline-voxels"]
    assert leading[["estimate", "estimate_low"]].tolist() == within[["auc", "auc_low"]].tolist()
    assert "<strong>AUC within each held-out site" in (results.folder / "evaluation.html").read_text()


def test_a_held_out_site_has_no_part_in_the_model_in_any_spelling(tmp_path):
    root, spellings = make_dataset(tmp_path / "clinic", 72), ("Guys", "7", "GUYS", "07.0")
    change_table(root, lambda n, _: {"site": spellings[n // 2 % 4], "age": 66 if n >= 64 else 70})
    settings = ("split.group_by=site", "age.adjust=true", "training.epochs=1")
    model = train(root, tmp_path / "model", "--select", "age >= 70", "--set", *settings)
    tested = [row["fold_1"] == "test" for row in read_tsv(tmp_path / "model.training/splits.tsv")]
    assert tested in ([True, True, False, False] * 16, [False, False, True, True] * 16)
    young = {
        row["in_training"]
        for row, held in zip(predict_dataset(root, [model])[64:], tested, strict=False)
        if held
    }
    assert young == {"no"} and read_model(model).age_errors.decades[0].controls == 2


def test_an_own_network_runs_only_where_its_file_is_named(clinic, tmp_path, capsys):
    code = tmp_path / "mine.py"
    code.write_text(NETWORK)
    model = train(clinic, tmp_path / "model", "--network-code", code)
    assert not any(
        b"body =" in file.read_bytes() or str(tmp_path).encode() in file.read_bytes()
        for file in model.iterdir()
    )
    assert evaluated(clinic, model, "--network-code", code).table("metrics")["auc"][0] == 1
    assert run("info", model) == 0
    assert (
        run("predict", clinic, tmp_path / "p.tsv", "--model", model, "--network-code", code, "--saliency")
        == 0
    )
    assert run("predict", clinic, tmp_path / "p.tsv", "--model", model) == 1
    assert "name it with --network-code" in capsys.readouterr().err
    (tmp_path / "ran").unlink()
    code.write_text(NETWORK + "# changed")
    with pytest.raises(ModelError, match="has changed since"):
        check_models([model], "fast", code)
    assert not (tmp_path / "ran").exists()
    assert run("train", clinic, model, "--recipe", clinic / "recipe.toml", "--network-code", code) == 1


def test_an_own_network_predicts_with_the_layers_that_it_was_trained_with(clinic, tmp_path):
    layers = "torch.nn.Sequential(torch.nn.Conv2d(1, 1, 1), NormAndRelu(1))"
    text = NETWORK.replace("torch.ones(())", layers).replace(
        "self.gain * (images.flatten(1) - 0.9)", "self.gain(images.flatten(3)).flatten(1)"
    )
    subclass = "class NormAndRelu(torch.nn.BatchNorm2d):\n"
    subclass += "    def forward(self, x): return super().forward(x).relu()"
    (code := tmp_path / "mine.py").write_text(text + subclass)
    model = train(clinic, tmp_path / "model", "--network-code", code, "--set", "training.epochs=1")
    scan, then = next(
        iter(read_json(tmp_path / "model.training/trial-1/own_fold-1.json")["validation"].items())
    )
    trained = load_model(model, code=code)
    now = trained.probabilities(*model_input(Source.open(clinic), Scan(scan), trained.info, None, None))
    assert now[0, 0] == pytest.approx(then, abs=1e-5)


def test_own_weights_start_the_network_and_are_never_a_pickle(clinic, tmp_path, capsys):
    (code := tmp_path / "mine.py").write_text(NETWORK)
    weights = {"body.weight": torch.rand(4, 320), "body.bias": torch.rand(4), "head.weight": torch.rand(9, 4)}
    save_file(weights, tmp_path / "own.safetensors")
    torch.save(weights, tmp_path / "own.pt")
    options = (
        "--set",
        "training.epochs=1",
        "training.learning_rate=1e-9",
        "--network-code",
        code,
        "--weights",
    )
    model = train(clinic, tmp_path / "model", *options, tmp_path / "own.safetensors")
    assert torch.allclose(load_file(model / "own_fold-2.safetensors")["body.weight"], weights["body.weight"])
    card = (model / "README.md").read_text()
    assert "pretrained weights" in card and "ImageNet" not in card
    assert read_model(model).recipe.network.weights_sha256 == file_digest(tmp_path / "own.safetensors")
    assert (
        run(
            "train",
            clinic,
            tmp_path / "other",
            "--recipe",
            clinic / "recipe.toml",
            *options,
            tmp_path / "own.pt",
        )
        == 1
    )
    assert "opens no pickle" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import math", "import absent_module", "mine.py failed at line 2: ModuleNotFoundError"),
        ("class Architecture", "class Net", "must define Architecture"),
        ("4, size.classes", "4, 7", "returns the shape (1, 7), and must return (1, 2)"),
        ("flatten(1)", "flatten(3)", "mine.py failed at line 17: RuntimeError"),
    ],
)
def test_a_fault_in_the_own_network_is_named(clinic, tmp_path, capsys, old, new, message):
    (code := tmp_path / "mine.py").write_text(NETWORK.replace(old, new))
    assert (
        run("train", clinic, tmp_path / "model", "--recipe", clinic / "recipe.toml", "--network-code", code)
        == 1
    )
    assert message in capsys.readouterr().err and not (tmp_path / "model").exists()
