"""The group level: tables, a page and, if one is asked for, an analysis."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from adflow.bids.derivatives import check_output_folder, published_scanner
from adflow.bids.description import output_origin
from adflow.bids.inputs import raw_source
from adflow.bids.locks import lock
from adflow.bids.names import DESCRIPTION, QC, Scan, counted, scans_with
from adflow.bids.predictions import given_name, told_apart
from adflow.bids.raw import find_t1w, scan_of
from adflow.bids.results import ERROR, VERDICTS, Result, mixed_methods
from adflow.cohort.labels import Labels, demographics, publishable_age
from adflow.cohort.scans import scan_rows
from adflow.cohort.tables import Row
from adflow.engines.registry import ENGINES
from adflow.errors import DatasetError
from adflow.files import remove_partials
from adflow.reports.group import PAGE, Group, write_group_page
from adflow.reports.review import write_review_page
from adflow.run.group_tables import atlas_rows, check_replaceable, write_tables
from adflow.run.logs import update_methods
from adflow.run.person import update_rated_reports
from adflow.run.table_notices import rating_notices
from adflow.stats.mean_maps import write_mean_maps
from adflow.stats.norms.outputs import group_notices, group_row
from adflow.stats.outliers import find_outliers
from adflow.stats.rates import gather_change, write_change_tables
from adflow.study.ratings import read_result
from adflow.workflows.settings import Settings

_MOST_LISTED = 50


def run_group(settings: Settings) -> list[Result]:
    """Gather the results of the selected scans. Those that have none are listed, and are not an error.

    If a requested analysis cannot be made, the other files are written, and then :class:`DatasetError`
    is raised.
    """
    if settings.selection.shard != (1, 1):
        raise DatasetError("The group level is one job over all shards: leave out --shard.")
    results, notices = _gather(settings)
    plan = None
    if settings.analysis.requested:
        from adflow.run.analysis import plan_analysis, run_analysis  # Its libraries take seconds to load.

        plan = plan_analysis(settings, results)
    cells, about_tables = _read_cells(settings, results)
    notices += about_tables
    if settings.dry_run:
        print("".join(f"{r.scan.name}: {r.verdict}\n" for r in results) + "Dry run: nothing was written.")
        return results
    out_dir, failure = settings.out_dir, None
    pooled = [result for result in results if result.usable]
    if mixed := mixed_methods(result.made for result in pooled):
        pooled = []  # Results of different methods are listed, but nothing is computed over them.
        notices.append(mixed)
    years = {r.scan: publishable_age(demographics(cells.get(r.scan, {}))[0]) for r in pooled}
    ages = {scan: age for scan, age in years.items() if age is not None}
    norms = {r.scan: row for r in results if r.processed and (row := group_row(out_dir, r.scan))}
    notices += group_notices(norms, ages)
    atlases, about_atlases = atlas_rows(out_dir, results)
    notices += about_atlases
    change = gather_change(out_dir, settings.bids_dir, settings.labels, pooled)
    notices += change.notices
    scanners = {result.scan: published_scanner(out_dir, result.scan) for result in results}
    engine, dataset = output_origin(out_dir)
    space, outliers = ENGINES[engine].space, find_outliers(pooled)
    with lock(out_dir, "group", lambda _: remove_partials(out_dir, lambda name: name.startswith("group"))):
        write_tables(out_dir, results, scanners, outliers, norms, atlases)
        write_change_tables(out_dir, change)
        means = write_mean_maps(out_dir, [result.scan for result in pooled], space, settings.nprocs)
        try:
            findings = run_analysis(settings, plan, results, space) if plan else []
        except DatasetError as error:
            findings, failure = [], DatasetError(f"The analysis was not run. {error}")
        shown = [*notices, "The analysis was not run. The terminal showed why."] if failure else notices
        write_group_page(out_dir, Group(results, ages, scanners, outliers, means, shown, change.rates))
        review = write_review_page(
            out_dir, settings.bids_dir, dataset, results, outliers, space, settings.nprocs
        )
    update_rated_reports(settings, results)
    update_methods(out_dir, [result.scan for result in results])
    print("\n".join([*notices, *_summary(results, len(outliers)), *findings]))
    print(f"To look at each scan and rate it, open '{review}'")
    print(f"The page is '{settings.out_dir / PAGE}'")
    if failure:
        raise failure
    return results


def _gather(settings: Settings) -> tuple[list[Result], list[str]]:
    """A result for each selected raw scan, and notices for the user."""
    out_dir, found = settings.out_dir, find_t1w(settings.bids_dir, settings.selection)
    if not (out_dir / DESCRIPTION).exists():
        raise DatasetError(f"OUT_DIR '{out_dir}' holds no results. Run the participant level first.")
    check_output_folder(out_dir, settings.bids_dir, output_origin(out_dir)[0])
    check_replaceable(out_dir)
    results = [read_result(out_dir, scan_of(file), settings.bids_dir) for file in found.files]
    predictions = told_apart(out_dir, {result.scan: result.predictions for result in results})
    results = [replace(result, predictions=predictions[result.scan]) for result in results]
    refused = {scan_of(Path(name)): cause for name, cause in found.refused.items()}
    results += [Result(scan, ERROR, cause) for scan, cause in refused.items()]
    notices = [f"No matching T1w: {', '.join(found.without_t1w)}."] if found.without_t1w else []
    notices += found.unused_notices
    if unfinished := _unfinished(out_dir, results):
        listed = counted(unfinished, _MOST_LISTED)
        notices.append(f"Unfinished, without a report or a prediction that other scans have: {listed}.")
    if leftovers := _leftovers(settings, results):
        listed = counted(leftovers, _MOST_LISTED)
        notices.append(f"Left out, as their T1w is no longer in the raw dataset: {listed}.")
    notices += rating_notices(settings)
    notices += [f"{r.scan.name}: {r.rating_notice}." for r in results if r.rating_notice][:_MOST_LISTED]
    if due := [
        r.scan.name for r in results if r.usable and any(p["status"] == "failed_qc" for p in r.predictions)
    ]:
        notices.append(
            f"Now usable, but without a prediction: {counted(due)}. Run the participant level again."
        )
    if not settings.selection.is_everything:
        notices.append("The group files now describe only the selected scans, not the whole dataset.")
    return sorted(results, key=lambda result: result.scan), notices


def _leftovers(settings: Settings, results: Sequence[Result]) -> list[str]:
    """The scans that have results, but no raw file."""
    others = set(scans_with(settings.out_dir, QC)) - {result.scan for result in results}
    return [scan.name for scan in sorted(others) if not raw_source(settings.bids_dir, scan)]


def _unfinished(out_dir: Path, results: Sequence[Result]) -> list[str]:
    """The scans whose job seems to have ended between their images and their report."""
    models = {given_name(row) for r in results for row in r.predictions}
    return [
        result.scan.name
        for result in results
        if result.processed
        and (
            len(result.predictions) < len(models)
            or not (out_dir / f"{result.scan.participant_id}.html").exists()
        )
    ]


def _read_cells(settings: Settings, results: Sequence[Result]) -> tuple[dict[Scan, Row], list[str]]:
    """What the tables say of each scan, and notices. Only a fault in ``--labels`` stops the command."""
    scans = [result.scan for result in results]
    try:
        table = Labels(settings.labels or settings.bids_dir, scans, settings.bids_dir)
        for line in table.notices(settings.selection.is_everything):
            print(line)
        return scan_rows(table, settings.out_dir, scans, "diagnosis"), []
    except DatasetError as error:
        if settings.labels:
            raise
        print(error)  # It may quote a cell, so it stays off the page.
        return {}, ["Ages are not plotted: the dataset's tables have a fault, which the terminal showed."]


def _summary(results: Sequence[Result], outlying: int) -> list[str]:
    counts, absent = Counter(r.verdict for r in results), [r for r in results if not r.processed]
    verdicts = ", ".join(f"{counts[verdict]} {verdict}" for verdict in reversed(VERDICTS))
    lines = [f"Scans: {verdicts}; {outlying} outlying."]
    lines += [f"No results: {result.scan.name}: {result.reasons}" for result in absent[:_MOST_LISTED]]
    if len(absent) > _MOST_LISTED:
        lines.append(f"No results for {len(absent) - _MOST_LISTED} more, which group_qc.tsv lists.")
    return lines
