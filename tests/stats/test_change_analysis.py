"""An analysis of rates, from made-up tables and maps of change."""

import numpy as np
import pytest

from adflow.bids import names
from adflow.bids.tsv import read_tsv, write_tsv
from adflow.files import read_json
from adflow.imaging.grid import MNI_GRID
from adflow.imaging.image import Image, save_image
from adflow.run.analysis import plan_analysis, run_analysis
from adflow.stats.analysis.options import Analysis
from adflow.study.ratings import read_result
from adflow.workflows.settings import Settings
from tests.reports.synthetic import Study, distance_from_hippocampus
from tests.stats.cohorts import people_with

GRID = MNI_GRID.with_spacing(4)


def test_a_faster_loss_is_found_in_the_volumes_and_in_the_maps(tmp_path):
    study, near, scans, rows = Study(tmp_path), distance_from_hippocampus(GRID) < 8, [], []
    people = [person | {"diagnosis": ("CN", "AD")[n % 2]} for n, person in enumerate(people_with(14))]
    study.write_participants(people)
    for number, person in enumerate(people):
        loss, size = 4 * (number % 2), study.random.normal(4, 0.4)
        # The last person's visits have no known interval, and the one before has another in their own table.
        for session, years in (("M000", 0), ("M018", 1.5 if number < 13 else None)):
            scans.append(scan := study.add_tables(f"{person['participant_id']}_ses-{session}"))
            for region, rate in (("left_hippocampus", -1 - loss), ("brain", -1)):
                volume = size * np.exp((rate * (years or 0) + study.random.normal(0, 0.3)) / 100)
                flags = None if number else "scanner changed"
                rows.append(
                    scan.columns | {"region": region, "years": years, "volume_ml": volume, "flags": flags}
                )
        own = [row | {"years": 2 * row["years"]} if number == 12 else row for row in rows[-4:]]
        write_tsv(scan.person.path(study.out, names.CHANGE), own)
        rates = Image(study.random.normal(-loss * near, 1).astype(np.float32), GRID.affine)
        save_image(rates, scan.person.path(study.out, f"space-{names.MNI}_desc-annual_change.nii.gz"))
    write_tsv(study.out / "group_change.tsv", rows[::-1])
    settings = Settings(
        study.bids, study.out, analysis=Analysis(formula="diagnosis * years + age", name="rates")
    )
    results = [read_result(study.out, scan) for scan in scans]
    run_analysis(settings, plan_analysis(settings, results), results, names.MNI)

    described = read_json(study.out / "group_vbm-rates.json")
    assert (described["Groups"], described["LeftOut"]) == (
        {"CN": 6, "AD": 6},
        {"without a rate of change": 2, "whose map of change was made from other visits or times": 2},
    )
    assert described["Formula"] == "diagnosis + age + years + diagnosis:years"
    assert (
        "slope of the logarithm" in described["Description"]
        and "For 1 of the 12 people" in described["Description"]
    )
    regions = {row["region"]: row for row in read_tsv(study.out / "group_regions-rates.tsv")}
    assert float(regions["left_hippocampus"]["effect"]) == pytest.approx(-4, abs=0.5)
    assert float(regions["left_hippocampus"]["p_corrected"]) < 0.01 < 0.05 < float(regions["brain"]["p"])
    peak = read_tsv(study.out / "group_vbm-rates_clusters.tsv")[0]
    assert peak["main_region"] == "Left Hippocampus" and float(peak["peak_z"]) < -5
    assert "percent a year" in (study.out / "group_vbm-rates.html").read_text()
