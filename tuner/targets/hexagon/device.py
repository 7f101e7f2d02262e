"""The simulator as a `Device`. It counts packets, so there is nothing to measure."""

import shutil

from compiler.machine import HEXAGON
from tilewright.hexagon import HOW_TO_INSTALL, QEMU
from tuner.records import Device, MissingDevice

UNIT = "packets"
SIMULATOR = Device("hexagon-sim", "hexagon-v66-qemu", "Hexagon v66 with 128-byte HVX, under QEMU", 1, HEXAGON, 0, 0)


def local_device() -> Device:
    if not shutil.which(QEMU):
        raise MissingDevice(HOW_TO_INSTALL)
    return SIMULATOR
