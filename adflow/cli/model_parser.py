"""The arguments of ``adflow-model``."""

import argparse
import tomllib
from pathlib import Path
from typing import Any

from adflow import __version__
from adflow.cli.common import add_device, add_network_code, add_nprocs, add_option
from adflow.cohort.conversion import parse_months
from adflow.data import DATA_DIR


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="adflow-model", description="Train, apply and evaluate networks on adflow's derivatives."
    )
    parser.add_argument("--version", action="version", version=f"adflow {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary, add_arguments in (
        ("train", "train a recipe's networks; run the same command again to resume", _add_train),
        ("predict", "classify every scan in a folder of derivatives", _add_predict),
        ("evaluate", "score models on people they have not seen", _add_evaluate),
        ("compare", "test the differences between two evaluations", _add_compare),
        ("paper", "lay out two evaluations as the tables and figures of a paper", _add_paper),
        ("norms", "fit norms for age, sex and head size to a study's controls", _add_norms),
        ("info", "describe a model or a recipe", _add_info),
    ):
        add_arguments(commands.add_parser(name, help=summary, description=f"{summary.capitalize()}."))
    return parser


def _add_train(parser: argparse.ArgumentParser) -> None:
    _add_data(parser, "model_dir", "a new folder for the model")
    recipes = ", ".join(sorted(file.stem for file in DATA_DIR.glob("recipes/*.toml")))
    add_option(
        parser,
        "recipe",
        default="mtl3d",
        metavar="NAME_OR_TOML",
        help=f"what to train, and how: a TOML file, or one of {recipes} (default: mtl3d)",
    )
    _add_list(parser, "set", "KEY=VALUE", _setting, "change the recipe, as in training.epochs=10")
    _add_cohort(parser)
    _add_list(parser, "classes", "CLASS", str, "the classes in order; of two, the second is the positive one")
    add_option(
        parser, "name", metavar="NAME", help="the model's name in prediction tables (default: the folder's)"
    )
    add_option(
        parser,
        "start-from",
        metavar="MODEL",
        help="begin with the weights of this trained model, which must read the same input",
    )
    add_network_code(parser, "train the network that this Python file defines, in place of the recipe's")
    add_option(
        parser,
        "weights",
        type=Path,
        metavar="FILE",
        help="safetensors weights to start your own network from, or a local copy of the ImageNet weights",
    )
    add_option(
        parser,
        "cache-dir",
        type=Path,
        metavar="DIR",
        help="keep the prepared inputs in this folder, ideally on a fast disk (default: MODEL_DIR.training)",
    )
    _add_list(
        parser,
        "trial",
        "N",
        int,
        "train only these trials (repeats of the study on new splits), counted from 1",
    )
    _add_list(parser, "fold", "N", int, "train only these cross-validation folds, counted from 1")
    _add_list(parser, "network", "NAME", str, "train only these architectures of an ensemble")
    add_option(
        parser, "dry-run", action="store_true", help="list the networks still to train, and write nothing"
    )


def _add_predict(parser: argparse.ArgumentParser) -> None:
    _add_data(parser, "out_tsv", "the table to write")
    _add_list(parser, "model", "NAME_OR_DIR", str, "folders made by train (default: the bundled model)")
    add_network_code(parser)
    add_option(
        parser,
        "saliency",
        action="store_true",
        help="also map which voxels drove each prediction; the maps are written into DERIVATIVES",
    )
    add_option(
        parser,
        "private-dir",
        type=Path,
        metavar="DIR",
        help="the private folder, which has the remembered paths, and gets the maps of a model that was "
        "trained on these people (default: DERIVATIVES.private)",
    )


def _add_evaluate(parser: argparse.ArgumentParser) -> None:
    _add_data(parser, "out_dir", "a folder for the tables and the page")
    _add_list(
        parser,
        "model",
        "NAME_OR_DIR",
        str,
        "folders made by train, or the bundled model's name",
        required=True,
    )
    add_network_code(parser)
    _add_cohort(parser)
    _add_list(parser, "by", "COLUMN", str, "also score each value of these columns, such as site")
    _add_list(parser, "describe", "COLUMN", str, "also summarise these columns for each class, in cohort.tsv")
    add_option(
        parser,
        "saliency",
        action="store_true",
        help="also map which voxels drove each class's predictions on average, and rank the regions",
    )


def _add_compare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "evaluations", nargs=2, type=Path, metavar="EVALUATION_DIR", help="two output folders of evaluate"
    )
    add_option(
        parser,
        "out-dir",
        type=Path,
        metavar="DIR",
        help="write the tables to this folder, besides printing them",
    )


