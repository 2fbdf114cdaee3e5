"""What releases 0.2.0 and 0.3.0 wrote, with their own code, opens whole."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from unittest import mock

import pytest

from adflow.bids import names
from adflow.bids.names import Scan
from adflow.bids.tsv import read_tsv, write_tsv
from adflow.models.predict import predict_dataset
from adflow.study.ratings import read_result
from tests.cluster_node import snapshot
from tests.datasets import REPOSITORY, adflow_here, demo_head, make_dataset
from tests.training import synthetic

COMMITS, SCAN = {"0.2.0": "c234625", "0.3.0": "82ee59a"}, Scan("sub-01")
SCRIPT = """
from adflow import __version__
from adflow.cli import app, model
assert __version__ == "0.2.0"
assert app.main(["bids", "out", "participant", "--nprocs", "1"]) == 0
assert model.main(["train", "clinic", "model", "--recipe", "clinic/recipe.toml"]) == 0
assert model.main(["predict", "clinic", "predicted.tsv", "--model", "model"]) == 0
"""
SCRIPT_030 = """
from pathlib import Path

from adflow import __version__
from adflow.bids.names import Scan
from adflow.bids.provenance import read_provenance
from adflow.cli import app, model
from tests.anatomy.test_own_files import write_atlas
from tests.datasets import adflow_here
from tests.stats.healthy import Folder, invent

assert __version__ == "0.3.0"
study, people = Folder(Path("study").resolve()), invent(24, ages=(60, 85), voxel_mm=2)
study.add_people(people)
assert model.main(["norms", "study/out", "ours.json", "--labels", "study/bids"]) == 0
study.add_people(people, diagnosis=["CN", "CN", "AD", "AD"] * 6)
for control in people:
    study.add_grey_matter(control.result.scan)
assert adflow_here(study.bids, study.out, "group", "--label-column", "diagnosis").returncode == 0
assert model.main(["train", "clinic", "model", "--recipe", "clinic/recipe.toml"]) == 0
assert model.main(["predict", "clinic", "predicted.tsv", "--model", "model"]) == 0
options = ["--labels", "ages.tsv", "--norms", "ours.json", "--model", "oasis1", "model"]
assert adflow_here("bids", "out", "participant", *options, "--atlas", write_atlas(Path())).returncode == 0
assert adflow_here("bids", "out", "participant", *options, "--dry-run").returncode == 0
assert adflow_here("bids", "out", "group", "--labels", "ages.tsv").returncode == 0
Path("fingerprint").write_text(read_provenance(Path("out"), Scan("sub-01")).fingerprint)
"""


def run_release(version, script, folder):
    command = ["git", "archive", COMMITS[version], "adflow", "tests"]
    archive = subprocess.run(command, cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        pytest.skip(f"release {version} is taken from the repository's history, which is not here")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder / "code", filter="data")
    make_dataset(folder / "bids", {SCAN.name: demo_head(2)})
    environment = os.environ | {"PYTHONPATH": str(folder / "code")}
    subprocess.run([sys.executable, "-c", script], cwd=folder, env=environment, check=True)
    return folder


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    synthetic.make_dataset(folder / "clinic")
    return run_release("0.2.0", SCRIPT, folder)


@pytest.fixture
def folder(released, tmp_path):
    for name in ("bids", "out"):
        shutil.copytree(released / name, tmp_path / name)
    return tmp_path


def test_its_results_are_kept_grouped_and_credited_to_it(folder):
    bids, out = folder / "bids", folder / "out"
    before, methods = snapshot(out / SCAN.folder), (out / "logs/CITATION.md").read_text().split("\n\n")
    for level in ("participant", "group"):
        done = adflow_here(bids, out, level)
        assert done.returncode == 0, done.stdout + done.stderr
    assert snapshot(out / SCAN.folder).items() >= before.items()
    (row,) = read_tsv(out / "group_volumes.tsv")
    assert (row["verdict"], row["adflow_version"]) == ("pass", "0.2.0")
    assert row["gm_ml"] == read_tsv(SCAN.path(out, names.QC))[0]["gm_ml"]
    assert (out / "logs/CITATION.md").read_text().split("\n\n")[: len(methods) - 1] == methods[:-1]
    assert all(
        "processed with adflow 0.2.0" in (out / page).read_text() for page in ("sub-01.html", "group.html")
    )


def test_a_new_scan_is_not_added_to_them(folder):
    make_dataset(folder / "bids", {"sub-02": demo_head(3)})
    done = adflow_here(folder / "bids", folder / "out", "participant")
    assert (done.returncode, "--upgrade" in done.stderr, (folder / "out/sub-02").exists()) == (1, True, False)


def test_its_bundled_model_gives_its_own_numbers_on_them(released):
    (row,) = predict_dataset(released / "out", [released / "code/adflow/data/models/oasis1"])
    (stored,) = read_result(released / "out", SCAN).predictions
    assert (row["status"], row["adflow_version"]) == ("ok", "0.2.0")
    assert row["p_AD"] == pytest.approx(float(stored["p_AD"]), abs=1e-5)


def test_a_model_that_it_trained_predicts_the_same_and_can_be_evaluated(released, tmp_path):
    clinic, model = released / "clinic", released / "model"
    expected = [float(row["p_AD"]) for row in read_tsv(released / "predicted.tsv")]
    assert [row["p_AD"] for row in predict_dataset(clinic, [model])] == pytest.approx(expected, abs=1e-5)
    assert synthetic.run("evaluate", clinic, tmp_path / "scores", "--model", model) == 0
    before = snapshot(model)
    status = synthetic.run("train", clinic, model, "--recipe", clinic / "recipe.toml")
    assert (status, snapshot(model)) == (1, before)  # Its training cannot be resumed, and is not redone.


@pytest.fixture(scope="module")
def released_030(tmp_path_factory):
    """The norms and the model count as the dataset's own, as all three datasets have one name."""
    folder = tmp_path_factory.mktemp("released_030")
    synthetic.make_dataset(folder / "clinic", name="Test")
    write_tsv(folder / "ages.tsv", [{"participant_id": SCAN.name, "age": 70, "sex": "M"}])
    return run_release("0.3.0", SCRIPT_030, folder)


