"""The devices that this server can use: its own machine, or the workers that have joined its scheduler."""

import os
import socket
from collections.abc import Container, Mapping
from dataclasses import asdict, dataclass
from typing import Protocol

from db import tables
from service.schemas import DEFAULT_TARGET
from service.settings import Settings
from tuner.records import Device
from tuner.targets.table import TARGETS, find_devices


@dataclass(frozen=True)
class Member:
    """One device of one worker."""

    id: str
    device: Device
    busy: bool
    local: bool

    def row(self) -> tables.Worker:
        return tables.Worker(
            id=self.id,
            local=self.local,
            target=self.device.target,
            device_kind=self.device.kind,
            device=asdict(self.device),
            state="busy" if self.busy else "idle",
        )


class Fleet(Protocol):
    @property
    def address(self) -> str | None:
        """Where a search process finds the scheduler, if there is one."""

    @property
    def missing(self) -> Mapping[str, str]:
        """What this machine lacks for each target that it is known not to serve."""

    def members(self, searching: Container[str]) -> list[Member]:
        """The devices at hand now. `searching` has the targets of this server's running jobs, which are busy."""

    def close(self) -> None: ...


class LocalFleet:
    address = None

    def __init__(self, devices: list[Device], missing: Mapping[str, str], name: str) -> None:
        self._devices, self.missing, self._name = devices, missing, name

    def members(self, searching: Container[str]) -> list[Member]:
        return [Member(f"{self._name}/{d.target}", d, d.target in searching, local=True) for d in self._devices]

    def close(self) -> None:
        pass


class ClusterFleet:
    def __init__(self, address: str, settings: Settings) -> None:
        from tuner.cluster import Scheduler

        self._scheduler = Scheduler(address, settings.certificates)
        self.address = self._scheduler.address
        self.missing: dict[str, str] = {}

    def members(self, searching: Container[str]) -> list[Member]:
        return [
            Member(f"{worker.name}/{device.target}", device, worker.state == "busy", local=False)
            for worker in self._scheduler.workers()
            for device in worker.devices
        ]

    def close(self) -> None:
        self._scheduler.close()


def open_fleet(settings: Settings) -> Fleet:
    if settings.cluster:
        return ClusterFleet(settings.cluster, settings)
    devices, missing = find_devices([DEFAULT_TARGET, *(settings.targets or TARGETS)], settings.home)
    return LocalFleet(devices, missing, f"{socket.gethostname()}-{os.getpid()}")
