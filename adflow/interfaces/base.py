"""What all of adflow's interfaces share."""

from pathlib import Path
from typing import Any

from nipype.interfaces.base import (
    BaseInterfaceInputSpec,
    File,
    OutputMultiObject,
    SimpleInterface,
    TraitedSpec,
    traits,
)


class Step(SimpleInterface):
    """An interface that calls plain functions.

    ``compute`` imports them, so that a graph can be built and drawn without loading torch.
    """

    def compute(self, folder: Path) -> dict[str, Any]:
        """Do the work inside the node's folder, and return the outputs by name."""
        raise NotImplementedError

    def _run_interface(self, runtime: Any) -> Any:
        self._results.update(self.compute(Path(runtime.cwd)))
        return runtime


def in_file(about: str) -> File:
    return File(exists=True, mandatory=True, desc=about)


def out_file(about: str) -> File:
    return File(exists=True, desc=about)


class OnDevice(BaseInterfaceInputSpec):
    device = traits.Enum("auto", "cpu", "cuda", usedefault=True)


class Derivatives(TraitedSpec):
    files = OutputMultiObject(File(exists=True), desc="finished files, named by their endings")
