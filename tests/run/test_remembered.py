"""A folder remembers its options, and keeps what was fitted to its labels in the private folder.

Every scan gets the demo's images. The norms, models and atlases are really applied to them.
"""

import multiprocessing
import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from adflow.bids import names
from adflow.bids.names import Scan
from adflow.bids.predictions import described_models
from adflow.bids.products import IMAGES, PRODUCTS
from adflow.bids.provenance import read_provenance
from adflow.bids.tsv import read_tsv, write_tsv
from adflow.errors import DatasetError
from adflow.files import read_json, write_json, write_text
from adflow.interfaces.outputs import Destination, publish_files
from adflow.models.folder import BUNDLED, resolve_model
from adflow.models.predict import predict_dataset
from adflow.models.source import Source
from adflow.run import runner
from adflow.run.execution import execute
from adflow.run.person import Report
from adflow.stats.norms.file import write_norms
from adflow.stats.norms.people import label_pattern
from tests.anatomy.test_own_files import write_atlas
from tests.cluster_node import snapshot
from tests.datasets import adflow_here, make_dataset
from tests.stats.healthy import fitted, invent
from tests.training import synthetic

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

SCAN = Scan("sub-01")
WRITE_REPORT = Report.write


@dataclass(frozen=True)
class Study:
    root: Path
    out: Path

    @property
    def private(self):
        return self.out.with_name(f"{self.out.name}.private")

    @property
    def own(self):
        """The options that name the study's table, norms and model."""
        files = {"--labels": "clinic.tsv", "--norms": "ours.json", "--model": "mine"}
        return [part for option, name in files.items() for part in (option, self.root / name)]

    def run(self, *options, level="participant", status=0):
        quick = ["--no-saliency"] if level == "participant" else []
        done = adflow_here(self.root / "bids", self.out, level, *quick, *options)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def set_age(self, age, sex="M"):
        people = [f"sub-{number:02}" for number in range(1, 9)]
        write_tsv(self.root / "clinic.tsv", [{"participant_id": p, "age": age, "sex": sex} for p in people])

    def copied(self):
        """As if it had been sent to someone else."""
        return replace(self, out=shutil.copytree(self.out, self.root / "copy"))


def z_score(folder, scan=SCAN):
    row = read_tsv(scan.path(folder, names.NORMS))[0]
    return row["norms"], row["status"], row["age"], row["z"] != "n/a"


def predictions(folder, scan=SCAN):
    rows = read_tsv(scan.path(folder, names.PREDICTIONS))
    return {row["model"]: (row["status"], row["p_AD"] != "n/a") for row in rows}


def model_of(folder, name, dataset, trained_on=()):
    model = shutil.copytree(resolve_model(BUNDLED), folder / name)
    keys = [Source(folder, dataset, None).person_key(Scan(person)) for person in trained_on]
    changes = {"name": name, "dataset": dataset, "trained_on": keys}
    write_json(model / "model.json", read_json(model / "model.json") | changes)
    return model


def fitted_elsewhere(folder, people):
    """The options that name norms and a model of these people, in a dataset of another name."""
    norms = fitted(invent(40), name="theirs")
    origin = {"study": "Controls", "label_pattern": label_pattern(people)}
    file = write_norms(folder / "theirs.json", norms.model_copy(update=origin))
    model = model_of(folder, "theirs", "Controls", people)
    return ["--labels", folder / "clinic.tsv", "--norms", file, "--model", model]


@pytest.fixture
def study(demo_run, tmp_path, monkeypatch):
    real_job = execute.run_job

    def run_job(settings, job, threads, work, plugin):
        due = dict(job.due)
        if images := due.pop(IMAGES, None):
            suffixes = [p.in_space(names.MNI) for p in PRODUCTS if p.stage == IMAGES]
            files = [
                shutil.copyfile(demo_run.path(s), work / s) for s in suffixes if demo_run.path(s).exists()
            ]
            places = settings.bids_dir, settings.out_dir, settings.private, settings.engine
            publish_files(
                files, Destination(*places, job.unit, job.sources, IMAGES, images, [settings.out_dir])
            )
        if due:
            real_job(settings, replace(job, due=due), threads, work, plugin)

    monkeypatch.setattr(execute, "run_job", run_job)
    monkeypatch.setattr(runner, "write_plan", lambda *_: [])
    monkeypatch.setattr(Report, "write", lambda report: write_text(report.path, "A stand-in"))
    monkeypatch.setattr("adflow.run.group.write_mean_maps", lambda *_: [])
    monkeypatch.setattr("adflow.run.group.write_review_page", lambda *_: "review")
    make_dataset(tmp_path / "bids", {SCAN.name: b"first"})
    write_norms(tmp_path / "ours.json", fitted(invent(40)).model_copy(update={"study": "Test"}))
    model_of(tmp_path, "mine", "Test")
    study = Study(tmp_path, tmp_path / "out")
    study.set_age(70)
    return study


