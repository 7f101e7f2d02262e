"""Lists a schedule's inexact rewrites. A kernel that has any is labelled "approximate" wherever it is shown."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from compiler.rewrites.rules import REWRITES


class Approximation(TypedDict):
    rewrite: str
    stage: str
    kernel: str | None  # which of a model's kernels has that stage


def approximations(schedule: Sequence[Mapping[str, Any]], kernel: str | None = None) -> list[Approximation]:
    """The inexact rewrites in an operator's steps, or in a model's list of `{"kernel", "steps"}`."""
    found: list[Approximation] = []
    for entry in schedule:
        if "steps" in entry:
            found += approximations(entry["steps"], entry["kernel"])
        elif entry["op"] == "rewrite" and not REWRITES[entry["rule"]].exact:
            found.append({"rewrite": entry["rule"], "stage": entry["stage"], "kernel": kernel})
    return found
