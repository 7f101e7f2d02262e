"""The workers that have joined a scheduler, and their devices."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any, Literal

from tuner.records import Device

# The entry in a Dask worker's startup information. Tasks are pickles, so its number must rise whenever the records or
# the functions of `worker.py` change. A worker with another number is then neither listed nor given work.
GREETING = "tilewright-4"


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
    return f"{GREETING}:{device.target}:{device.host_kind}"


def rows_of(scheduler: Any) -> list[tuple[str, str, bool, float]]:
    """The workers that have joined, as plain data that Dask can send."""
    for worker in scheduler.workers.values():
        if GREETING not in worker.extra:
            _warn_of_stranger(worker.address)
    joined = [worker for worker in scheduler.workers.values() if GREETING in worker.extra]
    return [(worker.extra[GREETING], worker.address, bool(worker.processing), worker.last_seen) for worker in joined]


def workers_in(rows: Sequence[Sequence[Any]]) -> list[WorkerInfo]:
    workers = []
    for text, address, busy, last_contact in rows:
        said = json.loads(text)
        devices = tuple(map(Device.from_json, said["devices"]))
        workers.append(WorkerInfo(said["name"], address, devices, "busy" if busy else "idle", last_contact))
    return sorted(workers, key=lambda worker: (worker.name, worker.address))


@cache
def _warn_of_stranger(address: str) -> None:
    message = "the worker at %s runs another release of Tilewright, and gets no work until it runs this one"
    logging.getLogger("tilewright.cluster").warning(message, address)
