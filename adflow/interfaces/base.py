"""What all of adflow's interfaces share."""

from contextlib import AbstractContextManager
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

    def threading(self) -> AbstractContextManager[None]:
        """How ``compute`` uses the process's threads."""
        from adflow.imaging.threads import repeatable_threads

        return repeatable_threads()

    def device(self) -> str:
        """For a step whose inputs are :class:`OnDevice`."""
        from adflow.imaging.sampling import resolve_device

        return resolve_device(self.inputs.device)

    def _run_interface(self, runtime: Any) -> Any:
        with self.threading():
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
