"""The bundled model: its cross-validation, and checks on scans that adflow itself registered."""

import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logit
from scipy.stats import linregress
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
from tests.benchmarks.runs import RAW, made, one, real
from tests.benchmarks.tables import at_most, count, figure, interval, scored, stated
from tests.datasets import BIN, REAL_DATA, REPOSITORY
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


def classify(root, scans, ages=None):
    """Predictions by scan name, with each one's person and log odds."""
    model = resolve_model(BUNDLED)
    rows = [
        {"person": scan.participant_id}
        | classify_scan(root, scan, model, age=None if ages is None else ages[scan.participant_id])
        for scan in scans
    ]
    table = pd.DataFrame(rows, [scan.name for scan in scans])
    return table.assign(logit=logit(table["p_AD"].astype(float)))


def cross_validation(work):
    """Each person's score is that of inner networks, a curve and a calibration that were fitted on others."""
    folder, recipe = work / "oasis1-model", REPOSITORY / ".ci/oasis1.toml"
    subprocess.run([BIN / "adflow-model", "train", SLABS, folder, "--recipe", recipe], check=True)
    model = load_model(folder)
    study, threshold = plan_experiment(SLABS, folder, model.info.recipe), model.info.recipe.threshold
    with tempfile.TemporaryDirectory() as cache:
        examples = cache_cohort(study.source, study.cohort, study.recipe.input, Path(cache))
        held_out = aged_people(study, study.trials[0], model, examples[len(study.cohort.members) :])
    people = held_out[MODEL].of(held_out[MODEL].in_cohort)
    table = participants(SLABS).loc[[member.scan.participant_id for member in study.cohort.members]]
    table = table.assign(person=table.index, years=people.years, ill=people.targets == 1)
    table[MODEL] = cross_fitted(held_out[MODEL], 0, threshold)[0][held_out[MODEL].in_cohort, 1]
    table["no_age"] = model.calibrate(MODEL, people.probabilities)[:, 1]
    for name, rows in (("CDR above 0", table), ("CDR 1 or 2", table[table["cdr"] != 0.5])):
        for method, label in ((MODEL, f"AUC, {name} against 0"), ("no_age", "The same without an age")):
            found = auc(rows[method], rows["ill"], rows.index).cross_validated()
            yield label, interval(*found.interval)
    yield from freesurfer(table)
    yield from calibration(table, table[MODEL] >= threshold)
    trends = (age_trend(table.assign(p_ill=table[method])[~table["ill"]]) for method in (MODEL, "no_age"))
    yield "Controls' log odds a decade; without an age", "; ".join(interval(*trend) for trend in trends)
    calls = np.array([model.calibrate(MODEL, people.probabilities, age)[:, 1] for age in range(OLD, 90)])
    settled = np.ptp((calls >= threshold).astype(int), axis=0) == 0
    right = ((calls[0] >= threshold) == table["ill"])[settled]
    yield "Without an age: people who get a call; right calls", f"{count(settled)}; {count(right)}"
    decades = age_errors(held_out[MODEL], 0, threshold, model.info.least_age).decades
    for d in decades:
        found = f"{d.found} of {d.cases}" if d.cases else "none"
        yield f"Aged {d.ages}: false alarms; patients found", f"{d.false_alarms} of {d.controls}; {found}"


def calibration(table, called):
    by_rating = called.groupby(table["cdr"].clip(upper=1)).mean()
    yield "Called `AD` at CDR 0, 0.5, and 1 or 2", figure(100 * by_rating, ".0f", "%")
    yield "Brier score", f"{brier_score_loss(table['ill'], table[MODEL]):.3f}"
    by_quarter = table["ill"].groupby(pd.cut(table[MODEL], [0, 0.25, 0.5, 0.75, 1]), observed=False).mean()
    yield "People with dementia, in each quarter of `p_AD`'s range", figure(100 * by_quarter, ".0f", "%")


def freesurfer(table):
    """What FreeSurfer's hippocampus, over the intracranial volume, says of the same people."""
    volumes = pd.read_csv(SLABS / "derivatives/freesurfer/volumes.tsv", sep="\t", index_col="participant_id")
    table = table.join(volumes).dropna(subset="left_hippocampus_ml")
    size = np.log((table["left_hippocampus_ml"] + table["right_hippocampus_ml"]) / table["etiv"])
    label = f"AUC of FreeSurfer's hippocampus over the intracranial volume, in {len(table)} people"
    yield label, interval(*auc(-size, table["ill"], table.index).interval)
    yield "Its r with the model's log odds without an age", figure(size.corr(logit(table["no_age"])), ".2f")


