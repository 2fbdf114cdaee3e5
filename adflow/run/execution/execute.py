"""Running one job's graph, inside a worker."""

import gc
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from adflow.bids.products import IMAGES
from adflow.run.execution.plugin import run_graph
from adflow.workflows.settings import Job, PersonJob, Settings

_FIRST_NEEDED = ("torch", "adflow.workflows.scan")
_SCAN_BYTES = 800 << 20


@cache
def warm_up() -> None:
    """Import what every scan needs, while the parent process is still listing the scans."""
    gc.disable()  # Imports make many objects and little garbage.
    try:
        for module in _FIRST_NEEDED:
            import_module(module)
        gc.freeze()
    finally:
        gc.enable()


def warm_up_for_images() -> None:
    """:func:`warm_up`, while a spare core gets a scan's memory from the kernel. glibc keeps it for reuse.

    In a virtual machine, the first use of a gigabyte can take two seconds.
    """
    import numpy as np

    threading.Thread(target=np.ones, args=(_SCAN_BYTES, np.uint8), daemon=True).start()
    warm_up()


def free_gpu_gb(device: str) -> float | None:
    """The GPU's free memory, or None if the run will be on the CPU."""
    import torch

    from adflow.imaging.devices import resolve_device

    return torch.cuda.mem_get_info()[0] / 2**30 if resolve_device(device) == "cuda" else None


def run_job(
    settings: Settings, job: Job | PersonJob, threads: int, work_dir: Path, plugin: dict[str, Any]
) -> None:
    warm_up()  # before a second thread imports anything
    from adflow.imaging.threads import set_threads
    from adflow.workflows.scan import init_scan_wf

    # Matplotlib would list the system's fonts and keep the list in HOME.
    os.environ.update(MPLCONFIGDIR=str(work_dir / "matplotlib"), MPL_IGNORE_SYSTEM_FONTS="1")
    set_threads(threads)
    workflow = init_scan_wf(settings=settings, job=job, threads=threads)
    with ThreadPoolExecutor(1) as spare:
        if threads > 1 and IMAGES in (job.due or ()) and plugin["plugin"] == "Linear":
            spare.submit(_load_ahead)
        run_graph(workflow, work_dir, plugin, settings.verbose)


def _load_ahead() -> None:
    """Load what later steps need while the first ones, which have one thread, leave a core idle."""
    from adflow.imaging.threads import make_constants

    sys.setswitchinterval(1e-4)  # else each array operation would wait 5 ms for an import to yield
    make_constants()
    import_module("adflow.reports.participant")
