"""Rebuild adflow/data/norms/ixi.json from the real scans in ADFLOW_TEST_DATA.

    python .ci/build_norms.py OUT_DIR

Scans are processed into OUT_DIR/fast/<dataset>, as by the accuracy benchmark, so finished ones are reused.
Eight heads are also processed at 2 mm, to measure what the voxel size does.
"""

import logging
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from pathlib import Path

from adflow.bids.description import output_origin
from adflow.bids.results import mixed_methods
from adflow.files import write_json
from adflow.models.recipe import load_recipe
from adflow.stats.norms.controls import find_controls
from adflow.stats.norms.file import BUNDLED, NORMS_DIR
from adflow.stats.norms.fit import fit_norms, measure_voxel_effect
from tests.benchmarks import voxel_size
from tests.datasets import REAL_DATA

CREDIT = (
    "The norms are from IXI scans (brain-development.org/ixi-dataset, CC BY-SA 3.0), downsampled by CBICA. "
    "Their allowance for voxel size was measured on AOMIC (doi:10.1038/s41597-021-00870-6), MNE's sample "
    "data (doi:10.1016/j.neuroimage.2013.10.027), studyforrest (doi:10.1038/sdata.2014.3) and OASIS."
    # Word for word as the bundled model has it, so that the methods text says it once.
    f"\n\n{load_recipe(str(Path(__file__).with_name('oasis1.toml'))).acknowledgement}"
)
LEAST_PAIRS = 6


def build(out):
    controls, pairs = find_controls(out / "fast/ixi", REAL_DATA / "ixi"), voxel_size.pairs(out, "picked")
    results = [*(control.result for control in controls), *(result for pair in pairs for result in pair)]
    if mixed := mixed_methods(result.made for result in results):
        raise SystemExit(mixed)
    if len(pairs) < LEAST_PAIRS:
        raise SystemExit(f"Only {len(pairs)} heads have results at both voxel sizes.")
    engine, _ = output_origin(out / "fast/ixi")
    norms = fit_norms(controls, name=BUNDLED, engine=engine, revision=results[0].made.revision, age_step=1)
    youngest, oldest = norms.reference.ages
    if youngest > 20 or oldest < 80:
        raise SystemExit(f"The usable scans cover only the ages {youngest} to {oldest}.")
    description = (
        f"{len(controls)} healthy people of the IXI dataset, aged {youngest} to {oldest}, from one scanner, "
        f"with scans downsampled to 2 mm. Only {sum(c.person.age >= 70 for c in controls)} are 70 or older. "
        "The voxel size is allowed for, but not the scanner, which can shift every percentile."
    )
    correction = measure_voxel_effect(norms, pairs)
    return norms.model_copy(
        update={"description": description, "credit": CREDIT, "voxel_correction": correction}
    )


def main():
    arguments = voxel_size.parse_arguments(__doc__)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("adflow").setLevel(logging.INFO)
    if not arguments.as_they_are:
        voxel_size.process_datasets(arguments.out_dir, "ixi", "heads", "oasis1-heads")
        voxel_size.process_reduced(arguments.out_dir, "picked")
    norms = build(arguments.out_dir)
    file = write_json(NORMS_DIR / f"{BUNDLED}.json", norms.model_dump(mode="json"))
    withheld = [name for name, effect in norms.voxel_correction.effects.items() if not effect.corrected]
    print(f"Wrote {file}, for method revision {norms.revision}: {norms.description}")
    print(f"Withheld from finer scans: {', '.join(withheld) or 'nothing'}.")


if __name__ == "__main__":
    main()
