"""A worker keeps freed memory for the next step, but not while other processes do the work."""

import os
import platform
import subprocess
import sys

import pytest

from adflow.cli.app import _PROCESS_ENVIRONMENT
from adflow.run.execution import execute
from adflow.run.execution.worker import Worker, first_worker
from adflow.workflows.settings import Settings

RELEASED_MB = """
import mmap
from pathlib import Path
import numpy as np
from adflow.imaging.devices import release_memory

def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE >> 20

np.ones(200 << 20, np.uint8)
before = resident_mb()
release_memory()
print(before - resident_mb())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc is told to keep memory.")
def test_freed_memory_is_kept_until_it_is_released():
    printed = subprocess.check_output(
        [sys.executable, "-c", RELEASED_MB], env=os.environ | _PROCESS_ENVIRONMENT
    )
    assert int(printed) > 150


def test_with_a_plugin_the_worker_takes_no_memory_ahead(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(Worker, "start", lambda _, warm_up: started.append(warm_up))
    for plugin in (None, tmp_path / "slurm.yml"):
        first_worker(Settings(bids_dir=tmp_path, out_dir=tmp_path / "out", nprocs=2, plugin_file=plugin))
    assert started == [execute.warm_up_for_images, execute.warm_up]
