"""Which measures have norms."""

from adflow.data.regions import LOBES
from adflow.study import measures
from adflow.study.measures import LOG, LOGIT, PLAIN, THICKNESS, Covariate, Measure, Scale, above_zero

__all__ = ["LOG", "LOGIT", "MEASURES", "NORMED", "OPTIONAL", "PLAIN", "Covariate", "Measure", "Scale"]

_ON_EACH_SIDE = (
    *("hippocampus", "amygdala", "entorhinal", "inferior_lateral_ventricle", "hippocampal_occupancy"),
    *("lateral_ventricle", *(f"{lobe}_lobe" for lobe in LOBES)),
)
_NAMES = (
    *(side + name for name in _ON_EACH_SIDE for side in ("", "left_", "right_")),
    *("gm", "wm", "brain", "hippocampal_asymmetry"),
)

MEASURES = {name: above_zero(measures.MEASURES[name]) for name in _NAMES}
"""Those that all norms have."""
OPTIONAL = THICKNESS
"""Those that norms have only if enough of their controls do."""
NORMED = MEASURES | OPTIONAL
