import shutil
from collections import Counter
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from adflow.bids.names import Scan
from adflow.bids.private import private_folder
from adflow.bids.results import method_cells
from adflow.errors import ModelError
from adflow.imaging.image import load_image
from adflow.imaging.sampling import smooth
from adflow.imaging.threads import ahead, on_each_core
from adflow.models.decision import vote
from adflow.models.folder import BUNDLED, ModelInfo, check_models, fingerprint, read_model, resolve_model
from adflow.models.network import Network, build_network
from adflow.models.predict import predict_dataset
from adflow.models.recipe import load_recipe
from adflow.models.saliency import saliency_maps
from adflow.models.trained import Trained
from adflow.reports.results import describe_model
from adflow.study.labels import age_and_sex
from tests.models.one_scan import classify_scan
from tests.training.synthetic import (
    GM,
    GRID,
    add_scan,
    describe_dataset,
    make_dataset,
    train,
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Reads grey matter, age and sex."""
    root = make_dataset(tmp_path_factory.mktemp("clinic"))
    settings = [f'input.files=["{GM}"]', 'input.covariates=["age","sex"]', "training.epochs=16"]
    return train(root, tmp_path_factory.mktemp("models") / "my_model", "--set", *settings)


@pytest.fixture
def root(tmp_path):
    describe_dataset(tmp_path, "Another clinic")
    return tmp_path


def test_new_scans_are_classified_with_saliency(model, root):
    for label in ("CN", "AD"):
        row = classify_scan(root, add_scan(root, "sub-000", label, 99), model, age=70, sex="F", saliency=True)
        assert (row["model"], row["status"], row["predicted"]) == ("my_model", "ok", label)
        assert row["p_CN"] + row["p_AD"] == pytest.approx(1)
    maps = sorted(root.rglob("*_saliency.nii.gz"))
    assert maps[0].name == "sub-000_space-MNI152NLin2009cAsym_label-AD_desc-mymodel_saliency.nii.gz"
    saliency = load_image(maps[0])
    assert len(maps) == 2
    assert saliency.grid.matches(GRID)
    assert saliency.data.mean() == pytest.approx(1, abs=0.01)


def test_no_exact_age_reaches_a_network_or_the_predictions_sidecar(model, root):
    scan = add_scan(root, "sub-1", "AD")
    rows = [classify_scan(root, scan, model, age=age, sex="F") for age in (70, 70.9, 71, 89, 97.5)]
    assert rows[0] == rows[1] != rows[2] and rows[3] == rows[4]
    exact = ModelInfo.model_validate(read_model(model).model_dump() | {"age_range": (60.37, 94.2)})
    assert describe_model(exact)["AgeRange"] == [60, 89]


class Linear(Network):
    """Its first logit is a weighted sum of the voxels, and the others are a shared one."""

    def __init__(self, weights):
        super().__init__()
        self.weights = weights

    def forward(self, images, covariates):
        shared = images[:, 0, -1].sum((1, 2))
        return torch.stack([(images * self.weights).sum((1, 2, 3, 4)) + shared, shared, shared], 1)


def test_saliency_contrasts_the_tissues_and_lets_noise_cancel():
    recipe = load_recipe("parmar", {"input.size": [40, 30, 20], "input.spacing": 2})
    noise, signal = torch.randn(3, 20, 15, 10, generator=torch.manual_seed(0)), torch.zeros(3, 20, 15, 10)
    signal[0, 4, 5, 6], signal[2, 4, 5, 6] = -0.1, 0.1  # less grey matter and more CSF
    signal[:, 12] = 5  # all tissues alike
    folds = [Linear(signal + noise), Linear(signal - noise)]
    model = Trained(SimpleNamespace(recipe=recipe), {"net": folds}, torch.device("cpu"))
    first, last = (saliency_maps(model, torch.ones(3, 20, 15, 10), torch.zeros(0), n)["net"] for n in (0, 2))
    assert np.unravel_index(first.argmin(), first.shape) == (4, 5, 6)
    assert np.abs(first[10:]).max() < 1e-3 * -first.min()
    assert np.allclose(last, -first, atol=0.05) and np.abs(first).mean() == pytest.approx(1)


def test_saliency_of_slices_lies_at_the_right_voxels():
    recipe = load_recipe("bae2020", {"input.size": [12, 10, 8], "input.covariates": []})
    network, volume = build_network("mtl_cnn", recipe, 3).eval(), torch.rand(1, 12, 10, 8, requires_grad=True)
    logits = torch.cat([network(*batch) for batch in network.batches(volume, torch.zeros(0))])
    expected = smooth(torch.autograd.grad((logits[:, 2] - logits.mean(1)).sum(), volume)[0][0], 2)
    model = Trained(SimpleNamespace(recipe=recipe), {"net": [network]}, torch.device("cpu"))
    found = saliency_maps(model, volume.detach(), torch.zeros(0), 2)["net"]
    assert np.allclose(found, expected / expected.abs().mean(), atol=1e-3)


def test_people_are_recognised_by_dataset_and_label(model, root):
    def marked():
        scans = [add_scan(root, f"sub-{index:03}_ses-9", "CN") for index in range(32)]
        return Counter(classify_scan(root, scan, model)["in_training"] for scan in scans)

    assert marked() == {"unknown": 32}
    describe_dataset(root, "Clinic")
    assert marked() == {"yes": 24, "no": 8}


@pytest.mark.parametrize(
    ("age", "sex", "verdict", "status"),
    [
        (70, "F", "fail", "failed_qc"),
        (None, "F", "pass", "missing_age"),
        (70, None, "warn", "missing_sex"),
        (30, "F", "pass", "out_of_range"),
    ],
)
def test_no_number_and_no_map_without_grounds(model, root, age, sex, verdict, status):
    classify_scan(root, add_scan(root, "sub-1", "AD"), model, age=70, sex="F", saliency=True)
    row = classify_scan(
        root, add_scan(root, "sub-1", "AD", verdict=verdict), model, age=age, sex=sex, saliency=True
    )
    assert (row["status"], row["predicted"], row["p_CN"], row["p_AD"]) == (status, None, None, None)
    assert not list(root.rglob("*saliency*"))


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:200], lambda data: data[:30] + data[60:]]
)
def test_a_damaged_or_absent_input_is_a_status(model, root, damage):
    scan = add_scan(root, "sub-1", "AD")
    file = scan.path(root, GM)
    file.write_bytes(damage(file.read_bytes()))
    assert classify_scan(root, scan, model, age=70, sex="F")["status"] == "unusable_input"
    file.unlink()
    assert classify_scan(root, scan, model, age=70, sex="F")["status"] == "missing_input"


def test_only_tissue_models_are_tied_to_an_engine(model, root):
    describe_dataset(root, engine="ants")
    add_scan(root, "sub-1", "AD")
    with pytest.raises(ModelError, match="from the fast engine"):
        predict_dataset(root, [model])
    assert check_models([resolve_model(BUNDLED)], "ants")[0].name == BUNDLED


def test_two_models_of_one_name_are_refused(model, root):
    copy = shutil.copytree(model, root / "copy")
    assert fingerprint(copy) == fingerprint(model)
    with pytest.raises(ModelError, match="Two models are called"):
        check_models([model, copy], "fast")


def test_reading_ahead_keeps_the_order_and_waits_for_its_consumer():
    asked = []
    results = ahead(lambda number: -number, (asked.append(number) or number for number in range(50)), 3)
    assert (next(results), len(asked)) == (0, 6)
    assert list(results) == [-number for number in range(1, 50)]


def test_a_dataset_on_several_threads_gives_each_scans_own_row(model, tmp_path, request):
    root = make_dataset(tmp_path, 12, seed=3)
    add_scan(root, "sub-004", "AD", verdict="fail")
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    rows = predict_dataset(root, [model], device="cpu", saliency=True)
    assert list(on_each_core(lambda _: torch.get_num_threads(), range(9))) == [1] * 9
    assert (torch.get_num_threads(), len(list(private_folder(root).rglob("*_saliency.nii.gz")))) == (
        3,
        2 * 11,
    )
    torch.set_num_threads(1)
    for row in rows:
        age, sex = age_and_sex(root, scan := Scan(row["scan"]))
        assert row == scan.columns | classify_scan(root, scan, model, age=age, sex=sex) | method_cells(None)


def test_votes_follow_the_majority_then_the_most_certain_network():
    tied = np.array([[0.5, 0.3, 0.2], [0.1, 0.8, 0.1], [0.2, 0.2, 0.6]])
    outvoted = np.array([[0.4, 0.3, 0.3], [0.0, 1.0, 0.0], [0.5, 0.2, 0.3]])
    assert [vote(p.argmax(1), p) for p in (tied, outvoted)] == [1, 0]
