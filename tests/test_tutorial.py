"""The tutorial's commands, in their order and as they are written, on a study of 29 people.

The first person's two scans are really processed, compared and reported. Everyone else's images are links to
those, with made-up volumes and change, and get no report. Training is cut to one epoch and two folds.
"""

import re
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from adflow.anatomy.change import outputs
from adflow.bids import names
from adflow.bids.names import Scan
from adflow.bids.predictions import described_models, publish_predictions
from adflow.bids.products import CLASSIFICATION, IMAGES
from adflow.bids.provenance import read_provenance
from adflow.bids.tsv import read_tsv, write_tsv
from adflow.cli import model
from adflow.files import read_json, write_json, write_text
from adflow.imaging.image import load_image, save_image
from adflow.imaging.resample import coarsen
from adflow.run.execution import execute
from adflow.run.person import Report
from tests import planted
from tests.datasets import adflow_here, demo_head, make_dataset
from tests.privacy import recovered, solved_labels
from tests.reports.browser import Browser
from tests.reports.synthetic import LEFT_HIPPOCAMPUS, MODULATED, distance_from_hippocampus
from tests.test_docs import PAGES, examples

FIRST, SECOND = Scan("sub-01_ses-M00"), Scan("sub-01_ses-M24")
PEOPLE = [f"sub-{number:02}" for number in range(1, 30)]
PATIENTS, RETURNED, BLURRED = PEOPLE[:4] + PEOPLE[8:12], PEOPLE[:8], "sub-29"
SHORTER = ("--set", "training.epochs=1", "split.folds=2")
LOSS = 0.2
"""Of a patient's left hippocampus at first, and again by the second visit."""


