"""Running one scan's graph, inside a worker."""

import logging
import os
import re
from pathlib import Path
from typing import Any

from adflow.errors import AdflowError, ScanError
from adflow.workflows.settings import Job, Settings

_LAST_ERROR = re.compile(r"^\s*([\w.]+(?:Error|Exception)): (.*)$", re.MULTILINE)


def warm_up() -> None:
    """Load what every scan needs, while the parent is still looking for them."""
    import torch  # noqa: F401


def free_gpu_gb(device: str) -> float | None:
    """None if the run will be on the CPU."""
    import torch

    from adflow.imaging.sampling import resolve_device

    return torch.cuda.mem_get_info()[0] / 2**30 if resolve_device(device) == "cuda" else None


def read_plugin(file: Path | None) -> dict[str, Any]:
    """The arguments of ``Workflow.run``."""
    if file is None:
        return {"plugin": "Linear"}
    import yaml
    from nipype.pipeline import plugins

    try:
        content = yaml.safe_load(file.read_bytes())
        name, arguments = str(content["plugin"]), dict(content.get("plugin_args") or {})
    except (OSError, yaml.YAMLError, LookupError, TypeError, ValueError):
        raise AdflowError(f"{file.name} must be YAML with a `plugin` and, if any, `plugin_args`.") from None
    if not hasattr(plugins, f"{name}Plugin"):
        raise AdflowError(f"Nipype has no plugin called '{name}'. Try MultiProc, SLURM, SGE, PBS or LSF.")
    if name.endswith("Graph") or name == "CondorDAGMan":
        raise AdflowError(f"The {name} plugin returns before its jobs have run, so adflow cannot use it.")
    # torch can hang in a forked child.
    return {"plugin": name, "plugin_args": {"mp_context": "forkserver"} | arguments}


def run_job(settings: Settings, job: Job, threads: int, work_dir: Path, plugin: dict[str, Any]) -> None:
    """Raises :class:`ScanError` with the cause; for a fault of adflow's own, with the traceback as a note."""
    import torch

    from adflow.workflows.scan import init_scan_wf

    # Captum imports matplotlib, which would list the system's fonts and keep the list in HOME.
    os.environ.update(MPLCONFIGDIR=str(work_dir / "matplotlib"), MPL_IGNORE_SYSTEM_FONTS="1")
    torch.set_num_threads(threads)
    logging.disable(logging.CRITICAL)  # Nipype narrates every node
    workflow = init_scan_wf(settings=settings, job=job, threads=threads)
    workflow.base_dir = str(work_dir)
    workflow.config["execution"].update(
        crashdump_dir=str(work_dir), stop_on_first_crash=True, create_report=False
    )
    workflow.config["execution"]["poll_sleep_duration"] = 0.05 if plugin["plugin"] == "MultiProc" else 2
    try:
        workflow.run(**plugin)
    except RuntimeError as error:
        # Nipype keeps only the text of what a node raised, and some plugins only in a crash file.
        trace = "\n".join([str(error), *(file.read_text() for file in work_dir.glob("crash-*.txt"))])
        kind, message = [("RuntimeError", str(error)), *_LAST_ERROR.findall(trace)][-1]
        expected = kind.startswith("adflow.") or kind in ("OSError", "PermissionError", "MemoryError")
        failure = ScanError(message if expected else f"an unexpected {kind}: {message}")
        if not expected:
            failure.add_note(trace)
        raise failure from None
