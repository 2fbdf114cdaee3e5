"""Prepared inputs on disk, a byte a voxel and uncompressed, so that an epoch only reads what it needs."""

from dataclasses import dataclass
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor
from tqdm import tqdm

from adflow import __version__
from adflow.errors import DatasetError
from adflow.files import atomic, digest
from adflow.imaging.threads import on_each_core
from adflow.models.inputs import InputError, Packed, encode_covariates, prepare_input
from adflow.models.recipe import InputSpec
from adflow.models.source import Source
from adflow.training.cohort import Cohort, Member


@dataclass(frozen=True)
class Example:
    member: Member
    file: Path
    covariates: Tensor
    target: int | float
    """The index of the class, or the number to estimate."""

    def read(self, only_slice: int | None = None) -> Packed:
        with safe_open(self.file, "pt") as file:
            along_y = slice(None) if only_slice is None else slice(only_slice, only_slice + 1)
            return Packed(file.get_slice("levels")[:, :, along_y], file.get_tensor("limits"))


def cache_cohort(source: Source, cohort: Cohort, spec: InputSpec, folder: Path) -> list[Example]:
    """Prepare every scan that ``folder`` does not hold yet. Any number of jobs may share the folder."""

    def cache(member: Member) -> Example:
        files = source.files(member.scan, spec)
        versions = [(file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        key = digest((__version__, spec, versions))[:24]
        cached = folder / f"{key}.safetensors"
        if not cached.exists():
            try:
                levels, limits = prepare_input(files, spec)
            except InputError as error:
                raise DatasetError(
                    f"{error} Change the recipe's input, or drop it: --select 'scan != {member.scan.name}'."
                ) from None
            with atomic(cached) as partial:
                partial.write_bytes(save({"levels": levels.contiguous(), "limits": limits}))
        covariates = encode_covariates(spec.covariates, member.age, member.sex)
        return Example(member, cached, covariates, cohort.targets([member]).item())

    examples = on_each_core(cache, cohort.everyone)
    return list(
        tqdm(examples, "Preparing inputs", len(cohort.everyone), unit="scan", disable=None, leave=False)
    )
