"""The group level: tables, a page and, if one is asked for, an analysis."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from adflow.bids.derivatives import check_output_folder
from adflow.bids.description import output_origin
from adflow.bids.inputs import raw_source
from adflow.bids.locks import lock
from adflow.bids.names import DESCRIPTION, NORMS, PREDICTIONS, QC, counted, scans_with
from adflow.bids.predictions import given_name
from adflow.bids.private import make_private_folder, why_unusable
from adflow.bids.raw import Found, find_t1w, scan_of
from adflow.bids.results import ERROR, VERDICTS, Result, mixed_methods
from adflow.bids.stored.removed import note_removed_scans
from adflow.engines.registry import ENGINES
from adflow.errors import DatasetError
from adflow.files import remove_partials
from adflow.reports.group import PAGE, Group, write_group_page
from adflow.reports.review import write_review_page
from adflow.run import group_tables
from adflow.run.logs import describe_study
from adflow.run.person import update_reports
from adflow.run.privacy import Mover, remove_dropped_scores
from adflow.run.scores import Scores, current_scores
from adflow.stats.analysis.files import AnalysisFiles
from adflow.stats.analysis_sources import is_up_to_date
from adflow.stats.mean_maps import write_mean_maps
from adflow.stats.outliers import find_outliers
from adflow.stats.rates import GroupChange, gather_change, write_change_tables
from adflow.study.atlases import atlas_notices
from adflow.study.flags import copy_notices
from adflow.study.table import Study
from adflow.study.thickness import thickness_notices
from adflow.workflows.settings import Settings

_MOST_LISTED = 50


def run_group(settings: Settings) -> list[Result]:
    """Gather the results of the selected scans. Those that have none are listed, and are not an error.

    If a requested analysis cannot be made, :class:`DatasetError` is raised and nothing has changed.
    """
    out_dir = settings.out_dir
    if settings.selection.shard != (1, 1):
        raise DatasetError("The group level is one job over all shards: leave out --shard.")
    found = find_t1w(settings.bids_dir, settings.selection)
    study = _open_study(settings, found)
    results, question = study.results, None
    if settings.analysis.requested:
        from adflow.run import analysis  # Its libraries take seconds to load.

        question = analysis.read_question(settings, study)
    if settings.dry_run:
        print("".join(f"{r.scan.name}: {r.verdict}\n" for r in results) + "Dry run: nothing was written.")
        return results
    for line in _without_results(results):  # Printed first, as they may be why an analysis fails.
        print(line)
    change, space = gather_change(study, _pooled(results)), ENGINES[output_origin(out_dir).engine].space
    plan = analysis.plan_analysis(question, study, change, space) if question else None
    with lock(out_dir, "group", lambda _: remove_partials(out_dir, lambda name: name.startswith("group"))):
        findings = analysis.run_analysis(settings, plan) if plan else []  # First, as it may still fail.
        mover = Mover(settings)
        for scan in scans_with(out_dir, QC):
            mover.move(scan)
        moved = [*_move_analyses_out(settings), *mover.finish()]
        remove_dropped_scores(settings)
        note_removed_scans(out_dir, settings.bids_dir)
        update_reports(settings, results, mover.scans)
        study = study.read_again(mover.scans)
        shared = current_scores(settings, study, private=False)
        notices = [*_notices(settings, found, shared.study), *change.notices()]
        group, review = _write_shared_files(settings, shared, change, space, notices)
        page, about_private = _write_pages(settings, study, change, group)
    describe_study(settings, results)
    print("\n".join([*group.notices, *moved, *about_private, _summary(group), *findings]))
    print(f"To look at each scan and rate it, open '{review}'")
    print(f"The page is '{page}'")
    return results


def _open_study(settings: Settings, found: Found) -> Study:
    """With a row for each selected raw scan. A dry run can check the options before there are results."""
    out_dir = settings.out_dir
    if (out_dir / DESCRIPTION).exists():
        check_output_folder(out_dir, settings.bids_dir, output_origin(out_dir).engine)
        group_tables.check_replaceable(out_dir)
    elif not settings.dry_run:
        raise DatasetError(f"OUT_DIR '{out_dir}' holds no results. Run the participant level first.")
    refused = [Result(scan_of(Path(name)), ERROR, cause) for name, cause in found.refused.items()]
    scans = {*map(scan_of, found.files), *(result.scan for result in refused)}
    study = Study.open(out_dir, scans, settings.bids_dir, settings.labels)
    if "labels" not in settings.missing:
        for line in study.labels.notices(settings.selection.is_everything) if study.labels else [study.fault]:
            print(line)
    return study.with_results(refused)


def _pooled(results: Sequence[Result]) -> list[Result]:
    """Results of different methods are listed, but nothing is computed over them."""
    usable = [result for result in results if result.usable]
    return [] if mixed_methods(result.made for result in usable) else usable


def _write_shared_files(
    settings: Settings, scores: Scores, change: GroupChange, space: str, notices: Sequence[str]
) -> tuple[Group, Path]:
    """The tables, the mean maps and the review page. Returns what the group's page shows, and the review."""
    out_dir, study = settings.out_dir, scores.study
    results = study.results
    pooled = _pooled(results)
    scans, outliers = [result.scan for result in pooled], find_outliers(pooled)
    group_tables.write_qc(out_dir, study, outliers)
    group_tables.write_measures(out_dir, study)
    group_tables.write_atlases(out_dir, study)
    scores.write_tables(out_dir)
    write_change_tables(out_dir, change)
    means = write_mean_maps(out_dir, scans, space, settings.nprocs)
    dataset = output_origin(out_dir).dataset
    review = write_review_page(out_dir, settings.bids_dir, dataset, results, outliers, space, settings.nprocs)
    scanners, keep_flagged = {row.scan: row.scanner for row in study.rows}, settings.analysis.keep_flagged
    notices = [*notices, *scores.notices()]
    group = Group(results, scores.ages, scanners, outliers, means, notices, change.rate_rows, keep_flagged)
    return replace(group, norms=scores.norms), review


