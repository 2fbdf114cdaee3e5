"""The participant level over a dataset: bad files, resuming, and what it refuses."""

import os
import shutil
import signal
import subprocess
import time

import psutil
import pytest

from adflow.bids import names
from adflow.bids.derivatives import error_note
from adflow.bids.names import Scan
from adflow.bids.tsv import read_tsv
from adflow.errors import ScanError
from adflow.files import read_json, write_json, write_text
from adflow.imaging.image import save_image
from adflow.models.folder import BUNDLED, resolve_model
from adflow.models.source import Source
from adflow.run.execution.resources import allocated_cores, allocated_gb, count_workers
from adflow.run.execution.worker import Worker
from adflow.run.privacy import shareable
from adflow.study.ratings import read_result
from tests.cluster_node import worker_of
from tests.datasets import BIN, Result, adflow, adflow_here, demo_head, make_dataset
from tests.privacy import leaks

GOOD = "sub-01"


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run") / 'l\'étude "1"'
    bids = make_dataset(
        folder / "bids", {"sub-00": b"not a scan" * 99, GOOD: demo_head(2), "sub-02": demo_head(2)}
    )
    (bids / "sub-03/anat").mkdir(parents=True)
    out = bids / "derivatives/adflow"
    environment = os.environ | {"HOME": str(folder / "no-home")}
    done = adflow(bids, out, "participant", "-w", folder / "work", env=environment)
    return done, Result(bids, out, Scan(GOOD))


@pytest.fixture
def finished(first_run, tmp_path):
    """A copy of the finished dataset, in another place."""
    bids = shutil.copytree(first_run[1].bids, tmp_path / "bids")
    return Result(bids, bids / "derivatives/adflow", Scan(GOOD))


def again(result, *options, command=adflow_here, **how):
    return command(result.bids, result.out, "participant", "--participant_label", "01", *options, **how)


def stamps(result):
    return {file.name: file.stat().st_mtime_ns for file in (result.out / result.scan.folder).iterdir()}


def test_a_bad_scan_is_named_and_the_others_finish(first_run):
    done, result = first_run
    assert done.returncode == 3
    assert "Traceback" not in done.stdout + done.stderr
    assert "sub-03 has no matching T1w" in done.stdout
    ending = "\n".join(done.stdout.splitlines()[-5:])
    for expected in ("Finished 2 of 3", "sub-00_T1w.nii.gz: the file is truncated", str(result.out)):
        assert expected in ending
    assert "truncated" in error_note(result.out, Scan("sub-00")).read_text()


def test_nothing_is_left_outside_the_output_folder(first_run):
    folder = first_run[1].bids.parent
    assert sorted(path.name for path in folder.iterdir()) == ["bids", "work"]
    assert list((folder / "work").iterdir()) == []


def test_the_same_input_gives_the_same_bytes(first_run):
    _, result = first_run
    files = [file for file in (result.out / result.scan.folder).iterdir() if file.suffix != ".json"]
    assert len(files) > 20
    for file in files:
        twin = result.out / "sub-02/anat" / file.name.replace(GOOD, "sub-02")
        assert file.read_bytes() == twin.read_bytes(), file.name


def test_no_output_names_a_path(first_run):
    assert leaks(first_run[1].out) == []


