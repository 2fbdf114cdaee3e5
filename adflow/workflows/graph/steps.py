"""The steps of a Nipype graph that a reader needs, and which of them feeds which."""

import itertools
import json
from collections.abc import Iterator

import networkx
from nipype import IdentityInterface, Node

from adflow.workflows.base import DescribedWorkflow

_READ_FOR_A_PERSON = {"qc", "verdict", "volumes_ml"}
"""A person's stages start from the usable scans and their regions. These are files, so Nipype has no edge."""


def steps_of(scan: DescribedWorkflow, *person: DescribedWorkflow) -> networkx.DiGraph:
    """The nodes with a ``caption``, by their full names, without the edges that a longer path implies."""
    flat = scan.flat_graph()
    givers = (node for node in flat if _READ_FOR_A_PERSON & {*getattr(node.interface, "output_names", ())})
    read = {
        name for node in givers for name in ([node.fullname] if _is_shown(node) else _sources(flat, node))
    }
    steps = _shown(flat)
    for later in (_shown(workflow.flat_graph()) for workflow in person):
        steps.update(later)
        steps.add_edges_from(
            itertools.product(sorted(read), next(networkx.topological_generations(later), ()))
        )
    steps.remove_edges_from(steps.edges - networkx.transitive_reduction(steps).edges)
    return steps


def _shown(flat: networkx.DiGraph) -> networkx.DiGraph:
    steps, shown = networkx.DiGraph(), sorted(filter(_is_shown, flat), key=lambda node: node.fullname)
    steps.add_nodes_from((node.fullname, {"caption": node.caption}) for node in shown)
    steps.add_edges_from(
        sorted({(source, node.fullname) for node in shown for source in _sources(flat, node)})
    )
    return steps


def _is_shown(node: Node) -> bool:
    return getattr(node, "caption", None) is not None


def _sources(flat: networkx.DiGraph, node: Node, only_input: str | None = None) -> Iterator[str]:
    """The nearest shown nodes whose results reach this one."""
    for before, _, connections in flat.in_edges(node, data="connect"):
        for output, target in connections:
            if only_input not in (None, target):
                continue
            if _is_shown(before):
                yield before.fullname
            elif isinstance(before.interface, IdentityInterface):
                yield from _sources(flat, before, output)
            elif not before.interface.always_run:
                yield from _sources(flat, before)
            else:  # It publishes every file. The one that is read comes from the node that has its port.
                for earlier in networkx.ancestors(flat, before):
                    if target in getattr(earlier.interface, "output_names", ()):
                        yield from _sources(flat, earlier)


def to_dot(steps: networkx.DiGraph) -> str:
    """For those who would restyle the figure with Graphviz."""
    lines = ["digraph adflow {", '  node [fontname="Helvetica", shape=box, style=rounded];']
    for name, caption in steps.nodes(data="caption"):
        label = "\n".join(filter(None, [caption.step, caption.method, caption.gives]))
        lines.append(f'  "{name}" [label={json.dumps(label, ensure_ascii=False)}];')
    lines += [f'  "{first}" -> "{second}";' for first, second in steps.edges]
    return "\n".join([*lines, "}", ""])