def _write_pages(
    settings: Settings, study: Study, change: GroupChange, group: Group
) -> tuple[Path, list[str]]:
    """The shared page and, if the private folder has analyses or scores, a fuller one there.

    Returns the page to open, and lines about what the private folder holds.
    """
    out_dir, private = settings.out_dir, settings.private
    page = write_group_page(out_dir, out_dir, group)
    analyses = _check_analyses(private, study, change)
    elsewhere = _check_analyses(settings.analysis.folder, study, change) if settings.analysis.folder else {}
    lines = [
        f"The analysis {files.name} is out of date, as results or labels have changed. Run it again."
        for files, is_current in (analyses | elsewhere).items()
        if not is_current
    ]
    if why_unusable(out_dir, settings.private_dir):
        return page, lines
    has_scores = any(scans_with(private, table) for table in (NORMS, PREDICTIONS))
    if has_scores or (private / "group_norms.tsv").exists():
        whole = current_scores(settings, study, private=True)
        whole.write_tables(private)
        notices = [notice for notice in whole.notices() if notice not in group.notices]
        lines += notices
        group = replace(group, results=whole.study.results, ages=whole.ages, norms=whole.norms)
        group = replace(group, notices=[*group.notices, *notices])
    if analyses or has_scores or (private / PAGE).exists():
        page = write_group_page(private, out_dir, replace(group, analyses=analyses))
    return page, lines


def _check_analyses(folder: Path, study: Study, change: GroupChange) -> dict[AnalysisFiles, bool]:
    """This dataset's analyses in a folder, each with whether it is up to date."""
    dataset = output_origin(study.out_dir).dataset
    described = {files: files.describe() for files in AnalysisFiles.finished_in(folder)}
    return {
        files: is_up_to_date(description, study, change)
        for files, description in described.items()
        if description.get("Dataset", dataset) == dataset
    }


