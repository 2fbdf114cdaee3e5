"""Made-up studies with and without a true effect, through the functions that the command calls."""

from dataclasses import dataclass

import numpy as np

from adflow.stats.analysis.options import ALPHA, Analysis
from adflow.stats.analysis.regions import Block, fit_regions
from adflow.stats.analysis.vbm import fit_voxels
from tests.stats.cohorts import design_of

TRIES_A_DESIGN = 100


@dataclass(frozen=True)
class Cohort:
    patients: int = 20
    people: int = 83
    patients_sd: float = 1
    noisy_share: float = 1
    """Of the columns, those in which patients have that SD."""
    skewed: bool = False
    """The noise is exponential, with a skewness of 2."""
    sites: str = "one"
    """``unbalanced``: a quarter of the people, half of them patients, at a site with twice the SD.
    ``small``: sites of four, each with its own shift and SD."""
    effect: float = 0
    """In SDs, in a tenth of the columns."""

    def draw(self, random, **options):
        """A design with age, sex, head size and site, and a function that draws so many columns."""
        number = np.arange(self.people)
        ill, site = number < self.patients, np.zeros(self.people, int)
        if self.sites == "unbalanced":
            site = (np.abs(number - self.patients + 0.5) < self.people / 8).astype(int)
        elif self.sites == "small":
            site = random.permutation(self.people) // 4
        people = [
            {
                "participant_id": f"sub-{n}",
                "diagnosis": "AD" if ill[n] else "CN",
                "age": round(random.normal(72 + 3 * ill[n], 7), 1),
                "sex": random.choice(["F", "M"]),
                "icv_ml": round(random.normal(1450, 130)),
                "site": site[n],
            }
            for n in number
        ]
        site_sd = random.uniform(0.7, 1.4, site.max() + 1) if self.sites == "small" else np.array([1, 2])

        def values(columns):
            shape = self.people, columns
            noise = random.exponential(size=shape) - 1 if self.skewed else random.normal(size=shape)
            noise[ill, columns - round(columns * self.noisy_share) :] *= self.patients_sd
            noise[ill, : columns // 10] += self.effect
            return noise * site_sd[site, None] + random.normal(size=(site.max() + 1, columns))[site]

        options = options or {"covariates": ("site",)}
        return design_of(people, label_column="diagnosis", **options), values


def studies(cohort, tries, columns, seed=0):
    random = np.random.default_rng(seed)
    for number in range(tries):
        if not number % TRIES_A_DESIGN:
            design, values = cohort.draw(random)
        yield design, values(columns)


def block_of(design, values):
    return Block(design, list(map(str, range(values.shape[1]))), values)


def voxel_p(design, values, analysis):
    return fit_voxels(lambda: [values], None, design, design.contrasts[0], analysis)[1]


def region_p(design, values, analysis, column="p_corrected"):
    return np.array([row[column] for row in fit_regions([block_of(design, values)], analysis)])


def findings(cohort, fit, correction, tries, columns=200, permutations=99):
    """A row for each try, which says of each column whether it was significant."""
    return np.array(
        [
            fit(*study, Analysis(correction=correction, permutations=permutations, seed=number)) <= ALPHA
            for number, study in enumerate(studies(cohort, tries, columns))
        ]
    )


def uncorrected_p(cohort, tries, **options):
    """Each column is a try."""
    random, found = np.random.default_rng(0), []
    for _ in range(tries // TRIES_A_DESIGN):
        design, values = cohort.draw(random, **options)
        found.append(region_p(design, values(TRIES_A_DESIGN), Analysis(permutations=19), "p"))
    return np.concatenate(found)


def rate_p(tries, visits=2, years=(1, 1), patients_sd=1, effect=0, weighted=True):
    """Uncorrected. True rates vary by 0.5% a year in controls, and each scan has an error of 1%."""
    random, cohort, found = np.random.default_rng(0), Cohort(patients_sd=patients_sd), []
    for _ in range(tries // TRIES_A_DESIGN):
        design, true_rates = cohort.draw(random, tests=("diagnosis:years",))
        ill = np.arange(cohort.people) < cohort.patients
        # Patients leave a study sooner.
        spans = years[0] + np.ptp(years) * random.random(cohort.people) ** (1 + ill)
        times = np.outer(spans, np.linspace(-0.5, 0.5, visits))
        errors = np.einsum("pv,pvc->pc", times, random.normal(size=(*times.shape, TRIES_A_DESIGN)))
        rates = 0.5 * true_rates(TRIES_A_DESIGN) + errors / (times**2).sum(1)[:, None] + effect * ill[:, None]
        design = design.for_rates(spans) if weighted else design
        found.append(region_p(design, rates, Analysis(permutations=19), "p"))
    return np.concatenate(found)
