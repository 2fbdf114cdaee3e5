"""An output folder and a model folder, written by release 0.2.0 itself, open whole."""

import io
import os
import shutil
import subprocess
import sys
import tarfile

import pytest

from adflow.bids import names
from adflow.bids.names import Scan
from adflow.bids.tsv import read_tsv
from adflow.models.predict import predict_dataset
from adflow.study.ratings import read_result
from tests.cluster_node import snapshot
from tests.datasets import REPOSITORY, adflow_here, demo_head, make_dataset
from tests.training import synthetic

RELEASE, SCAN = "c234625", Scan("sub-01")
SCRIPT = """
from adflow import __version__
from adflow.cli import app, model
assert __version__ == "0.2.0"
assert app.main(["bids", "out", "participant", "--nprocs", "1"]) == 0
assert model.main(["train", "clinic", "model", "--recipe", "clinic/recipe.toml"]) == 0
assert model.main(["predict", "clinic", "predicted.tsv", "--model", "model"]) == 0
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "archive", RELEASE, "adflow"], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        pytest.skip("release 0.2.0 is taken from the repository's history, which is not here")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder / "code", filter="data")
    make_dataset(folder / "bids", {SCAN.name: demo_head(2)})
    synthetic.make_dataset(folder / "clinic")
    environment = os.environ | {"PYTHONPATH": str(folder / "code")}
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=folder, env=environment, check=True)
    return folder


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
    assert snapshot(synthetic.train(clinic, model)) == before
