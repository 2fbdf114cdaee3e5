"""The norms stage in a run, and what the output folder gives away about people."""

import re
import shutil
from pathlib import Path

import numpy as np

from adflow.bids import names
from adflow.bids.tsv import read_tsv, write_tsv
from adflow.cli.app import main
from adflow.stats.norms.file import write_norms
from tests.datasets import adflow_here
from tests.privacy import recovered
from tests.stats.healthy import Folder, fitted, invent


def contents(folder, *but):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder): file.read_bytes() for file in files if not any(map(file.match, but))}


def test_a_corrected_age_or_new_norms_rerun_only_the_norms(demo_run, tmp_path):
    out, scan = shutil.copytree(demo_run.out, tmp_path / "out"), demo_run.scan
    norms, labels = write_norms(tmp_path / "ours.json", fitted(invent(40))), tmp_path / "labels.tsv"

    def times():
        return {file.name: file.stat().st_mtime_ns for file in (out / scan.folder).iterdir()}

    def run(age, diagnosis, *options):
        write_tsv(labels, [{"participant_id": scan.name, "age": age, "sex": "M", "diagnosis": diagnosis}])
        before = times()
        done = adflow_here(demo_run.bids, out, "participant", "--norms", norms, "--labels", labels, *options)
        assert done.returncode == 0, done.stdout + done.stderr
        changed = {name for name, time in times().items() if time != before.get(name)}
        return read_tsv(scan.path(out, names.NORMS))[0], changed

    at_74, changed = run("74.3719", "Secret")
    assert (at_74["status"], at_74["age"], at_74["norms"]) == ("ok", "74", "ours")
    assert f"{scan.name}_{names.QC}" not in changed
    assert "of healthy 74-year-olds" in " ".join((out / f"{scan.name}.html").read_text().split())
    folder = contents(out, "logs/runs/*/*", "logs/inputs/*")
    assert not any(b"74.3719" in text or b"Secret" in text for text in contents(out).values())
    # Nothing changes, so no fingerprint or probability can be searched for the exact age or the label.
    assert run("74.9", "Other") == (at_74, set())
    assert contents(out, "logs/runs/*/*", "logs/inputs/*") == folder
    at_47, changed = run("47", "Secret", "--model", "none")
    assert float(at_47["z"]) < float(at_74["z"])
    assert all("_norms." in name for name in changed)
    assert "already done" in adflow_here(demo_run.bids, out, "participant").stdout
    assert read_tsv(scan.path(out, names.NORMS))[0] == at_47


def test_exact_ages_and_diagnoses_cannot_be_recovered(tmp_path):
    people, norms = invent(24, ages=(60, 85)), write_norms(tmp_path / "ours.json", fitted(invent(40, 1)))
    years, study = np.array([control.person.age for control in people[:-1]] + [89]), Folder(tmp_path)

    def run(seed, *options):
        """The seed sets the fractions of the ages, an age over 89, and who is ill."""
        random = np.random.default_rng(seed)
        ages = years + random.uniform(0.1, 0.9, 24) + 3 * seed * (years == 89)
        diagnoses = random.permutation(["CN"] * 11 + ["AD"] * 11 + [None] * 2)
        study.add_people(people, age=ages.tolist(), diagnosis=diagnoses).apply(norms)
        assert main([str(study.bids), str(study.out), "group", *options]) == 0
        return contents(study.out)

    for control in people:
        study.add_grey_matter(control.result.scan)
    folder, found = run(1, "--label-column", "diagnosis"), recovered(study.out)
    assert len(found) >= 20  # The dots can still be matched to people.
    for scan, (age, colour) in found.items():
        assert colour is None and abs(age - years[int(scan[4:])]) < 0.05
    analysis = [file.read_bytes() for file in study.private.glob("group_*-*")]
    assert analysis and not any(re.search(rb"sub-\d{3}", text) for text in analysis)
    assert Path("group_review.html") in folder
    assert run(2) == folder  # No other file depends on those secrets, or on a label being named.
