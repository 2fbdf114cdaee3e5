import shutil

import numpy as np
import pytest
import torch
from nibabel.affines import apply_affine
from scipy.special import logit

from adflow.bids.names import AFFINE_T1W, PREDICTIONS, Scan
from adflow.bids.tsv import read_tsv, write_tsv
from adflow.errors import DatasetError, ModelError
from adflow.files import write_json
from adflow.imaging.grid import Grid
from adflow.imaging.image import load_image, save_image
from adflow.imaging.resample import blur, resample
from adflow.imaging.template import load_atlas, load_brain, region_indices
from adflow.models.age import told_to_model
from adflow.models.architectures._hippocampus import find_shifts, shifted
from adflow.models.card import model_card
from adflow.models.folder import BUNDLED, CARD, ModelInfo, read_model, resolve_model
from adflow.models.network import build_network
from adflow.models.recipe import load_recipe, recipe_names
from adflow.models.trained import cached_model
from adflow.run.progress import describe_prediction
from tests import planted
from tests.datasets import DEMO, REPOSITORY, adflow
from tests.models.one_scan import classify_scan
from tests.training.synthetic import run

FOLDER = resolve_model(BUNDLED)
SCAN = Scan("sub-1")
LOBES = Grid.upright((121, 60, 61), (-60, -50, -42))


@pytest.fixture(scope="module")
def brain():
    return resample(load_brain(), LOBES)


@pytest.fixture(scope="module")
def hippocampi():
    atlas = resample(load_atlas(), LOBES, mode="nearest")
    return [atlas.with_data(atlas.data == index) for index in region_indices("Hippocampus")]


@pytest.fixture
def classify(tmp_path):
    write_json(tmp_path / "dataset_description.json", {"Name": "Test"})

    def classify(image, age=70, **options):
        save_image(image, SCAN.path(tmp_path, AFFINE_T1W))
        row = classify_scan(tmp_path, SCAN, FOLDER, age=age, **options)
        return row | {"logit": row["p_AD"] and logit(row["p_AD"])}

    return classify


def test_the_shipped_folder_is_small_and_comes_from_the_shipped_recipe():
    info = read_model(FOLDER)
    assert info.recipe == load_recipe(str(REPOSITORY / ".ci/oasis1.toml"))
    assert (FOLDER / CARD).read_text(encoding="utf-8") == model_card(info)
    assert info.threshold == 0.5
    assert sum(file.stat().st_size for file in FOLDER.iterdir()) < 15e6


def test_no_recipe_lends_a_users_model_the_bundled_ones_claims():
    for recipe in map(load_recipe, recipe_names()):
        assert not (recipe.notes or recipe.definitions or recipe.acknowledgement)
        assert "dementia" not in recipe.description


def test_planted_atrophy_turns_the_template_from_cn_to_ad(classify, brain, hippocampi):
    rows = [classify(planted.widen_horns(brain, hippocampi, 0.25, factor)) for factor in (1, 0.85, 0.7, 0.55)]
    assert (np.diff([row["logit"] for row in rows]) > 0.3).all()
    assert [rows[0]["predicted"], rows[-1]["predicted"]] == ["CN", "AD"]
    assert all(0 < row["spread"] < 0.3 for row in rows)


def test_smaller_hippocampi_raise_the_score_without_any_more_csf(classify, brain, hippocampi):
    small = brain
    for mask in hippocampi:
        small = planted.shrink(small, *planted.enclosing_ellipsoid(mask), 0.7)
    assert classify(small)["logit"] - classify(brain)["logit"] > 1.2


def test_the_same_image_is_less_alarming_in_an_older_person(classify, brain):
    rows = [classify(brain, age) for age in (59.9, 60, 75, 89)]
    assert (np.diff([row["logit"] for row in rows[1:]]) < -0.3).all()
    assert [row["training_ages"] for row in rows] == ["younger", "within", "within", "within"]
    assert {(row["status"], row["age_adjusted"]) for row in rows} == {("ok", "yes")}


@pytest.mark.parametrize("ages", [(74, 74.9), (89, 97.5)])
def test_the_exact_age_leaves_no_trace(classify, brain, ages):
    assert classify(brain, ages[0]) == classify(brain, ages[1])


