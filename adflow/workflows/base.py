"""A Nipype workflow that can describe its own method."""

from collections.abc import Iterator, Sequence
from typing import Any

import networkx
from nipype import IdentityInterface, Node, Workflow

from adflow.bids.methods import paragraphs

ENGINE_INPUTS = ("head", "pose", "brain")
ENGINE_OUTPUTS = ("corrected", "tissues", "rigid", "warp", "normalization")
"""What every engine's workflow takes and gives. All are work files.

corrected, tissues
    The bias-corrected brain, and GM, WM and CSF fractions as three volumes, on the grid of ``brain``.
rigid
    A 4×4 ``.npy`` matrix from template world points to the scan's.
warp, normalization
    A :class:`~adflow.imaging.transforms.Warp` to MNI152NLin2009cAsym, and one to the engine's own space.
"""

SHARES_PROCESS = "shares_process"
"""The key in ``plugin_args`` of a node that ignores the current folder, and so may run beside another."""


class DescribedWorkflow(Workflow):
    """``methods`` is Markdown that cites ``data/references.bib`` as ``[@key]``.

    A line ``## Heading`` says where the text after it belongs. What several workflows say under one heading
    becomes one paragraph. A blank line sets apart a sentence that may differ between scans.

    Nipype has no public way to a workflow's graph, so this class alone uses its private one.
    """

    def __init__(self, name: str, methods: str = "") -> None:
        super().__init__(name)
        self.methods = methods
        self.config["execution"].update(crashfile_format="txt", remove_unnecessary_outputs=False)

    def paragraphs(self) -> Iterator[str]:
        """This workflow's paragraphs, then those of the workflows inside it, in the order that they run."""
        yield from paragraphs(self.methods)
        for part in networkx.lexicographical_topological_sort(self._graph, key=lambda node: node.name):
            if isinstance(part, DescribedWorkflow):
                yield from part.paragraphs()

    def flat_graph(self) -> networkx.DiGraph:
        """The nodes of this workflow and of those inside it."""
        return self._create_flat_graph()


def ports(inputs: tuple[str, ...], outputs: tuple[str, ...]) -> tuple[Node, Node]:
    """A workflow's ``inputnode`` and ``outputnode``."""
    inputnode = Node(IdentityInterface(list(inputs)), "inputnode")
    return inputnode, Node(IdentityInterface(list(outputs)), "outputnode")


def same(*fields: str, source: str = "", target: str = "") -> list[tuple[Any, str]]:
    """Connections between fields of one name. ``source`` and ``target`` name a node in a sub-workflow."""
    return [(f"{source}.{name}".lstrip("."), f"{target}.{name}".lstrip(".")) for name in fields]


def connect_by_name(workflow: Workflow, inputnode: Node, steps: Sequence[Node]) -> None:
    """Give each input of each step the latest output of that name, from an earlier step or ``inputnode``."""
    sources = dict.fromkeys(inputnode.outputs.copyable_trait_names(), inputnode)
    for step in steps:
        for name in sorted(sources.keys() & step.inputs.copyable_trait_names()):
            workflow.connect(sources[name], name, step, name)
        sources |= dict.fromkeys(step.outputs.copyable_trait_names(), step)
