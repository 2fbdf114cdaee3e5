"""Training, prediction and saliency on a GPU. They need no network and no real scans."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from adflow.models.folder import BUNDLED, resolve_model
from adflow.models.inputs import input_shape
from adflow.models.network import build_network
from adflow.models.predict import predict_dataset
from adflow.models.recipe import load_recipe
from adflow.models.saliency import saliency_maps
from adflow.models.trained import Trained, load_model
from adflow.training.feed import CudaFeed, Feed
from adflow.training.trainer import Run, Trainer
from tests.models.plain import lifelike, random_scan
from tests.models.stripes import cached_phantoms, phantom
from tests.training.synthetic import make_dataset, run, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="a CUDA GPU is needed")

GPU, CPU = torch.device("cuda"), torch.device("cpu")
PARMAR = (
    "parmar-small",
    {
        "input.spacing": 4,
        "training.epochs": 12,
        "training.micro_batch": 4,
        "training.learning_rate": 2e-4,
        "training.weight_decay": 1e-3,
        "training.schedule": "cosine",
    },
)
BAE = (
    "bae2020",
    {
        "input.size": [107, 8, 75],
        "input.spacing": [1, 2, 1],
        "training.epochs": 8,
        "training.batch_size": 16,
        "training.learning_rate": 3e-3,
        "augmentation.shift_mm": 4,
    },
)
RECIPES = {
    "inception_v4": BAE,
    "alexnet3d": PARMAR,
    "googlenet3d": PARMAR,
    "vgg16_3d": PARMAR,
    "hippocampus_cnn": ("oasis1", {"training.epochs": 25}),
    "hippocampus_linear": ("oasis1", {}),
}


def assert_alike(on_cpu, on_gpu, scan):
    assert on_gpu.probabilities(*scan) == pytest.approx(on_cpu.probabilities(*scan), abs=2e-4)
    assert np.array_equal(on_gpu.probabilities(*scan), on_gpu.probabilities(*scan))
    expected, found = (saliency_maps(model, *scan, 1) for model in (on_cpu, on_gpu))
    for name in expected:
        assert abs(found[name] - expected[name]).mean() < 0.02


@pytest.mark.parametrize("architecture", RECIPES)
def test_training_in_mixed_precision_learns(architecture, tmp_path):
    torch.manual_seed(0)
    recipe = load_recipe(*RECIPES[architecture])
    examples, network = cached_phantoms(tmp_path, recipe, 40), build_network(architecture, recipe, 2)
    network.adapt(example.read().unpack() for example in examples[:32])
    trainer, kinds = Trainer(network, recipe, GPU), set()
    network.head.register_forward_hook(lambda layer, _, logits: kinds.add((layer.training, logits.dtype)))
    history = trainer.fit(Run(architecture, examples[:32], examples[32:], 0, tmp_path / "checkpoint"))
    assert kinds == {(True, torch.float16), (False, torch.float32)}
    assert history[-1]["train_loss"] < 0.8 * history[0]["train_loss"]
    risks = trainer.predict(examples[32:])[:, 1]
    assert risks[1::2].min() > risks[::2].max()


@pytest.mark.parametrize("architecture", list(RECIPES)[:4])
def test_predictions_and_saliency_match_the_cpus(architecture):
    torch.manual_seed(0)
    recipe = load_recipe("parmar", {"input.spacing": 2}) if "3d" in architecture else load_recipe(*BAE)
    network = lifelike(architecture, recipe).frozen()
    models = (
        Trained(SimpleNamespace(recipe=recipe), {"": [copy.deepcopy(network).to(device)]}, device)
        for device in (CPU, GPU)
    )
    assert_alike(*models, random_scan(recipe))


def test_the_bundled_model_matches_the_cpus():
    torch.manual_seed(0)
    models = [load_model(resolve_model(BUNDLED), device) for device in ("cpu", "cuda")]
    assert_alike(*models, (phantom(input_shape(models[0].info.recipe.input), 1) / 220, torch.zeros(0)))


@pytest.mark.parametrize("slices", [None, 4])
@pytest.mark.parametrize("free_share", [0, 1])
def test_the_gpu_is_fed_the_cpus_batches(tmp_path, slices, free_share):
    examples = cached_phantoms(tmp_path, load_recipe("bae2020-small"), 24)
    feed = CudaFeed(examples, slices, free_share)
    for _ in range(2):
        indices = [part.tolist() for part in torch.randperm(len(feed)).split(2)]
        for found, expected in zip(
            feed.batches(indices), Feed(examples, slices).batches(indices), strict=True
        ):
            torch.testing.assert_close(found, expected, check_device=False, atol=0, rtol=0)
            assert all(field.is_cuda for field in found)


def test_a_study_that_ran_out_of_memory_resumes_and_predicts_on_either_device(tmp_path, monkeypatch, capsys):
    clinic, step, steps = make_dataset(tmp_path / "clinic"), Trainer.step, []

    def short_of_memory(*arguments):
        steps.append(None)
        if len(steps) == 14:
            raise torch.cuda.OutOfMemoryError
        return step(*arguments)

    monkeypatch.setattr(Trainer, "step", short_of_memory)
    options = ("--device", "cuda", "--set", "training.epochs=20", "training.checkpoint_minutes=0")
    assert run("train", clinic, tmp_path / "model", "--recipe", clinic / "recipe.toml", *options) == 1
    assert "training.micro_batch" in capsys.readouterr().err
    model = train(clinic, tmp_path / "model", *options)
    assert len(steps) == 2 * 20 * 3 + 2
    on_cpu, on_gpu = (
        predict_dataset(clinic, [model], device=name, saliency=True) for name in ("cpu", "cuda")
    )
    assert [row["predicted"] for row in on_gpu] == ["CN", "AD"] * 16
    assert [row["p_AD"] for row in on_gpu] == pytest.approx([row["p_AD"] for row in on_cpu], abs=1e-3)
