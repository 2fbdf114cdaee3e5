"""Whether the networks learn a planted disease, from how many scans, and nothing where there is none."""

import numpy as np

from adflow.evaluation.metrics import probabilities_of
from adflow.stats.inference import class_auc
from tests.benchmarks.planted_cohorts import IXI, STAGES, planted_heads, site_table, stage_table
from tests.benchmarks.runs import made, real
from tests.benchmarks.studies import FIVE_TRIALS, METHODS, evaluate, headline, study, train
from tests.benchmarks.tables import NO_TARGET, at_least, figure, interval

BY_HEAD = ("--classes", *STAGES, "--set", *FIVE_TRIALS, "split.folds=1", "split.group_by=head")
PARMAR = ("--recipe", "parmar-temporal", *BY_HEAD)
UNTRAINED = ("training.epochs=1", "training.learning_rate=1e-30", "--trial", "1")
SIZES = {50: (1, 0.2), 150: (3, 0.2), 350: (6, 0.1)}
"""For about so many training scans: the copies of each head that are used, and the share that validates."""
AIMS = {"model": 0.85, "alexnet3d": 0.8, "googlenet3d": 0.8, "vgg16_3d": 0.8}
PLANTED = ("Hippocampus", "Entorhinal", "Inferior Lateral Ventricle")


def labels(work, name, table):
    file = work / f"{name}-labels.tsv"
    table.drop(columns="loss", errors="ignore").to_csv(file, sep="\t", index=False)
    return file


def cohort(work, name, table):
    """Its derivatives and labels."""
    made(work, name, planted_heads(table))
    return work / name, labels(work, name, table)


def tested(results, method):
    return results.table("predictions").query("role == 'test' and method == @method")


def mean_auc(results, method, target=NO_TARGET):
    """Over all scans. ``evaluate`` leads with the AUC within each head, which is an easier question."""
    scans = tested(results, method)
    assert scans["scan"].is_unique
    heads = scans["scan"].str.partition("copy")[0]
    stages = scans["label"].map(list(STAGES).index).to_numpy()
    area = class_auc(probabilities_of(scans, list(STAGES)), stages, heads)
    return interval(*area.cross_validated().interval, target=target)


def saliency(results, method):
    """For the left and the right: the severe stage's saliency in the planted regions, over the mean."""
    regions = results.table("saliency_regions").query("method == @method and `class` == 'AD'")
    sides = (
        regions[regions["region"].isin(f"{side} {name}" for name in PLANTED)] for side in ("Left", "Right")
    )
    return np.array([np.average(side["density"], weights=side["volume_ml"]) for side in sides])


def parmar(work, name, *changes):
    data = cohort(work, "stages", stage_table())
    return evaluate(work, name, *data, train(work, name, *data, *PARMAR, *changes), "--saliency")


def stage_rows(work):
    trained = parmar(work, "parmar-stages", "split.validation=0.1")
    untrained = parmar(work, "parmar-untrained", *UNTRAINED)
    for method in trained.table("headline")["method"]:
        errors = tested(trained, method).query("label != predicted")
        is_neighbour = (errors["label"] == "MCI") | (errors["predicted"] == "MCI")
        ratios = saliency(trained, method) / saliency(untrained, method) if method in AIMS else None
        yield {
            "Method": METHODS.get(method, "ensemble"),
            "Mean AUC": mean_auc(trained, method, at_least(AIMS.get(method, 0))),
            "Aim": AIMS.get(method, ""),
            "Errors": f"{len(errors)} of {len(tested(trained, method))}",
            "Of those, between neighbours": figure(100 * is_neighbour.mean(), ".0f", "%", at_least(50)),
            "Saliency over an untrained network's: left, right (aim: 2)": (
                "" if ratios is None else figure(ratios, ".1f", target=at_least(2))
            ),
        }


def from_fewer(work, name, size, *options):
    """A model that learns from some of the training heads' scans, and is tested on all of the others'."""
    table, (copies, validation) = stage_table(), SIZES[size]
    derivatives, everyone = cohort(work, "stages", table)
    some = labels(work, f"stages-{size}", table[table["copy"] <= copies])
    model = train(work, f"{name}-{size}", derivatives, some, *options, f"split.validation={validation}")
    return evaluate(work, model.name, derivatives, everyone, model)


def curve_rows(work):
    for size in SIZES:
        if size == max(SIZES):  # The ensemble's study has trained this network.
            alexnet = parmar(work, "parmar-stages", "split.validation=0.1"), "alexnet3d"
        else:
            alexnet = (
                from_fewer(work, "alexnet", size, *PARMAR, 'network.architectures=["alexnet3d"]'),
                "model",
            )
        mtl3d = from_fewer(work, "mtl3d", size, "--recipe", "mtl3d", *BY_HEAD)
        yield {
            "Training scans": size,
            "AlexNet": mean_auc(*alexnet),
            "`mtl3d`": mean_auc(mtl3d, "model"),
            "Volume baseline": mean_auc(mtl3d, "baseline-volumes"),
        }


def control_rows(work):
    """Each study is of ``mtl3d``, with two folds a trial."""
    real(work, "ixi")
    sites = site_table()
    untouched = work / "ixi", labels(work, "untouched", sites)
    for title, name, data, options in (
        ("Shuffled labels: AUC", "shuffled", untouched, ["cohort.shuffle_labels=true"]),
        ("Age: mean error in years", "age", (work / "ixi", IXI), ["--target", "age"]),
        ("Four sites without disease: AUC within held-out sites", "sites", None, ["split.group_by=site"]),
    ):
        common = ("--recipe", "mtl3d", "--set", "split.folds=2")
        results = study(work, name, *(data or cohort(work, "sites", sites)), *common, *options)
        yield {
            "Study": title,
            "`mtl3d`": headline(results, "model"),
            "Volume baseline": headline(results, "baseline-volumes"),
        }


PARTS = {"planted-stages": stage_rows, "learning-curve": curve_rows, "network-controls": control_rows}
