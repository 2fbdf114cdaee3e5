"""Giving images one sharpness, so that a model does not take a scanner's blur for anatomy.

An image is filtered until it measures what is asked for. Gaussians add up, so a scan and a blurred copy of it
end alike.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.fft import dctn, idctn
from scipy.optimize import brentq

from adflow.imaging.image import Image
from adflow.imaging.sampling import as_tensor, gradient, smooth

_FINE_MM, _COARSE_MM = 0.7, 2.0
"""The two scales that are compared. The finer one is wide enough to leave out most noise."""
_LARGEST_VARIANCE = 3.0
"""In mm², of the blur that is added or undone."""
_BAND_LIMIT = 1.7
"""In radians a mm. Finer detail cannot be restored after a blur of 1 mm, and so is taken from every image."""
_BORDER = 2
"""Voxels at the faces of the image that are not measured, as a filter there lacks the tissue beyond."""


def match_sharpness(image: Image, wanted: float) -> Image:
    """An image with 1 mm voxels, blurred or sharpened until its :func:`sharpness` is ``wanted``."""
    brain, inner = image.data > 0, (slice(_BORDER, -_BORDER),) * 3
    measured = np.zeros_like(brain)
    # A mask's edge is sharp whatever the scanner did, and so must not count.
    measured[inner] = smooth(as_tensor(brain), _COARSE_MM).numpy()[inner] > 0.98
    if not (measured.any() and np.ptp(image.data[measured]) > 0):
        return image
    axes = np.ix_(*(np.arange(size, dtype=np.float32) * np.pi / size for size in brain.shape))
    squared_frequency = sum(axis**2 for axis in axes)
    spectrum, cut = dctn(image.data), (squared_frequency / _BAND_LIMIT**2) ** 3

    def filtered(variance: float) -> np.ndarray:
        """After a Gaussian of that variance. A negative one undoes blur."""
        return idctn(spectrum * np.exp(np.maximum(-variance / 2 * squared_frequency - cut, -30)))

    def excess(variance: float) -> float:
        return sharpness(filtered(variance), measured) - wanted

    limit = float(np.copysign(_LARGEST_VARIANCE, excess(0)))
    variance = brentq(excess, 0, limit, xtol=1e-3) if excess(limit) * limit < 0 else limit
    return image.with_data(filtered(variance).clip(min=0) * brain)


def sharpness(data: np.ndarray, where: np.ndarray, spacing: ArrayLike = 1) -> float:
    """The mean squared gradient at a fine scale, over that at a coarse one. It is 1 without any detail."""
    sigmas = (np.divide(mm, spacing) for mm in (_FINE_MM, _COARSE_MM))
    slopes = (gradient(smooth(as_tensor(data), sigma)).square().sum(0) for sigma in sigmas)
    fine, coarse = (slope.numpy()[where].sum() for slope in slopes)
    return float(fine / coarse)
