"""Giving images one sharpness, so that a model does not take a scanner's blur for anatomy.

An image is filtered until it measures what is asked for. Gaussians add up, so a scan and a blurred copy of it
end alike.
"""

import numpy as np
from scipy.fft import dctn, idctn
from scipy.optimize import brentq

from adflow.imaging.image import Image
from adflow.imaging.sampling import as_tensor, gradient, smooth

_FINE_MM, _COARSE_MM = 0.7, 2.0
"""The two scales that are compared. The finer one is wide enough to leave out most noise."""
_LARGEST_VARIANCE = 4.0
"""In mm², of the blur that is added or undone."""
_NOISE_SHARE = 0.01
"""Of the Wiener filter that undoes blur. It then amplifies no frequency more than five times."""


def match_sharpness(image: Image, wanted: float) -> Image:
    """An image with 1 mm voxels, blurred or sharpened until its :func:`sharpness` is ``wanted``."""
    brain, spectrum = image.data > 0, dctn(image.data)
    # A mask's edge is sharp whatever the scanner did, and so must not count.
    interior = smooth(as_tensor(brain), _COARSE_MM).numpy() > 0.98
    if not (interior.any() and np.ptp(image.data[interior]) > 0):
        return image
    axes = np.ix_(*(np.arange(size, dtype=np.float32) * np.pi / size for size in brain.shape))
    squared_frequency = sum(axis**2 for axis in axes)

    def filtered(variance: float) -> np.ndarray:
        gain = np.exp(-abs(variance) / 2 * squared_frequency)
        if variance < 0:
            gain = gain * (1 + _NOISE_SHARE) / (gain**2 + _NOISE_SHARE)
        return idctn(spectrum * gain)

    def excess(variance: float) -> float:
        return sharpness(filtered(variance), interior) - wanted

    limit = float(np.copysign(_LARGEST_VARIANCE, excess(0)))
    variance = brentq(excess, 0, limit, xtol=1e-3) if excess(limit) * limit < 0 else limit
    return image.with_data(filtered(variance).clip(min=0) * brain)


def sharpness(data: np.ndarray, where: np.ndarray) -> float:
    """The mean squared gradient at a fine scale, over that at a coarse one. It is 1 without any detail."""
    slopes = (gradient(smooth(as_tensor(data), mm)).square().sum(0) for mm in (_FINE_MM, _COARSE_MM))
    fine, coarse = (slope.numpy()[where].sum() for slope in slopes)
    return float(fine / coarse)
