"""Make a large study from a small one's results, to time the group level on.

python -m tests.reports.large_study OUT_DIR NEW_FOLDER SCANS
"""

import sys
from pathlib import Path

from adflow.bids import names
from tests.reports.synthetic import MODULATED, Study

_ENDINGS = (
    names.QC,
    names.PREDICTIONS,
    names.REGION_VOLUMES,
    names.sidecar(names.PREPROC_T1W),
    MODULATED,
    *(names.tissue_map(tissue, names.MNI) for tissue in names.TISSUES),
)


def enlarge(source, folder, count):
    """Writes ``folder/bids`` and ``folder/out``, of hard links. The column ``coin`` is a random label."""
    study, originals, people = Study(folder), names.scans_with(source, names.PREDICTIONS), []
    for number in range(count):
        scan, original = study.add_raw(f"sub-{number:05}"), originals[number % len(originals)]
        (study.out / scan.folder).mkdir(parents=True)
        for ending in _ENDINGS:
            scan.path(study.out, ending).hardlink_to(original.path(source, ending))
        age, coin = study.random.uniform(50, 90), study.random.choice(["A", "B"])
        people.append({"participant_id": scan.name, "age": age, "sex": "MF"[number % 2], "coin": coin})
    study.write_participants(people)


if __name__ == "__main__":
    enlarge(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