def test_options_are_reused_and_their_results_remade(study):
    study.run(*study.own, BUNDLED, "--atlas", write_atlas(study.root), "--skull-strip", "force")
    before = snapshot(study.out), snapshot(study.private)
    assert (z_score(study.private), predictions(study.private)) == (
        ("ours", "ok", "70", True),
        {"mine": ("ok", True)},
    )
    assert (
        predictions(study.out) == {BUNDLED: ("ok", True)} and not SCAN.path(study.out, names.NORMS).exists()
    )
    said = study.run()
    assert "already done" in said
    assert all(
        f"Reusing --{option} '{study.root}" in said for option in ("labels", "norms", "model", "atlas")
    )
    assert "already done" not in study.run("--overwrite")
    assert (snapshot(study.out), snapshot(study.private)) == before
    make_dataset(study.root / "bids", {"sub-02": b"second"})
    study.run()
    assert z_score(study.private, Scan("sub-02")) == ("ours", "ok", "70", True)
    assert Scan("sub-02").path(study.out, "desc-myatlas_dseg.tsv").exists()
    shared = b"".join(
        file.read_bytes() for file in study.out.rglob("*.*") if file.suffix in (".json", ".txt")
    )
    assert str(study.root).encode() not in shared and b"mine: " not in shared


def test_what_cannot_be_found_keeps_its_results_and_is_named(study):
    foreign = model_of(study.root, "foreign", "Another study")
    study.run("--labels", study.root / "clinic.tsv", "--model", foreign, "--atlas", write_atlas(study.root))
    copy = study.copied()
    before = snapshot(copy.out)
    for options in ([], ["--overwrite"]):
        said = copy.run(*options)
        assert (
            all(f"--{option} '" in said for option in ("labels", "model", "atlas")) and "Reusing" not in said
        )
        assert snapshot(copy.out) == before
    assert not copy.private.exists()
    assert "--labels" in copy.run("--label-column", "sex", level="group", status=1)
    copy.run(level="group")
    assert read_tsv(copy.out / "group_norms.tsv")[0]["age"] == "70"
    write_json(foreign / "model.json", read_json(foreign / "model.json") | {"trial": 2})
    assert "whose content has changed" in study.run() and snapshot(study.out) == before


@pytest.mark.parametrize(("age", "sex", "status"), [(71, "M", "outdated"), (70, "F", "ok")])
def test_a_corrected_age_or_sex_leaves_no_kept_number_ok(study, age, sex, status):
    """The model reads no sex."""
    study.run(*study.own)
    study.run("--model", BUNDLED)
    (study.root / "ours.json").unlink()
    study.set_age(age, sex)
    assert "out of date" in study.run(level="group")
    (scores,), (first, _) = (read_tsv(study.private / f"group_{n}.tsv") for n in ("norms", "predictions"))
    assert (scores["status"], scores["hippocampus_z"], first["status"]) == ("outdated", "n/a", status)
    assert z_score(study.private) == ("ours", "ok", "70", True)
    study.run()
    assert z_score(study.private) == ("ours", "outdated", "70", False)
    assert predictions(study.private) == {"mine": (status, status == "ok")}
    assert predictions(study.out) == {BUNDLED: ("ok", True)}


def test_new_images_outdate_other_models_and_spare_the_users_own_labels(study):
    study.run("--model", model_of(study.root, "foreign", "Another study"))
    study.run("--model", BUNDLED)
    drawn = write_text(SCAN.path(study.out, "desc-manual_dseg.nii.gz"), "drawn by the user")
    study.run("--skull-strip", "force")
    assert predictions(study.out) == {BUNDLED: ("ok", True), "foreign": ("outdated", False)}
    assert drawn.exists()


