"""Which numbered files belong together, in what order, and where one is missing."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import pairwise
from math import inf
from statistics import median
from typing import TypeVar

from retinad.formats.names import ending
from retinad.frames import limits

Item = TypeVar("Item")

_DATE, _MILLISECONDS = r"\d{4}[-_.]?\d\d[-_.]?\d\d", r"(?:[-_.,]\d{3}(?!\d))?"
_TIME = rf"(?:{_DATE}[t_ -]?\d\d[-_.:h]\d\d[-_.:m]|\d\d[-.:h]\d\d[-.:m])\d\d(?!\d){_MILLISECONDS}"
_WITH_DECIMALS = re.compile(rf"(-{{0,2}}|\+)({_TIME}|\d{{4}}[-.]\d\d[-.]\d\d(?!\d)|\d+(?:[.,]\d+)?)")
_TIME_OF_DAY = re.compile(rf"{_TIME}|(?:\d{{8}})?(?!00)[0-2]\d[0-5]\d[0-5]\d")
_WHOLE = re.compile(r"(-{0,2}|\+)(\d+)")
_NO_COUNT = re.compile(r"(?<![a-z])(c|ch|chan|channel|det|detector|cam|camera|pmt|v|vol|volume|s|subject|eye)[_ ]?$")
_COUNT = re.compile(r"(?<![a-z])(b|bscan|f|frame|slice|z)[_ ]?$")
_SAME_ENDINGS = {".jpeg": ".jpg", ".tiff": ".tif"}
_MOST_CHANNELS = 4
_EPOCH_DIGITS = 10
_FEWEST_IN_STEP = 4  # fewer numbers may rise together by chance
_LONGEST_HOLE = 1000  # a file beyond one that is longer, and longer than its series, starts another


@dataclass(frozen=True)
class _Column:
    """One of the numbers in names that are otherwise the same."""

    before: str
    digits: list[str]
    values: list[Decimal]

    @cached_property
    def distinct(self) -> int:
        return len(set(self.values))

    @cached_property
    def is_count(self) -> bool:
        return not self.is_clock and counted(sorted(set(self.values))) is not None

    @cached_property
    def is_clock(self) -> bool:
        return all(
            _TIME_OF_DAY.fullmatch(each) or (each.isdecimal() and len(each.lstrip("0")) >= _EPOCH_DIGITS)
            for each in self.digits
        )


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """In the order in which each key first comes."""
    groups: dict[Hashable, list[Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def counted(values: Sequence[Decimal] | Sequence[int]) -> list[int] | None:
    """The places of rising numbers in a regular count, of any step and with any holes. None if they are none."""
    exact = list(map(Decimal, values))
    gaps = [after - before for before, after in pairwise(exact)]
    step = min(gaps, default=Decimal(1))
    if not step or (exact[-1] - exact[0]) / step >= limits.SCAN_FRAMES or any(gap % step for gap in gaps):
        return None
    places = [int((value - exact[0]) / step) for value in exact]
    is_by_ones = step == 1 and any(after <= before for before, after in pairwise(gaps))  # as 1, 2, 5, 10 is not
    return places if is_by_ones or 2 * gaps.count(step) >= len(gaps) or 2 * len(places) > places[-1] else None


def numbered_series(names: Iterable[str]) -> list[dict[str, int]]:
    """Each series, with the index of each of its files."""
    return _series(sorted(names), _WITH_DECIMALS)


def series_name(names: Sequence[str]) -> str:
    """What the names of a series have in common, as in f#_split."""
    first, last = (_WITH_DECIMALS.split(_stem(name)) for name in (names[0], names[-1]))
    if len(first) != len(last):
        return _stem(names[0])
    return "".join(
        part if part == other or place % 3 == 0 else "#" * (place % 3 == 2)
        for place, (part, other) in enumerate(zip(first, last, strict=True))
    )


def _stem(name: str) -> str:
    return unicodedata.normalize("NFC", name[: len(name) - len(ending(name))])


def _series(names: Sequence[str], number: re.Pattern[str]) -> list[dict[str, int]]:
    parts = {name: number.split(_stem(name).casefold()) for name in names}  # text, sign, digits, text and so on
    found = []
    for alike in grouped(names, lambda name: (*parts[name][::3], _SAME_ENDINGS.get(ending(name), ending(name)))):
        fields = list(zip(*(parts[name] for name in alike), strict=True))
        columns = [
            _column(fields[at][0], fields[at + 1], fields[at + 2], follows_number=at > 0 and not fields[at][0])
            for at in range(0, len(fields) - 1, 3)
        ]
        if any(map(_is_two_numbers, columns)):
            found += _series(alike, _WHOLE)
        else:
            found += _by_counter(alike, [column for column in columns if column.distinct > 1])
    return found


