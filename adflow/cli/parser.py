"""The arguments of ``adflow``."""

import argparse
import math
from pathlib import Path
from typing import Any

from adflow import __version__
from adflow.bids.names import ENGINE_SPACES
from adflow.cli.common import add_option


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="adflow",
        description="Turn raw T1-weighted MRI into tissue maps, medial temporal lobe slices and CNN "
        "predictions. Predictions are for research, not diagnosis.",
        allow_abbrev=False,
    )
    parser.add_argument("bids_dir", type=Path, metavar="BIDS_DIR", help="the raw BIDS dataset; only read")
    parser.add_argument("out_dir", type=Path, metavar="OUT_DIR", help="the folder for the derivatives")
    parser.add_argument(
        "analysis_level", choices=("participant", "group"), help="process the scans, or gather their results"
    )
    parser.add_argument("--version", action="version", version=f"adflow {__version__}")
    _selection(parser.add_argument_group("which scans"))
    _method(parser.add_argument_group("method"))
    _resources(parser.add_argument_group("running"))
    _group(parser.add_argument_group("group level"))
    return parser


def _selection(group: Any) -> None:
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
        help="only part I of N of the participants",
    )


def _method(group: Any) -> None:
    add_option(group, "engine", choices=tuple(ENGINE_SPACES), default="fast", help="default: fast")
    add_option(group, "spm-command", metavar="COMMAND", help="how to start SPM, for --engine spm")
    add_option(
        group,
        "model",
        nargs="+",
        action="extend",
        metavar="NAME_OR_DIR",
        help="the models to predict with, or none (default: the bundled model)",
    )
    add_option(group, "no-saliency", action="store_true", help="predict without writing saliency maps")
    add_option(
        group,
        "skull-strip",
        choices=("auto", "force", "skip"),
        default="auto",
        help="auto, the default, skips brain extraction for a scan that is already stripped",
    )


def _resources(group: Any) -> None:
    add_option(group, "device", choices=("auto", "cpu", "cuda"), default="auto", help="default: a GPU if any")
    add_option(group, "nprocs", type=_count, metavar="N", help="cores in all (default: the job's allocation)")
    add_option(
        group, "omp-nthreads", type=_count, metavar="N", help="threads a scan (default: an even share)"
    )
    add_option(
        group, "mem-gb", type=_amount, metavar="G", help="memory in all (default: the job's allocation)"
    )
    add_option(group, "work-dir", "-w", type=Path, help="where work files go (default: the temporary folder)")
    add_option(group, "use-plugin", type=Path, metavar="YAML", help="hand each graph to a Nipype plugin")
    add_option(group, "overwrite", action="store_true", help="process finished scans again")
    add_option(
        group, "dry-run", action="store_true", help="list the scans and write only the methods and graph"
    )


def _group(group: Any) -> None:
    add_option(group, "label-column", metavar="COLUMN", help="compare grey matter by this column (VBM)")
    add_option(
        group,
        "covariates",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN",
        help="what to adjust that for, beyond age, sex and intracranial volume",
    )
    add_option(group, "labels", type=Path, metavar="TABLE", help="the columns' table (default: BIDS_DIR's)")


def _shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise argparse.ArgumentTypeError(f"'{text}' is not I/N with I from 1 to N")
    return int(index), int(count)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _amount(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number above 0")
    return float(text)
