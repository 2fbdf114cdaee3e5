"""The two brain-extraction networks of deepbet (Fisch et al. 2024, Comput Biol Med 179:108845)."""

import warnings
from functools import cache
from importlib.metadata import distribution

import numpy as np
import torch

from adflow.imaging.sampling import as_tensor, full_precision

WHOLE_HEAD = "bbox_model"
"""Finds the brain roughly in a whole field of view."""
CLOSE_UP = "model"
"""Outlines an upright brain that fills its box but for a tenth on each side."""


def brain_probability(network: str, volume: np.ndarray, device: str) -> np.ndarray:
    """Apply a network to a conformed RAS volume whose sides are multiples of 32."""
    data = as_tensor(volume, device).clamp(0, 1000)
    data = (data - data.mean()) * (0.226 / data.std().clamp(min=1e-6)) + 0.449
    # TorchScript's optimiser costs more than it saves on so few calls, and changes results between them.
    with torch.inference_mode(), torch.jit.optimized_execution(False), full_precision():
        return _load(network, device)(data[None, None])[0, 1].contiguous().cpu().numpy()


@cache
def _load(network: str, device: str) -> torch.nn.Module:
    path = distribution("deepbet").locate_file(f"data/models/{network}.pt")
    with warnings.catch_warnings(action="ignore"):  # torch has deprecated the format of these files
        module = torch.jit.load(str(path), map_location=device)
    return module.eval().to(memory_format=torch.channels_last_3d)
