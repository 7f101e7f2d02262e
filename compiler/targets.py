"""The compiler's record of each target."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    source_file: str
    binary_file: str


TARGETS = {
    "cpu": Target("kernel.c", "kernel.so"),
    "cuda": Target("kernel.cu", "kernel.cubin"),
    "rocm": Target("kernel.hip", "kernel.co"),
    "opencl": Target("kernel.cl", "kernel.cl"),
    "hexagon-sim": Target("kernel.c", "kernel.elf"),
}
