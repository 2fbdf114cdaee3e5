"""Made-up inputs of any shape, with a disease that a working network learns in a few steps."""

import torch
from safetensors.torch import save_file

from adflow.models.inputs import input_shape
from adflow.training.cache import Example


def phantom(shape, ill):
    """Stripes of grey and white matter under noise. Illness turns every other grey stripe to CSF."""
    stripe = torch.arange(shape[3]) // 3
    levels = torch.where(stripe % 2 == 0, 150.0, 220.0) - 110 * ill * (stripe % 4 == 0)
    return (levels + 6 * torch.randn(shape)).clamp(0, 255).to(torch.uint8)


def cached_phantoms(folder, recipe, count):
    examples = []
    for index in range(count):
        file = folder / f"{index}.safetensors"
        levels = phantom(input_shape(recipe.input), index % 2)
        save_file({"levels": levels, "limits": torch.tensor([0.0, 1.0])}, file)
        examples.append(Example(None, file, torch.randn(len(recipe.input.covariates)) / 2, index % 2))
    return examples
