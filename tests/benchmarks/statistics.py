"""Check the group statistics on adflow's derivatives of the ``ixi`` heads, with made-up labels.

    python -m tests.benchmarks.statistics DERIVATIVES WORK_DIR [--parts null planted sites rates scaling]

DERIVATIVES is only read. WORK_DIR keeps the planted scans' results, so that a second run reuses them.
"""

import argparse
import shlex
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binomtest
from statsmodels.formula.api import ols
from statsmodels.stats.multitest import multipletests

from adflow.bids import names
from adflow.bids.names import Scan
from adflow.bids.results import ICV
from adflow.imaging.image import load_image
from adflow.stats.analysis import vbm
from adflow.stats.analysis.formula import read_model
from adflow.stats.analysis.harmonize import harmonize
from adflow.stats.analysis.options import ALPHA, Analysis
from adflow.stats.analysis.regions import fit_rates, fit_regions
from adflow.study.ratings import read_result
from tests.benchmarks import study
from tests.benchmarks.study import IXI, link_study
from tests.benchmarks.usage import measure, print_table
from tests.datasets import BIN, make_dataset
from tests.planted import widen_horns
from tests.reports.synthetic import MODULATED
from tests.stats.cohorts import design_of

LEFT_HIPPOCAMPUS = 48
"""In the dataset's own labels, which adflow did not make."""
PLANTED_PEOPLE, PLANTED_LOSS, SITE_SHIFT = 20, 0.2, 0.1


def read_people(derivatives):
    """Those whose scan did not fail, and their regional volumes."""
    table = pd.read_csv(IXI / "participants.tsv", sep="\t").dropna()
    results = [read_result(derivatives, Scan(name)) for name in table["participant_id"]]
    table[ICV] = [result.measures.get(ICV) for result in results]
    volumes = pd.DataFrame([result.regions for result in results if result.usable])
    return table[[result.usable for result in results]].reset_index(drop=True), volumes


def read(file):
    return pd.read_csv(file, sep="\t")


