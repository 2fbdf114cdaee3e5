"""A trained model in memory."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from adflow.imaging.devices import resolve_device
from adflow.models.decision import vote
from adflow.models.folder import MODEL, ModelInfo, fingerprint, read_model, weights_name
from adflow.models.inputs import InputError
from adflow.models.network import Network, load_network
from adflow.models.recipe import OWN_NETWORK

VOTE = "vote"


class Answer(NamedTuple):
    probabilities: np.ndarray
    """Calibrated."""
    choice: int
    """The index of the class."""


@dataclass(frozen=True)
class Trained:
    info: ModelInfo
    networks: dict[str, list[Network]]
    """Each architecture's folds."""
    device: torch.device
    digest: str = ""
    """Of the folder that it was read from."""

    def probabilities(self, volume: Tensor, covariates: Tensor) -> np.ndarray:
        """Uncalibrated ``(architecture, fold, class)`` probabilities of one scan, or its estimates."""
        volume, covariates = volume.to(self.device), covariates.to(self.device)
        raw = np.array(
            [
                [network.probabilities(volume, covariates).tolist() for network in folds]
                for folds in self.networks.values()
            ]
        )
        if not np.isfinite(raw).all():
            raise InputError("out_of_range")
        return raw

    def calibrate(self, method: str, probabilities: np.ndarray, years: int | None = None) -> np.ndarray:
        """Adjusted for the age in whole years, if there is one and the model has an adjustment."""
        if years is not None and method in self.info.age_adjustments:
            return self.info.age_adjustments[method].calibrate(probabilities, years)
        return self.info.decisions[method].calibrate(probabilities)

    def decide(self, method: str, probabilities: np.ndarray, years: int | None = None) -> Answer:
        adjustment = None if years is None else self.info.age_adjustments.get(method)
        decision = adjustment.decision if adjustment else self.info.decisions[method]
        calibrated = self.calibrate(method, probabilities, years)
        return Answer(calibrated, int(decision.choose(calibrated)))

    def estimates(self, raw: np.ndarray) -> dict[str, float]:
        """Of a model with a target: its estimate from :meth:`probabilities`, and an ensemble's networks'."""
        each = dict(zip(self.networks, raw.mean((1, 2)).tolist(), strict=True))
        return {MODEL: float(raw.mean()), **(each if len(each) > 1 else {})}

    def outcomes(self, raw: np.ndarray, years: int | None) -> dict[str, Answer]:
        """The model's outcome from :meth:`probabilities`; of an ensemble also each network's and the vote."""
        outcomes = {MODEL: self.decide(MODEL, raw.mean((0, 1)), years)}
        if len(self.networks) > 1:
            means = zip(self.networks, raw.mean(1), strict=True)
            each = {name: self.decide(name, probabilities, years) for name, probabilities in means}
            calibrated, choices = map(np.array, zip(*each.values(), strict=True))
            outcomes |= {VOTE: Answer(outcomes[MODEL].probabilities, int(vote(choices, calibrated))), **each}
        return outcomes


def load_model(folder: Path, device: str = "cpu", code: Path | None = None) -> Trained:
    """``code`` is the user's own file, for a model that was trained with one."""
    return replace(load_networks(folder, read_model(folder), device, code), digest=fingerprint(folder))


def load_networks(folder: Path, info: ModelInfo, device: str, code: Path | None = None) -> Trained:
    """A model whose ``model.json`` need not be written yet."""
    target = torch.device(resolve_device(device))
    networks: dict[str, list[Network]] = {}
    for name in info.recipe.network.architectures:
        for fold in range(1, info.recipe.split.folds + 1):
            file = folder / weights_name(name, fold)
            network = load_network(name, info.recipe, len(info.classes), file, code)
            # The user's own layers may do more than their base class, which folding them would lose.
            network = network.eval().requires_grad_(False) if name == OWN_NETWORK else network.frozen()
            networks.setdefault(name, []).append(network.to(target))
    return Trained(info, networks, target)


def cached_model(folder: Path, device: str, code: Path | None = None) -> Trained:
    """:func:`load_model`, once a process for as long as the folder stays the same."""
    read_model(folder)  # Refuses a damaged folder in plain words, which `fingerprint` would not.
    return _cached(folder.resolve(), device, code, fingerprint(folder))


@lru_cache(maxsize=4)
def _cached(folder: Path, device: str, code: Path | None, version: str) -> Trained:
    return load_model(folder, device, code)
