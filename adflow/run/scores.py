"""A study's z-scores and predictions at the group level, with outdated numbers withheld."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from adflow.bids.names import NORMS, OUTDATED, Scan, counted
from adflow.bids.predictions import told_apart
from adflow.bids.results import Result, mixed_methods, with_private
from adflow.bids.stored.current import Basis, readable_rows
from adflow.run import group_tables
from adflow.stats.norms.outputs import group_notices, group_row
from adflow.study.table import Study
from adflow.workflows.settings import Settings


@dataclass(frozen=True)
class Scores:
    study: Study
    """Its predictions have one name for each model."""
    norms: Mapping[Scan, dict[str, str]]
    """The rows of ``group_norms.tsv``."""

    @property
    def ages(self) -> dict[Scan, int]:
        """For the page, which shows an age only where norms or a model have already used it."""
        usable = [row for row in self.study.rows if row.result.usable]
        if mixed_methods(row.result.made for row in usable):
            return {}
        scored = (row for row in usable if row.scan in self.norms or row.result.predictions)
        return {row.scan: row.years for row in scored if row.years is not None}

    def write_tables(self, folder: Path) -> None:
        group_tables.write_norms(folder, self.study, self.norms)
        group_tables.write_predictions(folder, self.study)

    def notices(self) -> Iterator[str]:
        yield from group_notices(self.norms)
        if outdated := [result.scan.name for result in self.study.results if self._is_outdated(result)]:
            yield (
                f"Z-scores or predictions are out of date, as an age, a sex or the images have changed: "
                f"{counted(outdated)}. Run the participant level with their --norms and --model."
            )

    def _is_outdated(self, result: Result) -> bool:
        rows = (self.norms.get(result.scan, {}), *result.predictions)
        return result.usable and any(row.get("status") == OUTDATED for row in rows)


def current_scores(settings: Settings, study: Study, private: bool) -> Scores:
    """Those in the output folder and, if ``private``, those in the private folder too."""
    out_dir, results, norms = settings.out_dir, [], {}
    knows_people = study.labels is not None and "labels" not in settings.missing
    for row in (row for row in study.rows if row.result.processed):
        result = with_private(row.result, settings.private) if private else row.result
        person = {"age": row.years, "sex": row.sex} if knows_people else None
        basis = Basis(row.scan, (out_dir, settings.private), result.made, person)
        folder = result.norms_folder(out_dir)
        if cells := group_row(basis.norms(folder, readable_rows(row.scan.path(folder, NORMS)))):
            norms[row.scan] = cells
        predictions = basis.predictions(result.folders(out_dir), result.predictions)
        results.append(replace(result, predictions=predictions if result.usable else result.predictions))
    renamed = told_apart(out_dir, {result.scan: result.predictions for result in results})
    return Scores(study.with_results(replace(r, predictions=renamed[r.scan]) for r in results), norms)
