"""Reading a model's formula.

formulaic would run whatever looks like Python in a formula. Here it only parses the user's text: each
factor must be a column or one of a few fixed forms, and the design is later built from names of our own.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from formulaic import SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import Factor

from adflow.bids.results import ICV
from adflow.cohort.columns import column_key
from adflow.errors import DatasetError
from adflow.stats.analysis.options import Analysis

SCANNER = "scanner"
"""The manufacturer, the model and the field strength together."""
STANDARD_COVARIATES = ("age", "sex", ICV, SCANNER)

_FORMS = re.compile(r"C\(`?(?P<category>[\w -]+)`?\)|I\((?P<number>\w+)(?: ?\*\* ?(?P<power>[23]))?\)")
_EXAMPLE = "'diagnosis * age + I(age**2) + sex + icv + C(centre)'"


@dataclass(frozen=True)
class Variable:
    column: str
    is_category: bool | None = None
    """None leaves it to the column's name and values."""
    power: int = 1

    def __str__(self) -> str:
        return self.column + {1: "", 2: "²", 3: "³"}[self.power]


Term = tuple[Variable, ...]
"""A main effect, or an interaction."""

TIME = Variable("years")


@dataclass(frozen=True)
class LinearModel:
    terms: list[Term]
    """In a model of change, what the rate of change depends on."""
    tests: list[Term]
    """In a model of change, the empty term is the mean rate."""
    of_change: bool = False
    label: str | None = None
    """The column of ``--label-column``. If it holds only a few different numbers, they are groups."""
    optional: frozenset[str] = frozenset()
    """The columns that adflow added, and leaves out if they are mostly unknown."""
    site: str | None = None
    """The column of ``--harmonize``."""
    without_time: Sequence[Variable] = ()
    """In a model of change, what was written but cancels in each person's rate."""

    @property
    def variables(self) -> list[Variable]:
        """The tested ones first."""
        return variables_in([*self.tests, *self.terms])

    def written(self, term: Term) -> str:
        """One of ``terms`` or ``tests``, as in a formula."""
        return term_name((*term, TIME) if self.of_change else term)


def term_name(term: Term) -> str:
    return ":".join(map(str, term))


def variables_in(terms: Iterable[Term]) -> list[Variable]:
    return list(dict.fromkeys(variable for term in terms for variable in term))


def read_model(analysis: Analysis) -> LinearModel:
    """The model of ``--formula``, or else of ``--label-column`` and ``--covariates``."""
    if analysis.formula is not None and analysis.covariates:
        raise DatasetError("With --formula, write the covariates in the formula and leave out --covariates.")
    tests = [term for text in analysis.tests for term in parse_terms(text)]
    label = _column(analysis.label_column) if analysis.label_column else None
    optional: list[str] = []
    if analysis.formula is not None:
        written = parse_terms(analysis.formula)
        terms = [term for term in written if TIME not in term]
        rates = _without_time(written)
    elif label:
        named = [label, *map(_column, analysis.covariates)]
        optional = [name for name in STANDARD_COVARIATES if name not in named]
        terms = [(Variable(name),) for name in dict.fromkeys([label, *STANDARD_COVARIATES, *named])]
        rates = terms if _without_time(tests) else []
    else:
        raise DatasetError(
            "These options belong to an analysis: ask for one with --label-column or --formula."
        )
    if rates and not all(TIME in test for test in tests):
        raise DatasetError(
            "A model with the term years tests rates of change. Write each test as in 'diagnosis:years'."
        )
    effects = [term for term in rates or terms if term]
    wanted = _without_time(tests) if rates else tests
    wanted = wanted or [(Variable(label),) if label else next(iter(effects), ())]
    found = list(dict.fromkeys(_find(test, effects) for test in wanted))
    used = set(map(str, variables_in(effects)))
    idle = [variable for variable in variables_in(terms) if str(variable) not in used]
    model = LinearModel(effects, found, bool(rates), label, frozenset(optional), without_time=idle)
    return _with_site(model, _column(analysis.harmonize)) if analysis.harmonize else model


def _with_site(model: LinearModel, site: str) -> LinearModel:
    """The site stays in the model: after ComBat, tests without it are too liberal."""
    if model.of_change:
        raise DatasetError(
            "--harmonize is for one scan of each person. A site's shift cancels in a person's change; to "
            f"allow for rates that differ, add {site}:years to the formula."
        )
    if any(variable.column == site for variable in variables_in(model.tests)):
        raise DatasetError(f"--harmonize {site} would remove the effect that is to be tested.")
    present = any(term_name(term) == site for term in model.terms)
    terms = model.terms if present else [*model.terms, (Variable(site),)]
    return replace(model, terms=terms, optional=model.optional - {site}, site=site)


def parse_terms(text: str) -> list[Term]:
    """The terms in the order in which they were written, without the intercept."""
    if re.search(r"(\*\*|\^)[\s(]*(\d\d|[4-9])", text):  # The parser multiplies a power out.
        raise DatasetError(f"'{text}' has a power above 3.")
    try:
        parsed = list(DefaultFormulaParser(feature_flags=set()).get_terms(text).root)
    except (FormulaicError, SyntaxError, ValueError, TypeError, AttributeError, LookupError):
        raise DatasetError(
            f"'{text}' cannot be read as a formula. Write only its right side, such as {_EXAMPLE}."
        ) from None
    written = [term for term in SimpleFormula(parsed, _ordering="none") if term != "1"]
    if not written or len(written) == len(parsed):
        raise DatasetError(f"'{text}' must name a column, and must not remove the intercept.")
    terms = (tuple(dict.fromkeys(map(_variable, term.factors))) for term in written)
    return list(dict.fromkeys(terms))


def _variable(factor: Factor) -> Variable:
    if factor.eval_method is Factor.EvalMethod.LOOKUP:
        return Variable(_column(factor.expr))
    if not (form := _FORMS.fullmatch(factor.expr)):
        raise DatasetError(
            f"'{factor.expr}' is not allowed in a formula, which is never run as code. Use columns, "
            f"C(column) for categories, and I(column) or I(column**2) for numbers, such as {_EXAMPLE}."
        )
    return Variable(
        _column(form["category"] or form["number"]), bool(form["category"]), int(form["power"] or 1)
    )


def _column(name: str) -> str:
    return ICV if column_key(name) == "icv" else column_key(name)


def _without_time(terms: Iterable[Term]) -> list[Term]:
    """The terms that have the time in them, without it."""
    return [tuple(variable for variable in term if variable != TIME) for term in terms if TIME in term]


def _find(test: Term, terms: Sequence[Term]) -> Term:
    """The model's term for a test, in which ``site`` may stand for ``C(site)``."""
    for term in [*terms, ()]:
        if set(map(str, term)) == set(map(str, test)):
            return term
    raise DatasetError(
        f"The model has no term '{term_name(test)}' to test (it has: {', '.join(map(term_name, terms))})."
    )