def _column(before: str, signs: Sequence[str], digits: Sequence[str], follows_number: bool) -> _Column:
    """A dash that every name has after a word, as in frame-1, is no minus."""
    hyphens = all("-" in sign for sign in signs) and (follows_number or before[-1:].isalnum())
    values = []
    for sign, text in zip(signs, digits, strict=True):
        is_plain = re.fullmatch(r"\d+([.,]\d+)?", text)
        value = Decimal(text.replace(",", ".") if is_plain else re.sub(r"\D", "", text))
        values.append(-value if sign.count("-") > hyphens else value)
    return _Column(before, list(digits), values)


def _is_two_numbers(column: _Column) -> bool:
    """Such as 1.9 beside 1.10, or 1.001 to 1.050 beside 2.001 to 2.050."""
    dotted = {text for text in column.digits if re.fullmatch(r"\d+[.,]\d+", text)}
    values = sorted(Decimal(text.replace(",", ".")) for text in dotted)
    gaps, wholes = [after - before for before, after in pairwise(values)], grouped(values, int)
    are_counts = len(wholes) > 1 and min(map(len, wholes)) > 1 and len({each[0] % 1 for each in wholes}) == 1
    return 0 in gaps or (are_counts and max(gaps) > 10 * median(gaps))


def _counter(columns: Sequence[_Column]) -> _Column:
    """The last number that changes, unless it is a clock's, or has so few values that it is more likely a channel's."""
    counts = [column for column in columns if not column.is_clock] or columns
    counts = [column for column in counts if not _NO_COUNT.search(column.before)] or counts
    last = counts[-1]
    weight = inf if _COUNT.search(last.before) else last.distinct * (4 if last.distinct > _MOST_CHANNELS else 1)
    return next((column for column in counts[:-1] if column.distinct > weight and column.is_count), last)


def _runs_along(column: _Column, counter: _Column) -> bool:
    """Whether it is a frame's time or position, and not a subject's number."""
    values = [value for _, value in sorted(zip(counter.values, column.values, strict=True))]
    is_steady = values in (sorted(values), sorted(values, reverse=True))
    fewest = _FEWEST_IN_STEP if all(map(str.isdecimal, column.digits)) else 0
    return is_steady and (column.is_clock or column.distinct == len(values) >= fewest)


def _by_counter(names: Sequence[str], columns: Sequence[_Column]) -> list[dict[str, int]]:
    """Any other number that changes makes another series, unless it is a time or runs along with the count."""
    rows = range(len(names))
    if not columns:
        return [{name: 0} for name in names]
    whole = (column for column in columns if column.distinct == len(names) and column.is_count)
    leader = next((each for each in whole if all(other is each or _runs_along(other, each) for other in columns)), None)
    counter = leader or _counter(columns)
    others = [] if leader else [column for column in columns if column is not counter]
    if others and not counter.is_count and all(column.is_clock for column in others):  # as 123059_901 and 123100_003
        in_order = sorted(rows, key=lambda row: [column.values[row] for column in columns])
        return [{names[row]: index for index, row in enumerate(in_order)}]
    found, is_clock = [], counter.is_clock  # whose digits jump at each minute
    for group in grouped(rows, lambda row: tuple(column.values[row] for column in others)):
        has_twins = len({counter.values[row] for row in group}) < len(group)  # such as 01 and 001
        for series in grouped(group, lambda row: len(counter.digits[row])) if has_twins else [group]:
            series.sort(key=counter.values.__getitem__)
            places = None if is_clock else counted([counter.values[row] for row in series])
            found += _split_at_leaps([names[row] for row in series], places or range(len(series)))
    return found


def _split_at_leaps(names: Sequence[str], places: Sequence[int]) -> list[dict[str, int]]:
    starts = [at for at in range(1, len(places)) if places[at] - places[at - 1] > max(_LONGEST_HOLE, len(places))]
    return [
        {names[at]: places[at] - places[start] for at in range(start, stop)}
        for start, stop in pairwise([0, *starts, len(places)])
    ]
