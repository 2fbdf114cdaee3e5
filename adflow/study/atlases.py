"""The volumes in a user's own atlases, as measures."""

import csv
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from adflow.bids.names import Scan, counted
from adflow.bids.publish import atlas_digests
from adflow.bids.results import AtlasVolumes, Result
from adflow.bids.tsv import read_tsv
from adflow.cohort.columns import column_key
from adflow.study.measures import Measure


def read_atlases(out_dir: Path, scan: Scan) -> dict[str, AtlasVolumes]:
    """By the atlas's name. A damaged table counts as missing."""
    found = {}
    for name, digest in atlas_digests(out_dir, scan).items():
        with suppress(OSError, ValueError, LookupError, TypeError, csv.Error):
            found[name] = _read_volumes(scan.path(out_dir, f"desc-{name}_dseg.tsv"), digest)
    return found


def _read_volumes(file: Path, digest: str) -> AtlasVolumes:
    """Regions that share a name get their index too."""
    rows = read_tsv(file)
    uses = Counter(column_key(row["name"]) for row in rows)
    whole, grey = {}, {}
    for row in rows:
        key = column_key(row["name"])
        key = key if uses[key] == 1 else f"{key}_{row['index']}"
        whole[key], grey[key] = float(row["volume_ml"]), float(row["gm_ml"])
    return AtlasVolumes(digest, whole, grey)


def atlas_measures(results: Sequence[Result]) -> Iterator[Measure]:
    """``<atlas>_<region>``, and with ``_gm`` its grey matter. Two atlases of one name give none."""
    for atlas, versions in _versions(results).items():
        first, *others = versions.values()
        for region in () if others else first.whole:
            name, title = column_key(f"{atlas} {region}"), f"{region.replace('_', ' ')} ({atlas})"
            yield Measure(name, title, partial(_volume, atlas, region, False))
            yield Measure(f"{name}_gm", f"Grey matter in {title}", partial(_volume, atlas, region, True))


def _volume(atlas: str, region: str, only_grey: bool, result: Result) -> float | None:
    volumes = result.atlases.get(atlas)
    if volumes is None:
        return None
    return (volumes.grey if only_grey else volumes.whole).get(region)


def atlas_notices(results: Sequence[Result]) -> Iterator[str]:
    """About atlases that are mixed, or that some scans lack."""
    expected = [result for result in results if result.processed and not result.images_withheld]
    for atlas, versions in _versions(results).items():
        if len(versions) > 1:
            yield f"Two different atlases have the name {atlas}. Run the participant level with one of them."
        if lacking := [result.scan.name for result in expected if atlas not in result.atlases]:
            yield f"Scans without the atlas {atlas}: {counted(lacking)}."


def _versions(results: Sequence[Result]) -> dict[str, dict[str, AtlasVolumes]]:
    """By an atlas's name and then its digest, one scan's volumes."""
    versions: dict[str, dict[str, AtlasVolumes]] = defaultdict(dict)
    for result in results:
        for atlas, volumes in result.atlases.items():
            versions[atlas].setdefault(volumes.digest, volumes)
    return versions
