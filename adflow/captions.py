"""What the figure of the workflow says about each step. A step's function declares it, with ``@Caption``."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Caption:
    step: str
    """In the field's words: ``Brain extraction``."""
    method: str = ""
    gives: str = ""
    """What comes out: ``brain mask``."""

    def __call__(self, function: Function) -> Function:
        vars(function)["caption"] = self
        return function