def _move_analyses_out(settings: Settings) -> Iterator[str]:
    """Earlier releases wrote analyses into the shared folder. Yields lines for the user."""
    out_dir = settings.out_dir
    if analyses := AnalysisFiles.all_in(out_dir):
        listed = ", ".join(files.name for files in analyses)
        if cause := why_unusable(out_dir, settings.private_dir):
            yield (
                f"Do not share OUT_DIR: it holds analyses ({listed}), which can give away diagnoses. They "
                f"cannot be moved out, as {cause}. Name a folder for them with --private-dir."
            )
            return
        private = make_private_folder(out_dir, settings.private_dir)
        for files in analyses:
            folder = files.move(private)
            yield f"Moved the analysis {files.name} to '{folder}', as it can give away diagnoses."
    if others := sorted(file.name for kind in ("vbm", "regions") for file in out_dir.glob(f"group_{kind}-*")):
        yield f"Files of your own that stay in OUT_DIR, but may show an analysis: {counted(others)}."


def _notices(settings: Settings, found: Found, study: Study) -> Iterator[str]:
    """For the terminal and the page, so they quote no cell."""
    results = study.results
    if found.without_t1w:
        yield f"No matching T1w: {', '.join(found.without_t1w)}."
    yield from found.unused_notices
    if unfinished := _unfinished(settings.out_dir, results):
        listed = counted(unfinished, _MOST_LISTED)
        yield f"Unfinished, without a report or a prediction that other scans have: {listed}."
    if leftovers := _leftovers(settings, results):
        yield f"Left out, as their T1w is no longer in the raw dataset: {counted(leftovers, _MOST_LISTED)}."
    yield from study.rating_notices()
    if due := [result.scan.name for result in results if _awaits_prediction(result)]:
        yield f"Now usable, but without a prediction: {counted(due)}. Run the participant level again."
    if not settings.selection.is_everything:
        yield "The group files now describe only the selected scans, not the whole dataset."
    if study.fault:
        yield "Ages are not plotted: the dataset's tables have a fault, which the terminal showed."
    if mixed := mixed_methods(result.made for result in results if result.usable):
        yield mixed
    yield from thickness_notices(results)
    yield from atlas_notices(results)
    yield from copy_notices(results)


def _awaits_prediction(result: Result) -> bool:
    return result.usable and any(row["status"] == "failed_qc" for row in result.predictions)


def _leftovers(settings: Settings, results: Sequence[Result]) -> list[str]:
    """The scans that have results, but no raw file."""
    others = set(scans_with(settings.out_dir, QC)) - {result.scan for result in results}
    return [scan.name for scan in sorted(others) if not raw_source(settings.bids_dir, scan)]


def _unfinished(out_dir: Path, results: Sequence[Result]) -> list[str]:
    """The scans whose job seems to have ended between their images and their report."""
    models = {given_name(row) for result in results for row in result.predictions}

    def is_finished(result: Result) -> bool:
        has_report = (out_dir / f"{result.scan.participant_id}.html").exists()
        return has_report and len(result.predictions) >= len(models)

    return [result.scan.name for result in results if result.processed and not is_finished(result)]


def _without_results(results: Sequence[Result]) -> Iterator[str]:
    absent = [result for result in results if not result.processed]
    for result in absent[:_MOST_LISTED]:
        yield f"No results: {result.scan.name}: {result.reasons}"
    if len(absent) > _MOST_LISTED:
        yield f"No results for {len(absent) - _MOST_LISTED} more, which group_qc.tsv lists."


def _summary(group: Group) -> str:
    counts = Counter(result.verdict for result in group.results)
    verdicts = ", ".join(f"{counts[verdict]} {verdict}" for verdict in reversed(VERDICTS))
    return f"Scans: {verdicts}; {len(group.outliers)} outlying."
