"""Needs a SLURM cluster to itself: run it with `make test-cluster`."""

import getpass
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from adflow.bids.names import PREDICTIONS, Scan
from adflow.bids.tsv import read_tsv
from adflow.models.folder import DESCRIPTION
from tests.cluster import toy
from tests.datasets import BIN, REPOSITORY, adflow, demo_head, make_dataset
from tests.training import synthetic

PLUGIN = REPOSITORY / "workflows/plugins/slurm.yml"


def queue(*options):
    return subprocess.check_output(
        ["squeue", "--noheader", "--array", "--format=%i", *options], text=True
    ).split()


def wait_for_all():
    toy.until(lambda: not queue(), 900)


def script(folder, *arguments):
    """The numbers of the jobs that slurm.sh submitted."""
    output = subprocess.check_output([REPOSITORY / "workflows/slurm.sh", *arguments], cwd=folder, text=True)
    return re.findall(r"\d+", output)


def job(number):
    return subprocess.check_output(["scontrol", "show", "job", number], text=True)


def assert_shareable(out, folder):
    secrets = [folder.parent.name, "étude", "localhost", socket.gethostname(), getpass.getuser()]
    pattern = re.compile(rf"\b({'|'.join(map(re.escape, secrets))})\b")
    texts = [file for file in out.rglob("*") if file.suffix in (".txt", ".json", ".tsv", ".md", ".log")]
    assert texts
    assert not [file for file in texts if pattern.search(file.read_text())]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    # Without this, SLURM's programs would go to the site's own cluster.
    assert "ClusterName=test\n" in Path(os.environ["SLURM_CONF"]).read_text(), "run make test-cluster"
    monkeypatch.setenv("PATH", str(BIN), prepend=os.pathsep)
    monkeypatch.delenv("LOGNAME", raising=False)
    (tmp_path / toy.ODD).mkdir()
    yield tmp_path / toy.ODD
    if left := queue():
        subprocess.run(["scancel", *left], check=True)
    wait_for_all()


def test_the_group_job_lists_what_failed_tasks_left_out(folder):
    images = {"sub-1": demo_head(2), "sub-2": b"not a scan" * 99, "sub-3": demo_head(2)}
    bids, out = make_dataset(folder / "bids", images), folder / "out"
    options = ["scans", "3", bids, out, "-w", folder / "work", "--no-saliency", "--", "--cpus-per-task=1"]
    array, group = script(folder, *options, "--hold", "--comment=two words")
    assert "Comment=two words" in job(group)
    subprocess.run(["scancel", f"{array}_3"], check=True)
    subprocess.run(["scontrol", "release", f"{array}_1,{array}_2,{group}"], check=True)
    wait_for_all()
    assert ("JobState=FAILED" in job(f"{array}_2"), "JobState=COMPLETED" in job(group)) == (True, True)
    verdicts = [row["verdict"] for row in read_tsv(out / "group_qc.tsv")]
    assert verdicts[0] in ("pass", "warn")
    assert verdicts[1:] == ["error", "missing"]
    log = (folder / f"adflow-group-{group}.log").read_text()
    assert re.findall(r"No results: (sub-\d)", log) == ["sub-2", "sub-3"]
    assert not list(out.rglob("*saliency*"))

    array, group = script(folder, *options, "--array=2,3", "--wait")
    assert [row["verdict"] for row in read_tsv(out / "group_qc.tsv")] == [verdicts[0], "error", verdicts[0]]
    assert "ArrayJobId" not in job(group)
    assert_shareable(out, folder)


def test_a_mistake_submits_nothing(folder):
    bids = make_dataset(folder / "bids", {"sub-1": b""})
    options = (["--participant-label", "2"], ["--formula", "diagnosys + age"])
    for mistake in (*options, ["--", "--partition=none"], ["--", "-a", "1"]):
        with pytest.raises(subprocess.CalledProcessError):
            script(folder, "scans", "2", bids, folder / "out", *mistake)
        assert not queue()


