"""The steps that read a study's tables, or write into its output folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from adflow.anatomy.quality.checks import MEANINGS
from adflow.bids import names
from adflow.bids.derivatives import check_output_folder, write_dataset_files
from adflow.bids.names import Scan, Unit
from adflow.bids.predictions import publish_predictions, replace_saliency
from adflow.bids.private import make_private_folder
from adflow.bids.products import IMAGES, NORMS
from adflow.bids.provenance import Provenance
from adflow.bids.publish import publish, retract
from adflow.bids.raw import scan_of, scanner_metadata
from adflow.bids.stored.current import Basis
from adflow.captions import Caption
from adflow.models.folder import read_model
from adflow.models.predict import in_context
from adflow.models.saliency import saliency_suffixes
from adflow.models.source import Source
from adflow.stats.norms.people import person_in
from adflow.study.labels import read_row
from adflow.study.ratings import read_result


@dataclass(frozen=True)
class Destination:
    """Where one stage's results go, and what they record."""

    bids_dir: Path
    out_dir: Path
    private: Path
    engine: str
    unit: Unit
    sources: Sequence[Path]
    stage: str
    provenance: Provenance
    folders: Sequence[Path]
    """The output folder or the private one: for the stage, or for each of its models."""

    def prepared(self, folder: Path) -> Path:
        return folder if folder == self.out_dir else make_private_folder(self.out_dir, folder)


@Caption("Participant data", "study tables, any visual ratings", "final verdict, age, sex")
def read_labels(
    qc: Path, bids_dir: Path, out_dir: Path, scan: Scan, labels: Path | None, site_column: str | None
) -> tuple[str, int | None, str | None, str | None]:
    """The rated verdict of the scan whose table is ``qc``, and its person's age, sex and site."""
    person = person_in(read_row(bids_dir, labels, scan, out_dir), site_column)
    return read_result(out_dir, scan).verdict, person.age, person.sex, person.site


def publish_files(files: list[Path], to: Destination) -> Path:
    """Publish a stage's files. Returns its table."""
    (folder,), fields = to.folders, {}
    if to.stage == IMAGES:
        check_output_folder(to.out_dir, to.bids_dir, to.engine)
        write_dataset_files(to.out_dir, to.bids_dir, to.engine, to.provenance.revision)
        fields[names.PREPROC_T1W] = scanner_metadata(to.bids_dir, *to.sources)
    table = publish(
        to.prepared(folder), to.unit, to.stage, files, to.provenance, to.sources, fields, MEANINGS
    )
    if to.stage == IMAGES:
        Basis(Scan(to.unit.name), (to.out_dir, to.private), to.provenance).withhold_outdated()
    elif to.stage == NORMS:  # A scan has one set of z-scores.
        retract(to.private if folder == to.out_dir else to.out_dir, to.unit, NORMS)
    return table


def publish_classification(
    predictions: list[dict[str, Any]], models: Sequence[Path], to: Destination
) -> None:
    """Publish what ``init_classification_wf`` gave for these models."""
    (raw,), source = to.sources, Source.open(to.out_dir)
    scan = scan_of(raw)
    for folder in dict.fromkeys(to.folders):
        rows, metadata = [], {}
        for prediction, model, target in zip(predictions, models, to.folders, strict=True):
            if target == folder:
                info, maps = read_model(model), list(map(Path, prediction["saliency"]))
                suffixes, inputs = saliency_suffixes(info, to.engine), source.suffixes(info.recipe.input)
                replace_saliency(to.prepared(folder), scan, maps, suffixes, inputs)
                rows.append(in_context(prediction["row"], source, scan, info))
                metadata[info.name] = prediction["metadata"]
        publish_predictions(folder, raw, rows, metadata, to.provenance)
