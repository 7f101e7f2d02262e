"""What the targets with real hardware share: naming a kind of device, and measuring each kind only once."""

import hashlib
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from compiler.machine import Machine
from tilewright.files import replace_file
from tuner.calibration import TYPICAL
from tuner.records import Device

# Stored trials are found by their device's kind, which was named before these were detected.
_UNNAMED_FEATURES = {"avx512bf16", "bf16"}


@dataclass(frozen=True)
class Measurements:
    peak_flops: float
    bandwidth: float
    figures: dict[str, float] = field(default_factory=dict)  # fields of `Calibration`, before they are rounded
    cache_speeds: tuple[float, ...] = ()


def device_kind(name: str, machine: Machine, cores: int) -> str:
    """A readable name, and a hash of all else that makes timings differ."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"\((r|tm)\)|@.*|\bcpu\b|\bprocessor\b", "", name.lower()))
    features = sorted(set(machine.features) - _UNNAMED_FEATURES)
    facts = [name, machine.architecture, features, machine.l1_bytes, machine.l2_bytes, machine.l3_bytes]
    return "-".join([*words[:5], f"{cores}c", hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:8]])


def measured_device(
    kind: str,
    name: str,
    cores: int,
    machine: Machine,
    folder: Path | None,
    measure: Callable[[Machine, int], Measurements],
) -> Device:
    """The measurements are kept in the data `folder`, so later jobs start at once and make the same predictions."""

    def device(found: Measurements) -> Device:
        roofline = float(found.peak_flops), float(found.bandwidth)
        calibration = TYPICAL.measured(found.figures)
        return Device(machine.target, kind, name, cores, machine, *roofline, calibration, tuple(found.cache_speeds))

    if folder is None:
        return device(measure(machine, cores))
    path = folder / "devices" / f"{kind}.json"
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        stored = json.loads(path.read_text())
        return device(
            Measurements(stored["peak_flops"], stored["bandwidth"], stored["figures"], stored["cache_speeds"])
        )
    found = measure(machine, cores)
    with suppress(OSError):  # it is only a cache
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, [json.dumps(asdict(found)).encode()])
    return device(found)
