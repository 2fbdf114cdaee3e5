"""The arguments of ``adflow-model``."""

import argparse
import tomllib
from pathlib import Path
from typing import Any

from adflow import __version__
from adflow.cli.common import add_option
from adflow.models.folder import BUNDLED
from adflow.models.recipe import recipe_names


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="adflow-model", description="Train, apply and evaluate classifiers on adflow's derivatives."
    )
    parser.add_argument("--version", action="version", version=f"adflow {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary, add_arguments in (
        ("train", "train a recipe's networks; the same command resumes", _train),
        ("predict", "classify every scan in a folder of derivatives", _predict),
        ("evaluate", "score models on people they have not seen", _evaluate),
        ("compare", "test the differences between two evaluations", _compare),
        ("info", "describe a model or a recipe", _info),
    ):
        add_arguments(commands.add_parser(name, help=summary, description=f"{summary.capitalize()}."))
    return parser


def _train(parser: argparse.ArgumentParser) -> None:
    _data(parser, "model_dir", "a new folder for the model")
    add_option(parser, "recipe", required=True, help=f"a TOML file, or one of: {', '.join(recipe_names())}")
    _many(parser, "set", "KEY=VALUE", _setting, "change the recipe, as in training.epochs=10")
    _cohort(parser)
    _many(parser, "classes", "CLASS", str, "the classes in order; of two, the second is the positive one")
    add_option(parser, "name", help="the model's name in tables (default: the folder's)")
    add_option(parser, "start-from", metavar="MODEL", help="go on from this model's weights")
    add_option(
        parser, "weights", type=Path, metavar="FILE", help="pretrained weights, instead of downloading"
    )
    add_option(parser, "cache-dir", type=Path, metavar="DIR", help="keep prepared inputs here")
    _many(parser, "trial", "N", int, "train only these trials, counted from 1")
    _many(parser, "fold", "N", int, "train only these folds, counted from 1")
    _many(parser, "network", "NAME", str, "train only these networks of an ensemble")


def _predict(parser: argparse.ArgumentParser) -> None:
    _data(parser, "out_tsv", "the table to write")
    _many(parser, "model", "NAME_OR_DIR", str, f"the models (default: {BUNDLED})")
    add_option(
        parser, "saliency", action="store_true", help="also write saliency maps beside the derivatives"
    )


def _evaluate(parser: argparse.ArgumentParser) -> None:
    _data(parser, "out_dir", "a folder for the tables and the page")
    _many(parser, "model", "NAME_OR_DIR", str, "the models or studies", required=True)
    _cohort(parser)
    _many(parser, "by", "COLUMN", str, "also score each value of these columns, such as site")
    _many(parser, "describe", "COLUMN", str, "add these columns to the cohort table")
    add_option(parser, "saliency", action="store_true", help="average saliency maps, and list their regions")


def _compare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("evaluations", nargs=2, type=Path, metavar="EVALUATION_DIR")
    add_option(parser, "out-dir", type=Path, metavar="DIR", help="also write the tables here")


def _info(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME_OR_DIR", help="a model, a recipe's name or a TOML file")


def _data(parser: argparse.ArgumentParser, output: str, about: str) -> None:
    parser.add_argument("derivatives", type=Path, metavar="DERIVATIVES", help="adflow's output folder")
    parser.add_argument(output, type=Path, metavar=output.upper(), help=about)
    add_option(
        parser, "labels", type=Path, help="a BIDS folder or a table (default: the tables in DERIVATIVES)"
    )
    add_option(parser, "device", choices=("auto", "cpu", "cuda"), default="auto")


def _cohort(parser: argparse.ArgumentParser) -> None:
    add_option(parser, "label-column", metavar="COLUMN", help="the column of labels (default: the recipe's)")
    add_option(parser, "select", nargs="*", action="extend", metavar="CONDITION", help="as in 'age >= 60'")
    _many(parser, "merge", "CLASS=LABELS", _merge, "as in MCI=EMCI,LMCI or 'old=>=50'")
    add_option(
        parser, "match-years", type=float, metavar="YEARS", help="match classes on sex and age; 0 is off"
    )
    add_option(parser, "all-scans", action="store_true", help="use every scan, not each person's earliest")


def _many(
    parser: argparse.ArgumentParser, name: str, metavar: str, kind: Any, about: str, **more: Any
) -> None:
    add_option(
        parser, name, nargs="+", action="extend", default=[], metavar=metavar, type=kind, help=about, **more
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


def _merge(text: str) -> tuple[str, list[str]]:
    name, labels = _pair(text)
    return name, [label.strip() for label in labels.split(",")]
