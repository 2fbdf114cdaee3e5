"""The time and memory that a command takes, and tables of them."""

import resource
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Usage(NamedTuple):
    seconds: float
    total_gb: float
    """Each process's own peak, summed over those that ran at once."""
    largest_gb: float
    """The highest peak of one process."""


def measure(command, status=0):
    """Run a command that must end with ``status``. The peaks are Linux's, read every 0.2 s."""
    started, total, largest = time.perf_counter(), 0, 0
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL if status else None
    ) as run:
        while run.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):
                children = psutil.Process(run.pid).children(recursive=True)
                peaks = [_peak_gb(process.pid) for process in (run, *children)]
                total, largest = max(total, sum(peaks)), max(largest, *peaks)
            with suppress(subprocess.TimeoutExpired):
                run.wait(0.2)
    assert run.returncode == status, command
    return Usage(time.perf_counter() - started, total, largest)


def _peak_gb(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def cpu_usage(command):
    """The CPU-seconds that a command takes, and the peak GB of its largest process."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = measure(command).largest_gb
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2]), peak


def print_table(rows):
    """Rows of equal keys as Markdown, each as soon as it is measured. Returns the whole table."""
    table = ""
    for row in rows:
        header = "" if table else f"| {' | '.join(row)} |\n{'|---' * len(row)}|\n"
        lines = f"{header}| {' | '.join(map(str, row.values()))} |\n"
        print(lines, end="", flush=True)
        table += lines
    return table