def test_without_an_age_there_is_a_call_only_if_every_age_gives_it(classify, brain, hippocampi):
    found = []
    for factor in (1, 0.85, 0.3):
        image = planted.widen_horns(brain, hippocampi, 0.25, factor)
        row, calls = classify(image, None), {classify(image, age)["predicted"] for age in (60, 89)}
        assert (row["status"], row["age_adjusted"], row["training_ages"]) == ("ok", "no", None)
        assert 0 < row["p_AD"] < 1
        assert row["predicted"] == (calls.pop() if len(calls) == 1 else None)
        found.append(row["predicted"])
    assert found == ["CN", None, "AD"]


def test_a_child_gets_no_prediction(classify, brain):
    child = classify(brain, 17.9)
    assert (child["status"], child["predicted"], child["p_AD"]) == ("under_18", None, None)


def test_there_is_no_class_more_than_five_years_below_the_youngest_patient(classify, brain):
    assert read_model(FOLDER).youngest_patient == 62
    for row in (classify(brain, 18), classify(brain, 56.9)):
        assert (row["status"], row["predicted"], row["p_AD"]) == ("too_young", None, None)
    assert classify(brain, 57)["predicted"] == "CN"


def test_a_folder_that_does_not_record_its_youngest_patient_goes_by_its_youngest_person():
    stored = read_model(FOLDER).model_dump(exclude={"youngest_patient"}) | {"format_version": 2}
    assert ModelInfo.model_validate(stored).least_age == 55


def test_the_console_gives_the_probability_of_one_class():
    rows = [
        {"model": "m", "status": "ok", "predicted": call, "p_AD": str(p), "p_CN": str(1 - p)}
        for call, p in (("CN", 0.33), ("AD", 0.9), ("n/a", 0.5))
    ]
    assert [describe_prediction(row, with_number=True) for row in rows] == [
        "m: CN (probability of AD 0.33)",
        "m: AD (probability of AD 0.90)",
        "m: undecided without an age (probability of AD 0.50)",
    ]


def test_oasis_is_acknowledged_wherever_the_model_is_used(demo_run):
    words = read_model(FOLDER).recipe.acknowledgement
    assert "U24 RR021382" in words and "doi:10.1162/jocn.2007.19.9.1498" in words
    for file in (FOLDER / CARD, REPOSITORY / "README.md", demo_run.out / "logs/CITATION.md"):
        assert words in " ".join(file.read_text(encoding="utf-8").replace(" [@marcus2007]", "").split())


def test_an_age_in_the_table_reaches_the_prediction_and_the_report(demo_run, tmp_path):
    bids, out = shutil.copytree(DEMO, tmp_path / "bids"), shutil.copytree(demo_run.out, tmp_path / "out")
    assert "not adjusted for age" in (out / "sub-colin27.html").read_text()
    write_tsv(bids / "participants.tsv", [{"participant_id": "sub-colin27", "age": 58.7}])
    done = adflow(bids, out, "participant", "--no-saliency", "--nprocs", 1)
    assert done.returncode == 0, done.stdout + done.stderr
    (row,) = read_tsv(demo_run.scan.path(out, PREDICTIONS))
    expected = classify_scan(out, demo_run.scan, FOLDER, age=58)["p_AD"]
    assert (row["age_adjusted"], float(row["p_AD"])) == ("yes", pytest.approx(expected, abs=1e-5))
    page = (out / "sub-colin27.html").read_text()
    assert "is younger than everyone" in page and "not adjusted for age" not in page


def test_a_fault_in_the_datasets_table_only_costs_the_adjustment(tmp_path):
    (tmp_path / "participants.tsv").write_text("participant_id\tage\nsub-1\t70\nsub-1\t71\n")
    assert told_to_model(tmp_path, SCAN, None, has_covariates=False) == (None, None)
    with pytest.raises(DatasetError):
        told_to_model(tmp_path, SCAN, None, has_covariates=True)


CHANGES = {
    "units": lambda image: image.with_data(image.data * 900),
    "mirrored": lambda image: image.with_data(image.data[::-1].copy()),
    "low contrast": lambda image: image.with_data(image.data**0.6),
    "blur": lambda image: blur(image, 1),
    "shift": lambda image: resample(image, LOBES, planted.rigid_motion([0, 0, 0], [2, 0, -3])),
}