def test_none_goes_back_and_is_remembered(study, monkeypatch):
    masks = write_text(study.root / "masks" / f"{SCAN.name}_{names.BRAIN_MASK}", "edited").parent
    study.run("--labels", study.root / "clinic.tsv", "--masks", masks, "--atlas", write_atlas(study.root))
    study.run("--labels", "none", "--masks", "none", "--atlas", "none")
    assert "edited_mask" not in read_provenance(study.out, SCAN).settings
    assert z_score(study.out)[1:3] == ("missing_age", "n/a") and not list(study.out.rglob("*atlas*"))
    assert "already done" in study.run() and list(read_json(study.private / "paths.json")) == ["BIDS_DIR"]


def test_without_norms_and_models_nothing_depends_on_age_or_sex(study, monkeypatch):
    monkeypatch.setattr(Report, "write", WRITE_REPORT)

    def shared_after(age, sex):
        study.set_age(age, sex)
        study.run("--labels", study.root / "clinic.tsv", "--norms", "ixi", "--model", BUNDLED)
        study.run(level="group")
        assert str(age) in (study.out / "group_norms.tsv").read_text()
        study.run("--norms", "none", "--model", "none")
        study.run(level="group")
        return snapshot(study.out)

    assert shared_after(63, "F") == shared_after(74, "M")


def test_none_reaches_the_logs_and_the_scans_that_are_gone(study):
    gone = Scan("sub-02")
    make_dataset(study.root / "bids", {gone.name: b"second"})
    assert "probability" in study.run("--labels", study.root / "clinic.tsv")
    (log,) = study.out.rglob("log.txt")
    assert BUNDLED not in log.read_text()
    as_in_030 = ["[1/2] sub-01: QC warn (noise: 3; blur)", "[2/2] sub-02: QC pass", "12:00 "]
    calls = ["; oasis1: CN (probability of AD 0.18); 5.1 s", "; oasis1: no prediction (too_young); 2.0 s"]
    calls.append("Predictions, for research and not diagnosis: oasis1: CN ×1.")
    write_text(log, "".join(f"{line}{call}\n" for line, call in zip(as_in_030, calls, strict=True)))
    shutil.rmtree(study.root / "bids" / gone.name)
    assert "group level before you share" in study.run("--norms", "none", "--model", "none")
    assert predictions(study.out, gone)
    study.run(level="group")
    assert log.read_text().splitlines() == as_in_030
    kinds = ("norms", "predictions", "saliency", ".html")
    assert [file.name for file in study.out.rglob("sub-*") if any(k in file.name for k in kinds)] == [
        "sub-01.html"
    ]
    assert gone.path(study.out, names.QC).exists()


def test_an_earlier_release_had_labels_if_only_they_can_have_given_the_sex(study):
    write_tsv(study.root / "bids/participants.tsv", [{"participant_id": SCAN.name, "age": 70}])
    study.run("--labels", study.root / "clinic.tsv")
    before = snapshot(study.out)
    (study.out / "logs/options.json").unlink()
    assert "a file for --labels, which cannot be found" in study.run() and snapshot(study.out) == before
    assert "lose the results that need it" in study.run("--upgrade")


def test_the_group_level_names_another_table_of_the_same_name(study):
    study.run("--labels", table := study.root / "clinic.tsv")
    assert "differs" not in study.run("--labels", table, level="group")
    other = write_text(study.root / "later/clinic.tsv", table.read_text())
    assert "--labels differs" in study.run("--labels", other, level="group")


def test_adflow_model_writes_nothing_of_the_labels_into_the_shared_folder(study, capsys):
    study.run()
    before, mine = snapshot(study.out), study.root / "mine"
    for command, *options in (
        ("train", "--recipe", "mtl3d"),
        ("evaluate", "--model", BUNDLED),
        ("predict", "--model", mine),
    ):
        assert synthetic.run(command, study.out, study.out / "new", *options) == 1
        assert "made to be shared" in capsys.readouterr().err
    assert snapshot(study.out) == before
    assert synthetic.run("predict", study.out, study.out / "bundled.tsv") == 0


