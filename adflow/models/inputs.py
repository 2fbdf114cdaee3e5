"""From derivatives on disk to a network's input. Training and prediction both come through here."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from nibabel.affines import apply_affine
from torch import Tensor

from adflow.cohort.labels import publishable_age
from adflow.errors import ScanError
from adflow.imaging.grid import Grid
from adflow.imaging.image import DamagedImageError, Image, load_image
from adflow.imaging.resample import regrid, world_to_unit
from adflow.imaging.sampling import as_tensor, lattice, sample
from adflow.imaging.sharpness import match_sharpness
from adflow.models.recipe import InputSpec

_WHITE_MATTER_QUANTILE = 0.9
_USUAL_HEAD_ML = 1500.0
_AGE_CENTER, _AGE_SCALE = 70.0, 10.0


class InputError(ScanError):
    """A scan cannot be a model's input. ``status`` is the word for the predictions table."""

    def __init__(self, status: str, message: str = "") -> None:
        super().__init__(message or status)
        self.status = status


class Packed(NamedTuple):
    """An input at a byte a voxel: the form of the training cache, and so also of prediction."""

    levels: Tensor
    """``(..., channel, x, y, z)``, 0 to 255."""
    limits: Tensor
    """``(..., 2)``: the values of levels 0 and 255."""

    def unpack(self, device: torch.device | str = "cpu") -> Tensor:
        low, high = self.limits.to(device)[..., None, None, None, None].unbind(-5)
        return self.levels.to(device) * ((high - low) / 255) + low


def input_grid(spec: InputSpec) -> Grid:
    return Grid.upright(spec.size, spec.origin).with_spacing(spec.spacing)


def input_shape(spec: InputSpec) -> tuple[int, ...]:
    return (len(spec.files), *input_grid(spec).shape)


def prepare_input(files: Sequence[Path], spec: InputSpec) -> Packed:
    """Read one scan's channels, bring them to the model's grid and scale their intensities."""
    channels, total_ml = [], 0.0
    for file in files:
        image = _read(file)
        channels.append(_scaled(_on_grid(image, spec, file.name), spec.scaling, file.name))
        total_ml += float(image.data.sum()) * image.grid.voxel_ml if spec.scaling == "head-size" else 0
    volume = np.stack(channels) * np.float32(_USUAL_HEAD_ML / total_ml if total_ml else 1)
    low, high = float(volume.min()), float(volume.max())
    if not low < high < np.inf:
        raise InputError(
            "unusable_input", f"{files[0].name} is constant or not finite where the model reads."
        )
    levels = np.rint((volume - low) * (255 / (high - low))).astype(np.uint8)
    return Packed(torch.from_numpy(levels), torch.tensor([low, high]))


def covariate_values(names: Sequence[str], age: float | None, sex: str | None) -> list[float | None]:
    """Age in decades from 70, and sex as ±0.5, so that both are about the size of image features.

    A network gets whole years, so that a person's exact age cannot be worked out from its answer.
    """
    known = {
        "age": None if (years := publishable_age(age)) is None else (years - _AGE_CENTER) / _AGE_SCALE,
        "sex": {"F": -0.5, "M": 0.5}.get(sex or ""),
    }
    return [known[name] for name in names]


def encode_covariates(names: Sequence[str], age: float | None, sex: str | None) -> Tensor:
    values = covariate_values(names, age, sex)
    if None in values:
        raise InputError(f"missing_{names[values.index(None)]}")
    return torch.tensor(values, dtype=torch.float32)


def with_slice_number(covariates: Tensor, index: int, slices: int) -> Tensor:
    """Append a coronal slice's place in the stack, from −1 at the back to 1 at the front."""
    return torch.cat([covariates, covariates.new_tensor([(2 * index + 1) / slices - 1])])


def _read(file: Path) -> Image:
    try:
        image = load_image(file)
    except DamagedImageError as error:
        raise InputError("unusable_input" if file.exists() else "missing_input", f"{error}.") from None
    if image.data.ndim != 3:
        raise InputError("unusable_input", f"{file.name} is not a single 3D volume.")
    return image


def _on_grid(image: Image, spec: InputSpec, name: str) -> np.ndarray:
    box, grid = Grid.upright(spec.size, spec.origin), input_grid(spec)
    corners = apply_affine(np.linalg.inv(image.affine), box.corners)
    if (corners < -0.501).any() or (corners > np.array(image.grid.shape) - 0.499).any():
        raise InputError("not_covered", f"{name} does not cover the box that the model reads.")
    if image.grid.matches(grid) and not spec.sharpness:
        return image.data
    if not np.allclose(image.affine[:3, :3], np.diag(image.affine.diagonal()[:3]), atol=1e-6):
        points = lattice(box.shape, world_to_unit(image.grid) @ box.affine)
        image = Image(sample(as_tensor(image.data)[None], points, padding="border")[0].numpy(), box.affine)
    if spec.sharpness:
        image = match_sharpness(regrid(image, box), spec.sharpness)
    return regrid(image, grid).data


def _scaled(data: np.ndarray, scaling: str, name: str) -> np.ndarray:
    if scaling == "slice-minmax":
        low, high = data.min((0, 2), keepdims=True), data.max((0, 2), keepdims=True)
        return (data - low) / np.where(high > low, high - low, 1)
    if scaling == "robust":
        # White matter becomes about 1, whatever the units, the mask, or a few bright vessels.
        inside = data[data > 0]
        if not inside.size:
            raise InputError("unusable_input", f"{name} is empty where the model reads.")
        return np.clip(data / np.quantile(inside, _WHITE_MATTER_QUANTILE), 0, 1.5)
    return data
