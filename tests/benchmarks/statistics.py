"""The group statistics on the ``ixi`` heads with made-up labels, and on made-up tables."""

import shutil
from contextlib import redirect_stdout
from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd
from statsmodels.formula.api import ols

from adflow.bids import names
from adflow.bids.names import Scan
from adflow.bids.results import ICV
from adflow.bids.tsv import write_tsv
from adflow.cli.app import main as adflow_main
from adflow.data.regions import measure_name
from adflow.imaging.image import load_image
from adflow.imaging.template import region_names
from adflow.stats.analysis import vbm
from adflow.stats.analysis.options import ALPHA, Analysis
from adflow.study.ratings import read_result
from tests.benchmarks import norms
from tests.benchmarks.error_rates import ANY_FINDING, SINGLE_TEST
from tests.benchmarks.runs import made, real
from tests.benchmarks.study import IXI, link_study
from tests.benchmarks.tables import count, figure, share
from tests.benchmarks.usage import measure
from tests.planted import widen_horns
from tests.privacy import solved_labels
from tests.reports.synthetic import MODULATED, Study
from tests.stats.cohorts import design_of, people_with
from tests.stats.simulations import region_p

LEFT_HIPPOCAMPUS = 48
"""In the dataset's own labels, which adflow did not make."""
PLANTED_PEOPLE, PLANTED_LOSS, SITE_SHIFT = 20, 0.2, 0.1
REGIONS = list(region_names().values())


def read_people(work):
    """Those whose scan did not fail, and their regional volumes."""
    real(work, "ixi")
    table = read(IXI / "participants.tsv").dropna()
    results = [read_result(work / "ixi", Scan(name)) for name in table["participant_id"]]
    table[ICV] = [result.measures.get(ICV) for result in results]
    volumes = pd.DataFrame([result.regions for result in results if result.usable])
    return table[[result.usable for result in results]].reset_index(drop=True), volumes


def read(file):
    return pd.read_csv(file, sep="\t")


def with_site_effect(values, second):
    """At the second site, values are 10% higher and spread half as much again."""
    mean, values = values.mean(0), values.copy()
    values[second] = 1.5 * values[second] + (SITE_SHIFT - 0.5) * mean
    return values


def random_labels(count, random, unbalanced):
    """Equal groups; or a small site of 75% patients, and a large one of 15%."""
    place = random.permutation(count) / count
    if not unbalanced:
        return place < 0.5, np.zeros(count, bool)
    return (place < 0.75 * 0.3) | (place >= 1 - 0.15 * 0.7), place < 0.3


def null_rows(work, tries=300, permutations=39):
    """Every hundredth voxel is tested."""
    table, volumes = read_people(work)
    files = [Scan(name).path(work / "ixi", MODULATED) for name in table["participant_id"]]
    with vbm.smoothed_maps(files, Analysis().smoothing_mm, vbm.LEAST_GM, work) as maps:
        maps.tested[np.arange(len(maps.tested)) % 100 > 0] = False
        data = {"Voxels": np.hstack(list(maps.blocks())), "Regions": volumes.to_numpy()}

    def finds_any(case, kind, seed):
        design, values = null_study(case, table, data[kind], np.random.default_rng(seed))
        analysis = Analysis(correction="fdr", permutations=permutations, seed=seed)
        if kind == "Regions":
            return region_p(design, values, analysis).min() <= ALPHA
        return (
            vbm.fit_voxels([values].copy, maps.mask, design, design.contrasts[0], analysis)[1].min() <= ALPHA
        )

    for case, label in CASES.items():
        yield {"Any finding, `fdr`": label} | {
            kind: share([finds_any(case, kind, seed) for seed in range(tries)], ANY_FINDING) for kind in data
        }


def null_study(case, table, values, random):
    """Random labels. ``variable``: 20 patients, who lie 1.5 times as far from their expected values."""
    ill, second = random_labels(len(table), random, case == "unbalanced")
    values = with_site_effect(values, second)
    if case == "variable":
        ill = random.permutation(len(table)) < 20
        known = np.column_stack([np.ones(len(table)), table["age"], table["sex"] == "M", table[ICV]])
        values[ill] += 0.5 * (values - known @ np.linalg.lstsq(known, values)[0])[ill]
    people = table.assign(diagnosis=np.where(ill, "AD", "CN"), site=second).to_dict("records")
    return design_of(people, label_column="diagnosis", covariates=("site",)), values


def planted_head(scan):
    """The raw scan, in which part of the left hippocampus has become CSF."""
    head = load_image(scan.path(IXI, "T1w.nii.gz"))
    labels = load_image(scan.path(IXI / "derivatives/dlmuse", "dseg.nii.gz"))
    sides = [labels.with_data(labels.data == label) for label in (LEFT_HIPPOCAMPUS, LEFT_HIPPOCAMPUS - 1)]
    csf = np.median(head.data[np.isin(labels.data, (51, 52))])
    both = widen_horns(head, sides, csf, 1 - PLANTED_LOSS)
    return head.with_data(np.where(sides[0].data, both.data, head.data))


