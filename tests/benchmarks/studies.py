"""Training and evaluating through ``adflow-model``. Both go on where an earlier run stopped."""

import subprocess

from adflow.evaluation.results import SUMMARY, Results
from tests.benchmarks.tables import NO_TARGET, interval
from tests.datasets import BIN

FIVE_TRIALS = ("split.test=0.2", "split.trials=5", "split.rotate_test=true")
"""Each person is tested once."""
METHODS = {
    "alexnet3d": "AlexNet",
    "googlenet3d": "GoogLeNet",
    "vgg16_3d": "VGG16",
    "baseline-voxels": "voxel baseline",
    "baseline-volumes": "volume baseline",
    "baseline-age-sex": "age and sex",
}


def train(work, name, derivatives, labels, *options):
    model = work / "models" / name
    command = [BIN / "adflow-model", "train", derivatives, model, "--labels", labels, *options]
    subprocess.run([*command, "--cache-dir", work / "cache"], check=True)
    return model


def evaluate(work, name, derivatives, labels, model, *options):
    out = work / "evaluations" / name
    if not (out / SUMMARY).exists():
        command = [BIN / "adflow-model", "evaluate", derivatives, out, "--model", model, "--labels", labels]
        subprocess.run([*command, *options], check=True)
    return Results.read(out)


def study(work, name, derivatives, labels, *options):
    return evaluate(work, name, derivatives, labels, train(work, name, derivatives, labels, *options))


def headline(results, method, target=NO_TARGET):
    """The figure that ``evaluate`` prints for a method, with its interval."""
    rows = results.table("headline").set_index("method")
    if method not in rows.index:
        return "–"
    return interval(*rows.loc[method, ["estimate", "estimate_low", "estimate_high"]], target=target)


def with_baselines(results, method="model", target=NO_TARGET):
    baselines = (name for name in METHODS if name.startswith("baseline"))
    return {"Network": headline(results, method, target)} | {
        METHODS[name].capitalize(): headline(results, name) for name in baselines
    }
