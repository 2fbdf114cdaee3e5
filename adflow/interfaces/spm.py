"""The spm engine's step, on Nipype's interface to SPM."""

from pathlib import Path
from typing import Any

import numpy as np
from nipype.interfaces.spm import NewSegment
from nipype.interfaces.spm.base import SPMCommand

from adflow.anatomy.pose import Pose
from adflow.captions import Caption
from adflow.engines.spm import read_results, write_head
from adflow.engines.spm_program import run_script
from adflow.errors import ScanError
from adflow.imaging.devices import release_memory
from adflow.imaging.image import Image
from adflow.imaging.transforms import Warp

_BIAS_MODEL = (0.001, 60.0)
"""SPM's default regularisation and smoothness (FWHM, mm), which Nipype takes together with the save flags."""
_EXPORT_FIT = """
load('head_seg8.mat', 'll', 'Twarp', 'Affine');
save('fit.mat', 'll', 'Twarp', 'Affine', '-v6');
"""
"""SciPy reads this copy whatever file format the user's SPM defaults to. It also marks the job as done."""


class _Batch(NewSegment):
    """SPM's segmentation of ``head.nii`` in the working folder.

    Nipype writes the batch and checks the outputs. Its launcher is replaced, because that one keeps the
    choice of SPM in class attributes, pastes paths into a shell line and can miss a failure.
    """

    _jobtype, _jobname, version = "spatial", "preproc", "12"  # SPM25 takes the same batch.

    def __init__(self, **inputs: Any) -> None:
        # NewSegment's own constructor would start a default MATLAB to ask for its version.
        SPMCommand.__init__(self, **inputs)

    def _format_arg(self, opt: str, spec: Any, val: Any) -> Any:
        value = super()._format_arg(opt, spec, val)
        if spec.field == "channel":
            # Nipype does not escape quotes, so the folder, which the user named, stays out of the batch.
            value[0]["vols"] = np.array([Path(volume).name for volume in value[0]["vols"]], dtype=object)
        return value

    def _run_interface(self, runtime: Any) -> Any:
        fit = Path(runtime.cwd, "fit.mat")
        fit.unlink(missing_ok=True)
        batch = self._make_matlab_command(self._parse_inputs(), postscript=_EXPORT_FIT)
        release_memory()
        runtime.stdout = run_script(self.inputs.matlab_cmd, batch, fit.parent)
        if not fit.exists():
            raise ScanError("SPM ended without an error, but did not finish its segmentation")
        return runtime


@Caption("Unified segmentation", "SPM", "tissue probabilities, deformation")
def unified_segmentation(
    head: Image, pose: Pose, brain: Image, spm_command: str, folder: Path
) -> tuple[Image, Image, Warp]:
    """The bias-corrected brain, its tissue fractions, and the warp to IXI549Space."""
    batch = _Batch(
        matlab_cmd=spm_command,
        channel_files=[write_head(head, pose, folder)],
        channel_info=(*_BIAS_MODEL, (True, False)),  # Save the bias field, and not the corrected head.
        write_deformation_fields=[False, True],  # only the forward one
    )
    try:
        batch.run(cwd=folder)
    except FileNotFoundError as error:
        raise ScanError("SPM ended without an error, but some of its images are missing") from error
    return read_results(head.grid, brain, pose, folder)