@cache
def planted_study(work):
    """IXI with a loss planted in some people. Returns their table, and the command of an analysis."""
    table = read_people(work)[0]
    scans, everyone = list(map(Scan, table["participant_id"])), read(IXI / "participants.tsv").dropna()
    drawn = (
        np.random.default_rng(0).choice(everyone["participant_id"], PLANTED_PEOPLE, replace=False).tolist()
    )
    ill = made(work, "vbm-planted", ((name, planted_head(Scan(name))) for name in drawn))
    sources = [
        (s, ill[s.name].bids, ill[s.name].out) if s.name in ill else (s, IXI, work / "ixi") for s in scans
    ]
    table = table.assign(diagnosis=["AD" if scan.name in ill else "CN" for scan in scans])
    return table, [
        *link_study(work / "vbm", table, sources),
        "--label-column",
        "diagnosis",
        "--permutations",
        "99",
    ]


@cache
def planted_analysis(work, correction):
    """The tables of its clusters and regions."""
    measure([*planted_study(work)[1], "--correction", correction, "--analysis", correction])
    private = work / "vbm/out.private"
    return read(private / f"group_vbm-{correction}_clusters.tsv"), read(
        private / f"group_regions-{correction}.tsv"
    )


def planted_volumes(work):
    """The effects in the regions, and the table of people and volumes that they were fitted to."""
    effects = planted_analysis(work, "fdr")[1].set_index("region").query("unit == 'ml'")
    data = read(work / "vbm/out/group_volumes.tsv").merge(planted_study(work)[0].drop(columns=ICV))
    data = data.query("verdict != 'fail'").copy()
    data["hippocampus_ml"] = data["left_hippocampus_ml"] + data["right_hippocampus_ml"]
    data["ill"] = (data["diagnosis"] == "AD").astype(float)
    return effects, data


def planted_rows(work):
    for correction in ("fdr", "fwe", "tfce"):
        peaks = planted_analysis(work, correction)[0].query("peak == 1")
        clusters = "; ".join(f"{peak.region}, {peak.volume_ml:.1f} ml" for peak in peaks.itertuples())
        yield {"Measure": f"Clusters with `{correction}`", "Measured": clusters or "**none**"}
    ours, data = planted_volumes(work)
    fits = [ols(f"{region}_ml ~ ill + age + sex + icv_ml", data).fit() for region in ours.index]
    direct = np.array([(fit.params["ill"], fit.HC2_se["ill"]) for fit in fits])
    yield {
        "Measure": "Regions' effects and errors: largest relative difference from statsmodels",
        "Measured": f"{np.abs(ours[['effect', 'se']].to_numpy() / direct - 1).max():.0e}",
    }


def privacy_rows(work):
    controls, (effects, data) = norms.ixi_controls(work), planted_volumes(work)
    by_norms = f"{norms.controls_recovered(norms.bundled(), controls)} of {len(controls)}"
    by_analysis = count(solved_labels(data, effects["effect"]) == (data["ill"] > 0))
    for source, found in (
        ("the z-scores of norms that were fitted to 30 of them", by_norms),
        ("a regional analysis and `group_volumes.tsv`", by_analysis),
    ):
        yield {"Labels solved for from": source, "People of IXI": found}


def sites_rows(work):
    """The second site has two thirds of the older half, and a third of the younger."""
    table, volumes = read_people(work)
    random, older = np.random.default_rng(0), table["age"] > table["age"].median()
    table = table.assign(site=np.where(random.random(len(table)) < np.where(older, 2 / 3, 1 / 3), 11, 2))
    scans, folder = list(map(Scan, table["participant_id"])), work / "sites"
    command = link_study(folder, table, [(scan, IXI, work / "ixi") for scan in scans])
    shifted = volumes + np.outer(table["site"] == 11, SITE_SHIFT * volumes.mean())
    for scan, (_, row) in zip(scans, shifted.iterrows(), strict=True):
        (file := scan.path(folder / "out", names.REGION_VOLUMES)).unlink()
        row.rename_axis("name").rename("volume_ml").to_csv(file, sep="\t")
    measure(
        [*command, "--formula", "age + sex + icv", "--harmonize", "site", "--analysis-dir", folder / "own"]
    )
    keys = [f"{name.lower().replace(' ', '_').replace('-', '_')}_ml" for name in volumes]
    harmonized = read(folder / "own/group_regions-age_harmonized.tsv")[keys].set_axis(volumes.columns, axis=1)

    def fits(values, more=""):
        return [ols(f"y ~ age + sex + icv_ml{more}", table.assign(y=values[name])).fit() for name in volumes]

    truth = fits(volumes)
    aged, slopes = (
        np.array([abs(f.tvalues["age"]) > 4 for f in truth]),
        np.array([f.params["age"] for f in truth]),
    )
    for name, values, more in (
        ("as measured, fitted with the site", volumes, " + C(site)"),
        ("shifted", shifted, ""),
        ("after ComBat", harmonized, ""),
    ):
        shift = np.array([fit.params["C(site)[T.11]"] for fit in fits(values, " + C(site)")]) / volumes.mean()
        error = np.abs(np.array([fit.params["age"] for fit in fits(values, more)]) / slopes - 1)[aged]
        yield {
            "Volumes": name,
            "The site's shift": figure(100 * shift.mean(), "+.1f", "%"),
            "Age slope's error: median": f"{np.median(error):.1%}",
            "Largest": f"{error.max():.1%}",
            "Regions within 10%": count(error <= 0.1),
        }


