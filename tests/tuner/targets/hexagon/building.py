"""Hexagon kernels, built outside any job."""

from contextlib import closing

import compiler
import tilewright
from compiler.frontend import parse
from compiler.machine import HEXAGON
from tuner.building.packaging import make_bundle
from tuner.building.toolchain import run_build
from tuner.processes.nursery import Nursery
from tuner.records import KernelTask
from tuner.targets.hexagon.toolchain import build_command


def kernel_of(source, schedule="naive", **params):
    program = parse(source, params)
    steps = compiler.resolve_schedule(program, schedule)
    code = compiler.generate(program, steps, HEXAGON, 1)
    with closing(Nursery()) as nursery:
        run_build(build_command(code, binary := nursery.folder / "kernel"), nursery)
        return tilewright.load(make_bundle(code, steps, KernelTask(source, params, "hexagon-sim"), binary.read_bytes()))
