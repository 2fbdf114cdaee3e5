"""Score the papers' networks on real labels, through the commands, with the small recipes as they ship.

    python -m tests.benchmarks.real_labels WORK_DIR [--parts ...] [--ixi DERIVATIVES] [--nprocs N]

``bae-oasis``: dementia in the people of ``oasis1-slabs`` who are 60 or older.
``parmar-ixi``: the older half of ``ixi`` against the younger. No network or baseline is given the age.

WORK_DIR keeps the models and evaluations, so a second run goes on where the first one stopped.
Every person is tested once, by a model that has not seen them.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

from adflow.evaluation.results import SUMMARY, Results
from tests.benchmarks.learning import run
from tests.benchmarks.planted_cohorts import IXI
from tests.benchmarks.usage import print_table
from tests.datasets import REAL_DATA

SLABS = REAL_DATA / "oasis1-slabs"
OLD = ("--select", "age >= 60")
HALVES = ("--label-column", "age", "--merge", "younger=<55", "older=>=55", "--classes", "younger", "older")
FIVE_TRIALS = ("--set", "split.test=0.2", "split.trials=5", "split.rotate_test=true")

ONE_FOLD = ("--set", "split.test=0.3", "split.trials=1", "split.folds=1")
FULL_BAE = (*ONE_FOLD, "training.epochs=5", 'input.covariates=["sex"]')
FULL_ALEXNET = (
    *ONE_FOLD,
    "training.epochs=20",
    "training.batch_size=8",
    'network.architectures=["alexnet3d"]',
)


@dataclass(frozen=True)
class Comparison:
    labels: Path
    training: tuple[str, ...]
    """The options of ``train``."""
    evaluations: dict[str, tuple[str, ...]]
    """By name, the options of each ``evaluate`` of that one model."""


COMPARISONS = {
    "bae-oasis": Comparison(
        SLABS,
        ("--recipe", "bae2020-small", *OLD),
        {"cdr-above-0": (), "cdr-1-or-more": (*OLD, "cdr != 0.5")},
    ),
    "parmar-ixi": Comparison(IXI, ("--recipe", "parmar-small", *HALVES, *FIVE_TRIALS), {"older": ()}),
    "full-bae": Comparison(IXI, ("--recipe", "bae2020", *HALVES, *FULL_BAE), {"older": ()}),
    "full-alexnet": Comparison(IXI, ("--recipe", "parmar", *HALVES, *FULL_ALEXNET), {"older": ()}),
}


def derivatives_of(labels, arguments):
    """The slabs are derivatives already."""
    if labels == SLABS:
        return SLABS
    if arguments.ixi:
        return arguments.ixi
    out = arguments.work / "ixi"
    run("adflow", IXI, out, "participant", "--model", "none", "--norms", "none", "--nprocs", arguments.nprocs)
    return out


def score_rows(name, arguments):
    comparison, model = COMPARISONS[name], arguments.work / "models" / name
    derivatives = derivatives_of(comparison.labels, arguments)
    common = ("--labels", comparison.labels, "--nprocs", arguments.nprocs)
    seconds = run("adflow-model", "train", derivatives, model, *common, *comparison.training)
    for question, options in comparison.evaluations.items():
        out = arguments.work / "evaluations" / f"{name}-{question}"
        if not (out / SUMMARY).exists():
            run("adflow-model", "evaluate", derivatives, out, "--model", model, *common, *options)
        for row in Results.read(out).table("headline").to_dict("records"):
            yield {
                "Study": f"{name}, {question}",
                "Method": row["method"],
                "People": row["people"],
                "AUC (95% interval)": "{estimate:.2f} ({estimate_low:.2f} to {estimate_high:.2f})".format(
                    **row
                ),
                "This run's training, CPU-seconds": f"{seconds:.0f}",
            }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--parts", nargs="+", choices=COMPARISONS, default=list(COMPARISONS))
    parser.add_argument("--ixi", type=Path, help="derivatives of ixi, which are otherwise made in WORK_DIR")
    parser.add_argument("--nprocs", default="1")
    arguments = parser.parse_args()
    for name in arguments.parts:
        print_table(score_rows(name, arguments))


if __name__ == "__main__":
    main()
