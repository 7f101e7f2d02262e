"""The workers that have joined a scheduler, and their devices."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from tuner.records import Device

GREETING = "tilewright"  # the entry in a Dask worker's startup information


@dataclass(frozen=True)
class WorkerInfo:
    name: str
    address: str
    devices: tuple[Device, ...]
    state: Literal["idle", "busy"]
    last_contact: float  # Unix time


def greeting(name: str, devices: Sequence[Device]) -> str:
    return json.dumps({"name": name, "devices": [asdict(device) for device in devices]})


def resource(device: Device) -> str:
    """The Dask resource by which tasks find their kind of device."""
    return f"{device.target}:{device.kind}"


def rows_of(scheduler: Any) -> list[tuple[str, str, bool, float]]:
    """The workers that have joined, as plain data that Dask can send."""
    joined = [worker for worker in scheduler.workers.values() if GREETING in worker.extra]
    return [(worker.extra[GREETING], worker.address, bool(worker.processing), worker.last_seen) for worker in joined]


def workers_in(rows: Sequence[Sequence[Any]]) -> list[WorkerInfo]:
    workers = []
    for text, address, busy, last_contact in rows:
        said = json.loads(text)
        devices = tuple(map(Device.from_json, said["devices"]))
        workers.append(WorkerInfo(said["name"], address, devices, "busy" if busy else "idle", last_contact))
    return sorted(workers, key=lambda worker: (worker.name, worker.address))
