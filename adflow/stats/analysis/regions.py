"""The model on each regional measure, or on each person's rate of change in it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from adflow.stats.analysis.design import Design
from adflow.stats.analysis.options import ALPHA, Analysis
from adflow.stats.analysis.permutation import PermutationTest, false_discovery_p, familywise_p, in_batches
from adflow.stats.analysis.robust import RobustTest
from adflow.stats.analysis.sample import LEAST_PEOPLE

COLUMNS = (
    *("contrast", "region", "people", "effect", "ci_low", "ci_high", "unit"),
    *("percent", "cohens_d", "partial_r", "se", "t", "df", "p", "p_corrected"),
)

Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Block:
    """Measures that the same people have, and that share a model."""

    design: Design
    names: list[str]
    values: np.ndarray
    """A row for each of the design's people, and a column for each name."""


def testable_blocks(values: pd.DataFrame, designs: Mapping[str, Design]) -> list[Block]:
    """Each measure of the people who have it. ``designs`` has each one's design, with everyone in it.

    Left out are those that too few people have, and those that the model explains wholly, as a covariate.
    """
    alike = defaultdict(list)
    for name in values:
        alike[designs[name], tuple(np.isfinite(values[name]))].append(name)
    blocks = []
    for (whole, has), names in alike.items():
        if _has_enough_people(design := whole.among(np.array(has))):
            known = values.loc[list(has), names]
            residuals = design.test(design.contrasts[0].weights).residuals(known.to_numpy())
            known = known.loc[:, residuals.std(0) > 1e-7 * known.abs().mean()]
            blocks.append(Block(design, list(known), known.to_numpy()))
    return [block for block in blocks if block.names]


def _has_enough_people(design: Design) -> bool:
    codings = [design.sample.codings[variable] for contrast in design.contrasts for variable in contrast.term]
    sizes = [len(design.matrix), *(size for coding in codings for size in coding.sizes.values())]
    return (
        min(sizes) >= LEAST_PEOPLE
        and design.test(design.contrasts[0].weights).residual_degrees >= LEAST_PEOPLE
        and all(design.can_estimate(contrast.weights) for contrast in design.contrasts)
    )


def fit_regions(blocks: Sequence[Block], analysis: Analysis) -> list[Row]:
    """A row for each contrast and measure. Each contrast is corrected over the measures of all blocks."""
    table = []
    for number in range(len(blocks[0].design.contrasts) if blocks else 0):
        rows = [row for block in blocks for row in _uncorrected(block, number)]
        corrected = _corrected(blocks, number, analysis) if len(rows) > 1 else [rows[0]["p"]]
        table += [row | {"p_corrected": max(p, row["p"])} for row, p in zip(rows, corrected, strict=True)]
    return table


def interval(test: RobustTest, values: np.ndarray) -> np.ndarray:
    """Three rows: each column's effect, and the ends of its 95% interval."""
    effect, error = test.estimate(values)
    return effect + np.outer((0, -1, 1), stats.t.isf(ALPHA / 2, test.degrees) * error)


def _uncorrected(block: Block, number: int) -> Iterator[Row]:
    contrast = block.design.contrasts[number]
    test = block.design.test(contrast.weights)
    effect, error = test.estimate(block.values)
    squares = (test.residuals(block.values) ** 2).sum(0)
    explained = effect / np.linalg.norm(test.effect_weights)
    columns = dict(zip(("effect", "ci_low", "ci_high"), interval(test, block.values), strict=True)) | {
        "partial_r": explained / np.sqrt(explained**2 + squares),
        "se": error,
        "t": effect / error,
        "p": 2 * stats.t.sf(np.abs(effect / error), test.degrees),
    }
    if contrast.between_groups:
        columns["cohens_d"] = effect / np.sqrt(squares / test.residual_degrees)
    shared = {"contrast": contrast.name, "people": len(block.values), "df": test.degrees}
    for index, name in enumerate(block.names):
        yield shared | {"region": name} | {column: cells[index] for column, cells in columns.items()}


def _corrected(blocks: Sequence[Block], number: int, analysis: Analysis) -> np.ndarray:
    tests = [(PermutationTest.of([b.values], b.design, b.design.contrasts[number]), b.values) for b in blocks]

    def permute(random: np.random.Generator, count: int) -> np.ndarray:
        return np.hstack([test.permuted_t([values], random, count) for test, values in tests])

    observed = np.concatenate([permutation.test.t(values) for permutation, values in tests])
    correct = false_discovery_p if analysis.correction == "fdr" else familywise_p
    return correct(observed, in_batches(permute, analysis))
