"""Sets of frame indices, kept as ranges so that a long scan costs what a short one does."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain

Ranges = list[tuple[int, int]]  # first and last index, both included


class Indices:
    def __init__(self, indices: Iterable[int] = ()) -> None:
        self._edges: list[int] = []  # the start and stop of each run, rising
        for index in sorted(indices):
            self.add(index)

    @classmethod
    def from_ranges(cls, ranges: Iterable[tuple[int, int]]) -> "Indices":
        """Build from ranges as `ranges` or `gaps` gave them."""
        indices = cls()
        indices._edges = [edge for first, last in ranges for edge in (first, last + 1)]
        return indices

    def add(self, index: int) -> None:
        place = bisect_right(self._edges, index)
        if place % 2:
            return
        joins_before = place > 0 and self._edges[place - 1] == index
        joins_after = place < len(self._edges) and self._edges[place] == index + 1
        self._edges[place - joins_before : place + joins_after] = [index] * (not joins_before) + [index + 1] * (
            not joins_after
        )

    def union(self, others: Iterable[int]) -> "Indices":
        joined = Indices()
        joined._edges = self._edges.copy()
        for index in others:
            joined.add(index)
        return joined

    def __contains__(self, index: object) -> bool:
        return isinstance(index, int) and bisect_right(self._edges, index) % 2 == 1

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(range(first, last + 1) for first, last in self.ranges())

    def __len__(self) -> int:
        return sum(self._edges[1::2]) - sum(self._edges[::2])

    @property
    def stop(self) -> int:
        """One past the highest index."""
        return self._edges[-1] if self._edges else 0

    def ranges(self) -> Ranges:
        return _ranges(self._edges)

    def gaps(self, count: int | None = None) -> Ranges:
        """What is absent below the highest index, or below `count` if that is higher."""
        return _ranges([0, *self._edges, max(self.stop, count or 0)])


def _ranges(edges: list[int]) -> Ranges:
    return [(start, stop - 1) for start, stop in zip(edges[::2], edges[1::2], strict=True) if start < stop]


def spell(ranges: Ranges, most: int = 8) -> str:
    """Write ranges as people do: "2, 7-9"."""
    words = [str(first) if first == last else f"{first}-{last}" for first, last in ranges[:most]]
    return ", ".join(words) + (", ..." if len(ranges) > most else "")
