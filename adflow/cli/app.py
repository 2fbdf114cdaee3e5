"""The ``adflow`` command. Nothing heavy is imported until the arguments have been read."""

import os
import signal
from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from adflow.bids.raw import Selection
from adflow.cli.analysis_options import read_analysis
from adflow.cli.common import exit_status
from adflow.cli.parser import build_parser
from adflow.run.execution.resources import allocated_cores
from adflow.workflows.settings import Settings

SOME_SCANS_FAILED = 3
"""The exit status of a run that finished, but could not process some scans."""

_MALLOC = {
    "arena_max": 1,
    "mmap_threshold": 24 << 20,
    "trim_threshold": 1 << 27,
    "tcache_count": 0,
    "mxfast": 0,
    "hugetlb": 1,
}
_PROCESS_ENVIRONMENT = {
    # Libraries would start a thread for each of the machine's cores. A worker sets PyTorch's count itself.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OMP_WAIT_POLICY": "PASSIVE",  # Spinning threads stall jobs that share cores.
    # Getting new memory from the kernel takes a sixth of a scan's time, so glibc reuses freed volumes.
    # Its cache of small blocks is off, because that fragments the heap between PyTorch's aligned blocks.
    "GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in _MALLOC.items()),
    "THP_MEM_ALLOC_ENABLE": "1",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    os.environ.update(_PROCESS_ENVIRONMENT)
    # After a scheduler's limit or a closed terminal, clean up as after Ctrl-C. Ignored signals stay ignored.
    for signum in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU):
        if signal.getsignal(signum) == signal.SIG_DFL:
            signal.signal(signum, signal.default_int_handler)
    return exit_status("adflow", lambda: _run(arguments))


def _run(arguments: Namespace) -> int:
    settings = _settings(arguments)
    if arguments.analysis_level == "group":
        from adflow.run.group import run_group

        run_group(settings)
        return 0
    from adflow.run.execution.plugin import check_scheduler
    from adflow.run.execution.worker import first_worker

    if settings.plugin_file:
        check_scheduler(settings.plugin_file, settings.work_dir)
    with closing(first_worker(settings)) as worker:  # It loads torch while this process loads the rest.
        from adflow.run.participant import run_participants

        norms = _norms(arguments.norms, settings)
        settings = replace(settings, models=_models(arguments.model), norms=norms)
        outcomes = run_participants(settings, worker)
    return SOME_SCANS_FAILED if any(outcome.error for outcome in outcomes) else 0


def _settings(arguments: Namespace) -> Settings:
    return Settings(
        bids_dir=arguments.bids_dir.resolve(),
        out_dir=arguments.out_dir.resolve(),
        private_dir=arguments.private_dir and arguments.private_dir.resolve(),
        selection=Selection(
            arguments.participant_label, arguments.session_label, arguments.bids_filter_file, arguments.shard
        ),
        engine=arguments.engine,
        spm_command=arguments.spm_command,
        network_code=arguments.network_code and arguments.network_code.resolve(),
        saliency=not arguments.no_saliency,
        skull_strip=arguments.skull_strip,
        masks_dir=arguments.masks and arguments.masks.resolve(),
        atlases=tuple(dict.fromkeys(file.absolute() for file in arguments.atlas)),
        device=arguments.device,
        nprocs=arguments.nprocs or allocated_cores(),
        omp_nthreads=arguments.omp_nthreads,
        mem_gb=arguments.mem_gb,
        work_dir=arguments.work_dir and arguments.work_dir.resolve(),
        plugin_file=arguments.use_plugin,
        keep_work=arguments.keep_work,
        overwrite=arguments.overwrite,
        upgrade=arguments.upgrade,
        verbose=arguments.verbose > 0,
        dry_run=arguments.dry_run,
        labels=arguments.labels and arguments.labels.absolute(),
        analysis=read_analysis(arguments),
    )


def _models(names: list[str] | None) -> tuple[Path, ...]:
    from adflow.models.folder import BUNDLED, resolve_model

    return () if names == ["none"] else tuple(dict.fromkeys(map(resolve_model, names or [BUNDLED])))


def _norms(name: str | None, settings: Settings) -> Path | None:
    """Z-scores from the user's own norms are replaced only if the user asks."""
    from adflow.stats.norms.file import BUNDLED, resolve_norms
    from adflow.stats.norms.outputs import norms_in_use

    asked = name or settings.overwrite or settings.upgrade
    if not asked and (used := norms_in_use(settings.out_dir)) not in (None, BUNDLED):
        print(
            f"The z-scores in OUT_DIR are from the norms '{used}'. They are kept, and no new ones are made. "
            f"Name that file again with --norms, or replace them with --norms {BUNDLED}."
        )
        return None
    return None if name == "none" else resolve_norms(name or BUNDLED)
