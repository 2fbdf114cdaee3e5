"""Kills, full disks and other jobs, against the real participant level with a stand-in for the arithmetic.

Each run is a forked process, in which an audit hook sees every file that is opened, renamed or removed.
"""

import errno
import fcntl
import itertools
import multiprocessing
import os
import re
import shutil
import signal
import sys
import time
from dataclasses import replace

import pytest

from adflow.bids import inputs, names
from adflow.bids.raw import Selection
from adflow.files import read_json, write_json, write_text
from adflow.run import participant
from adflow.run.group import run_group
from adflow.study.ratings import read_result
from tests.cluster_node import snapshot
from tests.datasets import make_dataset
from tests.run.stand_in import IMAGES, SCAN, stand_in_settings

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.fixture
def settings(tmp_path, monkeypatch):
    return stand_in_settings(tmp_path, monkeypatch)


def start(settings, hook=None):
    def job():
        if hook:
            sys.addaudithook(hook)
        try:
            participant.run_participants(settings)
        except OSError:
            sys.exit(1)

    process = multiprocessing.get_context("fork").Process(target=job, daemon=True)
    process.start()
    return process


def finish(process):
    process.join(120)
    return process.exitcode


def writes(event, arguments):
    return event == "os.mkdir" or (event == "open" and arguments[2] & os.O_CREAT)


def kill_at(step):
    steps = itertools.count()

    def hook(event, arguments):
        changes = writes(event, arguments) or event in ("os.rename", "os.remove", "os.rmdir")
        needless = event in ("os.mkdir", "os.remove") and os.path.isabs(arguments[0])  # noqa: PTH117
        needless = needless and os.path.lexists(arguments[0]) == (event == "os.mkdir")
        if changes and not needless and next(steps) == step:
            signal.raise_signal(signal.SIGKILL)

    return hook


def full_from(step):
    steps = itertools.count()

    def hook(event, arguments):
        if writes(event, arguments) and not os.path.lexists(arguments[0]) and next(steps) >= step:
            raise OSError(errno.ENOSPC, "No space left on device", arguments[0])

    return hook


def assert_no_half_result(out_dir):
    """Whatever a reader takes for finished is whole, and all of one input."""
    if (result := read_result(out_dir, SCAN)).processed:
        contents = {SCAN.path(out_dir, ending).read_text() for ending in IMAGES}
        assert {*contents, *result.regions, *(row["model"] for row in result.predictions)} == {result.reasons}
        assert "Fingerprint" in read_json(SCAN.path(out_dir, names.sidecar(names.QC)))


@pytest.mark.parametrize("earlier_results", [False, True])
@pytest.mark.parametrize("fault", [kill_at, full_from])
def test_a_fault_at_any_step_leaves_no_half_result_and_the_same_command_mends_it(
    settings, tmp_path, fault, earlier_results
):
    before = tmp_path / "before"
    before.mkdir()
    if earlier_results:
        participant.run_participants(replace(settings, out_dir=before))
        SCAN.path(settings.bids_dir, "T1w.nii.gz").write_text("second")
    participant.run_participants(settings)
    expected = snapshot(settings.out_dir)
    for step in itertools.count():
        shutil.rmtree(settings.out_dir)
        shutil.copytree(before, settings.out_dir)
        status = finish(start(settings, fault(step)))
        assert status in (0, 1, -signal.SIGKILL)
        if status == 0 and snapshot(settings.out_dir) == expected:
            break
        assert_no_half_result(settings.out_dir)
        participant.run_participants(settings)
        assert snapshot(settings.out_dir) == expected, step
        assert not list(settings.work_dir.iterdir()), step
    assert step > 15


def test_a_disk_that_fills_during_an_overwrite_keeps_the_old_results(settings):
    def hook(event, arguments):
        if writes(event, arguments) and re.search(r"partial.*sub-01_qc.tsv", str(arguments[0])):
            (settings.bids_dir.parent / "filled").touch()
            raise OSError(errno.ENOSPC, "No space left on device")

    participant.run_participants(settings)
    expected = snapshot(settings.out_dir)
    assert finish(start(replace(settings, overwrite=True), hook)) == 0
    assert (snapshot(settings.out_dir), (settings.bids_dir.parent / "filled").exists()) == (expected, True)


def kill_before(ending):
    def hook(event, arguments):
        if writes(event, arguments) and str(arguments[0]).endswith(ending):
            signal.raise_signal(signal.SIGKILL)

    return hook


