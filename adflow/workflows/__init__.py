"""Nipype graphs and their methods paragraphs. The ``init_*_wf`` factories load on first use."""

from importlib import import_module
from typing import Any

import adflow.interfaces  # noqa: F401 (switches Nipype's telemetry off)

_MODULES = {
    "init_anatomical_wf": "anatomical",
    "init_apply_wf": "anatomical",
    "init_brain_wf": "anatomical",
    "init_fast_wf": "fast",
    "init_ants_wf": "ants",
    "init_spm_wf": "spm",
    "init_classification_wf": "classification",
    "init_norms_wf": "norms",
    "init_scan_wf": "scan",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