@dataclass(frozen=True, eq=False)
class LoadedMaps(vbm.Maps):
    values: np.ndarray

    def blocks(self):
        return np.array_split(self.values, 1 + self.values.size // 2**19, axis=1)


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


def null_rows(arguments, table, volumes):
    files = [Scan(name).path(arguments.derivatives, MODULATED) for name in table["participant_id"]]
    with vbm.smoothed_maps(files, Analysis().smoothing_mm, vbm.LEAST_GM, arguments.work_dir) as stored:
        stored.tested[np.arange(len(stored.tested)) % arguments.every > 0] = False
        maps = LoadedMaps(**vars(stored), values=np.hstack(list(stored.blocks())))
        for unbalanced in (sites == "unbalanced" for sites in arguments.sites):
            for test in (test for test in arguments.tests if unbalanced or test != "combat"):
                tries = range(arguments.tries)
                found = [
                    finds(test, maps, table, volumes, unbalanced, n, arguments.permutations) for n in tries
                ]
                yield {"Test": test, "Sites": "unbalanced" if unbalanced else "one", **false_findings(found)}


def false_findings(found):
    low, high = binomtest(int(sum(found)), len(found)).proportion_ci()
    return {
        "Tries with a false finding": f"{sum(found)} of {len(found)}",
        "95% interval": f"{low:.1%} to {high:.1%}",
    }


def finds(test, maps, table, volumes, unbalanced, seed, permutations):
    """Whether anything is significant with random labels."""
    ill, second = random_labels(len(table), np.random.default_rng(seed), unbalanced)
    people = table.assign(diagnosis=np.where(ill, "AD", "CN"), site=second).to_dict("records")
    design = design_of(people, label_column="diagnosis", covariates=("site",))
    analysis = Analysis(correction="tfce" if test == "tfce" else "fwe", permutations=permutations, seed=seed)
    if test in ("fwe", "tfce"):
        maps = replace(maps, values=with_site_effect(maps.values, second)) if unbalanced else maps
        # Most tries are settled by the first fifth of the permutations, as p can only gain exceedances.
        counts = ((permutations + 1) // 5, permutations + 1)
        lowest = (
            vbm.permuted_p(maps, design, design.contrasts[0], replace(analysis, permutations=n - 1)).min() * n
            for n in counts
        )
        return all(round(exceedances) <= ALPHA * (permutations + 1) for exceedances in lowest)
    volumes = pd.DataFrame(with_site_effect(volumes.to_numpy(), second))
    if test == "combat":
        volumes = harmonize(volumes, design, "site").volumes
    return min(row["p_corrected"] for row in fit_regions(volumes, design, analysis)) <= ALPHA


def planted_head(scan):
    """The raw scan, in which part of the left hippocampus has become CSF."""
    head = load_image(scan.path(IXI, "T1w.nii.gz"))
    labels = load_image(scan.path(IXI / "derivatives/dlmuse", "dseg.nii.gz"))
    sides = [labels.with_data(labels.data == label) for label in (LEFT_HIPPOCAMPUS, LEFT_HIPPOCAMPUS - 1)]
    csf = np.median(head.data[np.isin(labels.data, (51, 52))])
    both = widen_horns(head, sides, csf, 1 - PLANTED_LOSS)
    return head.with_data(np.where(sides[0].data, both.data, head.data))


def process_planted(folder, adflow):
    """Returns the scans that were drawn, and their raw dataset. Their results are in ``folder / "out"``."""
    everyone = read(IXI / "participants.tsv").dropna()["participant_id"]
    drawn = list(map(Scan, np.random.default_rng(0).choice(everyone, PLANTED_PEOPLE, replace=False).tolist()))
    new = {s.name: planted_head(s) for s in drawn if not s.path(folder / "bids", "T1w.nii.gz").exists()}
    raw = make_dataset(folder / "bids", new)
    process = [*shlex.split(adflow), raw, folder / "out", "participant", "--model", "none", "--nprocs", "1"]
    subprocess.run(process, check=True, stdout=subprocess.DEVNULL)
    return drawn, raw


def planted_rows(arguments, table, _):
    scans, folder = list(map(Scan, table["participant_id"])), arguments.work_dir / "planted-scans"
    drawn, raw = process_planted(folder, arguments.adflow)
    ill = [scan in drawn for scan in scans]
    sources = [
        (s, raw, folder / "out") if i else (s, IXI, arguments.derivatives)
        for s, i in zip(scans, ill, strict=True)
    ]
    table, out = table.assign(diagnosis=np.where(ill, "AD", "CN")), arguments.work_dir / "planted/out"
    command = [*link_study(out.parent, table, sources), "--label-column", "diagnosis", "--permutations", "99"]
    for correction in ("fdr", "fwe", "tfce"):
        measure([*command, "--correction", correction, "--analysis", correction])
        peaks, regions = (
            read(out / f"group_vbm-{correction}_clusters.tsv"),
            read(out / f"group_regions-{correction}.tsv"),
        )
        found = regions[regions["p_corrected"] <= ALPHA].sort_values("p")
        yield {
            "Correction": correction,
            "Clusters": "; ".join(
                f"{p.region} (z {p.peak_z:.1f}, p {p.p_corrected:.2g}, {p.volume_ml:.1f} ml)"
                for p in peaks[peaks["peak"] == 1].itertuples()
            ),
            "Regions": "; ".join(f"{row.region} {row.percent:+.1f}%" for row in found.itertuples()),
        }
    compare_with_statsmodels(out, table)


def compare_with_statsmodels(out, table):
    ours = read(out / "group_regions-fdr.tsv").set_index("region")
    data = read(out / "group_volumes.tsv").merge(table.drop(columns=ICV)).query("verdict != 'fail'").copy()
    data["hippocampus_ml"] = data["left_hippocampus_ml"] + data["right_hippocampus_ml"]
    data["ill"] = (data["diagnosis"] == "AD").astype(float)
    fits = [ols(f"{region}_ml ~ ill + age + sex + icv_ml", data).fit() for region in ours.index]
    direct = pd.DataFrame(
        [
            (fit.params["ill"], *fit.conf_int().loc["ill"], fit.tvalues["ill"], fit.pvalues["ill"])
            for fit in fits
        ],
        ours.index,
        ["effect", "ci_low", "ci_high", "t", "p"],
    )
    direct["p_corrected"] = multipletests(direct["p"], method="fdr_bh")[1]
    difference = (ours[direct.columns] / direct - 1).abs().max(axis=None)
    print(f"\nLargest relative difference from statsmodels in {len(ours)} regions: {difference:.1e}")
    # Each effect is one weighted sum of the people's volumes, so the weights can be solved for.
    weights = np.linalg.lstsq(data[ours.index + "_ml"].to_numpy().T, ours["effect"], rcond=None)[0]
    right = int(((weights > 0) == (data["ill"] > 0)).sum())
    print(f"Labels that the regional table and group_volumes.tsv together give away: {right} of {len(data)}")


def sites_rows(arguments, table, volumes):
    """The second site has two thirds of the older half, and a third of the younger."""
    random, older = np.random.default_rng(0), table["age"] > table["age"].median()
    table = table.assign(site=np.where(random.random(len(table)) < np.where(older, 2 / 3, 1 / 3), 11, 2))
    scans, folder = list(map(Scan, table["participant_id"])), arguments.work_dir / "sites"
    command = link_study(folder, table, [(scan, IXI, arguments.derivatives) for scan in scans])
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
        ("harmonised", harmonized, ""),
    ):
        shift = np.array([fit.params["C(site)[T.11]"] for fit in fits(values, " + C(site)")]) / volumes.mean()
        error = np.abs(np.array([fit.params["age"] for fit in fits(values, more)]) / slopes - 1)[aged]
        yield {
            "Volumes": name,
            "Site's shift, mean": f"{shift.mean():+.1%}",
            "Site's shift, median size": f"{shift.abs().median():.1%}",
            f"Age slope's median error, in {aged.sum()} regions with t beyond 4": f"{np.median(error):.1%}",
            "Largest": f"{error.max():.1%}",
            "Within 10%": int((error <= 0.1).sum()),
        }


def rates_rows(arguments, table, _):
    """Made-up volumes of 40 people, whose rates differ but not by group. Each region is one try."""
    random, analysis, count = np.random.default_rng(0), Analysis(formula="diagnosis * years + age"), 40
    people = table[:count].assign(diagnosis=np.where(np.arange(count) % 3, "CN", "AD"))
    design, tries = design_of(people.to_dict("records"), formula=analysis.formula), 3 * arguments.tries
    for most in (2, 4):
        person = np.repeat(np.arange(count), random.integers(2, most + 1, count))
        years = (
            pd.Series(person).groupby(person).cumcount().to_numpy() * random.uniform(0.5, 2, count)[person]
        )
        sizes, rates = (random.normal(0, spread, (count, tries))[person] for spread in (10, 1))
        logs = sizes + rates * years[:, None] + random.normal(size=sizes.shape) * np.geomspace(0.2, 2, tries)
        index = pd.MultiIndex.from_arrays([person, years], names=["person", "years"])
        rows = fit_rates(
            pd.DataFrame(np.exp(logs / 100), index), design, read_model(analysis).baseline, analysis
        )
        p = np.array([row["p"] for row in rows if "p" in row])
        yield {"Visits": f"2 to {most}", "Converged": f"{len(p)} of {tries}", **false_findings(p <= ALPHA)}


def scaling_rows(arguments, *_):
    return study.rows(arguments.derivatives, arguments.work_dir, arguments.work)


PARTS = {
    "null": null_rows,
    "planted": planted_rows,
    "sites": sites_rows,
    "rates": rates_rows,
    "scaling": scaling_rows,
}
SITES = ("one", "unbalanced")
TESTS = ("fwe", "tfce", "regions", "combat")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("derivatives", type=lambda text: Path(text).resolve())
    parser.add_argument("work_dir", type=lambda text: Path(text).resolve())
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--tests", nargs="+", choices=TESTS, default=TESTS, help="of the part null")
    parser.add_argument("--sites", nargs="+", choices=SITES, default=SITES, help="of the part null")
    parser.add_argument(
        "--every", type=int, default=1, help="test only every nth voxel, for more tries of fwe"
    )
    parser.add_argument(
        "--work", nargs="+", choices=study.WORK, default=study.WORK, help="of the part scaling"
    )
    parser.add_argument("--tries", type=int, default=100)
    parser.add_argument("--permutations", type=int, default=19, help="in each try; 19 give an exact 5%% test")
    parser.add_argument("--adflow", default=str(BIN / "adflow"), help="the command that made DERIVATIVES")
    arguments = parser.parse_args()
    arguments.work_dir.mkdir(parents=True, exist_ok=True)
    table, volumes = read_people(arguments.derivatives)
    print(f"{len(table)} people")
    for part in arguments.parts:
        print_table(PARTS[part](arguments, table, volumes))


if __name__ == "__main__":
    main()