def test_the_group_level_names_a_scan_that_was_killed_before_its_prediction(settings, capsys):
    assert finish(start(settings, kill_before(names.PREDICTIONS))) == -signal.SIGKILL
    run_group(settings)
    assert "without a report or a prediction that other scans have: 1 (sub-01)." in capsys.readouterr().out
    participant.run_participants(settings)
    run_group(settings)
    assert "Unfinished" not in capsys.readouterr().out


def test_results_of_a_replaced_input_are_hidden_until_it_is_processed_or_put_back(settings):
    participant.run_participants(settings)
    raw = SCAN.path(settings.bids_dir, "T1w.nii.gz")
    raw.write_text("second")
    assert finish(start(settings, kill_before(names.REGION_VOLUMES))) == -signal.SIGKILL
    assert "changed" in read_result(settings.out_dir, SCAN).reasons
    raw.write_text("first")
    assert participant.run_participants(settings)[0].skipped
    assert read_result(settings.out_dir, SCAN).reasons == "first"


def test_a_misplaced_file_leaves_the_report_of_its_namesake_alone(settings):
    participant.run_participants(settings)
    page = (settings.out_dir / "sub-01.html").read_text()
    write_text(settings.bids_dir / "sub-02/anat/sub-01_run-2_T1w.nii.gz", "astray")
    assert "not that of its folder" in participant.run_participants(settings)[1].error
    assert (settings.out_dir / "sub-01.html").read_text() == page


def test_a_rerun_restores_deleted_methods(settings):
    settings = replace(settings, selection=Selection(["01"]))
    participant.run_participants(settings)
    shutil.rmtree(settings.out_dir / "logs")
    assert participant.run_participants(settings)[0].skipped
    assert (settings.out_dir / "logs/CITATION.md").exists()


@pytest.mark.parametrize("locks", ["shared", "of one host", "none"])
def test_eight_jobs_at_once_give_the_files_of_one(settings, tmp_path, monkeypatch, locks):
    """Given the same scans they need shared locks, and given shards none."""

    def lock(*_):
        if locks == "none":
            raise OSError(errno.ENOSYS, "Function not implemented")

    scans = [f"sub-{person}_ses-{session}" for person in range(10, 26) for session in "ab"]
    make_dataset(settings.bids_dir, {name: name.encode() for name in scans})
    participant.run_participants(replace(settings, out_dir=tmp_path / "alone"))
    (tmp_path / "processed").unlink()
    if locks != "shared":
        monkeypatch.setattr(fcntl, "lockf", lock)
    shards = [Selection(shard=(1, 1) if locks == "shared" else (index, 8)) for index in range(1, 9)]
    jobs = [start(replace(settings, selection=shard, nprocs=2, mem_gb=9)) for shard in shards]
    assert list(map(finish, jobs)) == [0] * 8
    assert snapshot(settings.out_dir) == snapshot(tmp_path / "alone")
    assert sorted((tmp_path / "processed").read_text().split()) == [SCAN.name, *scans]


def test_a_live_jobs_files_are_left_alone_and_its_scan_is_taken_over_when_it_dies(settings):
    def stop(event, arguments):
        if event == "os.rename" and str(arguments[1]).endswith("sub-01_qc.tsv"):
            signal.raise_signal(signal.SIGSTOP)

    first = start(settings, stop)
    os.waitid(os.P_PID, first.pid, os.WSTOPPED)
    its_files = [*settings.work_dir.rglob("*"), *settings.out_dir.rglob(".partial-*")]
    second = start(settings)
    while second.is_alive() and not (settings.out_dir / "sub-02.html").exists():
        time.sleep(0.02)
    waiting, kept = second.is_alive(), [file.exists() for file in its_files]
    first.kill()
    assert (waiting, len(kept) > 4, all(kept), finish(second)) == (True, True, True, 0)
    assert read_result(settings.out_dir, SCAN).verdict == "pass"
    assert not any(file.exists() for file in its_files)


def events(settings, tmp_path):
    """The files that a run opens and the folders that it lists."""
    log = os.open(tmp_path / "events", os.O_CREAT | os.O_WRONLY | os.O_TRUNC)

    def hook(event, arguments):
        if event in ("open", "os.scandir", "os.listdir"):
            os.write(log, f"{'open' if event == 'open' else 'list'} {arguments[0]}\n".encode())

    assert finish(start(settings, hook)) == 0
    os.close(log)
    return (tmp_path / "events").read_text().splitlines()