@pytest.fixture
def run_030(released_030, tmp_path):
    """Runs this release on a copy of that output folder, and returns what it printed."""
    shutil.copytree(released_030 / "out", tmp_path / "out")

    def run(level, *options):
        done = adflow_here(released_030 / "bids", tmp_path / "out", level, *options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def scores(*folders):
    """The z-scores, and each model's status and probability."""
    norms, predictions = (
        [row for folder in folders for file in folder.rglob(f"sub-*_{table}") for row in read_tsv(file)]
        for table in (names.NORMS, names.PREDICTIONS)
    )
    return norms, {row["model"]: (row["status"], row["p_AD"]) for row in predictions}


@pytest.mark.parametrize("first", ["participant", "group"])
def test_030_keeps_its_scores_and_the_own_ones_become_private(released_030, run_030, tmp_path, first):
    out, private = tmp_path / "out", tmp_path / "out.private"
    before, files = scores(out), snapshot(out / SCAN.folder)
    assert before[0][0]["status"] == "ok" and len(before[1]) == 2
    said = run_030(first)
    assert "Moved the z-scores or predictions" in said and "--labels" in said
    assert ("group level before you share" in said) == (first == "participant")
    said = run_030("participant")
    assert "already done" in said and all(f"--{name} '" in said for name in ("norms", "model", "atlas"))
    run_030("group")
    assert scores(out, private) == before and scores(out) == ([], {"oasis1": before[1]["oasis1"]})
    now = snapshot(out / SCAN.folder) | snapshot(private / SCAN.folder)
    assert {name for name in files if now[name] != files[name]} <= {
        "sub-01_predictions.tsv",
        "sub-01_predictions.json",
    }
    assert read_tsv(private / "group_norms.tsv")[0]["hippocampus_z"] == before[0][0]["z"]
    assert not [file for file in out.rglob("*model*") if "saliency" in file.name]
    assert not [file for file in out.rglob("log.txt") if "; model: " in file.read_text()]
    assert not [file for file in out.rglob("CITATION.md") if "*ours*" in file.read_text()]
    assert [file for file in private.glob("logs/runs/*/CITATION.md") if "*ours*" in file.read_text()]
    assert "70-year-olds" in (private / "sub-01.html").read_text()
    assert "70-year-olds" not in (out / "sub-01.html").read_text()
    own = ["--labels", released_030 / "ages.tsv", "--norms", released_030 / "ours.json"]
    assert "already done" in run_030("participant", *own, "--model", "oasis1")


def test_030_notices_a_corrected_age(run_030, tmp_path):
    ages = write_tsv(tmp_path / "ages.tsv", [{"participant_id": SCAN.name, "age": 75, "sex": "M"}])
    run_030("participant", "--labels", ages)
    norms, predictions = scores(tmp_path / "out", tmp_path / "out.private")
    assert (norms[0]["z"], predictions.pop("model")) == ("n/a", ("outdated", "n/a"))
    assert [status for status, _ in predictions.values()] == ["ok"]


def test_030_keeps_its_rating_and_its_own_norms_through_an_upgrade(released_030, run_030, tmp_path):
    out, fingerprint = tmp_path / "out", (released_030 / "fingerprint").read_text()
    write_tsv(out / "ratings.tsv", [{"scan": SCAN.name, "verdict": "fail", "fingerprint": fingerprint}])
    said = run_030(
        "participant", "--upgrade", "--skull-strip", "force", "--labels", released_030 / "ages.tsv"
    )
    result = read_result(out, SCAN)
    assert (result.verdict, result.made.revision > 2, result.made.fingerprint != fingerprint) == (
        "fail",
        True,
        True,
    )
    assert "adflow-model norms" in said and not SCAN.path(out, names.NORMS).exists()
    assert {(row["norms"], row["status"]) for row in scores(tmp_path / "out.private")[0]} == {
        ("ours", "outdated")
    }


def test_030s_norms_file_gives_its_own_z_scores(released_030, run_030, tmp_path):
    stored = read_tsv(SCAN.path(tmp_path / "out", names.NORMS))
    SCAN.path(tmp_path / "out", names.NORMS).unlink()
    run_030("participant", "--labels", released_030 / "ages.tsv", "--norms", released_030 / "ours.json")
    now = {row["measure"]: row["z"] for row in scores(tmp_path / "out.private")[0]}
    assert now.items() >= {row["measure"]: row["z"] for row in stored}.items()


def test_030s_models_give_their_own_numbers(released_030):
    expected = [float(row["p_AD"]) for row in read_tsv(released_030 / "predicted.tsv")]
    rows = predict_dataset(released_030 / "clinic", [released_030 / "model"])
    assert [row["p_AD"] for row in rows] == pytest.approx(expected, abs=1e-5)
    bundled, ages = released_030 / "code/adflow/data/models/oasis1", released_030 / "ages.tsv"
    (row,) = predict_dataset(released_030 / "out", [bundled], labels=ages)
    assert row["p_AD"] == pytest.approx(float(scores(released_030 / "out")[1]["oasis1"][1]), abs=1e-5)


def test_030s_analysis_moves_whole_and_is_listed(released_030, tmp_path):
    study = shutil.copytree(released_030 / "study", tmp_path / "study")
    files = snapshot(study / "out").items()
    analysis = {name: content for name, content in files if name.startswith(("group_vbm-", "group_regions-"))}
    with mock.patch("adflow.stats.analysis.outputs.write_results", side_effect=OSError("The disk is full")):
        failed = adflow_here(study / "bids", study / "out", "group", "--label-column", "diagnosis")
    assert "disk is full" in failed.stderr and snapshot(study / "out").items() == files
    done = adflow_here(study / "bids", study / "out", "group")
    assert "Moved the analysis diagnosis" in done.stdout, done.stdout + done.stderr
    assert analysis and snapshot(study / "out.private").items() >= analysis.items()
    assert not analysis.keys() & snapshot(study / "out").keys()
    assert "group_vbm-diagnosis.html" in (study / "out.private/group.html").read_text()