def test_folds_trained_side_by_side_make_the_model_of_one_job(folder):
    root, model = synthetic.make_dataset(folder / "derivatives"), folder / "array/model"
    changes = ["--set", "split.trials=2", "--select", "age >= 61", "--device", "cpu"]
    options = ["train", root, model, "--recipe", root / "recipe.toml", *changes, "--", "--cpus-per-task=1"]
    array, last = script(folder, *options, "--array=1-3")
    toy.until(lambda: len(queue("--states=RUNNING")) == 2)
    wait_for_all()
    assert "JobState=FAILED" in job(last)
    assert (
        (folder / f"adflow-model-{last}.log")
        .read_text()
        .endswith("1\n--trial 2 --fold 2 --network mtl_cnn\n")
    )
    assert [file.parent.name for file in model.glob(f"*/{DESCRIPTION}")] == ["trial-1"]

    array, last = script(folder, *options, "--array=1-5%2")  # One part is left, so four tasks are spare.
    wait_for_all()
    logs = sorted(folder.glob(f"adflow-train-{array}_*.log"))
    assert [bool(log.read_text()) for log in logs] == [True, False, False, False, False]
    assert job(array).count("JobState=COMPLETED") == 5
    assert "JobState=COMPLETED" in job(last)
    assert not (folder / "array/model.training/cache").exists()
    alone = synthetic.train(root, folder / "alone/model", *changes)
    files = [{f.relative_to(m): f.read_bytes() for f in m.glob("*/*")} for m in (model, alone)]
    assert files[0] == files[1]


def test_the_plugin_gives_the_results_of_a_plain_run(folder):
    bids = make_dataset(folder / "bids", {"sub-1": demo_head(2), "sub-2": b"not a scan" * 99})
    out, plain, work = folder / "out", folder / "plain", folder / "work"
    done = adflow(bids, out, "participant", "--nprocs", 1, "-w", work, "--use-plugin", PLUGIN, cwd=folder)
    assert done.returncode == 3, done.stdout + done.stderr
    assert "sub-2_T1w.nii.gz: the file is truncated" in done.stdout
    assert len(queue("--states=COMPLETED")) > 10
    assert sorted(path.name for path in folder.iterdir()) == ["bids", "out", "work"]
    assert not list(work.rglob("*.*"))
    adflow(bids, plain, "participant", "--nprocs", 1)
    files = [{f.name: f.read_bytes() for f in root.glob("sub-1/anat/*")} for root in (out, plain)]
    assert Scan("sub-1").path(out, PREDICTIONS).name in files[0]
    assert files[0].keys() == files[1].keys()
    assert [name for name in files[0] if files[0][name] != files[1][name]] == []
    assert_shareable(out, folder)


@pytest.mark.parametrize("ending", ["cancelled", "interrupted", "killed"])
def test_a_run_and_its_jobs_end_together(folder, ending):
    bids, out, plugin = (
        make_dataset(folder / "bids", {"sub-1": demo_head(4)}),
        folder / "out",
        folder / "p.yml",
    )
    plugin.write_text("plugin: SLURM\nplugin_args: {sbatch_args: --hold, job_finished_timeout: 1}")
    command = [
        BIN / "adflow",
        bids,
        out,
        "participant",
        "--nprocs",
        "1",
        "-w",
        folder,
        "--use-plugin",
        plugin,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
        (number,) = toy.until(queue)
        if ending == "cancelled":
            subprocess.run(["scancel", number], check=True)
            assert (
                f"sub-1_T1w.nii.gz: job {number} (conform) ended without a result"
                in run.communicate(timeout=300)[0]
            )
            assert run.returncode == 3
            assert_shareable(out, folder)
        else:
            time.sleep(1)  # for sbatch to have answered
            run.send_signal(signal.SIGINT if ending == "interrupted" else signal.SIGKILL)
    toy.until(lambda: not queue(), 30)
    assert "JobState=CANCELLED" in job(number)


def test_a_job_uses_its_cores_and_its_time_limit_is_an_error(folder, capfd):
    (folder / "p.yml").write_text("plugin: SLURM\nplugin_args: {sbatch_args: --time=1 --cpus-per-task=2}")
    assert (
        "(wait) ended without a result"
        in toy.start(folder, folder / "p.yml", "wait").communicate(timeout=300)[0]
    )
    assert (folder / "wait").read_text() == "None 2"
    assert "DUE TO TIME LIMIT" in capfd.readouterr().err
