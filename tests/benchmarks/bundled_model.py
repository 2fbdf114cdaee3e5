"""Measure the bundled model, and print the figures of its card and of docs/validation.md.

    python -m tests.benchmarks.bundled_model [--study MODEL_DIR] [--ixi DERIVATIVES] [--planted OUT_DIR]
                                             [--malc DERIVATIVES] [--blurred OUT_DIR]

``--study`` is the folder that ``adflow-model train --recipe .ci/oasis1.toml`` wrote. ``--ixi`` and ``--malc``
are what ``adflow`` made of those datasets in ADFLOW_TEST_DATA. With ``--planted``, the old people of ``ixi``
get smaller hippocampi in their raw scans, and ``adflow`` is run on them in that folder. With ``--blurred``,
it is run on raw heads as they are and after a Gaussian of 1 mm.
"""

import argparse
import shutil
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.special import logit
from scipy.stats import linregress
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss

from adflow.bids import names
from adflow.bids.names import Scan, scans_with
from adflow.files import write_json
from adflow.imaging.image import load_image, save_image
from adflow.imaging.resample import blur
from adflow.models.folder import BUNDLED, MODEL, read_model, resolve_model
from adflow.models.trained import load_model
from adflow.stats.inference import auc
from adflow.training.by_age import age_errors, age_trend, cross_fitted
from adflow.training.cache import cache_cohort
from adflow.training.held_out import aged_people
from adflow.training.train import plan_experiment
from tests.datasets import REAL_DATA, adflow, make_dataset
from tests.models.one_scan import classify_scan
from tests.planted import shrink_hippocampi

SLABS, IXI = REAL_DATA / "oasis1-slabs", REAL_DATA / "ixi"
OLD = 60
AS_OLD = defaultdict(lambda: 75)
"""Ages for comparing two scans of one person, who may be too young for a prediction."""
HIPPOCAMPI, VENTRICLES = (47, 48), (51, 52)
"""Among the labels that come with ``ixi``."""


def participants(dataset):
    return pd.read_csv(dataset / "participants.tsv", sep="\t", index_col="participant_id")


def classify(root, scans, model, ages=None, **options):
    """Predictions by scan name, with each one's person and log odds."""
    rows = [
        {"person": scan.participant_id}
        | classify_scan(root, scan, model, age=None if ages is None else ages[scan.participant_id], **options)
        for scan in scans
    ]
    table = pd.DataFrame(rows, [scan.name for scan in scans])
    return table.assign(logit=logit(table["p_AD"].astype(float)))


def share(hits):
    return f"{hits.sum()} of {len(hits)} ({hits.mean():.0%})"


def interval(values):
    return "{:.3f} ({:.3f} to {:.3f})".format(*values)


def cross_validation(folder):
    """Each person's score is that of inner networks, a curve and a calibration that were fitted on others."""
    model = load_model(folder)
    study, threshold = plan_experiment(SLABS, folder, model.info.recipe), model.info.recipe.threshold
    with tempfile.TemporaryDirectory() as cache:
        examples = cache_cohort(study.source, study.cohort, study.recipe.input, Path(cache))
        held_out = aged_people(study, study.trials[0], model, examples[len(study.cohort.members) :])
    people = held_out[MODEL].of(held_out[MODEL].in_cohort)
    table = participants(SLABS).loc[[member.scan.participant_id for member in study.cohort.members]]
    table = table.assign(person=table.index, years=people.years, ill=people.targets == 1)
    for method, own in held_out.items():
        table[method] = cross_fitted(own, 0, threshold)[0][own.in_cohort, 1]
    table["without age"] = model.calibrate(MODEL, people.probabilities)[:, 1]
    for name, rows in (("CDR > 0", table), ("CDR >= 1", table[table["cdr"] != 0.5])):
        for method in (*held_out, "without age"):
            found = auc(rows[method], rows["ill"], rows.index).cross_validated()
            yield f"AUC, {name}, {method}", interval(found.interval)
    for method in (MODEL, "without age"):
        trend = age_trend(table.assign(p_ill=table[method])[~table["ill"]])
        yield f"Controls' log odds a decade, {method}", interval(trend)
    for decade in age_errors(held_out[MODEL], 0, threshold, model.info.least_age).decades:
        yield "By decade", decade
    yield from calibration(table, table[MODEL] >= threshold)
    calls = np.array([model.calibrate(MODEL, people.probabilities, age)[:, 1] for age in range(OLD, 90)])
    settled = np.ptp((calls >= threshold).astype(int), axis=0) == 0
    yield "Without an age, there is a call for", share(settled)
    yield "It is right for", share(((calls[0] >= threshold) == table["ill"])[settled])
    yield from freesurfer(table)


