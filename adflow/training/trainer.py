"""Training one network on one fold."""

import io
import itertools
import logging
import math
import pickle
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from adflow.errors import ModelError
from adflow.files import atomic
from adflow.imaging.devices import cpu_has_bfloat16
from adflow.models.decision import FLOOR
from adflow.models.inputs import Packed, input_grid
from adflow.models.network import Network
from adflow.models.recipe import Recipe, TrainingSpec
from adflow.training.augment import augment
from adflow.training.cache import Example
from adflow.training.feed import Batch, CudaFeed, Feed
from adflow.training.schedule import is_best, is_finished, learning_rate

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    name: str
    train: Sequence[Example]
    validation: Sequence[Example]
    seed: int
    checkpoint: Path


class Trainer:
    def __init__(self, network: Network, recipe: Recipe, device: torch.device) -> None:
        self.network, self.recipe, self.device = network.to(device), recipe, device
        self.optimizer = make_optimizer(network, recipe.training)
        gains_on_cpu = network.bfloat16_on_cpu and cpu_has_bfloat16()
        self.mixed = recipe.training.mixed_precision and (device.type == "cuda" or gains_on_cpu)
        # A GPU's float16 needs its gradients scaled. A CPU's bfloat16 has the range of float32.
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.mixed and device.type == "cuda")
        self.grid = input_grid(recipe.input)
        self._best: dict[str, torch.Tensor] = {}

    def fit(self, run: Run) -> list[dict[str, Any]]:
        """Train to the end, going on from the run's checkpoint if there is one. Returns the history."""
        spec = self.recipe.training
        history = self._restore(run.checkpoint) if run.checkpoint.exists() else []
        if spec.balance_classes and not self.network.regresses:
            counts = torch.bincount(torch.tensor([example.target for example in run.train]))
            self.network.class_weights = (counts.sum() / len(counts) / counts).to(self.device)
        feed = CudaFeed if self.device.type == "cuda" else Feed
        samples = feed(run.train, self.grid.shape[1] if self.network.slicewise else None)
        saved = time.monotonic()
        total, done = (count * len(samples) for count in (spec.epochs, len(history)))
        with tqdm(desc=run.name, total=total, initial=done, unit="sample", disable=None) as bar:
            while not is_finished(spec, history):
                epoch, rate = len(history) + 1, learning_rate(spec, history)
                # Every random draw follows from the run and the epoch, so a checkpoint needs no such state.
                torch.manual_seed(run.seed + epoch)
                row = {"epoch": epoch, "learning_rate": rate, "train_loss": self.epoch(samples, rate, bar)}
                if not math.isfinite(row["train_loss"]):
                    advice = ", or set training.mixed_precision=false" if self.mixed else ""
                    raise ModelError(
                        f"{run.name} diverged in epoch {epoch}. Lower training.learning_rate{advice}."
                    )
                if epoch % spec.validate_every == 0 or epoch == spec.epochs:
                    row |= self._validate(run.validation)
                    summary = ", ".join(
                        f"{name.replace('_', ' ')} {value:.4g}" for name, value in row.items()
                    )
                    bar.set_postfix_str(f"epoch {epoch}, validation loss {row['validation_loss']:.3f}")
                    log.log(logging.INFO if bar.disable else logging.DEBUG, "%s: %s", run.name, summary)
                history.append(row)
                if spec.keep_best and is_best(history):
                    self._best = {
                        name: t.to("cpu", copy=True) for name, t in self.network.state_dict().items()
                    }
                if time.monotonic() - saved >= 60 * spec.checkpoint_minutes:
                    self._save(run.checkpoint, history)
                    saved = time.monotonic()
        if self._best:
            self.network.load_state_dict(self._best)
        return history

    def epoch(self, samples: Feed, rate: float, bar: tqdm) -> float:
        """One pass in a random order. Returns the mean loss."""
        spec = self.recipe.training
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        # Batches of equal size: a last one of a few samples would upset batch normalisation.
        steps = torch.randperm(len(samples)).tensor_split(math.ceil(len(samples) / spec.batch_size))
        parts = [step.tensor_split(math.ceil(len(step) / spec.micro_batch)) for step in steps]
        batches, total = samples.batches([part.tolist() for part in itertools.chain(*parts)]), 0.0
        for step, own in zip(steps, parts, strict=True):
            total += self.step(itertools.islice(batches, len(own)), len(step)) * len(step)
            bar.update(len(step))
        return total / len(samples)

    def step(self, parts: Iterable[Batch], size: int) -> float:
        """One update from ``size`` samples, which come in parts, on the device. Returns their mean loss."""
        self.network.train()
        self.optimizer.zero_grad()
        losses, spacing = [], torch.tensor(self.grid.spacing).float()
        for levels, limits, covariates, targets in parts:
            images = augment(Packed(levels, limits).unpack(self.device), self.recipe.augmentation, spacing)
            with torch.autocast(self.device.type, enabled=self.mixed):
                loss = self.network.loss(images, covariates, targets) * len(targets)
            self.scaler.scale(loss / size).backward()
            losses.append(loss.detach())  # Reading it now would make a GPU wait for the next part.
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return sum(torch.stack(losses).tolist()) / size

    def predict(self, examples: Sequence[Example]) -> np.ndarray:
        """Uncalibrated ``(example, class)`` probabilities."""
        self.network.eval()
        inputs = ((item.read().unpack(self.device), item.covariates.to(self.device)) for item in examples)
        return np.array([self.network.probabilities(*pair).tolist() for pair in inputs])

    def _validate(self, examples: Sequence[Example]) -> dict[str, float]:
        probabilities, targets = self.predict(examples), np.array([example.target for example in examples])
        if self.network.regresses:
            errors = (probabilities[:, 0] - targets) / float(self.network.target_scale[1])
            loss = float(np.square(errors).mean())
            # The stopping rule needs an accuracy. This one is about R².
            return {"validation_loss": loss, "validation_accuracy": 1 - loss}
        right = probabilities[np.arange(len(targets)), targets]
        weights = 1 / np.bincount(targets)[targets] if self.recipe.training.balance_classes else None
        return {
            "validation_loss": float(np.average(-np.log(np.fmax(right, FLOOR)), weights=weights)),
            "validation_accuracy": float(np.average(probabilities.argmax(1) == targets, weights=weights)),
        }

    def _parts(self) -> dict[str, Any]:
        return {"network": self.network, "optimizer": self.optimizer, "scaler": self.scaler}

    def _save(self, file: Path, history: list[dict[str, Any]]) -> None:
        # Writing by itself, torch.save would report a full disk as a fault in its archive.
        content = io.BytesIO()
        torch.save(
            {"history": history, "best": self._best}
            | {name: p.state_dict() for name, p in self._parts().items()},
            content,
        )
        with atomic(file) as partial:
            partial.write_bytes(content.getbuffer())

    def _restore(self, file: Path) -> list[dict[str, Any]]:
        try:
            state = torch.load(file, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError):
            raise ModelError(f"{file.name} is damaged. Delete it to train that network anew.") from None
        for name, part in self._parts().items():
            if state[name]:  # a scaler has none on the CPU
                part.load_state_dict(state[name])
        self._best = state.get("best", {})
        log.info("Resuming after epoch %d.", len(state["history"]))
        return state["history"]


def make_optimizer(network: Network, spec: TrainingSpec) -> torch.optim.Optimizer:
    """With ``nesterov`` and ``adam``, weight decay is an L2 term added to the gradient, as in MATLAB."""
    parameters = list(network.parameters())
    bias_decay = spec.weight_decay if spec.decay_biases else 0.0
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": spec.weight_decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": bias_decay},
    ]
    if spec.optimizer == "nesterov":
        return torch.optim.SGD(groups, spec.learning_rate, momentum=spec.momentum, nesterov=True)
    return {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[spec.optimizer](groups, spec.learning_rate)
