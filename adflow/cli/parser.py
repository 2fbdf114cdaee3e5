"""The arguments of ``adflow``."""

import argparse
import math
import re
from pathlib import Path
from typing import Any

from adflow import __version__
from adflow.cli.analysis_options import add_analysis
from adflow.cli.common import add_device, add_network_code, add_nprocs, add_option, decimal, whole_number
from adflow.engines.registry import ENGINES

_GIGABYTES = {"M": 1 / 1024, "G": 1, "T": 1024}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="adflow",
        description="Turn raw T1-weighted MRI into tissue maps, regional volumes, cortical thickness and "
        "CNN predictions. Predictions are for research, not diagnosis.",
        allow_abbrev=False,
    )
    parser.add_argument("bids_dir", type=Path, metavar="BIDS_DIR", help="the raw BIDS dataset; only read")
    parser.add_argument(
        "out_dir", type=Path, metavar="OUT_DIR", help="the folder for the results; a second run resumes in it"
    )
    parser.add_argument(
        "analysis_level",
        choices=("participant", "group"),
        help="participant processes the scans; group then gathers their results into tables and a page",
    )
    parser.add_argument("--version", action="version", version=f"adflow {__version__}")
    add_option(
        parser,
        "private-dir",
        type=Path,
        metavar="DIR",
        help="the folder for what must not be shared, such as analyses (default: OUT_DIR.private)",
    )
    _add_selection(parser.add_argument_group("which scans, and their tables"))
    _add_method(parser.add_argument_group("method"))
    _add_resources(parser.add_argument_group("running"))
    _add_other_spellings(parser)
    add_analysis(parser.add_argument_group("group level"))
    return parser


def _add_selection(group: Any) -> None:
    labels = {"nargs": "+", "action": "extend", "default": [], "metavar": "LABEL"}
    add_option(group, "participant-label", **labels, help="only these participants, with or without sub-")
    add_option(group, "session-label", **labels, help="only these sessions, with or without ses-")
    add_option(
        group,
        "bids-filter-file",
        type=Path,
        metavar="JSON",
        help='only scans with these entities, such as {"t1w": {"acquisition": "mprage"}}',
    )
    add_option(
        group,
        "shard",
        type=_shard,
        default=(1, 1),
        metavar="I/N",
        help="divide the participants into N parts, and process only part I (the first is 1)",
    )
    add_option(
        group,
        "labels",
        metavar="TABLE",
        help="a TSV, CSV or xlsx file with ages, sexes, dates and the columns for statistics, or 'none' for "
        "the tables in BIDS_DIR (default: as before, or else those tables)",
    )


def _add_method(group: Any) -> None:
    engines = ", ".join(f"{name} is {engine.about}" for name, engine in ENGINES.items())
    add_option(
        group,
        "engine",
        choices=tuple(ENGINES),
        help=f"what segments and registers: {engines} (default: as before, or else fast)",
    )
    add_option(
        group,
        "spm-command",
        metavar="COMMAND",
        help="the command that starts SPM, for the spm engine (default: SPMMCRCMD, MATLABCMD or matlab)",
    )
    add_option(
        group,
        "model",
        nargs="+",
        action="extend",
        metavar="NAME_OR_DIR",
        help="folders made by adflow-model train, or 'none' to have no predictions in OUT_DIR "
        "(default: as before, or else the bundled model)",
    )
    add_network_code(group)
    add_option(
        group,
        "norms",
        metavar="NAME_OR_JSON",
        help="a file made by adflow-model norms, or 'none' to have no z-scores in OUT_DIR "
        "(default: as before, or else the bundled ixi)",
    )
    add_option(
        group,
        "no-saliency",
        action="store_true",
        help="save time by not mapping which voxels drove each prediction",
    )
    add_option(
        group,
        "skull-strip",
        choices=("auto", "force", "skip"),
        help="always extract the brain (force), never (skip), or unless the scan looks stripped already "
        "(default: as before for each scan, or else auto)",
    )
    add_option(
        group,
        "masks",
        metavar="DIR",
        help="brain masks that you have edited, named as adflow names its own, or 'none' to go back to "
        "adflow's (default: as before)",
    )
    add_option(
        group,
        "atlas",
        nargs="+",
        action="extend",
        metavar="NIFTI",
        help="also measure the regions of these label images, which must be in MNI152NLin2009cAsym; "
        "the regions' names come from a .tsv file beside each image; 'none' removes their results "
        "(default: as before)",
    )


def _add_resources(group: Any) -> None:
    add_device(group)
    add_nprocs(group)
    add_option(
        group,
        "omp-nthreads",
        type=whole_number(1),
        metavar="N",
        help="threads for each scan (default: an even share of the cores)",
    )
    add_option(
        group,
        "mem-gb",
        type=_gigabytes,
        metavar="G",
        help="gigabytes of memory, which limit how many scans run at once (default: the job's allocation)",
    )
    add_option(
        group,
        "work-dir",
        "-w",
        type=Path,
        metavar="DIR",
        help="where work files stay while a scan is processed (default: the temporary folder)",
    )
    add_option(
        group,
        "use-plugin",
        type=Path,
        metavar="YAML",
        help="run each step through the Nipype plugin that this file names, such as SLURM, SGE, PBS or LSF",
    )
    add_option(
        group,
        "keep-work",
        action="store_true",
        help="keep the work files, which show the face, and reuse them in later runs with this option",
    )
    add_option(group, "overwrite", action="store_true", help="process finished scans again")
    add_option(
        group, "upgrade", action="store_true", help="process again only what an older method revision made"
    )
    add_option(group, "verbose", "-v", action="count", default=0, help="also print Nipype's log of each step")
    add_option(
        group,
        "dry-run",
        action="store_true",
        help="list the scans, write the methods text and the graph, and process nothing",
    )


def _add_other_spellings(parser: argparse.ArgumentParser) -> None:
    """What BIDS App launchers and users of fMRIPrep type. adflow runs no validator and sends no telemetry."""
    for name in ("skip-bids-validator", "skip-bids-validation", "notrack"):
        add_option(parser, name, action="store_true", default=argparse.SUPPRESS, help=argparse.SUPPRESS)
    for name in ("n-cpus", "nthreads"):
        add_option(parser, name, dest="nprocs", type=whole_number(1), help=argparse.SUPPRESS)
    for name in ("mem-mb", "mem"):
        add_option(parser, name, dest="mem_gb", type=_memory_in_gigabytes, help=argparse.SUPPRESS)


def _shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise argparse.ArgumentTypeError(f"'{text}' is not I/N with I from 1 to N")
    return int(index), int(count)


def _gigabytes(text: str) -> float:
    if not 0 < decimal(text) < math.inf:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number above 0")
    return float(text)


def _memory_in_gigabytes(text: str) -> float:
    """Megabytes, or an amount with its unit, as fMRIPrep takes it."""
    amount = re.fullmatch(r"([\d.]+)([MGT]?)B?", text.upper())
    if not amount or not 0 < decimal(amount[1]) < math.inf:
        raise argparse.ArgumentTypeError(f"'{text}' is not an amount of memory, such as 8000 or 8G")
    return float(amount[1]) * _GIGABYTES[amount[2] or "M"]