def test_the_same_people_under_another_name_keep_their_results_private(study, capsys):
    study.run(*fitted_elsewhere(study.root, ["sub-01", "sub-77"]))
    assert (z_score(study.private)[:2], predictions(study.private)) == (
        ("theirs", "ok"),
        {"theirs": ("ok", True)},
    )
    predict = ["predict", study.out, "--model", study.root / "theirs", "--saliency"]
    assert synthetic.run(*predict[:2], study.out / "table.tsv", *predict[2:]) == 1
    assert "made to be shared" in capsys.readouterr().err
    assert synthetic.run(*predict[:2], study.root / "table.tsv", *predict[2:]) == 0
    assert list(study.private.rglob("*_saliency.nii.gz"))
    assert not [f for kind in ("norms", "predictions", "saliency") for f in study.out.rglob(f"sub-*{kind}*")]


def test_another_cohorts_norms_and_model_need_no_private_folder(study, monkeypatch):
    study.out.mkdir()
    monkeypatch.setattr(os.path, "ismount", lambda path: path == study.out)
    study.run(*fitted_elsewhere(study.root, ["sub-IXI002", "sub-IXI314"]))
    assert (z_score(study.out)[:2], predictions(study.out)) == (("theirs", "ok"), {"theirs": ("ok", True)})
    assert not study.private.exists()


def test_norms_that_do_not_describe_their_labels_are_private(study):
    """As those of 0.3.0."""
    content = read_json(file := study.root / "ours.json") | {"study": "Controls"}
    content.pop("label_pattern", None)
    study.run("--norms", write_json(file, content))
    assert z_score(study.private)[0] == "ours" and not SCAN.path(study.out, names.NORMS).exists()


def test_shared_results_become_private_once_a_control_joins_and_stay_so(study):
    study.run(*fitted_elsewhere(study.root, ["sub-IXI002", "sub-IXI314"]), study.root / "mine", BUNDLED)
    assert (z_score(study.out)[0], set(predictions(study.out))) == ("theirs", {"theirs", BUNDLED})
    make_dataset(study.root / "bids", {"sub-IXI002": b"a control"})
    study.run("--participant-label", "IXI002")
    assert "Moved the z-scores or predictions" in study.run(level="group")
    assert "theirs" not in "".join(table.read_text() for table in study.out.glob("group_*.tsv"))
    shutil.rmtree(study.root / "bids/sub-IXI002")
    assert "already done" in study.run()
    assert z_score(study.private)[:2] == ("theirs", "ok") and not SCAN.path(study.out, names.NORMS).exists()
    assert predictions(study.private) == {"mine": ("ok", True), "theirs": ("ok", True)}
    assert set(described_models(study.private, SCAN)) == {"mine", "theirs"}
    assert set(predictions(study.out)) == {BUNDLED}


def test_adflow_model_finds_the_raw_dataset_of_the_last_whole_run(study):
    make_dataset(study.root / "bids", {"sub-02": b"second"})
    mounted = study.root / "mounted"
    study.run("--labels", study.root / "clinic.tsv", "--private-dir", mounted)
    staged = make_dataset(study.root / "staged", {"sub-02": b"second"})
    options = ["--participant-label", "02", "--no-saliency", "--private-dir", mounted]
    assert adflow_here(staged, study.out, "participant", *options).returncode == 0
    shutil.rmtree(study.root / "bids/sub-02")
    assert [row["scan"] for row in predict_dataset(study.out, [BUNDLED], private_dir=mounted)] == [SCAN.name]


def test_adflow_model_does_not_go_on_without_the_remembered_table(study, capsys):
    write_tsv(study.root / "bids/participants.tsv", [{"participant_id": SCAN.name, "age": 30}])
    study.run("--labels", study.root / "clinic.tsv")
    moved = (study.root / "clinic.tsv").rename(study.root / "moved.tsv")
    for command, *options in (("norms",), ("train", "--recipe", "mtl3d"), ("evaluate", "--model", BUNDLED)):
        assert synthetic.run(command, study.out, study.root / "new", *options) == 1
        assert "--labels 'clinic.tsv', which cannot be found" in capsys.readouterr().err
    with pytest.raises(DatasetError, match="cannot be found"):
        predict_dataset(study.out, [BUNDLED])
    for labels, status in ((moved, "ok"), ("none", "too_young")):
        assert synthetic.run("predict", study.out, table := study.root / "p.tsv", "--labels", labels) == 0
        assert read_tsv(table)[0]["status"] == status


