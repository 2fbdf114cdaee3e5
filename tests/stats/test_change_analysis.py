"""An analysis of rates through the command, from made-up tables and maps of change."""

import numpy as np
import pandas as pd
import pytest

from adflow.bids import names
from adflow.bids.tsv import read_tsv
from adflow.cli.app import main
from adflow.files import read_json
from adflow.imaging.grid import MNI_GRID
from adflow.imaging.image import Image, save_image
from adflow.study.flags import Flag
from tests.reports.synthetic import Study, distance_from_hippocampus
from tests.stats.cohorts import people_with

GRID = MNI_GRID.with_spacing(4)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Patients' left hippocampi lose 4% a year more. The first person's scanner changed, the second's
    software, and the third lacks a left amygdala at the second visit."""
    study, near = Study(tmp_path_factory.mktemp("rates")), distance_from_hippocampus(GRID) < 8
    people = [person | {"diagnosis": ("CN", "AD")[n % 2]} for n, person in enumerate(people_with(17))]
    study.write_participants(people)
    for number, person in enumerate(people):
        loss, months = 4 * (number % 2), 12 + 6 * (number % 3)
        factors = {
            "left_hippocampus": np.exp(-loss * months / 1200),
            "left_amygdala": None if number == 2 else 1,
        }
        visits = {"M000": (0, {}), f"M{months:03}": (months / 12, factors)}
        flag = {0: Flag.SCANNER, 1: Flag.SOFTWARE}.get(number)
        scans = study.add_course(person["participant_id"], visits, flag)
        rates = Image(study.random.normal(-loss * near, 1).astype(np.float32), GRID.affine)
        save_image(rates, scans[0].person.path(study.out, names.change_map(names.MNI, "annual")))
    return study


def analysed(study, *options):
    formula = ("--formula", "diagnosis * years + age", "--analysis", "rates")
    assert main([str(study.bids), str(study.out), "group", *formula, *options]) == 0
    regions = pd.read_csv(study.private / "group_regions-rates.tsv", sep="\t", index_col="region")
    return read_json(study.private / "group_vbm-rates.json"), regions


def test_a_faster_loss_is_found_in_the_volumes_and_in_the_maps(study):
    described, regions = analysed(study)
    assert (described["Groups"], described["LeftOut"]) == ({"CN": 8, "AD": 8}, {"whose scanner changed": 2})
    assert described["Formula"] == "diagnosis + years + diagnosis:years"
    assert (described["Covariates"], described["Unused"]) == ([], {"age": "in no term with years"})
    assert "slope of the logarithm" in described["Description"]
    assert "For 1 of the 16 people" in described["Description"]
    assert regions.loc["left_hippocampus", "effect"] == pytest.approx(-4, abs=0.3)
    assert regions.loc["left_hippocampus", "p_corrected"] < 0.001 < 0.05 < regions.loc["brain", "p"]
    assert regions.loc[["left_amygdala", "right_amygdala"], "people"].tolist() == [15, 16]
    peak = read_tsv(study.private / "group_vbm-rates_clusters.tsv")[0]
    assert peak["main_region"] == "Left Hippocampus" and float(peak["peak_z"]) < -5
    assert "percent a year" in (study.private / "group_vbm-rates.html").read_text()


def test_flagged_rates_are_taken_in_when_asked(study):
    described, regions = analysed(study, "--keep-flagged", "--regions", "left_hippocampus")
    assert (described["Groups"], described["LeftOut"]) == ({"CN": 9, "AD": 8}, {})
    assert list(regions.index) == ["left_hippocampus"] and not list(study.private.glob("*.nii.gz"))
    for options, is_left_out in (([], True), (["--keep-flagged"], False)):
        assert main([str(study.bids), str(study.out), "group", *options]) == 0
        assert ("leaves out the 1 " in (study.out / "group.html").read_text()) == is_left_out
