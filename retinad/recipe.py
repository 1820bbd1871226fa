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
    whole_scan: bool = False

    def length(self, raw_length: int) -> int:
        """How many frames a result has."""
        return min(raw_length, 1) if self.whole_scan else raw_length