def test_a_finished_scan_is_skipped_even_after_a_move(finished):
    before = stamps(finished)
    done = again(finished, command=adflow, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert (done.returncode, stamps(finished)) == (0, before)
    assert "already done" in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert imported & {"adflow.run.resume", "torch", "nipype", "bids"} == {"adflow.run.resume"}


def test_a_missing_prediction_reruns_only_the_prediction(finished):
    finished.path(names.PREDICTIONS).unlink()
    before = stamps(finished)
    assert again(finished).returncode == 0
    changed = [name for name, stamp in stamps(finished).items() if stamp != before.get(name)]
    assert f"{GOOD}_predictions.tsv" in changed
    assert all("predictions" in name or "saliency" in name for name in changed)


def test_a_changed_input_is_processed_again_and_loses_its_old_prediction(finished):
    save_image(demo_head(3), finished.scan.path(finished.bids, "T1w.nii.gz"))
    killed_write = finished.path(names.QC).with_name(f".partial-0-{GOOD}_qc.tsv")
    killed_write.touch()
    assert again(finished, "--model", "none").returncode == 0
    assert finished.qc["largest_voxel_mm"] == "3"
    assert [name for name in stamps(finished) if "predictions" in name or "saliency" in name] == []
    assert not killed_write.exists()


def test_results_outlive_an_input_that_has_gone_bad(finished):
    before = stamps(finished)
    finished.scan.path(finished.bids, "T1w.nii.gz").write_bytes(b"")
    assert (again(finished, "--overwrite").returncode, stamps(finished)) == (3, before)


def test_a_folder_is_refused_for_another_engine_or_dataset(finished):
    assert "results of the fast engine" in again(finished, "--engine", "ants").stderr
    write_json(finished.bids / "dataset_description.json", {"Name": "Another hospital"})
    assert "another dataset" in again(finished).stderr


def test_raw_data_is_never_written_over(finished, first_run):
    for out in (finished.bids, finished.bids / GOOD, first_run[1].bids):
        done = adflow_here(finished.bids, out, "participant")
        assert done.returncode == 1
        assert done.stderr.startswith("adflow: error: ")
        assert not (out / "logs").exists()


def test_a_killed_worker_is_an_error_and_is_replaced():
    worker = Worker()
    try:
        with pytest.raises(ScanError, match="killed"):
            worker.call(signal.raise_signal, signal.SIGKILL)
        assert worker.call(abs, -2) == 2
        with pytest.raises(ScanError, match="an unexpected ValueError"):
            worker.call(int, "x")
        idle = worker.call(os.getpid)
        os.kill(idle, signal.SIGKILL)
        os.waitid(os.P_PID, idle, os.WEXITED | os.WNOWAIT)
        assert worker.call(os.getpid) != idle
    finally:
        worker.close()


def test_resources_follow_the_allocation(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "2048")
    assert (allocated_cores(), allocated_gb()) == (1, 2)
    assert [count_workers(16, *rest, "fast") for rest in ((None, 99), (4, 99), (None, 4.4), (None, 0.1))] == [
        16,
        4,
        2,
        1,
    ]


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/job/step",
            {"job/cpu.max": "90000 100000", "job/step/cpu.max": "max 100000", "job/memory.max": 2**30},
        ),
        (
            "2:cpu,cpuacct:/job\n1:memory:/job",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": -1,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
                "cpu,cpuacct/job/cpu.cfs_quota_us": 90000,
                "cpu,cpuacct/job/cpu.cfs_period_us": 100000,
                "memory/job/memory.limit_in_bytes": 2**30,
            },
        ),
    ],
)
def test_resources_follow_both_versions_of_cgroups(monkeypatch, tmp_path, own, files):
    for name, content in files.items():
        write_text(tmp_path / name, f"{content}\n")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr("adflow.run.execution.resources._CGROUPS", tmp_path)
    monkeypatch.setattr("adflow.run.execution.resources._OWN_CGROUPS", write_text(tmp_path / "own", own))
    assert (allocated_cores(), allocated_gb()) == (1, 1)


def test_logs_keep_file_names_but_not_folders():
    text = '1/2 of sub-01/anat (n/a)\nNo space: "/home/l\'an 2/c.nii"\nin /srv/x/y.h5'
    assert shareable(text) == '1/2 of sub-01/anat (n/a)\nNo space: "c.nii"\nin y.h5'
    assert shareable("denied: '/scratch/ann lee'\n[/home/ann.lee/x.json/a]\n/ann") == "denied: '\n[\n"
    host = os.uname().nodename
    assert shareable(f"no licence on {host} for sub-{host}") == f"no licence on ... for sub-{host}"


