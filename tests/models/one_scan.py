"""One published scan's prediction, at an age and sex that no table has to give."""

from adflow.models.predict import published_row
from adflow.models.source import Source
from adflow.models.trained import cached_model


def classify_scan(root, scan, model, *, age=None, sex=None, device="cpu", saliency=False):
    maps_in = root if saliency else None
    return published_row(Source.open(root), scan, cached_model(model, device), age, sex, maps_in)
