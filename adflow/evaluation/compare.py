"""Comparing evaluations: t-tests across trials, DeLong's test within each, and the cohorts."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from adflow.bids.tsv import MISSING, read_tsv, write_tsv
from adflow.errors import DatasetError
from adflow.evaluation.estimates import difference_rows
from adflow.evaluation.metrics import ALL, MEASURES, Rows, auc_of
from adflow.evaluation.results import Results, Tables
from adflow.evaluation.scoring import TEST
from adflow.models.folder import MODEL
from adflow.stats.characteristics import characteristic_rows
from adflow.stats.inference import delong_test, t_test

_DESCRIPTIVE = "descriptive: trials share people, so p is too small"


def compare(first_dir: Path, second_dir: Path) -> Tables:
    """Compare each model of one evaluation with each of the other that has the same classes."""
    first, second = Results.read(first_dir), Results.read(second_dir)
    tables: Tables = defaultdict(list)
    for one, other in itertools.product(first.models, second.models):
        classes = first.models[one]["classes"]
        if set(classes) != set(second.models[other]["classes"]):
            continue
        names = {"model": one, "other_model": other}
        tests = _test_rows(first, one), _test_rows(second, other)
        if not classes:
            if first.models[one]["target"] == second.models[other]["target"]:
                tables["error_differences"] += [names | row for row in difference_rows(*tests)]
            continue
        if len(classes) == 2 and list(classes) != list(second.models[other]["classes"]):
            raise DatasetError(
                f"'{one}' and '{other}' have opposite positive classes, so one's sensitivity is the other's "
                "specificity. Train both with the same --classes."
            )
        # Trials pair up when they are the same networks, or are tested on the same people.
        people = [test.groupby("trial")["person"].agg(frozenset).to_dict() for test in tests]
        paired = (
            first.models[one]["fingerprints"] == second.models[other]["fingerprints"]
            or people[0] == people[1]
        )
        trials = _trial_rows(first, one), _trial_rows(second, other)
        for scope in trials[0]["scope"].unique():
            sides = (frame[frame["scope"] == scope] for frame in trials)
            tables["trials"] += [names | {"scope": scope} | row for row in trial_tests(*sides, paired=paired)]
        tables["delong"] += [names | row for row in delong_rows(*tests, classes)]
        tables["cohorts"] += [names | row for row in cohort_rows((first, one), (second, other), classes)]
    if not any(tables.values()):
        raise DatasetError(
            "No model in one evaluation has the same classes as a model in the other, "
            "or the same target and test people."
        )
    return {name: rows for name, rows in tables.items() if rows}


def trial_tests(first: pd.DataFrame, second: pd.DataFrame, *, paired: bool) -> Rows:
    """Student's t-test of each measure, from a row a trial; if the trials correspond, the paired test too."""
    both = first.merge(second, on="trial", suffixes=("", "_other"))
    for measure in MEASURES:
        samples = {False: (first[measure].dropna(), second[measure].dropna())}
        if paired:
            pairs = both[[measure, f"{measure}_other"]].dropna()
            samples[True] = pairs[measure], pairs[f"{measure}_other"]
        for is_paired, (one, other) in samples.items():
            if len(one) and len(other):
                t, p = t_test(one.tolist(), other.tolist(), paired=is_paired)
                test = "paired t" if is_paired else "Student's t"
                row = {"measure": measure, "test": test, "trials": len(one), "other_trials": len(other)}
                yield row | {
                    "mean": one.mean(),
                    "other_mean": other.mean(),
                    "t": t,
                    "p": p,
                    "use": _DESCRIPTIVE,
                }


def delong_rows(first: pd.DataFrame, second: pd.DataFrame, classes: Sequence[str]) -> Rows:
    """DeLong's test between two methods, trial by trial. A lone trial is compared with every one."""
    sides = [dict(iter(frame.groupby("trial", sort=False))) for frame in (first, second)]
    for (trial, one), (other_trial, other) in itertools.product(*(side.items() for side in sides)):
        if trial == other_trial or min(map(len, sides)) == 1:
            areas = auc_of(one, classes), auc_of(other, classes)
            z, p = delong_test(*areas)
            shared = len(set(one["person"]) & set(other["person"]))
            row = {"trial": trial if len(sides[0]) > 1 else other_trial, "shared_people": shared}
            yield row | {"auc": areas[0].value, "other_auc": areas[1].value, "z": z, "p": p}


def write_comparison(tables: Tables, folder: Path) -> None:
    for name, rows in tables.items():
        write_tsv(folder / f"compare_{name}.tsv", rows)


def format_tables(tables: Tables) -> str:
    """Aligned text, for a terminal."""
    texts = {
        name: pd.DataFrame(rows).to_string(index=False, na_rep=MISSING, float_format="{:.4g}".format)
        for name, rows in tables.items()
    }
    return "\n\n".join(f"{name}\n{text}" for name, text in texts.items())


def _test_rows(results: Results, model: str) -> pd.DataFrame:
    frame = results.table("predictions", model)
    return frame[(frame["method"] == MODEL) & (frame["role"] == TEST)]


def _trial_rows(results: Results, model: str) -> pd.DataFrame:
    frame = results.table("metrics", model)
    return frame[(frame["method"] == MODEL) & (frame["class"] == ALL) & frame["trial"].str.isdigit()]


def cohort_rows(first: tuple[Results, str], second: tuple[Results, str], classes: Sequence[str]) -> Rows:
    """Bae's Table 3: within each class, one dataset against the other. Nothing if they share people."""
    sides = [
        [row for row in read_tsv(results.folder / "people.tsv") if row["model"] == model]
        for results, model in (first, second)
    ]
    if {row["person"] for row in sides[0]} & {row["person"] for row in sides[1]}:
        return
    columns = [
        name for name in sides[0][0] if name in sides[1][0] and name not in ("model", "person", "label")
    ]
    for name in classes:
        groups = {
            title: [
                {k: None if v == MISSING else v for k, v in row.items()}
                for row in rows
                if row["label"] == name
            ]
            for title, rows in zip(("first", "second"), sides, strict=True)
        }
        yield from ({"class": name} | row for row in characteristic_rows(groups, columns))
