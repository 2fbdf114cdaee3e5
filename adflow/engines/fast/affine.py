"""Linear registration of a brain to the template's."""

from functools import cache

import numpy as np

from adflow.imaging import linear, template
from adflow.imaging.image import Image
from adflow.imaging.resample import coarsen


def fit_affine(brain: Image, start: np.ndarray) -> np.ndarray:
    """The 12-parameter affine from template world points to the brain's, refined from ``start``."""
    return linear.refine(coarsen(brain, 2), _targets(), start)


@cache
def _targets() -> list[linear.Target]:
    distance = template.distance_from_brain()
    region = distance.with_data(distance.data < 6)
    brain = coarsen(template.load_brain(), 2)
    return [linear.prepare_target(brain, region, spacing, rigid=False) for spacing in (6, 3)]
