"""Invented people whose volumes follow a known law, in memory or as an output folder."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from adflow.bids import names
from adflow.bids.description import output_origin
from adflow.bids.inputs import CONTENT, RawFile
from adflow.bids.names import Scan
from adflow.bids.products import NORMS
from adflow.bids.provenance import Provenance, read_provenance
from adflow.bids.publish import publish
from adflow.bids.results import Result
from adflow.bids.tsv import write_tsv
from adflow.files import write_json
from adflow.imaging import template
from adflow.interfaces.outputs import read_labels
from adflow.stats.norms.curves import Person
from adflow.stats.norms.file import read_norms
from adflow.stats.norms.fit import Control, fit_norms
from adflow.stats.norms.outputs import compare_with_norms
from adflow.workflows.stages import IMAGES_REVISION
from tests.reports.synthetic import Study

MADE = Provenance(IMAGES_REVISION, "invented")
SITE_FACTORS = {None: 1, "A": 1, "B": 1.2}


def typical_ml(person):
    """Of any one region. The loss quickens with age, and men's are 4% smaller for the size of the head."""
    ageing = 1 - 0.25 * ((person.age - 20) / 60) ** 2
    return (
        4
        * ageing
        * (person.icv / 1400) ** 0.8
        * (0.96 if person.sex == "M" else 1)
        * SITE_FACTORS[person.site]
    )


def invent(count, seed=0, ages=(20, 80), sites=(None,), voxel_mm=1.0):
    """Each region spreads by 5% at 20 years, and by 10% at 80."""
    random, regions, people = np.random.default_rng(seed), template.region_names().values(), []
    for number in range(count):
        age, icv = int(random.integers(ages[0], ages[1] + 1)), float(random.normal(1400, 130))
        person = Person(age, "FM"[number % 2], icv, sites[number // 2 % len(sites)], voxel_mm)
        spread = 0.05 * 2 ** ((age - 20) / 60)
        gm, wm, *volumes = (typical_ml(person) * random.lognormal(0, spread, len(regions) + 2)).tolist()
        measures = {"gm_ml": 160 * gm, "wm_ml": 120 * wm, "icv_ml": icv, "largest_voxel_mm": voxel_mm}
        result = Result(
            Scan(f"sub-{number:03}"), "pass", "", measures, dict(zip(regions, volumes, strict=True))
        )
        people.append(Control(person, replace(result, made=MADE)))
    return people


def fitted(people, **options):
    return fit_norms(people, **{"name": "ours", "engine": "fast", "revision": IMAGES_REVISION} | options)


def scaled(result, factor, *words):
    """The result with the regions whose names hold any of the words, or with all, made larger."""
    return replace(
        result,
        regions={
            name: volume * (factor if not words or any(word in name for word in words) else 1)
            for name, volume in result.regions.items()
        },
    )


def compare(bids, out, scan, norms_file, work):
    """The steps of the norms stage, without Nipype."""
    qc, volumes = (scan.path(out, table) for table in (names.QC, names.REGION_VOLUMES))
    labels = read_labels(qc, bids, out, scan, None, read_norms(norms_file).reference.site_column)
    method = output_origin(out)[0], read_provenance(out, scan).revision
    return compare_with_norms(qc, volumes, norms_file, *method, work, *labels)


class Folder(Study):
    def add(self, result):
        scan = self.add_raw(result.scan.name)
        write_tsv(
            scan.path(self.out, names.QC), [{"verdict": result.verdict, "reasons": None, **result.measures}]
        )
        raw = RawFile(self.bids, scan.path(Path(), "T1w.nii.gz"), self.out)
        made = replace(result.made, inputs={scan.name: raw.digest(CONTENT)})
        write_json(scan.path(self.out, names.sidecar(names.QC)), made.as_sidecar())
        regions = [{"name": name, "volume_ml": volume} for name, volume in result.regions.items()]
        write_tsv(scan.path(self.out, names.REGION_VOLUMES), regions)

    def add_people(self, people, **columns):
        """``columns`` add to, or replace, those of ``participants.tsv``."""
        for control in people:
            self.add(control.result)
        self.write_participants(
            {
                "participant_id": c.result.scan.name,
                "age": c.person.age,
                "sex": c.person.sex,
                "site": c.person.site,
            }
            | {name: cells[index] for name, cells in columns.items()}
            for index, c in enumerate(people)
        )
        return self

    def apply(self, norms_file):
        """What the norms stage does, for every scan."""
        for scan in names.scans_with(self.out, names.QC):
            files = compare(self.bids, self.out, scan, norms_file, self.out.parent / "work")
            publish(self.out, scan, NORMS, files, replace(MADE, made_from=MADE.identity), [])
