"""A flow chart of steps, sized for a journal's page. Each box gives a step, its method and what comes out."""

import itertools
import math
import textwrap
from collections.abc import Hashable, Iterator, Mapping, Sequence

import networkx

from adflow.captions import Caption
from adflow.workflows.graph.layout import lay_out
from adflow.workflows.graph.vector import Drawing, Point, Shape, Style, Text

_PAGE = 502
"""With its margins, the figure is 180 mm wide."""
_WIDEST_BOX, _PADDING, _GAP, _ROW_GAP, _MARGIN = 150, 3, 8, 10, 4
_FONT_SIZE, _LINE_HEIGHT = 7, 8.4
_LETTER_WIDTHS: dict[Style, float] = {"bold": 3.8, "plain": 3.45, "italic": 3.45}
"""A little more than the mean in English, so that a line fits its box."""
_INK, _LINE, _OUTPUT, _STEP_FILL, _INPUT_FILL = "#111820", "#52606d", "#14508c", "#f1f4f8", "#fdf0d5"
_ARROW, _ARRIVAL_WIDTH = 3.6, 60


def draw(steps: networkx.DiGraph) -> Drawing:
    """``steps`` is from :func:`adflow.workflows.graph.steps.steps_of`."""
    layout = lay_out(steps, _PAGE, _WIDEST_BOX, _GAP)
    lines = {name: _lines(caption, layout.widths[name]) for name, caption in steps.nodes(data="caption")}
    x = {item: centre + _MARGIN for item, centre in layout.x.items()}
    spans: dict[Hashable, Point] = {}
    top: float = _MARGIN
    for row in layout.rows:
        bottom = top + 2 * _PADDING + _LINE_HEIGHT * max(len(lines.get(item, ())) for item in row)
        spans |= dict.fromkeys(row, (top, bottom))
        top = bottom + _ROW_GAP + _fan(row, layout.routes, x)
    shapes = [shape for route in layout.routes for shape in _arrow(route, layout.routes, x, spans)]
    texts: list[Text] = []
    for name in steps:
        left, right = (x[name] + side * layout.widths[name] / 2 for side in (-1, 1))
        shapes.append(_box(left, right, *spans[name], _STEP_FILL if steps.pred[name] else _INPUT_FILL))
        texts += _written(lines[name], left + _PADDING, spans[name][0] + _PADDING)
    return Drawing(_PAGE + 2 * _MARGIN, math.ceil(bottom + _MARGIN), shapes, texts)


def _lines(caption: Caption, width: float) -> list[tuple[str, Style]]:
    parts: dict[Style, str] = {"bold": caption.step, "plain": caption.method, "italic": caption.gives}
    return [
        (line, style)
        for style, text in parts.items()
        for line in textwrap.wrap(text, int((width - 2 * _PADDING) / _LETTER_WIDTHS[style]))
    ]


def _written(lines: Sequence[tuple[str, Style]], left: float, top: float) -> Iterator[Text]:
    for number, (words, style) in enumerate(lines):
        baseline = top + _LINE_HEIGHT * (number + 0.8)
        yield Text((left, baseline), words, _FONT_SIZE, style, _OUTPUT if style == "italic" else _INK)


def _box(left: float, right: float, top: float, bottom: float, fill: str) -> Shape:
    return Shape((left, top), [((right, top),), ((right, bottom),), ((left, bottom),)], _LINE, fill)


def _fan(row: Sequence[Hashable], routes: Sequence[Sequence[Hashable]], x: Mapping[Hashable, float]) -> float:
    """The extra space below a row whose edges run far sideways, so that they can be told apart."""
    pairs = (pair for route in routes for pair in itertools.pairwise(route) if pair[0] in row)
    return max((abs(x[second] - x[first]) for first, second in pairs), default=0) / 16


def _arrow(
    route: Sequence[Hashable],
    routes: Sequence[Sequence[Hashable]],
    x: Mapping[Hashable, float],
    spans: Mapping[Hashable, Point],
) -> Iterator[Shape]:
    """An edge that bends only between the rows, and its head. Those that end at one box end side by side."""
    arriving = sorted(x[other[-2]] for other in routes if other[-1] == route[-1])
    share = (arriving.index(x[route[-2]]) + 1) / (len(arriving) + 1)
    end, tip = x[route[-1]] + (share - 0.5) * _ARRIVAL_WIDTH, spans[route[-1]][0]
    start = point = x[route[0]], spans[route[0]][1]
    segments: list[tuple[Point, ...]] = []
    for item in route[1:]:
        arrival = (end, tip - _ARROW) if item == route[-1] else (x[item], spans[item][0])
        middle = (point[1] + arrival[1]) / 2
        segments.append(((point[0], middle), (arrival[0], middle), arrival))
        if item != route[-1]:
            point = x[item], spans[item][1]
            segments.append((point,))
    yield Shape(start, segments, _LINE)
    corners = [((end + side * _ARROW / 2.5, tip - _ARROW),) for side in (-1, 1)]
    yield Shape((end, tip - 0.6), list(corners), _LINE, _LINE)