def calibration(table, called):
    yield "Called AD, by CDR", called.groupby(table["cdr"].clip(upper=1)).apply(share).to_dict()
    yield "Brier score", f"{brier_score_loss(table['ill'], table[MODEL]):.3f}"
    for band, group in table.groupby(pd.cut(table[MODEL], [0, 0.25, 0.5, 0.75, 1])):
        yield f"p in {band}", f"mean {group[MODEL].mean():.2f}, CDR > 0 {share(group['ill'])}"


def freesurfer(table):
    """What FreeSurfer's hippocampus, over the intracranial volume, says of the same people."""
    volumes = pd.read_csv(SLABS / "derivatives/freesurfer/volumes.tsv", sep="\t", index_col="participant_id")
    table = table.join(volumes).dropna(subset="left_hippocampus_ml")
    table["size"] = np.log((table["left_hippocampus_ml"] + table["right_hippocampus_ml"]) / table["etiv"])
    slope = LogisticRegression(C=1e6).fit(table[["size", "age"]], table["ill"]).coef_[0, 0]
    yield (
        f"FreeSurfer, AUC of {len(table)}",
        interval(auc(-table["size"], table["ill"], table.index).interval),
    )
    yield "FreeSurfer, log odds for a tenth less volume", f"{slope * np.log(0.9):.2f}"
    yield "FreeSurfer, r with the score without age", f"{table['size'].corr(logit(table['without age'])):.2f}"


def planted_heads(scans, folder):
    """What ``adflow`` makes of the raw scans, with each hippocampus shrunk by 30% and a thin rim of CSF."""
    heads = {}
    for scan in () if (folder / "bids").exists() else scans:
        head = load_image(scan.path(IXI, "T1w.nii.gz"))
        labels = load_image(scan.path(IXI / "derivatives/dlmuse", "dseg.nii.gz"))
        assert labels.grid.matches(head.grid)
        csf = np.quantile(head.data[np.isin(labels.data, VENTRICLES)], 0.25)
        masks = [labels.with_data(labels.data == index) for index in HIPPOCAMPI]
        heads[scan.name] = shrink_hippocampi(head, masks, csf, 0.7)
    shutil.copyfile(IXI / "participants.tsv", make_dataset(folder / "bids", heads) / "participants.tsv")
    done = adflow(folder / "bids", folder / "out", "participant", "--nprocs", 1)
    assert done.returncode == 0, done.stdout + done.stderr
    return folder / "out"


def ixi(root, model, planted):
    """A scan without a prediction counts as a miss."""
    ages, scans = participants(IXI)["age"], scans_with(root, names.QC)
    old = [scan for scan in scans if ages[scan.participant_id] >= OLD]
    before = classify(root, old, model, ages)
    yield "ixi, 60 or older, called CN", share(before["predicted"] == "CN")
    if planted:
        after = classify(planted_heads(old, planted), old, model, ages)
        rise = after["logit"] - before["logit"]
        yield "ixi, 60 or older, shrunk hippocampi, called AD", share(after["predicted"] == "AD")
        yield "Their statuses", after["status"].value_counts().to_dict()
        yield "Their rise in log odds", f"median {rise.median():.2f}, least {rise.min():.2f}"


def rescans(table):
    pairs = table[table.duplicated("person", keep=False)].groupby("person")
    change = (pairs["logit"].last() - pairs["logit"].first()).abs()
    same = share(pairs["predicted"].nunique() == 1)
    return f"same call {same}; log odds differ by {change.mean():.2f}, at most {change.max():.2f}"


def malc(root, model):
    scans = scans_with(root, names.QC)
    whole = classify(root, scans, model, AS_OLD)
    slab = classify(SLABS, scans, model, AS_OLD)
    line = linregress(slab["logit"], whole["logit"])
    difference = whole["logit"].to_numpy() - slab["logit"].to_numpy()
    yield f"malc, whole volume on slab, {len(scans)} scans", f"slope {line.slope:.2f}, r {line.rvalue:.3f}"
    yield "Its offset", f"intercept {line.intercept:.2f}, mean difference {difference.mean():.2f}"
    yield "malc, rescans", rescans(whole)


