"""Time the whole command on one 1 mm head, beside stock ANTsPy in the same run.

    python -m tests.benchmarks.speed [--baseline SCRIPT]

The baseline is called as ``SCRIPT T1W OUT_DIR``. Memory is the peak, summed over all processes.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.datasets import BIN, REAL_DATA


def measure(command):
    """Wall seconds and peak GB of a command that must succeed."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]))
        time.sleep(0.05)
    assert process.returncode == 0, command
    return time.perf_counter() - started, peak / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, default=REAL_DATA.parent / "peers/antspy_baseline.py")
    parser.add_argument("--repeats", type=int, default=3, help="of adflow, whose median is reported")
    arguments = parser.parse_args()
    heads, rows = REAL_DATA / "heads", {}
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "baseline")
        scan = heads / "sub-aomic/anat/sub-aomic_T1w.nii.gz"
        rows["stock ANTsPy, 1 mm head"] = (*measure([sys.executable, arguments.baseline, scan, out]), out)
        for label, person in (("1 mm", "aomic"), ("0.7 mm", "forrest")):
            out = Path(folder, person)
            command = [
                BIN / "adflow",
                heads,
                out,
                "participant",
                "--participant-label",
                person,
                "--overwrite",
            ]
            seconds, memory = zip(*(measure(command) for _ in range(arguments.repeats)), strict=True)
            rows[f"adflow, {label} head"] = (statistics.median(seconds), max(memory), out)
        baseline = rows["stock ANTsPy, 1 mm head"][0]
        print("| Work | Seconds | Times faster | Peak GB | MB written |\n|---|---|---|---|---|")
        for label, (seconds, memory, out) in rows.items():
            size = sum(file.stat().st_size for file in out.rglob("*") if file.is_file()) / 1e6
            print(f"| {label} | {seconds:.1f} | {baseline / seconds:.1f} | {memory:.2f} | {size:.0f} |")


if __name__ == "__main__":
    main()
