"""The compiler's record of each target: how a program is scheduled by default, lowered and printed for it.

No step or pass tests a target's name. What they need to know of the hardware is in `machine.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from compiler.codegen import Generated, emit_functions, emit_launches
from compiler.codegen.dialect import Dialect, c_dialect
from compiler.codegen.gpu_dialects import CUDA, HIP, OPENCL, GpuLanguage
from compiler.codegen.hexagon import HvxPrinter, hexagon_dialect
from compiler.ir.loops import Kernel
from compiler.lower.pipelines import CPU_PIPELINE, GPU_PIPELINE, HEXAGON_PIPELINE, Pipeline
from compiler.machine import Machine
from compiler.schedule.defaults import InjectiveRule, across_cores, across_grid


@dataclass(frozen=True)
class Target:
    source_file: str  # the names that a bundle gives to the generated source and to what is built from it
    binary_file: str
    injective_rule: InjectiveRule
    pipeline: Pipeline
    dialect: Callable[[Machine], Dialect]
    emit: Callable[[Kernel, Dialect], Generated]
    has_thread_pool: bool = False  # its kernels run on the host's thread pool; otherwise a job's `threads` is ignored
    links_models: bool = False  # its kernels can be linked into a whole model
    has_cases: bool = True  # a kernel can choose among schedules by its sizes
    has_native_launcher: bool = False  # its bundles carry C that makes their launches


def _gpu(source_file: str, binary_file: str, language: GpuLanguage, has_native_launcher: bool = False) -> Target:
    return Target(
        source_file,
        binary_file,
        across_grid,
        GPU_PIPELINE,
        language.dialect,
        emit_launches,
        links_models=True,
        has_cases=False,
        has_native_launcher=has_native_launcher,
    )


TARGETS = {
    "cpu": Target(
        "kernel.c",
        "kernel.so",
        across_cores,
        CPU_PIPELINE,
        c_dialect,
        emit_functions,
        has_thread_pool=True,
        links_models=True,
    ),
    "cuda": _gpu("kernel.cu", "kernel.cubin", CUDA, has_native_launcher=True),
    "rocm": _gpu("kernel.hip", "kernel.co", HIP),
    "opencl": _gpu("kernel.cl", "kernel.cl", OPENCL),
    "hexagon-sim": Target(
        "kernel.c",
        "kernel.elf",
        across_cores,
        HEXAGON_PIPELINE,
        hexagon_dialect,
        partial(emit_functions, expressions=HvxPrinter),
    ),
}
