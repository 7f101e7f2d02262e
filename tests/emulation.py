"""Runs generated kernels for 64-bit Arm under QEMU."""

from dataclasses import replace

from tests.tools import require
from tilewright.bundle import Bundle
from tuner.building.packaging import build_bundle
from tuner.measure.emulator import EmulatedEntry
from tuner.measure.guarded import GuardedTensor, guarded_input, guarded_run
from tuner.records import Task

JUNK = 0xFE


def run_emulated(code, machine, inputs):
    """The outputs of `code` for `inputs`, both in their logical shapes. Outputs and scratch start as junk."""
    require(f"qemu-{machine.architecture}")
    bundle = Bundle.read(build_bundle(code, [], Task(""), replace(machine, system="linux")))
    entry = EmulatedEntry(bundle.manifest, bundle.file("binary"))
    given = [guarded_input(spec, array, True, JUNK) for spec, array in zip(entry.inputs, inputs, strict=True)]
    outputs = [GuardedTensor(spec, True, JUNK) for spec in entry.outputs]
    _, damage = guarded_run(entry, [each.argument for each in given], outputs, True, JUNK, (600, 600))
    assert not damage
    return [spec.to_logical(each.physical).copy() for spec, each in zip(entry.outputs, outputs, strict=True)]
