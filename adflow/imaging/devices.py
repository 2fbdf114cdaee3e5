"""Choosing where to compute, and with how many digits; leaving memory to other programs."""

import ctypes
import sys
from contextlib import AbstractContextManager
from functools import cache

import torch

from adflow.errors import AdflowError


def resolve_device(name: str) -> str:
    """``auto`` is the GPU, if there is one that works."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return "cpu"
    if not torch.cuda.is_available():
        cause = "finds no GPU" if torch.version.cuda else "finds no GPU: it is a build for the CPU only"
        raise AdflowError(f"--device cuda was given, but PyTorch {cause}.")
    return "cuda" if _gpu_works(required=name == "cuda") else "cpu"


@cache
def _gpu_works(required: bool) -> bool:
    """PyTorch also lists a GPU that is too old for its build. Only a first computation shows that."""
    try:
        return torch.ones(1, device="cuda").add(1).item() == 2
    except RuntimeError as error:
        first_line = str(error).partition("\n")[0]
        cause = f"PyTorch cannot use the GPU ({first_line}). It may need a build for an older CUDA."
    if required:
        raise AdflowError(cause)
    print(f"{cause} The CPU is used.", file=sys.stderr)
    return False


def cpu_has_bfloat16() -> bool:
    """Whether convolutions are faster in 16 bits, by about half. PyTorch 2.10 and older do not say."""
    return hasattr(torch.cpu, "get_capabilities") and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def full_precision() -> AbstractContextManager[None]:
    """On a GPU, convolve repeatably and in full float32: cuDNN's default keeps three digits."""
    return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)


def release_memory() -> None:
    """Give freed memory back before another program runs. The command tells glibc to keep it for reuse."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))
