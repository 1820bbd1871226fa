"""All that decides a result's pixels, apart from the raw frames."""

from typing import Any

from pydantic import BaseModel


class Recipe(BaseModel, frozen=True):
    processor: str
    settings: dict[str, Any]
    model_sha256: str | None
    device: str
    retinad_version: str
    neighbours: int
    upsample: tuple[int, int]
