"""The options of an analysis at the group level."""

import argparse
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from adflow.cli.common import add_option, decimal, whole_number
from adflow.stats.analysis.options import CORRECTIONS, LEAST_PERMUTATIONS, Analysis

_WIDEST_MM = 40


def add_analysis(group: Any) -> None:
    """Each option's ``dest`` is a field of :class:`Analysis`, which has the defaults."""
    usual, several = Analysis(), {"nargs": "+", "action": "extend"}

    def add(name: str, metavar: str | None, help_text: str, **settings: Any) -> None:
        add_option(group, name, metavar=metavar, help=help_text, **settings)

    add(
        "label-column",
        "COLUMN",
        "test this column, such as diagnosis, at each voxel (VBM) and in each region",
    )
    add(
        "covariates",
        "COLUMN",
        "columns to adjust --label-column for, besides age, sex, intracranial volume and scanner",
        **several,
    )
    add(
        "formula",
        "FORMULA",
        "the whole model, such as 'diagnosis * age + sex + icv'; add years to model change",
    )
    add("test", "TERM", "the terms to test (default: the formula's first)", dest="tests", **several)
    add("select", "CONDITION", "analyse only scans that meet conditions such as 'age >= 60'", **several)
    add(
        "regions",
        "MEASURE",
        "test and correct over only these measures, such as hippocampus or cortex_thickness, and fit no maps",
        **several,
    )
    help_text = "also use rates across a change of scanner, field strength, sequence or distortion correction"
    add_option(group, "keep-flagged", action="store_true", help=help_text)
    add("analysis", "NAME", "the name in the results' files (default: the tested terms)", dest="name")
    add(
        "correction",
        None,
        "false discovery rate (fdr, the default), or family-wise error, of t (fwe) or of its "
        "threshold-free cluster enhancement (tfce)",
        choices=CORRECTIONS,
    )
    help_text = f"the width (FWHM) of the Gaussian that smooths the maps (default: {usual.smoothing_mm:g})"
    add("smoothing", "MM", help_text, dest="smoothing_mm", type=_width)
    help_text = f"the smallest cluster to report, in voxels of 2 mm (default: {usual.cluster_extent})"
    add("cluster-extent", "N", help_text, type=whole_number(1))
    help_text = f"the number of permutations behind the correction (default: {usual.permutations})"
    add("permutations", "N", help_text, type=whole_number(LEAST_PERMUTATIONS))
    add("seed", "N", f"the random seed of the permutations (default: {usual.seed})", type=whole_number(0))
    add("harmonize", "COLUMN", "add this column's sites to the model, and export the measures after ComBat")
    help_text = "write the analysis to this folder, outside OUT_DIR (default: the private folder)"
    add("analysis-dir", "DIR", help_text, dest="folder", type=Path)


def read_analysis(arguments: argparse.Namespace) -> Analysis:
    given = {field.name: getattr(arguments, field.name) for field in fields(Analysis)}
    values: dict[str, Any] = {
        name: tuple(v) if isinstance(v, list) else v for name, v in given.items() if v is not None
    }
    return replace(Analysis(**values), folder=arguments.folder and arguments.folder.resolve())


def _width(text: str) -> float:
    if not 0 <= decimal(text) <= _WIDEST_MM:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number from 0 to {_WIDEST_MM}")
    return float(text)