def write_volumes(made_up, name, volumes):
    rows = [{"name": region, "volume_ml": ml} for region, ml in zip(REGIONS, volumes, strict=True)]
    write_tsv(made_up.add_tables(name).path(made_up.out, names.REGION_VOLUMES), rows)


def variable_patients(made_up):
    """20 patients have 1.5 times the SD of 63 controls."""
    people = [p | {"diagnosis": "AD" if p["number"] < 20 else "CN"} for p in people_with(83)]
    for person in people:
        sd = 0.3 if person["diagnosis"] == "AD" else 0.2
        write_volumes(made_up, person["participant_id"], made_up.random.normal(4, sd, len(REGIONS)))
    return people, []


def small_sites(made_up):
    """30 sites of four, each with its own shifts and SD."""
    random, people = made_up.random, people_with(120)
    shifts, sds = random.normal(4, 0.2, (30, len(REGIONS))), random.uniform(0.14, 0.28, 30)
    for person, place in zip(people, random.permutation(120), strict=True):
        site = place // 4
        person |= {"diagnosis": ("CN", "AD")[person["number"] % 2], "site": site}
        write_volumes(made_up, person["participant_id"], random.normal(shifts[site], sds[site]))
    return people, ["--harmonize", "site"]


def uneven_visits(made_up):
    """Two visits are 0.5 to 4 years apart. 20 patients leave sooner, and their rates vary twice as much."""
    random, people = made_up.random, people_with(83)
    for person in people:
        ill = person["number"] < 20
        person["diagnosis"] = "AD" if ill else "CN"
        months = 6 + 6 * int(8 * np.random.default_rng(person["number"]).random() ** (1 + ill))
        changes = random.normal(random.normal(-1, 0.5 * (1 + ill), len(REGIONS)) * months / 12, 1.4)
        factors = dict(zip(map(measure_name, REGIONS), np.exp(changes / 100), strict=True))
        visits = {"M000": (0, {}), f"M{months:03}": (months / 12, factors)}
        made_up.add_course(person["participant_id"], visits)
    return people, ["--test", "diagnosis:years"]


def command_rows(work):
    """Through the command, on made-up measures with no true effect. Each region of a try gives one p."""
    for label, (write_study, tries) in STUDIES.items():
        folder, p, found = work / "null-study", [], []
        shutil.rmtree(folder, ignore_errors=True)
        made_up = Study(folder)
        for _ in range(tries):
            people, options = write_study(made_up)
            made_up.write_participants(people)
            options += ["--label-column", "diagnosis", "--analysis", "null", "--regions", *REGIONS]
            # Drawing a hundred panels would take most of the time.
            with redirect_stdout(None), patch("adflow.reports.morphometry._write_measures", return_value=[]):
                assert adflow_main([str(made_up.bids), str(made_up.out), "group", *options]) == 0
            table = read(made_up.private / "group_regions-null.tsv")
            found.append(table["p_corrected"].min() <= ALPHA)
            p += table["p"].tolist()
        yield {
            "With no true effect": label,
            "p under 0.05": share(np.array(p) < ALPHA, SINGLE_TEST),
            "Runs with any finding, `fdr`": count(found),
        }


STUDIES = {
    "20 patients of 83 have 1.5 times the SD": (variable_patients, 40),
    "`--harmonize`, 30 sites of four": (small_sites, 20),
    "rates: visits 0.5 to 4 years apart, and patients' rates vary twice as much": (uneven_visits, 20),
}
CASES = {"equal": "equal groups", "unbalanced": "unbalanced sites", "variable": "20 more variable patients"}
PARTS = {
    "planted-vbm": planted_rows,
    "solved-labels": privacy_rows,
    "sites": sites_rows,
    "null-heads": null_rows,
    "null-command": command_rows,
}
