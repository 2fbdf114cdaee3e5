"""How often the interval that an evaluation leads with misses the true AUC.

People are vectors of normal noise, and each trial fits a ridge regression, whose true AUC has a closed form.
The splits, the pooling and the interval are adflow's own.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from adflow.evaluation.headline import headline_rows
from adflow.evaluation.metrics import POOLED, auc_of, with_pooled
from adflow.models.recipe import SplitSpec
from adflow.training.splits import split_trial
from tests.benchmarks.tables import figure

CLASSES = ("CN", "AD")
FOLDS = SplitSpec(test=0.2, trials=5, rotate_test=True, folds=1)


@dataclass(frozen=True)
class Case:
    people: int = 100
    features: int = 20
    effect: float = 0
    """The distance between the classes' means."""
    sites: int = 0
    split: SplitSpec = FOLDS


CASES = {
    "no effect, 100 people, 20 features": Case(),
    "no effect, 40 people, 500 features": Case(40, 500),
    "no effect, 300 people, 3 features": Case(300, 3),
    "no effect, five random test sets": Case(split=SplitSpec(test=0.2, trials=5, folds=1)),
    "no effect, five held-out sites with 10 to 90% patients": Case(150, sites=5),
    "a true effect, 100 people": Case(effect=1.5),
}


def simulate(case, seed):
    """The true AUC, the interval that leads, and DeLong's usual interval on the pooled folds."""
    random, names = np.random.default_rng(seed), np.array([f"sub-{n}" for n in range(case.people)])
    site, noise = (
        np.arange(case.people) % (case.sites or 1),
        random.standard_normal((case.people, case.features)),
    )
    shares = np.linspace(0.1, 0.9, case.sites) if case.sites else np.array([0.5])
    ill = np.arange(case.people) < case.people * shares[site]
    data = noise + bool(case.sites) * random.standard_normal((len(shares), case.features))[site]
    data[:, 0] += case.effect * ill
    labels = np.take(CLASSES, ill.astype(int))
    groups = dict(zip(names, site.astype(str), strict=True)) if case.sites else {}
    frames, truths = [], []
    for number in range(1, case.split.trials + 1):
        trial = split_trial(dict(zip(names, labels, strict=True)), case.split, seed, number, groups=groups)
        test = np.isin(names, list(trial.test))
        centred = data - data[~test].mean(0)
        train, offset = centred[~test], ill[~test].mean()
        weights = train.T @ np.linalg.solve(train @ train.T + 50 * np.eye(len(train)), ill[~test] - offset)
        truths.append(stats.norm.cdf(case.effect * weights[0] / np.linalg.norm(weights) / 2**0.5))
        scores = offset + centred[test] @ weights
        cells = {"scan": names[test], "person": names[test], "label": labels[test], "p_AD": scores}
        frames.append(pd.DataFrame(cells | {"p_CN": 1 - scores, "trial": str(number)}))
    rows = with_pooled(pd.concat(frames).assign(method="model", role="test"), case.split.trials_a_repeat)
    (row,) = headline_rows(rows, CLASSES, "site" if case.sites else None, groups)
    pooled = rows[rows["trial"] == POOLED]
    usual = auc_of(pooled, CLASSES, widen=False).interval if len(pooled) else (np.nan,) * 3
    return np.mean(truths), (row["estimate"], row["estimate_low"], row["estimate_high"]), usual


def summarise(case, runs):
    truth, *intervals = map(np.array, zip(*(simulate(case, seed) for seed in range(runs)), strict=True))
    row = {"true AUC": truth.mean()}
    for name, interval in zip(("leading", "usual"), intervals, strict=True):
        value, low, high = interval.T
        missed = np.nan if np.isnan(value).all() else np.mean((truth < low) | (truth > high))
        row |= {name: value.mean(), f"{name} missed": missed}
        row |= {f"{name} too high": np.mean(truth < low)}
    return row


def interval_rows(work):
    for name, case in CASES.items():
        found = summarise(case, runs=600)
        yield {
            "Case": name,
            "Mean AUC: true, adflow's, pooled": figure(
                [found[n] for n in ("true AUC", "leading", "usual")], ".2f"
            ),
            "adflow's interval misses": figure(100 * found["leading missed"], ".1f", "%"),
            "It lies above the truth": figure(100 * found["leading too high"], ".1f", "%"),
            "DeLong's on the pooled folds misses": figure(100 * found["usual missed"], ".1f", "%"),
        }


PARTS = {"intervals": interval_rows}
