"""The papers' networks on real labels: dementia in ``oasis1-slabs``, and age in ``ixi``.

For older against younger, no network or baseline is given the age.
"""

from tests.benchmarks.planted_cohorts import IXI
from tests.benchmarks.runs import real
from tests.benchmarks.studies import FIVE_TRIALS, METHODS, evaluate, study, train, with_baselines
from tests.benchmarks.tables import at_least, figure
from tests.datasets import REAL_DATA

SLABS = REAL_DATA / "oasis1-slabs"
OLD = ("--select", "age >= 60")
HALVES = ("--label-column", "age", "--merge", "younger=<55", "older=>=55", "--classes", "younger", "older")
ONE_FOLD = ("split.test=0.3", "split.trials=1", "split.folds=1")
FULL_SIZE = {
    "full-bae": ("bae2020", "training.epochs=5", 'input.covariates=["sex"]'),
    "full-alexnet": (
        *("parmar", 'network.architectures=["alexnet3d"]'),
        *("training.epochs=20", "training.batch_size=8"),
    ),
}
"""Each one's recipe, and what is changed in it."""


def by_age(work, name, recipe, *changes):
    real(work, "ixi")
    return study(work, name, work / "ixi", IXI, "--recipe", recipe, *HALVES, "--set", *changes)


def people(results):
    return results.table("headline")["people"].max()


def bae_rows(work):
    model = train(work, "bae-oasis", SLABS, SLABS, "--recipe", "bae2020-small", *OLD)
    for number, (patients, aim, options) in enumerate(
        (("CDR above 0", 0.78, ()), ("CDR 1 or more", 0.85, (*OLD, "cdr != 0.5")))
    ):
        results = evaluate(work, f"bae-oasis-{number}", SLABS, SLABS, model, *options)
        row = {"Against CDR 0": patients, "People": people(results), "Aim": aim}
        yield row | with_baselines(results, target=at_least(aim))


def parmar_rows(work):
    results = by_age(work, "parmar-ixi", "parmar-small", *FIVE_TRIALS)
    for method in ("model", "alexnet3d", "googlenet3d", "vgg16_3d"):
        row = {"55 or older against younger": METHODS.get(method, "ensemble"), "People": people(results)}
        yield row | {"Aim": 0.85} | with_baselines(results, method, at_least(0.85))


def full_size_rows(work):
    for name, (recipe, *changes) in FULL_SIZE.items():
        results = by_age(work, name, recipe, *ONE_FOLD, *changes)
        curve = results.table("learning_curves")
        yield {
            "Recipe": f"`{recipe}`, `{curve['network'].iloc[0]}`",
            "Epochs": len(curve),
            "Training loss: first epoch, last": figure(curve["train_loss"].iloc[[0, -1]], ".2f"),
            "Test people": people(results),
            "Aim": 0.8,
        } | with_baselines(results, target=at_least(0.8))


PARTS = {"bae-diagnoses": bae_rows, "parmar-age": parmar_rows, "full-size": full_size_rows}
