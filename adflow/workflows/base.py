"""A Nipype workflow that can describe its own method."""

from collections.abc import Iterator
from typing import Any

from nipype import IdentityInterface, Node, Workflow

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


class DescribedWorkflow(Workflow):
    """``methods`` is a paragraph of Markdown that cites ``data/references.bib`` as ``[@key]``."""

    def __init__(self, name: str, methods: str = "") -> None:
        super().__init__(name)
        self.methods = " ".join(methods.split())
        self.config["execution"].update(crashfile_format="txt", remove_unnecessary_outputs=False)

    def paragraphs(self) -> Iterator[str]:
        """This workflow's paragraph, then those of the workflows inside it, in the order that they run."""
        import networkx

        if self.methods:
            yield self.methods
        for part in networkx.lexicographical_topological_sort(self._graph, key=lambda node: node.name):
            if isinstance(part, DescribedWorkflow):
                yield from part.paragraphs()


def ports(inputs: tuple[str, ...], outputs: tuple[str, ...]) -> tuple[Node, Node]:
    """A workflow's ``inputnode`` and ``outputnode``."""
    return Node(IdentityInterface(list(inputs)), "inputnode"), Node(
        IdentityInterface(list(outputs)), "outputnode"
    )


def same(*fields: str, source: str = "", target: str = "") -> list[tuple[Any, str]]:
    """Connections between fields of one name. ``source`` and ``target`` name a node in a sub-workflow."""
    return [(f"{source}.{name}".lstrip("."), f"{target}.{name}".lstrip(".")) for name in fields]
