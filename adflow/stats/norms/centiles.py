"""The file from which a scan's report draws its comparison with norms."""

import json
from pathlib import Path

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_pascal

from adflow.files import write_text
from adflow.stats.norms.scores import Comparison


class Centiles(BaseModel):
    """One measure at each of some ages, for people of one sex and head size."""

    ages: list[int]
    median: list[float]
    fifth: list[list[float]]
    """At each age: the centile, and the ends of its 95% interval."""
    ninety_fifth: list[list[float]]


class NormsFacts(BaseModel):
    name: str
    description: str
    ages: tuple[int, int]
    sexes: tuple[str, ...]
    icv_ml: float | None


class PersonFacts(BaseModel):
    age: int | None
    sex: str | None
    icv: float | None


class StoredScore(BaseModel):
    value: float | None
    status: str
    nearest: Comparison | None


class CentilesFile(BaseModel):
    model_config = ConfigDict(alias_generator=to_pascal, populate_by_name=True)

    about: NormsFacts
    person: PersonFacts
    scores: dict[str, StoredScore]
    centiles: dict[str, Centiles]

    def write(self, file: Path) -> Path:
        return write_text(file, json.dumps(self.model_dump(by_alias=True), allow_nan=False) + "\n")
