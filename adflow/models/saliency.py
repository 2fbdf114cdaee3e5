"""Saliency (Simonyan et al. 2014): how strongly more tissue at each place moves a network's score.

Gradients keep their sign while they are smoothed and averaged, so that noise cancels. The absolute value is
taken last.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from adflow.bids.names import sidecar, space_of
from adflow.bids.products import template_reference
from adflow.files import write_json
from adflow.imaging.devices import full_precision
from adflow.imaging.image import Image, save_image
from adflow.imaging.sampling import smooth
from adflow.models.folder import ModelInfo, bids_label
from adflow.models.inputs import input_grid
from adflow.models.network import Network
from adflow.models.recipe import InputSpec
from adflow.models.source import input_suffixes
from adflow.models.trained import Trained

_SIGMA_MM = 2.0
"""Of the smoothing, which is at least a voxel wide as well."""


def saliency_maps(model: Trained, volume: Tensor, covariates: Tensor, output: int) -> dict[str, np.ndarray]:
    """Each architecture's signed map for one class, averaged over folds and scaled to a mean size of 1."""
    volume, covariates, spec = volume.to(model.device), covariates.to(model.device), model.info.recipe.input
    sigmas, maps = np.maximum(_SIGMA_MM / input_grid(spec).spacing, 1), {}
    for name, folds in model.networks.items():
        with full_precision():
            total = torch.stack([_gradient(network, volume, covariates, output) for network in folds]).sum(0)
        contrast = torch.tensordot(_tissue_contrast(spec), total.cpu(), 1)
        maps[name] = unit_size(smooth(contrast, sigmas).numpy())
    return maps


def unit_size(values: np.ndarray) -> np.ndarray:
    """Scaled so that the mean absolute value is 1."""
    return values / (np.abs(values).mean() or 1)


def saliency_suffixes(info: ModelInfo, engine: str | None) -> list[str]:
    """Of the map for each output, in the space of the model's input."""
    space, model = space_of(input_suffixes(info.recipe.input, engine)[0]), bids_label(info.name)
    return [f"space-{space}_label-{bids_label(name)}_desc-{model}_saliency.nii.gz" for name in info.outputs]


def write_saliency(model: Trained, volume: Tensor, covariates: Tensor, paths: Sequence[Path]) -> None:
    """Write a map for each class, and its sidecar."""
    info, affine = model.info, input_grid(model.info.recipe.input).affine
    description = {
        "Description": "How strongly more tissue at each voxel moves the model's score: the size of the "
        "gradient after smoothing and averaging over the model's networks, scaled to a mean of 1.",
        **template_reference(space_of(paths[0].name) or ""),
        "Model": info.name,
        "ModelDigest": model.digest,
    }
    for output, path in enumerate(paths):
        # With two classes one score is the other's negative, so the first map serves both.
        if output == 0 or len(paths) > 2:
            mean = np.mean(list(saliency_maps(model, volume, covariates, output).values()), 0)
        save_image(Image(np.abs(unit_size(mean)), affine), path, store_as=np.uint8, in_template=True)
        write_json(
            path.with_name(sidecar(path.name)),
            description | {"Target" if info.target else "Class": info.outputs[output]},
        )


def _tissue_contrast(spec: InputSpec) -> Tensor:
    """How each channel changes where CSF becomes grey matter. A T1w image gets brighter there."""
    signs = [-1.0 if "label-CSF" in file else 0.0 if "label-WM" in file else 1.0 for file in spec.files]
    return torch.tensor(signs if any(signs) else [1.0] * len(signs))


def _gradient(network: Network, volume: Tensor, covariates: Tensor, output: int) -> Tensor:
    volume = volume.clone().requires_grad_()
    total = torch.zeros_like(volume)
    with torch.enable_grad():
        for batch in network.batches(volume, covariates):
            scores = network(*batch)
            if scores.shape[1] > 1:  # What all logits share has no effect on the probabilities.
                scores = scores - scores.mean(1, keepdim=True)
            total += torch.autograd.grad(scores[:, output].sum(), volume)[0]
    return total
