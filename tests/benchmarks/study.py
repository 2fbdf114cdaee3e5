"""Studies of any size, for timing atlases, the review page and statistics as whole commands.

The studies are links to adflow's derivatives of the ``ixi`` heads. Beyond the real people, each is linked
again under another name. Labels are random, and the second visits of ``rates`` are made up.
"""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd

from adflow.anatomy.change.course import COLUMNS, Times, with_times
from adflow.bids import names
from adflow.bids.names import Scan
from adflow.bids.products import CHANGE
from adflow.bids.provenance import Provenance
from adflow.bids.results import ICV, usable_images
from adflow.bids.tsv import write_tsv
from adflow.data import DATA_DIR
from adflow.data.regions import REGIONS_OF
from adflow.files import write_json
from adflow.imaging.image import Image, save_image
from adflow.reports.scan.strip import strip_file
from adflow.stats.analysis.vbm import GRID
from adflow.study.ratings import read_result
from tests.datasets import BIN, REAL_DATA
from tests.reports.synthetic import MODULATED

IXI = REAL_DATA / "ixi"
TABLES = (names.QC, names.sidecar(names.QC), names.REGION_VOLUMES)


def link(folder, scan, source, suffixes):
    """``source`` has the real scan, its raw dataset and its derivatives."""
    real, raw, derivatives = source
    for suffix, root, target in [("T1w.nii.gz", raw, "bids"), *((s, derivatives, "out") for s in suffixes)]:
        file = scan.path(folder / target, suffix)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.symlink_to(real.path(root, suffix))


def link_study(folder, table, sources, suffixes=(*TABLES, MODULATED), sessions=("",)):
    """A dataset whose people are links. Returns the command of its group level.

    A later visit is the scan of someone listed before, as one image under two visits gets no rate.
    """
    shutil.rmtree(folder, ignore_errors=True)
    for visit, session in enumerate(sessions):
        shifted = sources[-visit:] + sources[:-visit]
        for name, source in zip(table["participant_id"], shifted, strict=True):
            link(folder, Scan(name + session), source, suffixes)
    shutil.copy(IXI / names.DESCRIPTION, folder / "bids")
    shutil.copy(sources[-1][2] / names.DESCRIPTION, folder / "out")
    table.drop(columns=ICV, errors="ignore").to_csv(folder / "bids/participants.tsv", sep="\t", index=False)
    return [BIN / "adflow", folder / "bids", folder / "out", "group", "--nprocs", "1"]


def enlarged(derivatives, count):
    """A table of ``count`` people, and each one's source."""
    table = pd.read_csv(IXI / "participants.tsv", sep="\t").dropna()
    table = table[[read_result(derivatives, Scan(name)).usable for name in table["participant_id"]]]
    table = table.iloc[np.arange(count) % len(table)]
    sources = [(Scan(name), IXI, derivatives) for name in table["participant_id"]]
    labels = np.random.default_rng(0).choice(["CN", "AD"], count)
    return table.assign(participant_id=[f"sub-{n:04}" for n in range(count)], diagnosis=labels), sources


def atlas(derivatives, folder, count):
    """The 102 regions of the bundled atlas at 1 mm, as a user's. Each person's report is written again."""
    table, sources = enlarged(derivatives, count)
    real = sources[0][0]
    suffixes = [file.name.removeprefix(f"{real.name}_") for file in (derivatives / real.folder).iterdir()]
    command = link_study(folder, table, sources, suffixes)
    for file, (real, *_) in zip(sorted(folder.glob("out/*/anat/*_qc.json")), sources, strict=True):
        text = file.read_text().replace(real.name, file.parts[-3])
        write_json(file, json.loads(text))
    for kind in (".nii.gz", ".tsv"):
        shutil.copy(DATA_DIR / f"template/regions{kind}", folder / f"mine{kind}")
    options = ["--atlas", folder / "mine.nii.gz", "--model", "none", "--norms", "none"]
    return [*command[:3], "participant", *command[4:], *options]


def review(derivatives, folder, count):
    table, sources = enlarged(derivatives, count)
    command = link_study(folder, table, sources, TABLES)
    for name, (real, *_) in zip(table["participant_id"], sources, strict=True):
        result = read_result(derivatives, real)
        (file := strip_file(folder / "out", replace(result, scan=Scan(name)))).parent.mkdir()
        file.symlink_to(strip_file(derivatives, result))
    return command


def fdr(derivatives, folder, count):
    return [*link_study(folder, *enlarged(derivatives, count)), "--label-column", "diagnosis"]


def tfce(derivatives, folder, count):
    return [*fdr(derivatives, folder, count), "--correction", "tfce", "--permutations", "79"]


def rates(derivatives, folder, count):
    """Two visits each, with as many regions as ``group_change.tsv`` has."""
    (table, sources), random, out = enlarged(derivatives, count), np.random.default_rng(0), folder / "out"
    sessions, regions = ("_ses-M00", "_ses-M12"), ["brain", *REGIONS_OF]
    command = link_study(folder, table, sources, TABLES, sessions)
    noise = (Image(random.normal(size=GRID.shape).astype(np.float32), GRID.affine) for _ in range(10))
    maps = [save_image(image, folder / f"{number}.nii.gz") for number, image in enumerate(noise)]
    for number, name in enumerate(table["participant_id"]):
        scans = tuple(Scan(name + session) for session in sessions)
        person = scans[0].person
        volumes = random.normal(4, 0.4, len(regions)) * random.normal(1, 0.01, (2, len(regions)))
        rows = [
            scan.columns | {"region": region, "volume_ml": volume}
            for scan, own in zip(scans, volumes.tolist(), strict=True)
            for region, volume in zip(regions, own, strict=True)
        ]
        times = Times(scans, dict(zip(scans, (0, 1), strict=True)))
        write_tsv(person.path(out, names.CHANGE), with_times(rows, times), COLUMNS)
        stage = Provenance(1, CHANGE, usable_images(read_result(out, scan) for scan in scans))
        write_json(person.path(out, names.sidecar(names.CHANGE)), stage.as_sidecar())
        person.path(out, names.change_map(names.MNI, "annual")).symlink_to(maps[number % len(maps)])
    return [*command, "--formula", "diagnosis * years + age"]


WORK = {
    "`--atlas` with 102 regions, on finished scans": (atlas, 5),
    "Group tables and the review page, without mean maps": (review, 200),
    "VBM and regions, `fdr`": (fdr, 40),
    "VBM and regions, `tfce` with 79 permutations": (tfce, 40),
    "Rates of change, two visits each": (rates, 40),
}
"""What makes each study and returns its command, and a usual number of people."""
