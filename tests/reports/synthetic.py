"""A raw dataset of empty files, and made-up derivatives for it."""

from functools import cache
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from adflow.anatomy.change.course import COLUMNS, Times, with_times
from adflow.bids import derivatives, names
from adflow.bids.inputs import CONTENT, RawFile
from adflow.bids.names import Scan
from adflow.bids.provenance import Provenance
from adflow.bids.tsv import read_tsv, write_tsv
from adflow.data.regions import CORTEX, measure_name, on_side
from adflow.files import write_json
from adflow.imaging import template
from adflow.imaging.grid import MNI_GRID
from adflow.imaging.image import save_image
from adflow.imaging.resample import regrid
from adflow.reports.change import KEY_REGIONS
from adflow.stats.outliers import QUALITY
from adflow.workflows.stages import IMAGES_REVISION

MODULATED = names.tissue_map("GM", names.MNI, modulated=True)
LEFT_HIPPOCAMPUS = (-27, -22, -16)
SCANNER = {"Manufacturer": "Siemens", "ManufacturersModelName": "Prisma", "MagneticFieldStrength": 3}


class Study:
    def __init__(self, folder, name="Test"):
        self.bids, self.out, self.random = folder / "bids", folder / "out", np.random.default_rng(0)
        self.private = folder / "out.private"
        write_json(self.bids / names.DESCRIPTION, {"Name": name, "BIDSVersion": "1.10.0"})
        derivatives.write_dataset_files(self.out, self.bids, "fast", IMAGES_REVISION)

    def add_raw(self, name):
        file = Scan(name).path(self.bids, "T1w.nii.gz")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
        return Scan(name)

    def add_tables(self, name, verdict="pass", reasons=None, p=0.25, scanner=SCANNER, **measures):
        scan, volumes = self.add_raw(name), {"gm_ml": 650, "wm_ml": 450, "csf_ml": 250, "icv_ml": 1400}
        usual = dict.fromkeys(QUALITY, 0.9) | volumes
        # Within 4% of each other, nobody is an outlier by chance.
        qc = {key: value * self.random.uniform(0.985, 1.015) for key, value in usual.items()} | measures
        write_tsv(scan.path(self.out, names.QC), [{"verdict": verdict, "reasons": reasons, **qc}])
        regions = [
            {"index": index, "name": region, "volume_ml": 4 + index / 100}
            for index, region in template.region_names().items()
        ]
        write_tsv(scan.path(self.out, names.REGION_VOLUMES), regions)
        write_json(scan.path(self.out, names.sidecar(names.PREPROC_T1W)), scanner)
        row = {"model": "m", "status": "ok", "predicted": "AD" if p > 0.5 else "CN", "p_CN": 1 - p, "p_AD": p}
        row = dict.fromkeys(row) | {"model": "m", "status": "failed_qc"} if verdict == "fail" else row
        write_tsv(scan.path(self.out, names.PREDICTIONS), [row])
        return scan

    def add_grey_matter(self, scan, loss=0.0):
        """The template's grey matter with noise, less the share ``loss`` around the left hippocampus."""
        grey, near = _grey_matter()
        data = grey.data * self.random.normal(1, 0.1, grey.data.shape) * (1 - loss * near)
        save_image(grey.with_data(data.astype(np.float32)), scan.path(self.out, MODULATED), np.int16)

    def add_course(self, person, visits, flags=None):
        """Scans and their change. ``visits`` has, by session, the years and each measure's factor."""
        scans, rows = [self.add_tables(f"{person}_ses-{session}") for session in visits], []
        for scan, (_, factors) in zip(scans, visits.values(), strict=True):
            raw = RawFile(self.bids, scan.path(Path(), "T1w.nii.gz"), self.out)
            provenance = Provenance(IMAGES_REVISION, scan.name, {scan.name: raw.digest(CONTENT)})
            write_json(scan.path(self.out, names.sidecar(names.QC)), provenance.as_sidecar())
            for region in (*KEY_REGIONS, *map(measure_name, template.region_names().values())):
                factor = factors.get(region, 1)
                volume = factor and 4 * factor * self.random.normal(1, 0.002)
                rows.append(scan.columns | {"region": region, "volume_ml": volume, "flags": flags})
        rows = list({(row["scan"], row["region"]): row for row in rows}.values())
        times = Times(
            tuple(scans), {scan: visit[0] for scan, visit in zip(scans, visits.values(), strict=True)}
        )
        write_tsv(scan.person.path(self.out, names.CHANGE), with_times(rows, times), COLUMNS)
        stage = Provenance(1, person, {scan.name: f"{scan.name}-{IMAGES_REVISION}" for scan in scans})
        write_json(scan.person.path(self.out, names.sidecar(names.CHANGE)), stage.as_sidecar())
        return scans

    def add_thickness(self, scan, mm):
        """``mm`` gives a cortical region's thickness from its name."""
        file, cortex = scan.path(self.out, names.REGION_VOLUMES), on_side("", CORTEX)
        rows = read_tsv(file)
        write_tsv(file, [r | {"thickness_mm": mm(r["name"]) if r["name"] in cortex else None} for r in rows])

    def write_participants(self, rows):
        write_tsv(self.bids / "participants.tsv", rows)


def distance_from_hippocampus(grid):
    points = apply_affine(grid.affine, np.moveaxis(np.indices(grid.shape), 0, 3))
    return np.linalg.norm(points - LEFT_HIPPOCAMPUS, axis=3)


@cache
def _grey_matter():
    priors = regrid(template.load_priors(), MNI_GRID.with_spacing(4))
    return priors.with_data(priors.data[0]), distance_from_hippocampus(priors.grid) < 10
