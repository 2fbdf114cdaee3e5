"""Analyses through the command, on made-up derivatives."""

import resource
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import pytest
from nibabel.affines import apply_affine
from scipy import stats
from statsmodels.formula.api import ols

from adflow.bids import names
from adflow.bids.inputs import CONTENT, RawFile
from adflow.bids.names import Scan
from adflow.bids.provenance import Provenance
from adflow.bids.tsv import read_tsv, write_tsv
from adflow.cli.app import main
from adflow.files import read_json, write_json, write_text
from adflow.imaging.image import Image, load_image
from adflow.stats.analysis import vbm
from adflow.stats.analysis.clusters import find_clusters
from adflow.stats.analysis.files import AnalysisFiles
from adflow.stats.analysis.options import Analysis
from adflow.stats.analysis.permutation import PermutationTest
from tests.datasets import adflow
from tests.reports.browser import ask
from tests.reports.synthetic import MODULATED, SCANNER, Study, distance_from_hippocampus
from tests.scoring import undescribed_columns
from tests.stats.cohorts import design_of, people_with

MARKUP = "<b>$x^$"
PEOPLE = [
    person
    | {
        "diagnosis": ("Dementia", "CN")[number % 2],
        "coin": (MARKUP, "B")[number // 2 % 2],
        "mmse": -4 if number == 5 else 20 + number % 9,
        "ward": number % 2,
    }
    for number, person in enumerate(people_with(20))
]


def group(study, *options):
    return main([str(study.bids), str(study.out), "group", *map(str, options)])


def contents(study):
    return {file: file.read_bytes() for root in (study.out, study.private) for file in root.glob("*.*")}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Patients have lost a fifth around the left hippocampus. There are two scanners."""
    study = Study(tmp_path_factory.mktemp("vbm"))
    study.write_participants([*PEOPLE, PEOPLE[0] | {"participant_id": "sub-failed"}])
    for number, person in enumerate(PEOPLE):
        scanner = SCANNER | {"MagneticFieldStrength": 1.5 if number % 5 < 2 else 3}
        scan, loss = study.add_tables(person["participant_id"], scanner=scanner), 0.2 * (1 - number % 2)
        study.add_grey_matter(scan, loss)
        regions = read_tsv(scan.path(study.out, names.REGION_VOLUMES))
        for row in regions:
            row["volume_ml"] = study.random.normal(4, 0.1) * (1 - loss * (row["name"] == "Left Hippocampus"))
        write_tsv(scan.path(study.out, names.REGION_VOLUMES), regions)
    study.add_grey_matter(study.add_tables("sub-failed", "fail"))
    study.add_grey_matter(study.add_tables("sub-000_run-2"))
    assert group(study, "--label-column", "Diagnosis") == 0
    return study


def test_a_planted_loss_is_found_and_named_by_both_analyses(study):
    described = read_json(study.private / "group_vbm-diagnosis.json")
    assert described["Groups"] == {"CN": 10, "AD": 10}
    assert described["Covariates"] == ["age", "sex", "icv_ml", "scanner"]
    assert described["LeftOut"] == {"failed automatic quality control": 1, "later scan of a person": 1}
    (contrast,) = described["Contrasts"]
    z = load_image(study.private / contrast["File"])
    distance = distance_from_hippocampus(z.grid)
    assert (z.data[distance < 6] < -contrast["BonferroniZ"]).all()
    found = load_image(study.private / "group_vbm-diagnosis_contrast-1_thresholded.nii.gz").data != 0
    assert (distance[found] < 20).mean() > 0.9 and np.abs(z.data[found]).min() >= contrast["FdrZ"]
    peak = read_tsv(study.private / "group_vbm-diagnosis_clusters.tsv")[0]
    assert (peak["contrast"], peak["main_region"]) == ("AD − CN", "Left Hippocampus")
    assert peak["region"] in ("Left Hippocampus", "Left Parahippocampal")  # The planted ball takes in both.
    regions = pd.read_csv(study.private / "group_regions-diagnosis.tsv", sep="\t")
    found = set(regions.query("p_corrected < 0.01")["region"])
    assert found >= {"left_hippocampus", "hippocampus"} and all("hippocamp" in name for name in found)


def test_the_regional_table_equals_a_direct_fit(study):
    ours = pd.read_csv(study.private / "group_regions-diagnosis.tsv", sep="\t", index_col="region")
    volumes = pd.read_csv(study.out / "group_volumes.tsv", sep="\t")
    data = volumes.merge(pd.DataFrame(PEOPLE), left_on="scan", right_on="participant_id")
    for region in ("left_hippocampus", "right_insula", "gm"):
        model = ols(f"{region}_ml ~ diagnosis + age + sex + icv_ml + C(field_strength)", data)
        fit, name, row = model.fit(cov_type="HC2"), "diagnosis[T.Dementia]", ours.loc[region]
        effect, error = fit.params[name], fit.bse[name]
        limits, p = (
            stats.t.interval(0.95, row["df"], effect, error),
            2 * stats.t.sf(abs(effect / error), row["df"]),
        )
        direct = [effect, error, *limits, p, effect / fit.scale**0.5]
        assert row[["effect", "se", "ci_low", "ci_high", "p", "cohens_d"]].tolist() == pytest.approx(
            direct, 1e-3
        )
    assert (ours["p_corrected"].dropna() >= ours["p"].dropna()).all()


def test_the_page_and_the_figure(study, tmp_path):
    seen = ask(
        study.private / "group_vbm-diagnosis.html",
        """return {text: document.body.innerText, bold: texts("td strong"), width: all("img")[1].naturalWidth,
            links: all("a").map((a) => a.getAttribute("href"))}""",
        tmp_path,
    )
    assert "scanner is 2 categories: Siemens Prisma 1.5 T (8), Siemens Prisma 3 T (12)" in seen["text"]
    assert "Age, years" in seen["text"] and "Intracranial volume, ml" in seen["text"]
    assert "later scan of a person (1)" in seen["text"] and "@" not in seen["text"]
    assert "Hippocampus, left" in seen["bold"] and "Cluster 1 by region: Left Hippocampus" in seen["text"]
    assert seen["width"] > 2000 and all((study.private / link).exists() for link in seen["links"])
    picture = np.asarray(PIL.Image.open(study.private / "group_vbm-diagnosis_contrast-1_figure.png"), int)
    blue, red = (picture[..., 2] - picture[..., 0] > 200), (picture[..., 0] - picture[..., 2] > 200)
    assert blue[:, :1800].any() and blue[:, 1900:].any() and red[:, 1900:].any()
    assert 'href="group_vbm-diagnosis.html"' in (study.private / "group.html").read_text()


def test_chosen_measures_get_their_own_correction_and_what_a_paper_needs(study, tmp_path):
    chosen = ("Left Hippocampus", "temporal_lobe", "hippocampal_occupancy")
    options = ("--label-column", "diagnosis", "--analysis-dir", tmp_path / "own", "--regions")
    assert group(study, *options, *chosen) == 0
    files = AnalysisFiles(tmp_path / "own", "diagnosis")
    tests = pd.read_csv(files.regions(), sep="\t", index_col="region")
    assert list(tests.index) == ["left_hippocampus", "temporal_lobe", "hippocampal_occupancy"]
    assert not list(files.folder.glob("*.nii.gz")) and files.regions("_figure.pdf").stat().st_size > 5000
    methods = read_json(files.description)["Description"]
    assert "For hippocampal occupancy, it did not include intracranial volume" in methods
    assert "voxel" not in methods and tests["df"].iloc[0] == tests["df"].iloc[1] != tests["df"].iloc[2]

    ages = [[person["age"] for person in PEOPLE[first::2]] for first in (1, 0)]
    age = read_tsv(files.regions("_cohort.tsv"))[0]
    assert age["CN (n = 10)"] == f"{np.mean(ages[0]):.1f} ± {np.std(ages[0], ddof=1):.1f}"
    assert float(age["p"]) == pytest.approx(stats.ttest_ind(*ages, equal_var=False).pvalue, 1e-4)
    means, values = (pd.read_csv(files.regions(f"_{kind}.tsv"), sep="\t") for kind in ("means", "adjusted"))
    for table, column in ((means, "mean"), (values, "adjusted")):
        by_group = table.pivot_table(column, "region", "group").loc[tests.index]
        np.testing.assert_allclose(by_group["AD"] - by_group["CN"], tests["effect"], atol=1e-3)

    overflow = ask(
        files.page,
        """document.body.style.width = "180mm";
        const edge = document.body.getBoundingClientRect().right;
        return all("td, th, img").filter((cell) => cell.getBoundingClientRect().right > edge).length""",
        tmp_path,
    )
    assert overflow == 0
    assert group(study, *options, "hippocampus", "cortex_thickness") == 1  # Nobody has a thickness.


def test_a_null_contrast_finds_nothing_and_no_file_names_a_person(study):
    formula, unwanted = "coin + diagnosis + mmse + age", "participant_id != 019"
    options = ("--correction", "fwe", "--permutations", 19, "--harmonize", "site", "--select", unwanted)
    assert group(study, "--formula", formula, *options) == 0
    assert read_tsv(study.private / "group_vbm-coin_clusters.tsv") == []
    methods = (study.private / "group_vbm-coin_methods.md").read_text()
    for words in (
        "site (3 levels) as categorical",
        "MMSE and age as continuous",
        "no valid mmse (1)",
        "within each site",
    ):
        assert words in methods
    assert "not selected (1)" in methods and "ComBat" in methods
    assert "<b>" not in (study.private / "group_vbm-coin.html").read_text()
    files = [
        file
        for file in study.private.glob("group_*-*")
        if file.suffix in (".tsv", ".json", ".md", ".html") and "_harmonized" not in file.name
    ]
    text = "".join(file.read_text().split("base64,")[0] for file in files)
    assert (
        study.private / "group_regions-coin_sites.tsv" in files
        and "sub-" not in text
        and "!= 019" not in text
    )
    assert undescribed_columns(study.out, "group_*.tsv") == undescribed_columns(study.private, "*.tsv") == {}
    assert (study.private / "group_vbm-diagnosis.html").exists()


def test_tfce_and_harmonised_volumes_in_a_folder_of_their_own(study, tmp_path):
    options = (
        "--label-column",
        "diagnosis",
        "--analysis",
        "my study",
        "--harmonize",
        "site",
        "--smoothing",
        6,
    )
    assert group(study, *options, "--analysis-dir", study.out / "inside") == 1
    assert (
        group(study, *options, "--analysis-dir", tmp_path, "--correction", "tfce", "--permutations", 19) == 0
    )
    peaks = read_tsv(tmp_path / "group_vbm-mystudy_clusters.tsv")
    assert {(row["cluster"], row["main_region"], row["p_corrected"]) for row in peaks} == {
        ("1", "Left Hippocampus", "0.05")
    }
    assert len(read_tsv(tmp_path / "group_regions-mystudy_harmonized.tsv")) == 20
    assert not list(study.private.glob("*mystudy*"))


def test_each_peak_has_its_own_region_and_specks_are_left_out():
    points = apply_affine(vbm.GRID.affine, np.moveaxis(np.indices(vbm.GRID.shape), 0, 3))
    insula, putamen, speck = (40, 0, -1.5), (26, 2, -1.5), (-30, -60, 40.5)
    blobs = zip((insula, putamen, speck), (7, 6, 3.2), (5, 8, 2), strict=True)
    z = np.max([top * np.exp(-((points - at) ** 2).sum(3) / (2 * mm**2)) for at, top, mm in blobs], axis=0)
    images = (Image(values, vbm.GRID.affine) for values in (-z, np.where(z > 3, 0.1 / z.clip(1), 1)))
    contrast = design_of(PEOPLE, formula="diagnosis").contrasts[0]
    found = find_clusters(vbm.Finding(contrast, *images, z.size, 3), least_voxels=10)
    assert (found.count, found.too_small) == (1, 1)
    assert [(row["peak"], row["region"], row["peak_z"], row["p_corrected"]) for row in found.rows] == [
        (1, "Right Insula", -7, 0.1 / 7),
        (2, "Right Putamen", -6, 0.1 / 6),
    ]
    assert found.rows[0]["main_region"] == "Right Putamen" and "; Right Insula " in found.rows[0]["regions"]
    assert np.count_nonzero(found.thresholded.data) * 0.008 == pytest.approx(found.rows[0]["volume_ml"])


def test_blocks_give_what_a_direct_fit_does(study, tmp_path):
    design = design_of(PEOPLE[:10], label_column="diagnosis")
    files = [scan.path(study.out, MODULATED) for scan in design.sample.scans]
    with vbm.smoothed_maps(files, 8, vbm.LEAST_GM, tmp_path) as maps:
        assert len(list(maps.blocks())) > 1
        (ours,) = vbm.fit_vbm(maps, design, Analysis(permutations=19))
    values = np.array([vbm.smoothed(file, 8).data[maps.mask] for file in files], float)
    test = PermutationTest.of([values], design, ours.contrast).test
    direct = stats.norm.ppf(stats.t.cdf(test.t(values), test.degrees))
    np.testing.assert_allclose(ours.z.data[maps.mask], direct, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--covariates", "ward"], "diagnosis and ward cannot be told apart"),
        (["--covariates", "colour"], "no column 'colour'"),
        (["--test", "("], "cannot be read"),
        (["--test", "diagnosis:years"], "several visits|No scan is left"),
        (["--select", "participant_id != 003|O04"], "'O04' is to be left out"),
    ],
)
def test_an_analysis_that_fails_changes_nothing(study, capsys, options, message):
    before = contents(study)
    assert group(study, "--label-column", "diagnosis", *options) == 1
    said = capsys.readouterr().err
    assert any(words in said for words in message.split("|"))
    assert contents(study) == before


def test_results_of_different_methods_are_not_pooled(study, capsys):
    sidecars = [Scan(name).path(study.out, names.sidecar(names.QC)) for name in ("sub-001", "sub-002")]
    empty = RawFile(study.bids, Scan("sub-001").path(Path(), "T1w.nii.gz"), study.out).digest(CONTENT)
    for revision, file in enumerate(sidecars, 1):
        write_json(file, Provenance(revision, "", {"sub-001": empty, "sub-002": empty}).as_sidecar())
    status = group(study, "--label-column", "age")
    for file in sidecars:
        file.unlink()
    assert status == 1 and "different methods" in capsys.readouterr().err
    assert not list(study.private.glob("group_*-age*"))


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("out/sub-001/anat/sub-001_qc.tsv", "pass", "fail"),
        ("bids/participants.tsv", str(PEOPLE[3]["age"]), "61.5"),
        ("bids/participants.tsv", "\tF\t", "\tM\t"),
    ],
)
def test_an_analysis_is_out_of_date_once_a_verdict_or_label_changes(study, capsys, name, old, new):
    file = study.out.parent / name
    content = file.read_text()
    for text, outdated in ((content.replace(old, new, 1), True), (content, False)):
        write_text(file, text)
        assert group(study) == 0
        assert ("made from other results" in (study.private / "group.html").read_text()) == outdated
        assert ("The analysis diagnosis is out of date" in capsys.readouterr().out) == outdated


def test_a_full_disk_changes_nothing_and_a_killed_jobs_files_are_removed(study):
    before, limit = contents(study), partial(resource.setrlimit, resource.RLIMIT_FSIZE, (10**6, 10**6))
    write_text(study.private / ".partial-analysis-diagnosis/group_vbm-diagnosis.html", "")
    done = adflow(study.bids, study.out, "group", "--label-column", "diagnosis", preexec_fn=limit)
    assert done.returncode == 1
    assert "File too large" in done.stderr and "Traceback" not in done.stderr
    assert contents(study) == before


def test_a_group_run_without_an_analysis_loads_none_of_its_libraries():
    heavy = {"statsmodels", "nilearn", "neuroCombat", "tfce", "formulaic", "matplotlib"}
    script = f"import sys, adflow.cli.app, adflow.run.group; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
