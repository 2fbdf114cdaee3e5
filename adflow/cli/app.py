"""The ``adflow`` command. Nothing heavy is imported until the arguments have been read."""

import os
import signal
from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from adflow.bids.description import read_description
from adflow.bids.private import check_private_folder
from adflow.bids.raw import Selection
from adflow.cli.analysis_options import read_analysis
from adflow.cli.common import exit_status
from adflow.cli.parser import build_parser
from adflow.engines.registry import ENGINES
from adflow.errors import DatasetError
from adflow.run.execution.resources import allocated_cores
from adflow.workflows.settings import Settings

SOME_SCANS_FAILED = 3
"""The exit status of a run that finished, but could not process some scans."""

_MALLOC = {
    "arena_max": 1,
    "mmap_max": 0,
    "trim_threshold": 1 << 31,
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
    if settings.private_dir:
        check_private_folder(settings.out_dir, settings.private_dir, "What --private-dir holds")
    if arguments.analysis_level == "group":
        return _group_level(settings, arguments)
    from adflow.run.execution.plugin import check_scheduler
    from adflow.run.execution.worker import first_worker

    if settings.plugin_file:
        check_scheduler(settings.plugin_file, settings.work_dir)
    with closing(first_worker(settings)) as worker:  # It loads torch while this process loads the rest.
        from adflow.cli.remembered import for_participants
        from adflow.run.participant import run_participants

        if settings.analysis.requested:
            print("The options of an analysis act only at the group level.")
        settings, choices = for_participants(settings, _typed_files(arguments))
        outcomes = run_participants(settings, worker, choices)
    return SOME_SCANS_FAILED if any(outcome.error for outcome in outcomes) else 0


def _group_level(settings: Settings, arguments: Namespace) -> int:
    """Scripts give both levels the same options, so those of the participant level are no error here."""
    from adflow.cli.remembered import for_group
    from adflow.run.group import run_group

    settings, choices = for_group(settings, _typed_files(arguments))
    if "labels" in settings.missing and settings.analysis.requested:
        raise DatasetError("The analysis needs that table. Name it with --labels, or give --labels none.")
    is_given = {
        f"--engine {settings.engine}": settings.engine != _engine_of(settings.out_dir, settings.engine),
        "--skull-strip": settings.skull_strip,
        "--no-saliency": not settings.saliency,
        "--overwrite": settings.overwrite,
        "--upgrade": settings.upgrade,
    }
    if unused := [option for option, given in is_given.items() if given]:
        print(f"These options had no effect, as they act only at the participant level: {', '.join(unused)}.")
    run_group(settings)
    if not settings.dry_run:
        choices.remember(settings.out_dir, settings.private_dir)
    return 0


def _typed_files(arguments: Namespace) -> dict[str, list[str]]:
    """The options that an output folder remembers, where they were given."""
    given = {name: getattr(arguments, name) for name in ("labels", "masks", "norms", "atlas", "model")}
    return {
        name: [value] if isinstance(value, str) else value
        for name, value in given.items()
        if value is not None
    }


def _engine_of(out_dir: Path, default: str) -> str:
    description = read_description(out_dir)
    return description.engine if description and description.engine in ENGINES else default


def _settings(arguments: Namespace) -> Settings:
    return Settings(
        bids_dir=arguments.bids_dir.resolve(),
        out_dir=arguments.out_dir.resolve(),
        private_dir=arguments.private_dir and arguments.private_dir.resolve(),
        selection=Selection(
            arguments.participant_label, arguments.session_label, arguments.bids_filter_file, arguments.shard
        ),
        engine=arguments.engine or _engine_of(arguments.out_dir, Settings.engine),
        spm_command=arguments.spm_command,
        network_code=arguments.network_code and arguments.network_code.resolve(),
        saliency=not arguments.no_saliency,
        skull_strip=arguments.skull_strip,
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
        analysis=read_analysis(arguments),
    )
