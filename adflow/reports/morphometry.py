"""The page and the figures of an analysis, from its files."""

import base64
from pathlib import Path
from typing import Any

from adflow.bids.methods import resolved
from adflow.bids.tsv import MISSING, read_tsv
from adflow.files import read_json
from adflow.reports.morphometry_figure import GroupValues, MeasurePanel, write_figure, write_measures_figure
from adflow.reports.page import write_page
from adflow.reports.slices import Volume
from adflow.stats.analysis.files import AnalysisFiles
from adflow.stats.analysis.methods import with_unit
from adflow.stats.analysis.options import ALPHA

_CORRECTIONS = {
    "fdr": "false discovery rate",
    "fwe": "family-wise error",
    "tfce": "family-wise error of TFCE",
}
_QUANTITIES = {"ml": "Volume", "mm": "Thickness", "%": "Ratio"}
_TEXT_COLUMNS = ("contrast", "region", "main_region", "regions", "unit", "peak_passes_bonferroni", "group")
_MOST_CLUSTERS, _MOST_PEAKS, _LEAST_REGIONS = 12, 6, 10
_MOST_TESTS_DRAWN = 3


def write_analysis_page(files: AnalysisFiles) -> None:
    description, tests = read_json(files.description), _read(files.regions())
    contrasts = [
        contrast
        | _regions(contrast, tests)
        | (_voxels(files, description, number) if "File" in contrast else {})
        for number, contrast in enumerate(description["Contrasts"], 1)
    ]
    participants = [
        row | {"characteristic": with_unit(row["characteristic"]), "p": _typed({"p": row["p"]})["p"]}
        for row in read_tsv(files.regions("_cohort.tsv"))
    ]
    methods, references = resolved(description["Description"])
    write_page(
        files.page,
        "analysis.html",
        files=files,
        about=description,
        participants=participants,
        pictures=_write_measures(files, description, tests) if description["Drawn"] else [],
        contrasts=contrasts,
        alpha=ALPHA,
        methods=methods,
        references=references,
    )


def _regions(contrast: dict[str, Any], tests: list[dict[str, Any]]) -> dict[str, Any]:
    """All of the measures that the user chose, or else those with the lowest p."""
    rows = [row for row in tests if row["contrast"] == contrast["Name"]]
    tested = shown = [row for row in rows if row["p"] is not None]
    if "File" in contrast:
        shown = sorted(tested, key=lambda row: (row["p_corrected"], row["p"]))
        shown = shown[: max(contrast["SignificantRegions"], _LEAST_REGIONS)]
    return {"regions": shown, "all_regions": len(tested), "untested": len(rows) - len(tested)}


def _voxels(files: AnalysisFiles, description: dict[str, Any], number: int) -> dict[str, Any]:
    name = description["Contrasts"][number - 1]["Name"]
    peaks = [row for row in _read(files.clusters) if row["contrast"] == name]
    shown = [row for row in peaks if row["cluster"] <= _MOST_CLUSTERS and row["peak"] <= _MOST_PEAKS]
    return {
        "picture": _write_figure(files, number, description, peaks),
        "peaks": shown,
        "all_peaks": len(peaks),
    }


def _write_measures(
    files: AnalysisFiles, description: dict[str, Any], tests: list[dict[str, Any]]
) -> list[str]:
    """Write the PDF. Returns its pages as PNGs in base64."""
    means, people = (_read(files.regions(f"_{kind}.tsv")) for kind in ("means", "adjusted"))
    panels = []
    for name in description["Drawn"]:
        groups = {}
        for mean in (row for row in means if row["region"] == name):
            own = [row for row in people if (row["region"], row["group"]) == (name, mean["group"])]
            values, places, fitted = ([row[c] for row in own] for c in ("adjusted", "slope_value", "fitted"))
            groups[mean["group"]] = GroupValues(
                values, places, fitted, mean["mean"], (mean["ci_low"], mean["ci_high"])
            )
        lines = [_test_line(row) for row in tests if row["region"] == name]
        title, unit = description["Measures"][name]["Title"], description["Measures"][name]["Unit"]
        label = f"Change, {unit}" if description["OfChange"] else f"{_QUANTITIES[unit]}, {unit}"
        label += " (adjusted)" if description["Covariates"] else ""
        panels.append(MeasurePanel(title, label, groups, lines if len(lines) <= _MOST_TESTS_DRAWN else []))
    pictures = write_measures_figure(panels, description["Slope"], files.regions("_figure.pdf"))
    return [base64.b64encode(picture).decode() for picture in pictures]


def _test_line(row: dict[str, Any]) -> str:
    p = "< 0.001" if row["p_corrected"] < 0.001 else f"= {row['p_corrected']:#.2g}"
    return f"{row['contrast']}: corrected p {p}"


def _write_figure(
    files: AnalysisFiles, number: int, description: dict[str, Any], peaks: list[dict[str, Any]]
) -> str:
    """Write the PNG and the PDF. Returns the PNG in base64, for the page."""
    name = description["Contrasts"][number - 1]["Name"]
    subject = "Volume change a year" if description["OfChange"] else "Grey matter"
    caption = (
        f"{description['People']} people; {_CORRECTIONS[description['Correction']]} at most {ALPHA:g}; "
        f"clusters of at least {description['ClusterExtent']} voxels{'' if peaks else ': none found'}"
    )
    peak = [peaks[0][axis] for axis in "xyz"] if peaks else None
    z = Volume.open(files.contrast(number, "thresholded.nii.gz"))
    png, pdf = (files.contrast(number, f"figure.{kind}") for kind in ("png", "pdf"))
    write_figure(z, peak, f"{subject}: {name}", caption, [png, pdf])
    return base64.b64encode(png.read_bytes()).decode()


def _read(file: Path) -> list[dict[str, Any]]:
    return list(map(_typed, read_tsv(file)))


def _typed(row: dict[str, str]) -> dict[str, Any]:
    cells = {name: None if cell == MISSING else cell for name, cell in row.items()}
    return {
        name: cell if cell is None or name in _TEXT_COLUMNS else float(cell) for name, cell in cells.items()
    }
