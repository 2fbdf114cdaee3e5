"""Linear models that stand beside every network, fitted on the same folds.

They are logistic regressions for classes, and ridge regressions for a number.
"""

import itertools
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_squared_error
from torch import Tensor
from torch.nn import functional

from adflow.bids.raw import SCANNER_COLUMNS
from adflow.bids.results import TISSUE_VOLUMES
from adflow.data.regions import REGIONS
from adflow.errors import ModelError
from adflow.imaging.template import MEDIAL_TEMPORAL
from adflow.models.folder import ModelInfo
from adflow.models.inputs import covariate_values
from adflow.study.measures import THICKNESS
from adflow.training.cohort import Member
from adflow.training.splits import Fold

DEMOGRAPHICS, SCANNER, VOXELS = "baseline-age-sex", "baseline-scanner", "baseline-voxels"
VOLUMES = "baseline-volumes"

_MOST_VOXELS = 2**15
_STRENGTHS = (0.1, 1.0, 10.0, 100.0)
"""Candidates for the inverse L2 penalty, on features whose total variance is 1."""
_LEAST_PERCENT = 0.005
"""Added to a region's share of the head, which may be 0, before its logarithm is taken."""
_LEAST_KNOWN = 0.9
"""The share of scans that must have a feature for the volume baseline to use it, and to lose the rest."""
_PERSON = ("age", "sex", "icv")
_EARLY_THINNING = ("entorhinal_thickness", "parahippocampal_thickness", "ad_signature_thickness")
NEEDS = {
    VOLUMES: "adflow's tables of regional volumes",
    DEMOGRAPHICS: "ages and sexes that differ, in every class",
    SCANNER: "scans that are known to differ in scanner or field strength",
    VOXELS: "images that differ",
}
"""Why a baseline may be left out."""


def scanner_traits(member: Member) -> list[str]:
    return [f"{column}={value}" for column in SCANNER_COLUMNS if (value := member.cells.get(column))]


def typical_thickness(members: Sequence[Member]) -> dict[str, float]:
    """The mean of each measure of thickness, over both sides, that nearly all of these scans have."""
    means = {}
    for measure in (measure for measure in THICKNESS.values() if not measure.side):
        known = [mm for member in members if (mm := measure.read(member.result))]
        if len(known) >= _LEAST_KNOWN * len(members):
            means[measure.name] = round(float(np.mean(known)), 3)
    return means


@dataclass(frozen=True)
class Features:
    """What the baselines read of a scan, besides the person's age and sex and the network's input."""

    scanners: Sequence[str]
    regions: Sequence[str]
    thickness: Mapping[str, float]
    """Each with the value for a scan that has none, so that the scan keeps its volume baseline."""

    @classmethod
    def for_training(cls, members: Sequence[Member]) -> "Features":
        scanners = sorted({trait for member in members for trait in scanner_traits(member)})
        return cls(scanners, (*TISSUE_VOLUMES, *REGIONS), typical_thickness(members))

    @classmethod
    def of_model(cls, info: ModelInfo) -> "Features":
        if unknown := sorted(info.thickness.keys() - THICKNESS.keys()):
            raise ModelError(
                f"A baseline of '{info.name}' reads {unknown[0]}, which adflow does not measure."
            )
        return cls(info.scanners, info.regions, info.thickness)

    @property
    def names(self) -> tuple[str, ...]:
        """Of the volume baseline's features."""
        return (*_PERSON, *self.regions, *self.thickness)

    def read(self, member: Member, volume: Tensor) -> dict[str, np.ndarray]:
        """One scan's features for each baseline. They are NaN where the scan has none."""
        result, known = member.result, np.isin(self.scanners, scanner_traits(member))
        person = np.array(covariate_values(("age", "sex"), member.age, member.sex), float)
        shares = np.array([result.share(name) for name in self.regions], float) + _LEAST_PERCENT
        thickness = [THICKNESS[name].read(result) or mean for name, mean in self.thickness.items()]
        return {
            VOLUMES: np.r_[person, np.log([result.volume("icv") or np.nan, *shares, *thickness])],
            DEMOGRAPHICS: person,
            SCANNER: known.astype(float) if known.any() else np.full(len(self.scanners) or 1, np.nan),
            VOXELS: functional.adaptive_avg_pool3d(volume, _pooled_shape(volume.shape)).flatten().numpy(),
        }

    def counts(self, shape: Sequence[int]) -> dict[str, int]:
        """How many features each baseline takes, with an input of this shape."""
        voxels = shape[0] * math.prod(_pooled_shape(shape))
        return {VOLUMES: len(self.names), DEMOGRAPHICS: 2, SCANNER: len(self.scanners) or 1, VOXELS: voxels}


