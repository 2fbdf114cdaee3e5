"""Running one scan's graph, inside a worker."""

import os
from pathlib import Path
from typing import Any

from adflow.workflows.plugin import run_graph
from adflow.workflows.settings import Job, Settings


def warm_up() -> None:
    """Load what every scan needs, while the parent is still looking for them."""
    import torch  # noqa: F401


def free_gpu_gb(device: str) -> float | None:
    """None if the run will be on the CPU."""
    import torch

    from adflow.imaging.sampling import resolve_device

    return torch.cuda.mem_get_info()[0] / 2**30 if resolve_device(device) == "cuda" else None


def run_job(settings: Settings, job: Job, threads: int, work_dir: Path, plugin: dict[str, Any]) -> None:
    import torch

    from adflow.workflows.scan import init_scan_wf

    # Captum imports matplotlib, which would list the system's fonts and keep the list in HOME.
    os.environ.update(MPLCONFIGDIR=str(work_dir / "matplotlib"), MPL_IGNORE_SYSTEM_FONTS="1")
    torch.set_num_threads(threads)
    workflow = init_scan_wf(settings=settings, job=job, threads=threads)
    run_graph(workflow, work_dir, plugin)