def test_a_nipype_plugin_runs_the_graph(finished, tmp_path):
    expected = finished.path(names.PREDICTIONS).read_text()
    finished.path(names.PREDICTIONS).unlink()
    (tmp_path / "plugin.yml").write_text("plugin: Multiproc")
    assert "no plugin called 'Multiproc'" in again(finished, "--use-plugin", tmp_path / "plugin.yml").stderr
    (tmp_path / "plugin.yml").write_text("plugin: MultiProc\nplugin_args: {n_procs: 1}")
    assert again(finished, "--use-plugin", tmp_path / "plugin.yml", command=adflow).returncode == 0
    assert finished.path(names.PREDICTIONS).read_text() == expected


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGHUP])
def test_a_time_limit_or_a_closed_terminal_leaves_no_work_files_and_no_error(finished, tmp_path, signum):
    before, work = stamps(finished), tmp_path / "work"
    options = ["--participant-label", "01", "--overwrite", "--nprocs", "1", "-w", work]
    command = [BIN / "adflow", finished.bids, finished.out, "participant", *options]
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signum, signal.SIG_DFL)) as process:
        while process.poll() is None and not any(work.rglob("out_head.nii")):
            time.sleep(0.1)
        process.send_signal(signum)
    assert (process.returncode, list(work.iterdir()), stamps(finished)) == (130, [], before)
    assert not error_note(finished.out, finished.scan).exists()


def test_a_killed_worker_ends_its_scan_by_name_and_the_next_scan_is_done(finished, tmp_path):
    work, later = tmp_path / "work", Scan("sub-02").path(finished.out, names.PREDICTIONS)
    for table in (finished.path(names.QC), later):
        table.unlink()
    options = ["--participant-label", "01", "02", "--nprocs", "1", "--no-saliency", "-w", work]
    command = [BIN / "adflow", finished.bids, finished.out, "participant", *options]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not any(work.rglob("out_head.nii")):
            time.sleep(0.1)
        worker_of(process).kill()
        said = process.stdout.read()
    assert "sub-01_T1w.nii.gz was not processed: its worker process was killed" in said
    assert (process.returncode, later.exists(), list(work.iterdir())) == (3, True, [])


def test_a_damaged_model_does_not_hide_finished_images(finished, tmp_path):
    model = shutil.copytree(resolve_model(BUNDLED), tmp_path / "model")
    for weights in model.glob("*.safetensors"):
        weights.write_bytes(b"damaged")
    assert again(finished, "--model", model).returncode == 1
    assert read_result(finished.out, finished.scan).verdict == "pass"


def test_results_of_an_input_that_was_replaced_get_no_prediction(finished):
    assert not Source.open(finished.out).failed_qc(finished.scan)
    finished.scan.path(finished.bids, "T1w.nii.gz").write_bytes(b"")
    again(finished)
    assert Source.open(finished.out).failed_qc(finished.scan)


def test_a_damaged_table_is_made_again(finished):
    expected = finished.path(names.PREDICTIONS).read_text()
    finished.path(names.PREDICTIONS).write_text("")
    assert again(finished, "--no-saliency").returncode == 0
    assert finished.path(names.PREDICTIONS).read_text() == expected
    assert [name for name in stamps(finished) if "saliency" in name] == []


@pytest.mark.parametrize("options", [["--dry-run", "--skull-strip", "skip"], ["--model", "none"]])
def test_a_run_that_computes_nothing_leaves_the_methods_alone(finished, options):
    before = (finished.out / "logs/CITATION.md").read_text()
    assert again(finished, *options).returncode == 0
    assert (finished.out / "logs/CITATION.md").read_text() == before


def test_each_model_of_a_run_gets_a_row_and_its_saliency_maps(finished, tmp_path):
    second = shutil.copytree(resolve_model(BUNDLED), tmp_path / "model")
    write_json(second / "model.json", read_json(second / "model.json") | {"name": "second"})
    assert again(finished, "--model", second, BUNDLED).returncode == 0
    rows = read_tsv(finished.path(names.PREDICTIONS))
    assert [(row["model"], row["status"]) for row in rows] == [("second", "ok"), (BUNDLED, "ok")]
    assert sum(name.endswith("_saliency.nii.gz") for name in stamps(finished)) == 4