def _add_paper(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paper", choices=("bae2020", "parmar"), help="whose tables and figures to make")
    parser.add_argument(
        "evaluations",
        nargs=2,
        type=Path,
        metavar="EVALUATION_DIR",
        help="for bae2020, those of both models on each of two datasets; "
        "for parmar, that of the single split and that of the cross-validation",
    )
    parser.add_argument("out_dir", type=Path, metavar="OUT_DIR", help="a folder for the tables and figures")


def _add_norms(parser: argparse.ArgumentParser) -> None:
    _add_data(parser, "norms_json", "the file to write; the norms are named after it", on_device=False)
    _add_list(
        parser, "select", "CONDITION", str, "conditions that select the controls, as in 'diagnosis == CN'"
    )
    add_option(
        parser,
        "site",
        metavar="COLUMN",
        help="the column that names each scan's site; each site gets its own mean",
    )


def _add_info(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name", metavar="NAME_OR_DIR", help="a model's folder or name, or a recipe's TOML file or name"
    )


def _add_data(parser: argparse.ArgumentParser, output: str, help_text: str, on_device: bool = True) -> None:
    parser.add_argument("derivatives", type=Path, metavar="DERIVATIVES", help="adflow's output folder")
    parser.add_argument(output, type=Path, metavar=output.upper(), help=help_text)
    add_option(
        parser,
        "labels",
        type=Path,
        metavar="BIDS_DIR_OR_TABLE",
        help="where diagnoses, ages and sexes are: the raw dataset, or a TSV, CSV or xlsx file "
        "(default: the table that DERIVATIVES remembers, or else the raw dataset's own, which none asks for)",
    )
    if on_device:
        add_device(parser)
        add_nprocs(parser)


def _add_cohort(parser: argparse.ArgumentParser) -> None:
    column = parser.add_mutually_exclusive_group()
    add_option(
        column,
        "label-column",
        metavar="COLUMN",
        help="the column that holds each scan's class (default: the recipe's)",
    )
    add_option(
        column,
        "target",
        metavar="COLUMN",
        help="estimate the number in this column, such as age or mmse, instead of a class",
    )
    add_option(
        parser,
        "conversion",
        type=_conversion,
        metavar="FROM:TO",
        help="take the classes, stable and converted, from each person's later visits, as in MCI:AD",
    )
    add_option(
        parser,
        "within",
        type=_months,
        metavar="TIME",
        help="the time limit for --conversion, as in 36m or 3y",
    )
    add_option(
        parser,
        "select",
        nargs="*",
        action="extend",
        metavar="CONDITION",
        help="use only scans that meet every condition, as in 'age >= 60'; "
        "--select alone removes the recipe's conditions",
    )
    _add_list(
        parser,
        "merge",
        "CLASS=LABELS",
        _merge,
        "make one class of several labels or of a range, as in MCI=EMCI,LMCI or 'old=>=50'",
    )
    add_option(
        parser,
        "match-years",
        type=float,
        metavar="YEARS",
        help="use only people matched across classes on sex, and on age within this many years; 0 is off",
    )
    add_option(parser, "all-scans", action="store_true", help="use every scan, not each person's earliest")


def _add_list(
    parser: argparse.ArgumentParser, name: str, metavar: str, kind: Any, help_text: str, **more: Any
) -> None:
    add_option(
        parser,
        name,
        nargs="+",
        action="extend",
        default=[],
        metavar=metavar,
        type=kind,
        help=help_text,
        **more,
    )


def _pair(text: str) -> tuple[str, str]:
    key, _, value = (part.strip() for part in text.partition("="))
    if not key or not value:
        raise argparse.ArgumentTypeError(f"'{text}' needs a name, = and a value")
    return key, value


def _setting(text: str) -> tuple[str, Any]:
    """A TOML value. Text needs no quotes."""
    key, value = _pair(text)
    try:
        return key.replace("-", "_"), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.replace("-", "_"), value


def _conversion(text: str) -> list[str]:
    labels = [label.strip() for label in text.split(":")]
    if len(labels) != 2 or not all(labels):
        raise argparse.ArgumentTypeError(f"'{text}' is not two labels with a colon between, such as MCI:AD")
    return labels


def _months(text: str) -> int:
    if not (months := parse_months(text)):
        raise argparse.ArgumentTypeError(f"'{text}' is not a time in months or years, such as 36m or 3y")
    return months


def _merge(text: str) -> tuple[str, list[str]]:
    name, labels = _pair(text)
    return name, [label.strip() for label in labels.split(",")]
