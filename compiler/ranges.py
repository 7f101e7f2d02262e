"""Parameters that are ranges, as a job gives them: `{"M": {"min": 1, "max": 512, "typical": [32, 128]}, "K": 768}`."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

Params = Mapping[str, Any]  # each value is a number, or a range in the form above
Sizes = Mapping[str, int]  # one value for each parameter that is a range
Box = Mapping[str, tuple[int, int]]  # the least and greatest value of some of those parameters

LARGEST_END = 1 << 34
MOST_RANGES = 8
MOST_TYPICAL = 16


@dataclass(frozen=True)
class Range:
    """Both ends are included."""

    low: int
    high: int
    typical: tuple[int, ...] = ()

    @staticmethod
    def of(name: str, fields: Mapping[str, Any]) -> "Range":
        """Raises `ValueError`."""
        if not {"min", "max"} <= fields.keys() <= {"min", "max", "typical"}:
            raise ValueError(f"the range of `{name}` needs `min` and `max`, and may have only `typical` besides")
        low, high, typical = fields["min"], fields["max"], fields.get("typical") or ()
        if not isinstance(typical, list | tuple) or len(typical) > MOST_TYPICAL:
            raise ValueError(f"`typical` of `{name}` must be a list of up to {MOST_TYPICAL} whole numbers")
        for value in (low, high, *typical):
            if isinstance(value, bool) or not isinstance(value, Integral):
                raise ValueError(f"the range of `{name}` takes only whole numbers, not {str(value)[:40]}")
        if max(abs(low), abs(high)) > LARGEST_END:
            raise ValueError(f"the range of `{name}` is past the limit of {LARGEST_END:,}")
        if low > high:
            raise ValueError(f"the range of `{name}` is empty: its min, {low}, is above its max, {high}")
        if outside := [value for value in typical if not low <= value <= high]:
            raise ValueError(f"the typical value {outside[0]} of `{name}` is outside its range, {low}..{high}")
        return Range(int(low), int(high), tuple(sorted(set(map(int, typical)))))


def ranges_of(params: Params) -> dict[str, Range]:
    """The parameters that are ranges. Raises `ValueError`."""
    ranges = {name: Range.of(name, value) for name, value in params.items() if isinstance(value, Mapping)}
    if len(ranges) > MOST_RANGES:
        raise ValueError(f"{len(ranges)} parameters are ranges, which is past the limit of {MOST_RANGES}")
    return ranges
