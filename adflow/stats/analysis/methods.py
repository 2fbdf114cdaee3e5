"""The methods paragraph of an analysis. It counts people, and names nobody."""

from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version

from adflow import __version__
from adflow.bids.methods import listed
from adflow.bids.names import SCAN_COLUMNS
from adflow.bids.results import ICV
from adflow.cohort.conditions import Condition
from adflow.stats.analysis.clusters import PEAK_DISTANCE_MM
from adflow.stats.analysis.design import EVEN_YEARS, Design
from adflow.stats.analysis.formula import LinearModel, Term, Variable, term_name, variables_in
from adflow.stats.analysis.options import ALPHA, Analysis
from adflow.stats.analysis.sample import LEAST_PEOPLE, Coding, counts
from adflow.stats.analysis.vbm import GRID, LEAST_GM
from adflow.study.measures import MEASURES, Measure

_MOST_NAMED = 8
_COLUMNS = {measure.column: measure for measure in MEASURES.values()}
_SCORES = ("apoe", "apoe4", "bmi", "cdr", "mmse")
_UNITS = {"age": "years", "follow_up_years": "years"}


def methods_paragraph(
    analysis: Analysis, model: LinearModel, design: Design, measures: Mapping[Measure, Design]
) -> str:
    """``measures`` are those that were tested, each with its own design."""
    sentences = [
        *_people(analysis, model, design),
        *_model(model, design),
        *_regions(model, design, measures),
        *([] if analysis.regions else [_voxels(analysis, model)]),
        "Standard errors allowed for unequal variances (HC2, with Bell-McCaffrey degrees of freedom) "
        "[@imbens2016], and all tests were two-sided.",
        *([] if analysis.regions and len(measures) == 1 else _correction(analysis, design)),
        *design.cautions,
        f"The analysis was made with adflow {__version__}, formulaic {version('formulaic')} [@formulaic] "
        "and pandas [@mckinney2010].",
    ]
    return " ".join(sentences)


def in_words(column: str) -> str:
    """A column's name, for the middle of a sentence."""
    if column in _COLUMNS:
        return _measure(_COLUMNS[column])
    return column.upper() if column in _SCORES else column.replace("_", " ")


def with_unit(column: str) -> str:
    """A column's name, for a table or an axis."""
    unit = _COLUMNS[column].unit if column in _COLUMNS else _UNITS.get(column)
    return f"{in_words(column).removesuffix(f' {unit}')}, {unit}" if unit else in_words(column)


def written_formula(model: LinearModel, design: Design) -> str:
    rates = [(), *design.terms] if model.of_change else []
    return " + ".join([*map(term_name, design.terms), *map(model.written, rates)])


def group_sizes(model: LinearModel, design: Design) -> dict[str, int]:
    """Of the first tested variable that has groups."""
    codings = (design.sample.codings[variable] for variable in variables_in(model.tests))
    return next((coding.sizes for coding in codings if coding.levels), {})


def describe_coding(design: Design) -> dict[str, str]:
    return {str(variable): _coding(variable, coding) for variable, coding in design.sample.codings.items()}


def describe_conditions(texts: Sequence[str]) -> list[str]:
    """The conditions without people's identifiers, which could reveal who has which label."""
    columns = (Condition.parse(text).column for text in texts)
    return [
        f"a list of {column}" if column in SCAN_COLUMNS else text.strip()
        for text, column in zip(texts, columns, strict=True)
    ]


def _coding(variable: Variable, coding: Coding) -> str:
    if not coding.levels:
        return "continuous" if variable.power == 1 else "a power of the distance from its mean"
    named = {level: size for level, size in coding.sizes.items() if size >= LEAST_PEOPLE}
    small = len(coding.levels) - len(named)
    parts = [counts(named), f"{small} with fewer than {LEAST_PEOPLE} people" if small else ""]
    return f"{len(coding.levels)} categories: {' and '.join(filter(None, parts))}"


def _measure(measure: Measure) -> str:
    words = [word if word.isupper() else word.lower() for word in f"{measure.side} {measure.title}".split()]
    needs_kind = measure.unit == "ml" and words[-1] != "volume"
    return " ".join(["the volume of the", *words] if needs_kind else words)


def _term(term: Term) -> str:
    names = [in_words(v.column) + {1: "", 2: " squared", 3: " cubed"}[v.power] for v in term]
    return f"the interaction of {listed(names)}" if len(names) > 1 else names[0]


def _effect(term: Term) -> str:
    if not term:
        return "the mean rate against zero"
    return f"the effect of {_term(term)}" if len(term) == 1 else _term(term)


def _people(analysis: Analysis, model: LinearModel, design: Design) -> Iterator[str]:
    sample, sizes = design.sample, group_sizes(model, design)
    groups = f" ({listed(f'{size} {name}' for name, size in sizes.items())})" if sizes else ""
    scans = "scans at two or more visits" if model.of_change else "their earliest eligible scan"
    yield f"The analysis included {len(sample.scans)} people{groups}, each with {scans}."
    if conditions := describe_conditions(analysis.select):
        yield f"They were selected by {listed(conditions)}."
    if total := sample.left_out.total():
        yield f"{total} {'scan was' if total == 1 else 'scans were'} left out: {counts(sample.left_out)}."