_LISTS_RATINGS = pytest.mark.xfail(strict=True, reason="OUT_DIR's names are listed to find ratings*.tsv")


@pytest.mark.parametrize("with_out_dir", [False, pytest.param(True, marks=_LISTS_RATINGS)])
def test_one_participant_lists_no_folder_that_grows_with_the_dataset(settings, tmp_path, with_out_dir):
    participant.run_participants(settings)
    seen = events(replace(settings, selection=Selection(["01"]), overwrite=True), tmp_path)
    listed = [line for line in seen if line.startswith(f"list {tmp_path}")]
    listed = [line for line in listed if with_out_dir or line.strip() != f"list {settings.out_dir}"]
    assert listed and all("/sub-01" in line for line in listed)
    assert not [line for line in seen if "sub-02" in line]


def test_a_rerun_reads_each_result_once(settings, tmp_path):
    participant.run_participants(settings)
    table = SCAN.path(settings.out_dir, names.REGION_VOLUMES)
    assert events(settings, tmp_path).count(f"open {table}") == 1


def test_the_first_scan_starts_before_the_dataset_is_listed(settings, tmp_path):
    def hook(event, arguments):
        if event == "os.scandir" and arguments[0] == settings.bids_dir / "sub-02":
            while not SCAN.path(settings.out_dir, names.PREDICTIONS).exists():
                time.sleep(0.01)

    assert finish(start(settings, hook)) == 0


def test_a_rerun_hashes_only_what_changed_though_its_size_and_date_are_kept(settings, monkeypatch):
    participant.run_participants(settings)
    with monkeypatch.context() as patch:
        patch.delattr(inputs, "file_digest")
        assert participant.run_participants(settings)[0].skipped
    raw = SCAN.path(settings.bids_dir, "T1w.nii.gz")
    times = raw.stat()
    while raw.stat().st_ctime_ns == times.st_ctime_ns:
        raw.write_text("other")
        os.utime(raw, ns=(times.st_atime_ns, times.st_mtime_ns))
    participant.run_participants(settings)
    assert read_result(settings.out_dir, SCAN).reasons == "other"


def test_the_fingerprint_is_that_of_version_0_1(settings):
    participant.run_participants(settings)
    assert (
        read_json(SCAN.path(settings.out_dir, names.sidecar(names.QC)))["Fingerprint"]
        == "d2c8d928fd5a74d83e40c4c0"
    )


@pytest.fixture
def reads_age(settings, tmp_path):
    model = shutil.copytree(settings.models[0], tmp_path / "model")
    content = read_json(model / "model.json")
    content["recipe"]["input"]["covariates"] = ["age"]
    write_json(model / "model.json", content)
    people = [f"sub-{number}" for number in range(148, 152)]
    make_dataset(settings.bids_dir, dict.fromkeys(people, b"scan"))
    table = "participant_id\tage\n" + "".join(f"{person}\t70\n" for person in people)
    write_text(settings.bids_dir / "participants.tsv", table)
    return replace(settings, models=(model,), selection=Selection(people))


def test_a_corrected_age_reruns_one_prediction(reads_age, tmp_path):
    participant.run_participants(reads_age)
    (tmp_path / "processed").unlink()
    table = reads_age.bids_dir / "participants.tsv"
    table.write_text(table.read_text().replace("sub-150\t70", "sub-150\t71"))
    redone = [outcome.name for outcome in participant.run_participants(reads_age) if not outcome.skipped]
    assert (redone, (tmp_path / "processed").exists()) == (["sub-150_T1w.nii.gz"], False)


def test_a_fault_in_a_table_stops_one_person_and_its_cell_stays_out_of_the_log(reads_age):
    with (reads_age.bids_dir / "participants.tsv").open("a") as table:
        table.write("sub-150\t83.25\n")
    (failed,) = (outcome for outcome in participant.run_participants(reads_age) if outcome.error)
    assert (failed.name, "83.25" in failed.error) == ("sub-150_T1w.nii.gz", True)
    (log,) = reads_age.out_dir.rglob("log.txt")
    assert "sub-150_T1w.nii.gz was not processed" in log.read_text() and "83.25" not in log.read_text()