def cost(root, model):
    """CPU-seconds on one thread with saliency, on a copy of one scan. The first call loads the model."""
    scan = scans_with(root, names.AFFINE_T1W)[0]
    with tempfile.TemporaryDirectory() as folder:
        write_json(Path(folder, "dataset_description.json"), {"Name": "Copy"})
        scan.path(Path(folder), names.AFFINE_T1W).parent.mkdir(parents=True)
        shutil.copy(scan.path(root, names.AFFINE_T1W), scan.path(Path(folder), names.AFFINE_T1W))
        for name in ("first scan", "later scans"):
            start = time.process_time()
            classify(Path(folder), [scan], model, saliency=True)
            yield f"CPU-seconds, {name}", f"{time.process_time() - start:.2f}"


def blurred(model):
    """The slabs of 40 old people, as they are and after a Gaussian of 1 mm."""
    ages = participants(SLABS)["age"]
    scans = [scan for scan in scans_with(SLABS, names.AFFINE_T1W) if ages[scan.participant_id] >= OLD][:40]
    with tempfile.TemporaryDirectory() as folder:
        write_json(Path(folder, "dataset_description.json"), {"Name": "Blurred"})
        for scan in scans:
            image = blur(load_image(scan.path(SLABS, names.AFFINE_T1W)), 1)
            save_image(image, scan.path(Path(folder), names.AFFINE_T1W))
        change = (
            classify(Path(folder), scans, model, ages)["logit"] - classify(SLABS, scans, model, ages)["logit"]
        )
    return shift(change)


def shift(change):
    size = f"in size {change.abs().mean():.2f}, at most {change.abs().max():.2f}"
    return f"log odds of {change.count()} change by {change.mean():.2f} ± {change.std():.2f}; {size}"


def blurred_heads(folder, model):
    """The whole command on a raw scan of each person, and on a blurred copy."""
    files = [*sorted(REAL_DATA.glob("oasis1-heads/*/anat/*run-1_T1w.nii.gz"))]
    files += [min(REAL_DATA.glob(f"heads/sub-{name}/**/*_T1w.nii.gz")) for name in ("aomic", "ecog")]
    heads = {}
    for file in () if (folder / "bids").exists() else files:
        person, head = file.name.split("_")[0], load_image(file)
        heads |= {f"{person}_rec-sharp": head, f"{person}_rec-blurred": blur(head, 1)}
    bids, out = make_dataset(folder / "bids", heads), folder / "out"
    done = adflow(bids, out, "participant", "--model", "none", "--norms", "none", "--nprocs", 1)
    assert done.returncode == 0, done.stdout + done.stderr
    table = classify(out, scans_with(out, names.QC), model, AS_OLD)
    soft, sharp = (table.filter(like=kind, axis=0).set_index("person") for kind in ("blurred", "sharp"))
    change = soft["logit"] - sharp["logit"]
    yield "Raw heads, blurred by 1 mm", shift(change)
    yield "Each of them", change.round(2).to_dict()


def young_without_an_age(model):
    ages = participants(SLABS)["age"]
    young = [Scan(f"{person}_ses-1") for person in ages.index[ages < read_model(model).least_age]]
    return share(classify(SLABS, young, model)["predicted"] == "AD")


def measure(arguments):
    model = resolve_model(arguments.model)
    yield "Size", f"{sum(file.stat().st_size for file in model.iterdir()) / 1e6:.2f} MB"
    yield from cost(arguments.malc or arguments.ixi or SLABS, model)
    twice = {scan.participant_id for scan in scans_with(SLABS, names.AFFINE_T1W) if "ses-2" in scan.name}
    scans = [scan for scan in scans_with(SLABS, names.AFFINE_T1W) if scan.participant_id in twice]
    yield "Slabs, rescans", rescans(classify(SLABS, scans, model, AS_OLD))
    yield "Slabs, blurred by 1 mm", blurred(model)
    yield "Slabs of those too young for a class, called AD without an age", young_without_an_age(model)
    if arguments.blurred:
        yield from blurred_heads(arguments.blurred, model)
    if arguments.study:
        yield from cross_validation(arguments.study)
    if arguments.ixi:
        yield from ixi(arguments.ixi, model, arguments.planted)
    if arguments.malc:
        yield from malc(arguments.malc, model)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default=BUNDLED)
    for option in ("--study", "--ixi", "--planted", "--malc", "--blurred"):
        parser.add_argument(option, type=Path)
    torch.set_num_threads(1)
    for name, value in measure(parser.parse_args()):
        print(f"{name}: {value}", flush=True)
