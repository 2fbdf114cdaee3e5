"""Placing a directed graph in rows, after Sugiyama et al. (1981), so that no edge crosses a box."""

import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from statistics import fmean

import networkx

_SWEEPS = 8
_MOST_IN_ROW = 5


@dataclass(frozen=True)
class Layout:
    rows: list[list[Hashable]]
    """From top to bottom and left to right: the graph's nodes, and a place for each edge that passes."""
    x: dict[Hashable, float]
    """Of their centres."""
    widths: dict[Hashable, float]
    routes: list[list[Hashable]]
    """For each edge, its place in every row from its start to its end."""


def lay_out(graph: networkx.DiGraph, page: float, widest: float, gap: float) -> Layout:
    """The boxes of a row share the ``page``'s width, are ``gap`` apart, and are at most ``widest`` wide."""
    row_of, routes = _rows(graph), []
    for first, last in graph.edges:
        passing = {(first, last, row): row for row in range(row_of[first] + 1, row_of[last])}
        row_of |= passing.items()
        routes.append([first, *passing, last])
    links = networkx.DiGraph(pair for route in routes for pair in itertools.pairwise(route))
    links.add_nodes_from(graph)
    rows = [[item for item in row_of if row_of[item] == row] for row in range(max(row_of.values()) + 1)]
    widths: dict[Hashable, float] = {}
    for row in rows:
        share = (page - gap * (len(row) - 1)) / sum(item in graph for item in row)
        widths |= {item: min(share, widest) if item in graph else 0 for item in row}
    x = dict.fromkeys(row_of, page / 2)
    for order, neighbours in [(rows, links.pred), (rows[::-1], links.succ)] * _SWEEPS + [(rows, links.pred)]:
        for row in order:
            wanted = {item: fmean([x[other] for other in neighbours[item]] or [x[item]]) for item in row}
            row.sort(key=lambda item: round(wanted[item], 6))
            x |= _spread(row, wanted, widths, gap, page)
    return Layout(rows, x, widths, routes)


def _rows(graph: networkx.DiGraph) -> dict[Hashable, int]:
    """A node takes the first row with room below those that feed it. Those that feed most go first."""
    row_of: dict[Hashable, int] = {}
    reach = {node: len(networkx.descendants(graph, node)) for node in graph}
    for node in networkx.lexicographical_topological_sort(graph, key=lambda node: (-reach[node], node)):
        row = max((row_of[before] + 1 for before in graph.pred[node]), default=0)
        while list(row_of.values()).count(row) >= _MOST_IN_ROW:
            row += 1
        row_of[node] = row
    return row_of


def _spread(
    row: list[Hashable],
    wanted: Mapping[Hashable, float],
    widths: Mapping[Hashable, float],
    gap: float,
    page: float,
) -> dict[Hashable, float]:
    """The places nearest to those wanted at which nothing overlaps, by pooling adjacent violators."""
    steps = ((widths[left] + widths[right]) / 2 + gap for left, right in itertools.pairwise(row))
    offsets = dict(zip(row, itertools.accumulate(steps, initial=0.0), strict=True))
    pools: list[list[float]] = []
    for item in row:
        pools.append([wanted[item] - offsets[item]])
        while len(pools) > 1 and fmean(pools[-2]) > fmean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    least, most = widths[row[0]] / 2, page - offsets[row[-1]] - widths[row[-1]] / 2
    starts = (max(min(fmean(pool), most), least) for pool in pools for _ in pool)
    return {item: start + offsets[item] for item, start in zip(row, starts, strict=True)}