def test_a_dry_run_describes_own_norms_only_in_the_private_folder(study):
    study.run(*study.own, "--dry-run")
    (text,) = study.private.rglob("CITATION.md")
    assert "ours" in text.read_text() and not list(study.out.rglob("CITATION.*"))


def test_a_dry_run_finds_a_mistyped_measure_before_there_are_results(study):
    options = ["--labels", study.root / "clinic.tsv", "--label-column", "sex", "--dry-run", "--regions"]
    assert "no measure 'hipocampus'" in study.run(*options, "hipocampus", level="group", status=1)
    study.run(*options, "myatlas_rest", "--atlas", write_atlas(study.root), level="group")


def test_a_first_run_with_none_has_removed_nothing(study):
    assert "before you share" not in study.run("--norms", "none", "--model", "none")


def test_a_run_on_selected_people_leaves_the_record(study):
    study.run("--participant-label", "01", *study.own)
    assert "not remembered" in study.run("--participant-label", "01", "--norms", "ixi")
    assert z_score(study.out)[0] == "ixi" and not SCAN.path(study.private, names.NORMS).exists()
    study.run()
    assert (
        z_score(study.private)[:3] == ("ours", "ok", "70") and not SCAN.path(study.out, names.NORMS).exists()
    )


def test_the_pages_that_show_private_results_are_private(study, monkeypatch):
    monkeypatch.setattr(Report, "write", WRITE_REPORT)
    assert str(study.private) in study.run(*study.own)
    said = study.run(*study.own, level="group")
    assert f"'{study.private / 'group.html'}'" in said and "no effect" not in said and "differs" not in said
    for page in ("sub-01.html", "group.html"):
        assert "mine" in (study.private / page).read_text().split("</style>")[1]
        assert ">mine" not in (study.out / page).read_text()
    assert "70-year-olds" in (study.private / "sub-01.html").read_text()
    assert "70-year-olds" not in (study.out / "sub-01.html").read_text()
    for table in ("group_norms.tsv", "group_predictions.tsv"):
        assert (len(read_tsv(study.private / table)), len(read_tsv(study.out / table))) == (1, 0)
    other = write_norms(study.root / "other.json", fitted(invent(40, 1)))
    said = study.run("--norms", other, "--upgrade", level="group")
    assert "other.json had no effect" in said and "participant level: --upgrade" in said


def test_eight_shards_at_once_write_one_record(study):
    scans = [Scan(f"sub-{number:02}") for number in range(1, 9)]
    make_dataset(study.root / "bids", {scan.name: scan.name.encode() for scan in scans})
    fork = multiprocessing.get_context("fork")
    shards = [fork.Process(target=study.run, args=(*study.own, "--shard", f"{n}/8")) for n in range(1, 9)]
    for shard in shards:
        shard.start()
    for shard in shards:
        shard.join()
    assert [shard.exitcode for shard in shards] == [0] * 8
    assert {z_score(study.private, scan) for scan in scans} == {("ours", "ok", "70", True)}
    assert "Finished 8 of 8 scans (8 in an earlier run)" in study.run()
    assert not [*study.out.rglob(".partial*"), *study.private.rglob(".partial*")]


def test_in_a_container_only_results_fitted_to_the_labels_need_the_private_folder(study, monkeypatch):
    """As with the manual's ``-v /data/out:/out``."""
    study.out.mkdir()
    monkeypatch.setattr(os.path, "ismount", lambda path: path == study.out)
    assert "--private-dir" in study.run(*study.own, status=1) and not any(study.out.iterdir())
    study.run("--labels", study.root / "clinic.tsv")
    assert "--labels 'clinic.tsv', which cannot be found" in study.run()
    assert z_score(study.out)[2] == "70" and not study.private.exists()
    mounted = ["--private-dir", study.root / "mounted"]
    study.run(*study.own, *mounted)
    assert "already done" in study.run(*mounted) and z_score(mounted[1])[:2] == ("ours", "ok")
    assert "name it with --private-dir" in study.run(level="group") and not study.private.exists()