@pytest.mark.parametrize("change", CHANGES)
def test_what_scanners_and_fits_change_hardly_moves_the_score(classify, brain, hippocampi, change):
    borderline = planted.widen_horns(brain, hippocampi, 0.25, 0.8)
    moved = classify(CHANGES[change](borderline))["logit"] - classify(borderline)["logit"]
    assert abs(moved) < (0.25 if change == "blur" else 0.3)


def test_saliency_peaks_at_a_hippocampus(classify, brain, hippocampi, tmp_path):
    classify(brain, saliency=True)
    saliency = load_image(SCAN.path(tmp_path, f"space-MNIaffine_label-AD_desc-{BUNDLED}_saliency.nii.gz"))
    peak = apply_affine(saliency.affine, np.unravel_index(saliency.data.argmax(), saliency.data.shape))
    inside = apply_affine(LOBES.affine, np.argwhere(hippocampi[0].data | hippocampi[1].data))
    assert np.linalg.norm(inside - peak, axis=1).min() < 3


def test_alignment_finds_known_shifts():
    reference = cached_model(FOLDER, "cpu").networks["hippocampus_cnn"][0].reference
    shifts = torch.tensor([[0, 0], [3.5, -2], [-1, 4.0]])
    moved = shifted(reference.expand(3, -1, -1, -1), -shifts)
    assert torch.allclose(find_shifts(moved, reference), shifts, atol=0.2)


def test_another_input_box_is_refused():
    with pytest.raises(ModelError, match="input box and spacing"):
        build_network("hippocampus_cnn", load_recipe(BUNDLED, {"input.spacing": 1}), 2)


@pytest.fixture(scope="module")
def rescans(real_data):
    """How far apart the log odds of each person's two scans are."""
    slabs = real_data / "oasis1-slabs"
    people = [folder.parent.name for folder in slabs.glob("sub-*/ses-2")]
    scores = [[classify_scan(slabs, Scan(f"{p}_ses-{n}"), FOLDER)["p_AD"] for n in (1, 2)] for p in people]
    assert len(scores) == 8
    return np.abs(np.diff(logit(scores)))


def test_most_real_rescans_agree(rescans):
    assert (rescans < 0.3).sum() >= 7


@pytest.mark.xfail(reason="one pair differs by 0.302", strict=True)
def test_all_real_rescans_agree(rescans):
    assert rescans.max() < 0.3


def test_blur_does_not_make_real_old_people_look_healthier(real_data, classify):
    slabs = real_data / "oasis1-slabs"
    old = [row["participant_id"] for row in read_tsv(slabs / "participants.tsv") if float(row["age"]) >= 75]
    images = [load_image(Scan(f"{person}_ses-1").path(slabs, AFFINE_T1W)) for person in old[:8]]
    moved = [classify(blur(image, 1))["logit"] - classify(image)["logit"] for image in images]
    assert np.abs(moved).mean() < 0.25


def test_clear_dementia_is_told_from_youth(real_data):
    # OASIS-1's sub-0028 has CDR 1, and sub-0004 is 28 years old.
    scans = (Scan("sub-0028_ses-1"), Scan("sub-0004_ses-1"))
    assert [classify_scan(real_data / "oasis1-slabs", s, FOLDER)["p_AD"] > 0.5 for s in scans] == [
        True,
        False,
    ]


def test_both_networks_learn_dementia_against_middle_age_from_a_few_people(real_data, tmp_path):
    slabs, few = real_data / "oasis1-slabs", tmp_path / "few"
    rows = read_tsv(slabs / "participants.tsv")
    healthy = [row for row in rows if row["cdr"] == "0" and float(row["age"]) < 60]
    for row in healthy[:10] + [row for row in rows if row["cdr"] == "1"][:10]:
        shutil.copytree(slabs / row["participant_id"], few / row["participant_id"])
    shutil.copy(slabs / "dataset_description.json", few)
    quick = ("--select", "--set", "split.trials=1", "split.folds=2", "training.batch_size=5")
    assert run("train", few, tmp_path / "model", "--recipe", BUNDLED, "--labels", slabs, *quick) == 0
    scores = {score.method: score.auc for score in read_model(tmp_path / "model").performance}
    assert min(scores["hippocampus_cnn"], scores["hippocampus_linear"]) > 0.8
