"""The cost of whole commands on a study, and on one ten times its size.

The models' studies are hard links to the demo scan's 1 mm derivatives, with made-up labels.
"""

import subprocess
import tempfile
from pathlib import Path

from adflow.bids import names
from adflow.imaging.image import load_image, save_image
from adflow.models.folder import BUNDLED
from tests.benchmarks import change, norms, study
from tests.benchmarks.runs import real
from tests.benchmarks.tables import figure
from tests.benchmarks.usage import cpu_usage
from tests.datasets import BIN, DEMO
from tests.reports.synthetic import MODULATED, Study

ENDINGS = (
    names.QC,
    names.PREDICTIONS,
    names.REGION_VOLUMES,
    names.AFFINE_T1W,
    names.sidecar(names.PREPROC_T1W),
    *(names.tissue_map(tissue, names.MNI) for tissue in names.TISSUES),
    *(names.tissue_map(tissue, names.MNI, modulated=True) for tissue in ("WM", "CSF")),
)
COMMANDS = {
    "`predict` with the bundled model": "predict {out} {folder}/predictions.tsv",
    "`evaluate` with it": f"evaluate {{out}} {{folder}}/evaluation --model {BUNDLED} --labels {{bids}}",
    "`train` five folds of `mtl3d`": "train {out} {folder}/mtl3d --labels {bids} --set split.trials=1",
    "`predict` with `mtl3d`": "predict {out} {folder}/mtl3d.tsv --model {folder}/mtl3d",
}


def enlarge(demo, folder, count):
    """A study of ``count`` people. Half have less grey matter, so that morphometry has something to fit."""
    made_up, (original,), people = Study(folder), names.scans_with(demo, names.QC), []
    grey = load_image(original.path(demo, MODULATED))
    maps = [original.path(demo, MODULATED), folder / "thinner.nii.gz"]
    save_image(grey.with_data(0.9 * grey.data), maps[1], "uint8")
    for number in range(count):
        scan = made_up.add_raw(f"sub-{number:05}")
        (made_up.out / scan.folder).mkdir(parents=True)
        for ending in ENDINGS:
            scan.path(made_up.out, ending).hardlink_to(original.path(demo, ending))
        scan.path(made_up.out, MODULATED).hardlink_to(maps[number % 2])
        cells = {"sex": made_up.random.choice(["M", "F"]), "diagnosis": ("CN", "AD")[number // 2 % 2]}
        people.append({"participant_id": scan.name, "age": made_up.random.uniform(60, 90), **cells})
    made_up.write_participants(people)
    return {"folder": folder, "bids": made_up.bids, "out": made_up.out}


def cost_row(label, sizes, seconds, peaks=()):
    return {
        "Work": label,
        "Sizes": ", ".join(map(str, sizes)),
        "CPU-seconds": figure(seconds, ".1f"),
        "Peak GB": figure(peaks, ".2f"),
    }


def study_rows(work):
    visits = (2, 10, 20)
    costs = zip(*change.visit_costs(work, visits), strict=True)
    yield cost_row("One person's change, with the report, by visits", visits, *costs)
    yield from (cost_row(*cost) for cost in norms.costs())
    real(work, "ixi")
    for label, (prepare, usual) in study.WORK.items():
        sizes = usual, 10 * usual
        costs = [cpu_usage(prepare(work / "ixi", work / "study", size)) for size in sizes]
        yield cost_row(label, sizes, *zip(*costs, strict=True))


def model_rows(work, sizes=(20, 200)):
    with tempfile.TemporaryDirectory(dir=work) as temporary:
        demo = Path(temporary, "demo")
        subprocess.run([BIN / "adflow", DEMO, demo, "participant"], check=True, capture_output=True)
        studies = [enlarge(demo, Path(temporary, str(size)), size) for size in sizes]
        for label, command in COMMANDS.items():
            costs = [
                cpu_usage([BIN / "adflow-model", *(word.format(**paths) for word in command.split())])
                for paths in studies
            ]
            yield cost_row(label, sizes, *zip(*costs, strict=True))


PARTS = {"study-costs": study_rows, "model-commands": model_rows}
