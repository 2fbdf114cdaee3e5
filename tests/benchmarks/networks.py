"""Time the full-size networks on random inputs, each beside its baseline in the same run.

A prediction's baseline is the same weights in PyTorch's own layers, contiguous and float32.
An epoch reads the cache on disk. Its baseline is the same steps on a batch that is on the device.
"""

import tempfile
import time
from pathlib import Path

import torch
from safetensors.torch import save_file
from tqdm import tqdm

from adflow.models.inputs import input_shape
from adflow.models.network import build_network
from adflow.models.recipe import load_recipe
from adflow.training.cache import Example
from adflow.training.feed import Batch, CudaFeed, Feed
from adflow.training.trainer import Trainer
from tests.models.plain import lifelike, plain, random_scan

NETWORKS = {"inception_v4": "bae2020", "alexnet3d": "parmar", "googlenet3d": "parmar", "vgg16_3d": "parmar"}


def timed(device, work, *arguments):
    """Wall seconds on a GPU, or else CPU-seconds, and the result."""
    clock = time.perf_counter if device == "cuda" else time.process_time
    started, result = clock(), work(*arguments)
    if device == "cuda":
        torch.cuda.synchronize()
    return clock() - started, result


def prediction_rows(device):
    """The folds of an ensemble take turns with their baselines. A single network has its best of three."""
    for architecture, name in NETWORKS.items():
        torch.manual_seed(0)
        recipe = load_recipe(name)
        scan, folds = [part.to(device) for part in random_scan(recipe)], recipe.split.folds
        seconds, probabilities = torch.zeros(folds, 2), torch.zeros(folds, 2, 3)
        for fold in range(folds):
            network = lifelike(architecture, recipe)
            for side, each in enumerate((plain(network).to(device), network.frozen().to(device))):
                repeats = 1 if folds > 1 and device == "cpu" else 3
                runs = [timed(device, each.probabilities, *scan) for _ in range(repeats)]
                seconds[fold, side], probabilities[fold, side] = min(run[0] for run in runs), runs[0][1]
        baseline, own = seconds.sum(0).tolist()
        yield {
            "One full-size scan": f"`{architecture}`" + f", {folds} folds" * (folds > 1),
            "Plain, s" if device == "cuda" else "Plain, CPU-seconds": f"{baseline:.3g}",
            "adflow": f"{own:.3g}",
            "Times faster": f"{baseline / own:.2f}",
            "Largest difference in probability": f"{probabilities.diff(dim=1).abs().max():.0e}",
        }


class Resident(Feed):
    """The baseline: one batch, which is on the device already, again and again."""

    def __init__(self, examples, batch):
        super().__init__(examples, None)
        self.batch = batch

    def batches(self, indices):
        return (Batch(*(field[: len(part)] for field in self.batch)) for part in indices)


def cached_examples(folder, recipe, count):
    levels, examples = torch.randint(256, input_shape(recipe.input), dtype=torch.uint8), []
    for index in range(count):
        file = Path(folder, f"{index}.safetensors")
        save_file({"levels": levels + index % 256, "limits": torch.tensor([0.0, 1.0])}, file)
        examples.append(Example(None, file, torch.zeros(len(recipe.input.covariates)), index % 2))
    return examples


def run_epoch(trainer, feed):
    return timed(trainer.device.type, trainer.epoch, feed, 1e-6, tqdm(disable=True))[0]


def epoch_rows(device):
    """The best of a few epochs. A CPU runs only AlexNet, whose quick steps make reading count the most."""
    recipe, gpu = load_recipe("parmar"), device == "cuda"
    with tempfile.TemporaryDirectory() as folder:
        examples = cached_examples(folder, recipe, 128 if gpu else 6)
        first = next(Feed(examples, None).batches([list(range(recipe.training.micro_batch))]))
        for architecture in recipe.network.architectures if gpu else ["alexnet3d"]:
            trainer = Trainer(build_network(architecture, recipe, 3), recipe, torch.device(device))
            feeds = {"baseline": Resident(examples, [field.to(device) for field in first])}
            feeds["read each epoch"] = CudaFeed(examples, None, 1) if gpu else Feed(examples, None)
            feeds |= {"kept on the GPU": CudaFeed(examples, None)} if gpu else {}
            rounds = [[run_epoch(trainer, feed) for feed in feeds.values()] for _ in range(3)]
            baseline, *others = map(min, zip(*rounds, strict=True))
            for name, seconds in zip(list(feeds)[1:], others, strict=True):
                yield {
                    "Epoch": f"{architecture}, {len(examples)} scans, {name}",
                    "On the device, s": f"{baseline:.3g}",
                    "adflow, s": f"{seconds:.3g}",
                    "Ratio": f"{seconds / baseline:.2f}",
                }


def memory_rows(device):
    """Two steps, as the optimizer's state only exists in the second. CUDA's own context comes on top."""
    for architecture, name in NETWORKS.items():
        recipe = load_recipe(name)
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        trainer = Trainer(build_network(architecture, recipe, 3), recipe, torch.device(device))
        # Without loss scaling's trial steps, which skip the optimizer.
        trainer.scaler = torch.amp.GradScaler(init_scale=1)
        with tempfile.TemporaryDirectory() as folder:
            slices = trainer.grid.shape[1] if trainer.network.slicewise else None
            examples = cached_examples(folder, recipe, 1) * 2 * recipe.training.batch_size
            run_epoch(trainer, CudaFeed(examples, slices and 1, 1))
        yield {
            "Training step": f"{architecture}, {recipe.training.micro_batch} samples at once",
            "In use, GB": f"{torch.cuda.max_memory_allocated() / 1e9:.1f}",
            "Reserved, GB": f"{torch.cuda.max_memory_reserved() / 1e9:.1f}",
        }
        del trainer


def gpu_rows(work):
    """There are none without a GPU."""
    if torch.cuda.is_available():
        for prediction, memory in zip(prediction_rows("cuda"), memory_rows("cuda"), strict=True):
            yield {"GPU": torch.cuda.get_device_name(), **prediction, **memory}


PARTS = {
    "predictions": lambda work: prediction_rows("cpu"),
    "epoch": lambda work: epoch_rows("cuda" if torch.cuda.is_available() else "cpu"),
    "gpu": gpu_rows,
}