def _model(model: LinearModel, design: Design) -> Iterator[str]:
    if model.of_change:
        yield (
            "Each person's rate of change, in percent a year, was the slope of the logarithm of their "
            f"measurements against time. Rates were weighted by t²/(t² + {EVEN_YEARS**2:g}), where t is the "
            "follow-up in years, and all other variables were those of the first visit."
        )
    tests = []
    for term in model.tests:
        names = [c.name for c in design.contrasts if c.term == term and c.between_groups]
        tests.append(_effect(term) + (f" ({', '.join(names)})" if names and term else ""))
    covariates = [_term(term) for term in design.terms if term not in model.tests]
    adjusted = f", adjusted for {listed(covariates)}" if covariates else ""
    yield f"A linear model{' of these rates' if model.of_change else ''} tested {listed(tests)}{adjusted}."
    kinds: dict[str, dict[str, None]] = {"continuous": {}, "categorical": {}}
    for variable in variables_in(design.terms):
        levels, name = len(design.sample.codings[variable].levels), in_words(variable.column)
        name += f" ({levels} levels)" if levels > 2 else ""
        kinds["categorical" if levels else "continuous"][name] = None
    if coded := [f"{listed(names)} as {kind}" for kind, names in kinds.items() if names]:
        yield f"It treated {', and '.join(coded)}."
    if any(set(test) < set(term) for test in model.tests for term in design.terms if test):
        yield "Each effect was averaged over the people's values of the variables that it interacts with."
    for name, why in design.sample.unused.items():
        yield f"The model did not include {in_words(name)}, which was {why}."


def _regions(model: LinearModel, design: Design, measures: Mapping[Measure, Design]) -> Iterator[str]:
    if not measures:
        return
    are_few = len(measures) <= _MOST_NAMED
    named = listed(map(_measure, measures)) if are_few else f"each of {len(measures)} regional measures"
    yield f"The model was fitted to {named}."
    if unadjusted := [m for m, own in measures.items() if own.terms != design.terms]:
        kinds = listed(map(_measure, unadjusted)) if are_few else "measures of thickness and ratios"
        yield f"For {kinds}, it did not include {in_words(ICV)}."
    if (fewest := min(len(own.matrix) for own in measures.values())) < len(design.matrix):
        yield f"Each measure was tested in the people who had it, of whom there were at least {fewest}."
    if model.site:
        yield (
            f"The tests used the values as measured, with {in_words(model.site)} in the model. For export "
            f"only, they were harmonised by ComBat (neuroCombat {version('neuroCombat')}) "
            "[@johnson2007; @fortin2018]."
        )


def _voxels(analysis: Analysis, model: LinearModel) -> str:
    if model.of_change:
        maps, where = "maps of volume change a year", "of the brain"
    else:
        maps, where = "modulated grey matter maps", f"with a mean above {LEAST_GM:g}"
    smoothing = f"smoothed with a Gaussian of {analysis.smoothing_mm:g} mm full width at half maximum"
    return (
        f"For voxel-based morphometry [@ashburner2000], the {maps} were resampled to 2 mm and "
        f"{smoothing if analysis.smoothing_mm else 'not smoothed'}, and the model was fitted at each voxel "
        f"{where}."
    )


def _correction(analysis: Analysis, design: Design) -> Iterator[str]:
    over = "over the measures" if analysis.regions else "over the measures, and separately over the voxels,"
    if analysis.correction == "fdr":
        rate = f"a false discovery rate of {ALPHA:g} [@benjamini1995]"
    else:
        rate = f"a family-wise error rate of {ALPHA:g}, by the largest statistic"
    yield f"Each contrast was corrected {over} at {rate}."
    sites = variables_in([(site,) for c in design.contrasts if (site := design.site(c))])
    within = f" within each {' or '.join(in_words(site.column) for site in sites)}" if sites else ""
    flips = ", with signs flipped for the mean rate" if any(not c.term for c in design.contrasts) else ""
    yield (
        f"The null distribution came from {analysis.permutations:,} Freedman-Lane permutations"
        f"{within}{flips} (seed {analysis.seed}) [@winkler2014], in which each person kept the overall size "
        "of their residuals. The permuted statistic was a t whose variance was two thirds HC2 and one third "
        "pooled."
    )
    if analysis.regions:
        return
    if analysis.correction == "tfce":
        yield (
            "At the voxels, threshold-free cluster enhancement was applied to it (E = 0.5, H = 2, 6 "
            f"neighbours; tfce {version('tfce')}) [@smith2009; @tfce]."
        )
    yield (
        f"Clusters of at least {analysis.cluster_extent} voxels "
        f"({analysis.cluster_extent * GRID.voxel_ml:.3g} ml) are reported, with peaks more than "
        f"{PEAK_DISTANCE_MM} mm apart named from the CerebrA atlas [@manera2020]."
    )
