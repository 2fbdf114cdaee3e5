"""Nipype nodes from plain functions. A function's type hints say how its arguments are read from files."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np
from nipype import Node
from nipype.interfaces.base import (
    BaseInterfaceInputSpec,
    DynamicTraitedSpec,
    File,
    SimpleInterface,
    Undefined,
    traits,
)

from adflow import __version__
from adflow.anatomy.pose import Pose
from adflow.captions import Caption
from adflow.imaging.devices import resolve_device
from adflow.imaging.grid import Grid
from adflow.imaging.image import Image, load_grid, load_image, save_work_image
from adflow.imaging.threads import each, repeatable_threads
from adflow.imaging.transforms import Warp

_READERS: dict[Any, Callable[[str, str], Any]] = {
    Image: lambda file, device: load_image(file),
    Grid: lambda file, device: load_grid(file),
    Warp: Warp.load,
    Pose: lambda file, device: Pose.load(file),
    np.ndarray: lambda file, device: np.load(file),
    Path: lambda file, device: Path(file),
    Path | None: lambda file, device: file and Path(file),
    list[Path]: lambda files, device: list(map(Path, files)),
}
_FILLED_IN = ("folder", "device", "threads")


class Step(SimpleInterface):
    """Calls a function, whose parameters are the inputs and whose results are the named ``outputs``.

    Images, grids, warps, poses and arrays pass between nodes as files. The parameters ``folder`` (the
    node's own), ``device`` and ``threads`` are filled in. A step that ``always_runs``, whatever Nipype's
    cache holds, reads or writes outside the work folder. It is left to share out the threads itself.

    A ``Path`` must be an existing file, unless the parameter's name ends in ``_dir``.
    """

    output_spec = DynamicTraitedSpec

    def __init__(
        self, function: Callable[..., Any], outputs: Sequence[str], always_runs: bool = False, **inputs: Any
    ) -> None:
        self.function, self.output_names, self._always_run = function, tuple(outputs), always_runs
        self.input_spec = _input_spec(function)
        super().__init__(**inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        """The class of the inputs has no name that pickle could find, so it is made again."""
        return Step, (self.function, self.output_names, self.always_run), self.inputs.get_traitsfree()

    def __setstate__(self, inputs: dict[str, Any]) -> None:
        self.inputs.trait_set(**inputs)

    def _outputs(self) -> DynamicTraitedSpec:
        outputs = DynamicTraitedSpec()
        for name in self.output_names:
            outputs.add_trait(name, traits.Any)
            setattr(outputs, name, Undefined)
        return outputs

    def _run_interface(self, runtime: Any) -> Any:
        folder, hints, given = Path(runtime.cwd), _hints(self.function), self.inputs.get_traitsfree()
        device = resolve_device(given["device"])
        given |= {"folder": folder, "device": device, "threads": given.get("num_threads")}

        def read(name: str) -> tuple[str, Any]:
            reader = _READERS.get(hints[name])
            return name, reader(given[name], device) if reader else given[name]

        with nullcontext() if self.always_run else repeatable_threads():
            result = self.function(**dict(each(read, [name for name in hints if name in given])))
            values = result if len(self.output_names) > 1 else [result]
            for name, value in zip(self.output_names, values, strict=True):
                self._results[name] = _stored(value, folder / f"out_{name}")
        return runtime


def node(
    function: Callable[..., Any],
    *outputs: str,
    name: str = "",
    always_runs: bool = False,
    caption: Caption | None = None,
    **inputs: Any,
) -> Node:
    """A node for a :class:`Step`. By default it has the function's name and caption."""
    step = Step(function, outputs, always_runs, **inputs)
    step_node = Node(step, name or function.__name__, n_procs=inputs.get("num_threads"))
    step_node.caption = caption or getattr(function, "caption", None)
    return step_node


@cache
def _hints(function: Callable[..., Any]) -> dict[str, Any]:
    hints = get_type_hints(function, localns={"Warp": Warp})  # The reports name it without importing it.
    return {name: hint for name, hint in hints.items() if name != "return"}


@cache
def _input_spec(function: Callable[..., Any]) -> type[BaseInterfaceInputSpec]:
    fields = {
        "device": traits.Enum("cpu", "auto", "cuda", usedefault=True),
        "adflow_version": traits.Str(__version__, usedefault=True),  # Another release's cache is not used.
    }
    for name, parameter in inspect.signature(function).parameters.items():
        hint, needed = _hints(function)[name], parameter.default is parameter.empty
        if name == "threads":
            fields["num_threads"] = traits.Int(1, usedefault=True, nohash=True)
        elif name not in _FILLED_IN:
            is_file = hint in _READERS and hint not in (list[Path], Path | None) and not name.endswith("_dir")
            fields[name] = File(exists=True, mandatory=needed) if is_file else traits.Any(mandatory=needed)
    return type(f"{function.__name__}_inputs", (BaseInterfaceInputSpec,), fields)


def _stored(value: Any, stem: Path) -> Any:
    """A result as Nipype passes it on: as a file's name, where it is large."""
    if isinstance(value, Image):
        value = save_work_image(value, stem.with_suffix(".nii"))
    elif isinstance(value, Warp | Pose):
        value = value.save(stem.with_suffix(".npy" if isinstance(value, Warp) else ".json"))
    elif isinstance(value, np.ndarray):
        np.save(stem, value)
        value = stem.with_suffix(".npy")
    elif isinstance(value, list):
        return [str(item) if isinstance(item, Path) else item for item in value]
    return str(value) if isinstance(value, Path) else value
