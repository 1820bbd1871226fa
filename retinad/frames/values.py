"""Read single values as senders and people write them. Each function raises a ValueError that says what is expected.

A rig needs only NumPy and pyzmq to send, so what `Publisher` checks is checked here, without pydantic.
"""

import math
import re
from typing import Any


class PastLimit(ValueError):
    pass


def as_text(value: Any, longest: int | None = None) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("it must be text")
    if longest is not None and len(str(value)) > longest:
        raise ValueError(f"it must have at most {longest} characters")
    if re.search("[\ud800-\udfff]", str(value)):
        raise ValueError("it is not valid Unicode")
    return str(value)


def as_amount(value: Any) -> float:
    try:
        amount = float(value)
    except (TypeError, ValueError, OverflowError):
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise ValueError("it must be a number that is not negative")
    return amount


def as_whole(value: Any, lowest: float = -math.inf, highest: float = math.inf) -> int:
    try:
        whole = int(re.sub(r"\.0*\s*$", "", value) if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        raise ValueError("it must be a whole number") from None
    if whole < lowest or (isinstance(value, float) and whole != value):
        raise ValueError("it must be a whole number" + f", at least {lowest}" * (whole < lowest))
    if whole > highest:
        raise PastLimit(f"it is past the limit of {highest}")
    return whole


def as_flag(value: Any) -> bool:
    word = str(value).lower().removesuffix(".0")
    if word not in ("1", "true", "t", "yes", "y", "on", "0", "false", "f", "no", "n", "off"):
        raise ValueError("it must be true or false")
    return word in ("1", "true", "t", "yes", "y", "on")


def as_shape(value: Any) -> tuple[int, ...]:
    """Also from "(512, 512)", "[512 512]" or "512x512"."""
    sizes = re.findall(r"[^\s,;x()\[\]]+", value) if isinstance(value, str) else value
    if not isinstance(sizes, list | tuple) or len(sizes) > 6:
        raise ValueError("it must be a list of up to 6 sizes")
    return tuple(map(as_whole, sizes))
