"""Each measure reaches the group's tables and rates under one name."""

import pytest

from adflow.bids import names
from adflow.bids.names import Scan
from adflow.bids.results import Result
from adflow.bids.tsv import read_tsv, write_tsv
from adflow.cli.app import main
from adflow.data.regions import AD_SIGNATURE, CORTEX, LOBES, measure_name, on_side
from adflow.errors import DatasetError
from adflow.files import write_json
from adflow.stats.norms.measures import MEASURES as WITH_NORMS
from adflow.study.measures import MEASURES, find_measures
from tests.reports.synthetic import Study
from tests.scoring import undescribed_columns

REGIONS = dict.fromkeys(on_side("", [*CORTEX, "Hippocampus"]), 6.0)


def group(study):
    assert main([str(study.bids), str(study.out), "group"]) == 0
    return lambda name: read_tsv(study.out / f"group_{name}.tsv")


def test_a_volume_is_found_by_its_measures_name_or_in_words():
    result = Result(Scan("sub-1"), "pass", measures={"gm_ml": 600, "wm_ml": 400}, regions=REGIONS)
    asked = ("hippocampus", "Hippocampus", "left_hippocampus", "temporal_lobe", "brain", "Grey matter", "gm")
    assert [result.volume(name) for name in asked] == [12, 12, 6, 84, 1000, 600, 600]
    assert result.volume("amygdala") is None


def test_thickness_is_weighted_by_area_and_withheld_if_a_region_lacks_it():
    thickness = dict.fromkeys(on_side("", CORTEX), 2.0) | {"Left Entorhinal": 3.0}
    result = Result(Scan("sub-1"), "pass", regions=REGIONS, thickness=thickness)
    assert len(thickness) == 62 and len(AD_SIGNATURE) == 4
    # The left entorhinal cortex has an area of 2, and every other region of 3.
    assert MEASURES["left_entorhinal_thickness"].read(result) == 3
    assert MEASURES["entorhinal_thickness"].read(result) == pytest.approx(12 / 5)
    assert MEASURES["ad_signature_thickness"].read(result) == pytest.approx(48 / 23)
    del thickness["Right Fusiform"]
    assert MEASURES["cortex_thickness"].read(result) is None
    assert MEASURES["frontal_lobe_thickness"].read(result) == 2


def test_a_measure_may_be_named_with_its_unit_and_a_typo_gets_advice():
    assert list(find_measures(["Left Hippocampus", "gm_ml"], MEASURES)) == ["left_hippocampus", "gm"]
    with pytest.raises(DatasetError, match="Did you mean hippocampus"):
        find_measures(["hipocampus"], MEASURES)


def test_failed_scans_have_no_numbers_and_older_ones_no_thickness(tmp_path):
    study = Study(tmp_path)
    study.add_tables("sub-old")
    for name, verdict in (("sub-fail", "fail"), ("sub-new", "pass")):
        study.add_thickness(study.add_tables(name, verdict), lambda _: 2.5)
    table = group(study)
    assert [row["left_hippocampus_ml"] for row in table("volumes")] == ["n/a", "4.99", "4.99"]
    assert table("volumes")[0]["gm_ml"] == "n/a"
    assert [row["cortex_thickness_mm"] for row in table("thickness")] == ["n/a", "2.5", "n/a"]
    assert list(table("thickness")[0])[:4] == list(table("volumes")[0])[:4]
    assert undescribed_columns(study.out, "group_*.tsv") == {}


def test_every_measure_has_a_rate(tmp_path):
    study = Study(tmp_path)
    frontal = dict.fromkeys(map(measure_name, on_side("", LOBES["frontal"])), 0.9**2)
    scans = study.add_course("sub-1", {"M00": (0, {}), "M24": (2, frontal)})
    for scan, factor in zip(scans, (1, 0.95**2), strict=True):
        study.add_thickness(scan, lambda _, factor=factor: 2.5 * factor)
        region = {"index": 1, "name": "Area A", "volume_ml": 9, "gm_ml": 5 * factor}
        write_tsv(scan.path(study.out, "desc-mine_dseg.tsv"), [region])
        write_json(scan.path(study.out, names.sidecar("desc-mine_dseg.tsv")), {"AtlasDigest": "a"})
    rates = {row["region"]: row for row in group(study)("rates")}
    assert WITH_NORMS.keys() - rates.keys() == {"hippocampal_asymmetry"}
    expected = {"frontal_lobe": -10, "temporal_lobe": 0, "cortex_thickness": -5, "mine_area_a_gm": -5}
    assert {name: float(rates[name]["percent_per_year"]) for name in expected} == pytest.approx(
        expected, abs=0.1
    )
    assert [rates[name]["measured_by"] for name in expected] == 2 * ["registration"] + 2 * ["single_scans"]
