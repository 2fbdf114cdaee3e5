"""Check the group statistics on adflow's derivatives of the ``ixi`` heads, with made-up labels.

    python -m tests.benchmarks.statistics DERIVATIVES WORK_DIR [--parts null planted sites command scaling]

DERIVATIVES is only read. WORK_DIR keeps the planted scans' results, so that a second run reuses them.
"""

import argparse
import itertools
import shlex
import shutil
import subprocess
from contextlib import redirect_stdout
from pathlib import Path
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
from tests.benchmarks import study
from tests.benchmarks.error_rates import share
from tests.benchmarks.study import IXI, link_study
from tests.benchmarks.usage import measure, print_table
from tests.datasets import BIN, make_dataset
from tests.planted import widen_horns
from tests.privacy import solved_labels
from tests.reports.synthetic import MODULATED, Study
from tests.stats.cohorts import design_of, people_with
from tests.stats.simulations import region_p

LEFT_HIPPOCAMPUS = 48
"""In the dataset's own labels, which adflow did not make."""
PLANTED_PEOPLE, PLANTED_LOSS, SITE_SHIFT = 20, 0.2, 0.1
REGIONS = list(region_names().values())


def read_people(derivatives):
    """Those whose scan did not fail, and their regional volumes."""
    table = pd.read_csv(IXI / "participants.tsv", sep="\t").dropna()
    results = [read_result(derivatives, Scan(name)) for name in table["participant_id"]]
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


def null_rows(arguments, table, volumes):
    files = [Scan(name).path(arguments.derivatives, MODULATED) for name in table["participant_id"]]
    with vbm.smoothed_maps(files, Analysis().smoothing_mm, vbm.LEAST_GM, arguments.work_dir) as maps:
        maps.tested[np.arange(len(maps.tested)) % arguments.every > 0] = False
        data = {"voxels": np.hstack(list(maps.blocks())), "regions": volumes.to_numpy()}
    for case, (kind, correction) in itertools.product(arguments.cases, map(TESTS.get, arguments.tests)):
        found = []
        for seed in range(arguments.tries):
            design, values = null_study(case, table, data[kind], np.random.default_rng(seed))
            analysis = Analysis(correction=correction, permutations=arguments.permutations, seed=seed)
            if kind == "voxels":
                p = vbm.fit_voxels([values].copy, maps.mask, design, design.contrasts[0], analysis)[1]
            else:
                p = region_p(design, values, analysis)
            found.append(p.min() <= ALPHA)
        yield {"Case": case, "Test": f"{kind}, `{correction}`", "Tries with a false finding": share(found)}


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
    private = out.with_suffix(".private")
    for correction in ("fdr", "fwe", "tfce"):
        measure([*command, "--correction", correction, "--analysis", correction])
        peaks, regions = (
            read(private / f"group_vbm-{correction}_clusters.tsv"),
            read(private / f"group_regions-{correction}.tsv"),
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
    ours = (
        read(out.with_suffix(".private") / "group_regions-fdr.tsv").set_index("region").query("unit == 'ml'")
    )
    data = read(out / "group_volumes.tsv").merge(table.drop(columns=ICV)).query("verdict != 'fail'").copy()
    data["hippocampus_ml"] = data["left_hippocampus_ml"] + data["right_hippocampus_ml"]
    data["ill"] = (data["diagnosis"] == "AD").astype(float)
    fits = [ols(f"{region}_ml ~ ill + age + sex + icv_ml", data).fit() for region in ours.index]
    direct = pd.DataFrame(
        [(fit.params["ill"], fit.HC2_se["ill"]) for fit in fits], ours.index, ["effect", "se"]
    )
    difference = (ours[direct.columns] / direct - 1).abs().max(axis=None)
    print(f"\nLargest relative difference from statsmodels in {len(ours)} regions: {difference:.1e}")
    right = int((solved_labels(data, ours["effect"]) == (data["ill"] > 0)).sum())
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


def command_rows(arguments, *_):
    """Through the command, on made-up measures with no true effect. Each region of a try gives one p."""
    for case in arguments.studies:
        folder, p, found = arguments.work_dir / case, [], []
        shutil.rmtree(folder, ignore_errors=True)
        made_up = Study(folder)
        for _ in range(arguments.tries):
            people, options = STUDIES[case](made_up)
            made_up.write_participants(people)
            options += ["--label-column", "diagnosis", "--analysis", "null", "--regions", *REGIONS]
            # Drawing a hundred panels would take most of the time.
            with redirect_stdout(None), patch("adflow.reports.morphometry._write_measures", return_value=[]):
                assert adflow_main([str(made_up.bids), str(made_up.out), "group", *options]) == 0
            table = read(made_up.private / "group_regions-null.tsv")
            found.append(table["p_corrected"].min() <= ALPHA)
            p += table["p"].tolist()
        yield {"Study": case, "Any finding, `fdr`": share(found), "p under 0.05": share(np.array(p) < ALPHA)}


def scaling_rows(arguments, *_):
    return study.rows(arguments.derivatives, arguments.work_dir, arguments.work)


PARTS = {
    "null": null_rows,
    "planted": planted_rows,
    "sites": sites_rows,
    "command": command_rows,
    "scaling": scaling_rows,
}
STUDIES = {"variable": variable_patients, "harmonize": small_sites, "rates": uneven_visits}
CASES = ("equal", "unbalanced", "variable")
TESTS = {
    "fdr": ("voxels", "fdr"),
    "fwe": ("voxels", "fwe"),
    "tfce": ("voxels", "tfce"),
    "regions": ("regions", "fdr"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("derivatives", type=lambda text: Path(text).resolve())
    parser.add_argument("work_dir", type=lambda text: Path(text).resolve())
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--tests", nargs="+", choices=TESTS, default=TESTS, help="of the part null")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES, help="of the part null")
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=STUDIES, help="of the part command")
    parser.add_argument(
        "--every", type=int, default=1, help="test only every nth voxel, for more tries of fwe"
    )
    parser.add_argument(
        "--work", nargs="+", choices=study.WORK, default=study.WORK, help="of the part scaling"
    )
    parser.add_argument("--tries", type=int, default=100)
    parser.add_argument("--permutations", type=int, default=99, help="in each try")
    parser.add_argument("--adflow", default=str(BIN / "adflow"), help="the command that made DERIVATIVES")
    arguments = parser.parse_args()
    arguments.work_dir.mkdir(parents=True, exist_ok=True)
    table, volumes = read_people(arguments.derivatives)
    print(f"{len(table)} people")
    for part in arguments.parts:
        print_table(PARTS[part](arguments, table, volumes))


if __name__ == "__main__":
    main()