def is_the_label(name: str, values: np.ndarray, column: str, targets: np.ndarray) -> bool:
    """Whether a feature gives the answer away: by its name, or as the same number in other units."""
    key = re.sub(r"^(left|right)_|_m[lm]$", "", column)
    aliases = {"etiv": "icv", "tiv": "icv", "gm": "grey_matter", "wm": "white_matter"}
    if aliases.get(key, key) == name.lower().replace(" ", "_"):
        return True
    known = np.isfinite(values)
    values, targets = values[known], targets[known]
    varies = targets.dtype.kind == "f" and len(values) > 2 and np.ptp(values) and np.ptp(targets)
    return bool(varies and abs(np.corrcoef(values, targets)[0, 1]) > 0.99)


def feature_sets(
    name: str, features: np.ndarray, names: Sequence[str], column: str, targets: np.ndarray
) -> list[np.ndarray]:
    """The sets of features that a baseline may choose between, as masks. None holds the label's ``column``.

    A small cohort cannot find a few regions among fifty, so the medial temporal lobe alone is a candidate.
    """
    usable = np.isfinite(features).any(0)
    if name not in (VOLUMES, DEMOGRAPHICS):
        return [usable]
    names = names[: features.shape[1]]
    usable &= [not is_the_label(*pair, column, targets) for pair in zip(names, features.T, strict=True)]
    if name == DEMOGRAPHICS:
        return [usable]
    if not usable[len(_PERSON) :].any():
        return []
    known = np.isfinite(features)
    usable &= known[known[:, len(_PERSON) :].any(1)].mean(0) >= _LEAST_KNOWN
    return [usable, usable & np.isin(names, _PERSON + MEDIAL_TEMPORAL + _EARLY_THINNING)]


def fit_baseline(
    name: str,
    features: np.ndarray,
    sets: Sequence[np.ndarray],
    targets: np.ndarray,
    persons: Sequence[str],
    folds: Sequence[Fold],
) -> tuple[np.ndarray, np.ndarray] | None:
    """Weights ``(fold, output, feature + 1)``, and each validation scan's outputs (else NaN).

    The set of features and the penalty are those with the least validation loss. None if some fold lacks a
    class's features, or if they are the same for everyone.
    """
    if not sets:
        return None
    known, regresses = np.isfinite(features[:, sets[0]]).all(1), targets.dtype.kind == "f"
    trains = [known & np.isin(persons, list(fold.train)) for fold in folds]
    validations = [known & np.isin(persons, list(fold.validation)) for fold in folds]
    validated, needed = np.any(validations, 0), 2 if regresses else int(targets.max()) + 1
    if any(len(set(targets[rows])) < needed for rows in (*trains, validated)):
        return None
    if not np.ptp(features[known][:, sets[0]], axis=0).any():
        return None
    fits = []
    for used, strength in itertools.product(sets, _STRENGTHS if name in (VOLUMES, VOXELS) else (10.0,)):
        values = np.where(used, features, 0)
        each = [_regress(values[rows], targets[rows], strength, name == VOLUMES) for rows in trains]
        weights = np.array(each, np.float32)
        outputs = np.full((len(targets), weights.shape[1]), np.nan)
        for fold, rows in zip(weights, validations, strict=True):
            outputs[rows] = apply_baseline(fold[None], values[rows])
        fits.append((weights, outputs))
    loss = mean_squared_error if regresses else log_loss
    return min(fits, key=lambda fit: loss(targets[validated], fit[1][validated]))


def apply_baseline(weights: np.ndarray, features: np.ndarray) -> np.ndarray:
    """The folds' mean ``(..., class)`` probabilities, or estimate. NaN if a feature that counts is NaN."""
    features = np.where(weights[..., :-1].any((0, 1)), features, 0)
    scores = np.array([features @ fold[:, :-1].T.astype(float) + fold[:, -1] for fold in weights])
    return (scores if weights.shape[1] == 1 else softmax(scores, -1)).mean(0)


def stack_features(rows: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.array([row[name] for row in rows], np.float32) for name in NEEDS}


def _pooled_shape(shape: Sequence[int]) -> tuple[int, int, int]:
    block = math.ceil((math.prod(shape) / _MOST_VOXELS) ** (1 / 3))
    x, y, z = (math.ceil(length / block) for length in shape[1:])
    return x, y, z


def _regress(features: np.ndarray, targets: np.ndarray, strength: float, scale_each: bool) -> np.ndarray:
    """Weights with the intercept last, a row an output. Calibration restores the class sizes."""
    mean, varies = features.mean(0), np.ptp(features, axis=0) > 0
    variance = features.var(0) * varies.sum() if scale_each else features.var(0).sum()
    scale = np.where(varies, np.sqrt(variance), np.inf)
    if targets.dtype.kind == "f":
        fit = Ridge(1 / strength).fit((features - mean) / scale, targets)
    else:
        fit = LogisticRegression(class_weight="balanced")
        # scikit-learn 1.10 replaces C with its inverse, alpha.
        fit.set_params(**{"alpha": 1 / strength} if "alpha" in fit.get_params() else {"C": strength})
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fit.fit((features - mean) / scale, targets)
    slopes = np.atleast_2d(fit.coef_) / scale
    weights = np.c_[slopes, fit.intercept_ - slopes @ mean]
    return np.r_[np.zeros_like(weights), weights] if len(getattr(fit, "classes_", ())) == 2 else weights