def write_study(bids, random):
    later = coarsen(planted.shrink(demo_head(), np.array(LEFT_HIPPOCAMPUS), 20, 1 - LOSS, order=1), 2)
    make_dataset(bids, {FIRST.name: demo_head(2), SECOND.name: later})
    for real, people in ((FIRST, PEOPLE), (SECOND, RETURNED)):
        for person in people[1:]:
            file = Scan(f"{person}_{real.session_id}").path(bids, "T1w.nii.gz")
            file.parent.mkdir(parents=True)
            file.hardlink_to(real.path(bids, "T1w.nii.gz"))
    rows = (
        {"participant_id": person, "age": random.integers(60, 85), "sex": "FM"[number % 2]}
        | {"diagnosis": "AD" if person in PATIENTS else "CN", "site": (2, 11)[number // 2 % 2]}
        for number, person in enumerate(PEOPLE)
    )
    write_tsv(bids / "participants.tsv", rows)


class Copies:
    """Stands in for the costly steps of everyone but the first person."""

    def __init__(self, random):
        self.random, self.change, self.grey = random, None, None
        self.real_job, self.real_change, self.real_report = (
            execute.run_job,
            outputs.measure_change,
            Report.write,
        )

    def run_job(self, settings, job, *others):
        if job.unit.participant_id != FIRST.participant_id and IMAGES in job.due:
            out, due = settings.out_dir, dict(job.due)
            self.link_images(out, job.unit, due.pop(IMAGES))
            rows = [row | job.unit.columns for row in read_tsv(FIRST.path(out, names.PREDICTIONS))]
            publish_predictions(out, job.source, rows, described_models(out, FIRST), due.pop(CLASSIFICATION))
            job = replace(job, due=due)
        self.real_job(settings, job, *others)

    def link_images(self, out, scan, wanted):
        (qc,), regions = (read_tsv(FIRST.path(out, name)) for name in (names.QC, names.REGION_VOLUMES))
        loss = LOSS * (scan.participant_id in PATIENTS)
        for name in ("gm_ml", "wm_ml", "csf_ml", "icv_ml"):
            qc[name] = float(qc[name]) * self.random.normal(1, 0.03)
        for row in regions:
            left = 1 - loss * (row["name"] == "Left Hippocampus")
            row["volume_ml"] = float(row["volume_ml"]) * self.random.normal(left, 0.03)
        self.grey = grey = self.grey or coarsen(load_image(FIRST.path(out, MODULATED)), 3)
        factors = self.random.normal(1 - loss * (distance_from_hippocampus(grey.grid) < 8), 0.2).clip(0)
        save_image(grey.with_data(grey.data * factors), scan.path(out, MODULATED), np.int16)
        write_tsv(scan.path(out, names.QC), [qc])
        write_tsv(scan.path(out, names.REGION_VOLUMES), regions)
        made = replace(read_provenance(out, FIRST), fingerprint=wanted.fingerprint, inputs=wanted.inputs)
        write_json(scan.path(out, names.sidecar(names.QC)), made.as_sidecar())
        for file in (out / FIRST.folder).iterdir():
            suffix = file.name.removeprefix(f"{FIRST.name}_")
            is_later = "norms" in suffix or "predictions" in suffix or "saliency" in suffix
            if not is_later and not scan.path(out, suffix).exists():
                scan.path(out, suffix).hardlink_to(file)

    def measure_change(self, scans):
        if self.change is None:
            self.change = self.real_change(scans)
            return self.change
        real, share = self.change, self.random.normal(scans[0].raw.name[:6] in PATIENTS, 0.05)
        regions = real.regions**share * self.random.normal(1, 0.002, real.regions.shape)
        local = share * real.local.data + self.random.normal(0, 0.02, real.local.data.shape)
        return replace(real, regions=regions, local=real.local.with_data(local.astype(np.float32)))

    def write_report(self, report):
        if report.found.participant == FIRST.participant_id:
            self.real_report(report)
        else:
            write_text(report.path, report.fingerprint())


def review(folder):
    """Fail one scan on the review page, and save the ratings as a browser does."""
    with Browser(folder) as browser:
        browser.open(Path("derivatives/group_review.html"))
        browser.ask(f'go(rows.findIndex((row) => row.scan.startsWith("{BLURRED}")));')
        browser.press("f", "s", "A", "Enter", "s")
        browser.downloaded()


def run(line):
    program, *words = shlex.split(line)
    if program == "adflow":
        done = adflow_here(*words)
        print(done.stdout, done.stderr)
        return done.returncode
    if program == "adflow-model":
        return model.main([*words, *(SHORTER if words[0] == "train" else ())])
    return subprocess.run(line, shell=True, check=False).returncode


def table(file):
    return pd.read_csv(file, sep="\t")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, home, random = *map(tmp_path_factory.mktemp, ("study", "home")), np.random.default_rng(0)
    write_study(folder / "bids", random)
    copies = Copies(random)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("HOME", str(home))
        patch.setattr(execute, "run_job", copies.run_job)
        patch.setattr(outputs, "measure_change", copies.measure_change)
        patch.setattr(Report, "write", lambda report: copies.write_report(report))
        for line in "".join(examples("tutorial.md", "sh")).splitlines():
            if "Downloads" in line:
                review(home)
            assert run(line) == 0, line
    return folder


def test_every_file_that_the_tutorial_names_is_there(study):
    page = PAGES["tutorial.md"].read_text(encoding="utf-8")
    named = set(re.findall(r"`([\w/-]+\.(?:html|tsv|pdf|md))`", page))
    assert len(named) > 10
    for name in named:
        assert any(
            (study / folder / name).exists() for folder in ("", "bids", "derivatives", "derivatives.private")
        ), name


def test_the_rating_reaches_the_norms_the_statistics_and_the_training(study):
    scores = table(study / "derivatives.private/group_norms.tsv").drop_duplicates("participant_id")
    assert scores.loc[scores["status"] != "ok", "participant_id"].tolist() == [BLURRED]
    methods = (study / "methods.md").read_text(encoding="utf-8")
    assert "20 " in read_json(study / "study-norms.json")["description"]
    assert "failed visual review (1)" in methods
    splits = (study / "models/study.training/splits.tsv").read_text()
    assert BLURRED not in splits and PATIENTS[0] in splits


def test_the_patients_loss_is_found_at_each_step(study):
    scores = table(study / "derivatives.private/group_norms.tsv").query("participant_id in @PATIENTS[1:]")
    assert scores["left_hippocampus_z"].max() < -2
    for name in ("atrophy", "rates"):
        regions = table(study / f"derivatives.private/group_regions-{name}.tsv").set_index("region")
        effect, p = regions.loc["left_hippocampus", ["effect", "p_corrected"]]
        assert effect < 0 and p < 0.05
        peaks = table(study / f"derivatives.private/group_vbm-{name}_clusters.tsv").query("peak_z < 0")
        assert "Left Hippocampus" in peaks["regions"].iloc[0]


def test_the_methods_describe_each_step_and_have_every_reference(study):
    methods = (study / "methods.md").read_text(encoding="utf-8")
    references = "".join(file.read_text(encoding="utf-8") for file in study.rglob("*.bib"))
    for words in ("study-norms", "change within a person", "site as categorical", "rate of change"):
        assert words in methods
    assert set(re.findall(r"@(\w+)", methods)) == set(re.findall(r"@\w+\{(\w+),", references))


def test_the_diagnoses_can_be_solved_for_only_with_the_private_folder(study):
    volumes = table(study / "derivatives/group_volumes.tsv").drop_duplicates("participant_id")
    volumes = volumes.query("verdict != 'fail'")

    def solutions(folder):
        for found in map(table, folder.glob("group_*.tsv")):
            if {"region", "effect"} <= set(found):
                effects = found.set_index("region")["effect"].dropna()
                effects = effects[(effects.index + "_ml").isin(volumes.columns)]
                yield list(volumes["participant_id"][solved_labels(volumes, effects)])

    assert PATIENTS in list(solutions(study / "derivatives.private"))
    assert list(solutions(study / "derivatives")) == []
    assert list((study / "derivatives").rglob("sub-*_norms.*")) == []  # which the other solver needs
    assert table(study / "derivatives/group_norms.tsv").empty


def test_the_shared_folder_holds_nothing_that_was_fitted_to_the_diagnoses(study):
    """The benchmarks solve for the labels from an analysis, or from z-scores of the study's own norms."""
    out = study / "derivatives"
    assert not [file for kind in ("vbm", "regions") for file in out.rglob(f"*group_{kind}*")]
    texts = {file: file.read_text() for file in out.rglob("*") if file.suffix in (".tsv", ".html")}
    assert [file.name for file, text in texts.items() if "study-norms" in text] == []
    assert "study-norms" in (study / "derivatives.private/group_norms.tsv").read_text()
    assert {colour for _, colour in recovered(out).values()} == {None}