def planted_head(scan):
    """The raw scan, with each hippocampus shrunk by 30% and a thin rim of CSF."""
    head = load_image(scan.path(IXI, RAW))
    labels = load_image(scan.path(IXI / "derivatives/dlmuse", "dseg.nii.gz"))
    assert labels.grid.matches(head.grid)
    csf = np.quantile(head.data[np.isin(labels.data, VENTRICLES)], 0.25)
    return shrink_hippocampi(head, [labels.with_data(labels.data == i) for i in HIPPOCAMPI], csf, 0.7)


def ixi_rows(work):
    """A scan without a prediction counts as a miss."""
    ages = participants(IXI)["age"]
    old = [result.scan for result in real(work, "ixi") if ages[result.scan.participant_id] >= OLD]
    made(work, "atrophied", ((scan.name, planted_head(scan)) for scan in old))
    before, after = (classify(work / folder, old, ages)["predicted"] for folder in ("ixi", "atrophied"))
    yield stated("IXI heads of 60 or older called `CN`", count(before == "CN"))
    yield stated("The same called `AD`, after shrinking each hippocampus by 30%", count(after == "AD"))


def repeat_rows(work):
    """MALC's scans against the OASIS slices of the same people, and the rescans of both."""
    scans = [result.scan for result in real(work, "malc")]
    whole, slab = (classify(root, scans, AS_OLD) for root in (work / "malc", SLABS))
    line, offset = linregress(slab["logit"], whole["logit"]), (whole["logit"] - slab["logit"]).mean()
    label = "Log odds of MALC's scans against their OASIS slices: r, slope, mean difference"
    yield scored(label, [line.rvalue, line.slope, offset], ".2f")
    scans = scans_with(SLABS, names.AFFINE_T1W)
    twice = {scan.participant_id for scan in scans if scan.session_id == "ses-2"}
    slabs = classify(SLABS, [scan for scan in scans if scan.participant_id in twice], AS_OLD)
    tables = (table[table.duplicated("person", keep=False)] for table in (whole, slabs))
    pairs = pd.concat(tables, keys=("whole", "slab"), names=("source", "scan")).groupby(["source", "person"])
    most = (pairs["logit"].last() - pairs["logit"].first()).abs().max()
    same = count(pairs["predicted"].nunique() == 1)
    yield stated("Rescans with the same call; largest difference in log odds", f"{same}; {most:.2f}")


def blur_row(what, soft, scans):
    """``scans`` has the folder of each sharp scan's results."""
    sharp = pd.concat([classify(root, [scan], AS_OLD) for scan, root in scans.items()])
    change = classify(soft, list(scans), AS_OLD)["logit"] - sharp["logit"]
    label = f"{change.count()} {what} blurred by a Gaussian of SD 1 mm: largest change in log odds"
    note = f"mean {figure(change.mean(), '+.2f')}, SD {change.std():.2f}"
    return scored(label, change.abs().max(), ".2f", "", at_most(0.25), note)


def blur_rows(work):
    heads = [*real(work, "oasis1-heads")[::2], *(one(work, "heads", f"sub-{n}") for n in ("aomic", "ecog"))]
    made(work, "blurred", ((r.scan.name, blur(load_image(r.scan.path(r.bids, RAW)), 1)) for r in heads))
    yield blur_row("raw heads", work / "blurred", {result.scan: result.out for result in heads})
    ages, folder = participants(SLABS)["age"], work / "blurred-slabs"
    scans = [scan for scan in scans_with(SLABS, names.AFFINE_T1W) if ages[scan.participant_id] >= OLD][:40]
    write_json(folder / names.DESCRIPTION, {"Name": "Blurred"})
    for scan in scans:
        save_image(
            blur(load_image(scan.path(SLABS, names.AFFINE_T1W)), 1), scan.path(folder, names.AFFINE_T1W)
        )
    yield blur_row("people's slices", folder, dict.fromkeys(scans, SLABS))


def check_rows(work):
    yield from ixi_rows(work)
    yield from repeat_rows(work)
    yield from blur_rows(work)
    ages, least = participants(SLABS)["age"], read_model(resolve_model(BUNDLED)).least_age
    young = classify(SLABS, [Scan(f"{person}_ses-1") for person in ages.index[ages < least]])
    yield stated(
        f"People under {least:g} called `AD` when their age is withheld", count(young["predicted"] == "AD")
    )


def accuracy_rows(work):
    return ({"Measure": label, "Measured": text} for label, text in cross_validation(work))


PARTS = {"model-checks": check_rows, "model-accuracy": accuracy_rows}
