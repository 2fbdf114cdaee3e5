"""Deciding what is still to be done for a scan."""

import hashlib
from pathlib import Path

from adflow.bids import names
from adflow.bids.derivatives import has_all_images, is_finished
from adflow.bids.labels import age_and_sex
from adflow.bids.raw import check_readable, scan_of, scanner_metadata
from adflow.models.folder import fingerprint, read_model
from adflow.workflows.settings import Job, Settings


class Planner:
    """Compares the scans and settings of a run with those that the output folder was made from."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._models = [fingerprint(folder) for folder in settings.models]
        self._reads_tables = any(read_model(folder).covariates for folder in settings.models)

    def plan(self, source: Path) -> Job | None:
        """None if the scan is finished."""
        settings, scan = self._settings, scan_of(source)
        check_readable(settings.bids_dir / source)
        with (settings.bids_dir / source).open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()
        scanner = scanner_metadata(settings.bids_dir, source)
        images = _digest(content, scanner, settings.engine, settings.skull_strip)
        # A digest of an age could be reversed by trying them all, so the unpublished content goes in too.
        person = age_and_sex(settings.bids_dir, scan) if self._reads_tables else None
        predictions = _digest(images, content, self._models, settings.saliency, person)
        process = (
            settings.overwrite
            or not is_finished(settings.out_dir, scan, names.QC, images)
            or not has_all_images(settings.out_dir, scan, names.ENGINE_SPACES[settings.engine])
        )
        predict = self._models and not is_finished(settings.out_dir, scan, names.PREDICTIONS, predictions)
        return Job(source, process, images, predictions) if process or predict else None


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]
