"""What launchers type, and machines that lack something."""

import importlib
import os
from functools import partial

import pytest
import torch

from adflow.cli.parser import build_parser
from adflow.engines import registry
from adflow.errors import AdflowError, ScanError
from adflow.imaging import devices
from adflow.run.execution.worker import Worker


@pytest.mark.parametrize("cores", ["--n_cpus", "--n-cpus", "--nthreads"])
def test_the_options_of_launchers_and_fmriprep_are_taken(cores):
    typed = f"in out participant {cores} 3 --mem_mb 2048 --skip_bids_validator --skip-bids-validation"
    arguments = build_parser().parse_args([*typed.split(), "--notrack", "-vv"])
    assert (arguments.nprocs, arguments.mem_gb, arguments.verbose) == (3, 2, 2)


@pytest.mark.parametrize(("text", "gigabytes"), [("512", 0.5), ("512M", 0.5), ("8G", 8), ("1.5gb", 1.5)])
def test_memory_may_have_a_unit_as_in_fmriprep(text, gigabytes):
    for option in ("--mem", "--mem_mb"):
        assert build_parser().parse_args(["in", "out", "group", option, text]).mem_gb == gigabytes


@pytest.mark.parametrize("text", ["0", "G", "8X", "1.2.3", "nan"])
def test_what_is_no_amount_of_memory_is_a_usage_error(text, capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args(["in", "out", "group", "--mem_mb", text])
    assert "such as 8000 or 8G" in capsys.readouterr().err


def test_a_gpu_that_cannot_compute_is_passed_over_with_the_cause(monkeypatch, capsys):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    monkeypatch.setattr(devices, "_gpu_works", devices._gpu_works.__wrapped__)
    assert devices.resolve_device("auto") == "cpu"
    assert "no kernel image" in capsys.readouterr().err
    with pytest.raises(AdflowError, match="no kernel image"):
        devices.resolve_device("cuda")


@pytest.mark.parametrize("engine", ["ants", "spm"])
def test_without_antspyx_its_engines_say_so(monkeypatch, engine):
    monkeypatch.setattr(registry, "find_spec", lambda _: None)
    with pytest.raises(AdflowError, match="need antspyx"):
        registry.call_with(registry.ENGINES[engine].check, spm_command=None)


def test_a_failed_import_or_a_crash_in_a_worker_is_not_called_lack_of_memory():
    worker, broken = Worker(), partial(importlib.import_module, "no_such_module")
    try:
        worker.start(broken)
        with pytest.raises(ScanError, match="No module named 'no_such_module'"):
            worker.call(broken)
        with pytest.raises(ScanError, match="crashed with status 7"):
            worker.call(os._exit, 7)
    finally:
        worker.close()
