"""The SGE, PBS and LSF plugins against stand-in programs. tests/cluster has a real SLURM."""

import os
import shlex
import signal
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import yaml

from adflow.errors import AdflowError
from adflow.run.execution.plugin import read_plugin, run_graph
from adflow.run.execution.schedulers import SCHEDULERS
from tests.cluster import toy
from tests.datasets import DEMO, REPOSITORY, adflow

PLUGINS = REPOSITORY / "workflows/plugins"


@pytest.fixture(params=["SGE", "PBS", "LSF"])
def plugin_file(request, tmp_path, monkeypatch):
    """The shipped file, with the stand-ins on PATH."""
    for folder in ("bin", "queue"):
        (tmp_path / folder).mkdir()
    stand_in = shlex.join([sys.executable, "-S", str(Path(__file__).with_name("stand_in_scheduler.py"))])
    for name in ("qsub", "qstat", "qdel", "bsub", "bjobs", "bkill"):
        (tmp_path / "bin" / name).write_text(f'#!/bin/sh\nexec {stand_in} {name} "$@"\n')
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("STAND_IN", request.param)
    monkeypatch.setenv("STAND_IN_STATE", str(tmp_path / "queue"))
    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    content = yaml.safe_load((PLUGINS / f"{request.param.lower()}.yml").read_text())
    content["plugin_args"] |= {"job_finished_timeout": 0, "poll_seconds": 0.2}
    (tmp_path / "plugin.yml").write_text(yaml.safe_dump(content))
    return tmp_path / "plugin.yml"


def test_jobs_pass_results_on_and_one_that_dies_is_named(plugin_file, tmp_path):
    error = toy.start(tmp_path, plugin_file, "first", "die", "never").communicate(timeout=180)[0]
    assert "(die) ended without a result" in error
    assert (tmp_path / "die").read_text() == "first 1"
    assert not (tmp_path / "never").exists()
    assert not list((tmp_path / "queue").iterdir())


def test_jobs_do_not_outlive_a_killed_run(plugin_file, tmp_path):
    with toy.start(tmp_path, plugin_file, "wait") as run:
        toy.until((tmp_path / "wait").exists)
        assert list((tmp_path / "queue").iterdir())
        os.killpg(run.pid, signal.SIGKILL)
    toy.until(lambda: not list((tmp_path / "queue").iterdir()))


def test_multiproc_does_not_wait_for_a_killed_process(tmp_path):
    (tmp_path / "plugin.yml").write_text("plugin: MultiProc")
    assert "was killed" in toy.start(tmp_path, tmp_path / "plugin.yml", "die").communicate(timeout=180)[0]


@pytest.mark.parametrize("plugin_file", ["PBS"], indirect=True)
def test_a_nodes_error_comes_back(plugin_file, tmp_path):
    assert toy.start(tmp_path, plugin_file, "refuse").communicate(timeout=180)[0] == "the file is empty\n"


@pytest.mark.parametrize("plugin_file", ["PBS"], indirect=True)
def test_a_refusal_is_shown_and_kept_out_of_the_output(plugin_file, tmp_path):
    plugin_file.write_text("plugin: PBS\nplugin_args: {qsub_args: -q refused, poll_seconds: 0.2}")
    command = (DEMO, tmp_path / "out", "participant", "--nprocs", 1, "--use-plugin", plugin_file)
    assert "needs -w" in adflow(*command).stderr
    assert "needs qsub, qstat, qdel" in adflow(*command, "-w", tmp_path, env=os.environ | {"PATH": ""}).stderr
    assert not (tmp_path / "out").exists()
    done = adflow(*command, "-w", tmp_path / "work")
    assert done.returncode == 3
    assert "sub-colin27_T1w.nii.gz: qsub did not accept" in done.stdout
    assert "alice" in done.stderr
    assert not [file for file in tmp_path.glob("out/**/*.*") if b"alice" in file.read_bytes()]


def test_poll_seconds_sets_how_often_the_scheduler_is_asked(tmp_path):
    (file := tmp_path / "plugin.yml").write_text("plugin: SLURM\nplugin_args: {poll_seconds: 30}")
    workflow = Mock(config={"execution": {}})
    run_graph(workflow, tmp_path, read_plugin(file))
    assert workflow.config["execution"]["poll_sleep_duration"] == 30
    file.write_text("plugin: SLURM\nplugin_args: {poll_seconds: often}")
    with pytest.raises(AdflowError, match="poll_seconds"):
        read_plugin(file)


def sge_listing(state):
    job = f"<JB_job_number>7</JB_job_number><state>{state}</state>"
    return f"echo '<job_info><job_list>{job}</job_list></job_info>'"


@pytest.mark.parametrize(
    ("name", "answer", "pending"),
    [
        ("SLURM", "echo Socket timed out >&2; exit 1", True),
        ("SLURM", "echo Invalid job id specified >&2; exit 1", False),
        ("SGE", "exit 1", True),
        ("SGE", sge_listing("qw"), True),
        ("SGE", sge_listing("Eqw"), False),
    ],
)
def test_a_silent_scheduler_is_awaited_and_a_broken_job_is_not(tmp_path, monkeypatch, name, answer, pending):
    program = tmp_path / SCHEDULERS[name].programs[1]
    program.write_text(f"#!/bin/sh\n{answer}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert SCHEDULERS[name]._is_pending(None, 7) is pending
