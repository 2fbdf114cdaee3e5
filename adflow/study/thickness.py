"""Why a scan has no cortical thickness."""

from collections import Counter
from collections.abc import Iterable, Iterator

from adflow.bids.results import Result
from adflow.data.regions import COARSEST_FOR_THICKNESS_MM, is_too_coarse_for_thickness

_FIRST_REVISION = 3
"""Of the images' method, the first that measured thickness."""


def why_no_thickness(result: Result) -> str | None:
    if result.thickness:
        return None
    if is_too_coarse_for_thickness(result.measures.get("largest_voxel_mm") or 0):
        return (
            f"the voxels are longer than {COARSEST_FOR_THICKNESS_MM:g} mm, which is too coarse for the cortex"
        )
    if result.made is None or result.made.revision < _FIRST_REVISION:
        return "the results are from an earlier release, and need --upgrade"
    return "the borders of the cortex were not found"


def thickness_notices(results: Iterable[Result]) -> Iterator[str]:
    causes = Counter(cause for result in results if result.usable and (cause := why_no_thickness(result)))
    for cause, count in causes.most_common():
        yield f"Scans without cortical thickness, because {cause}: {count}."
