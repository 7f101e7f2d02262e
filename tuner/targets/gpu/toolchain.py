"""From a GPU's source to its binary: `python -m tuner.targets.gpu.toolchain TARGET INSTRUCTIONS SOURCE BINARY`.

Each build starts a process that runs this file, so it imports nothing else of ours.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


class CompileError(RuntimeError):
    """The message holds what the compiler printed."""


@dataclass(frozen=True)
class Platform:
    """What differs between the GPU targets. Both functions take the name of the device's instruction set."""

    package: str  # the one that the target's extra installs
    features: Callable[[str], tuple[str, ...]]  # for its `Machine`
    compile: Callable[[str, str], bytes]  # given the source too


def _cuda_features(instructions: str) -> tuple[str, ...]:
    has_mma = int(instructions.removeprefix("sm_")) >= 80
    return (instructions, "shuffle", "mma") if has_mma else (instructions, "shuffle")


def _nvrtc(instructions: str, source: str) -> bytes:
    from cuda.bindings import nvrtc

    # From 12.9 on NVRTC has a cache, for which it would start the driver in every build.
    options = [f"--gpu-architecture={instructions}", *["--no-cache"] * (nvrtc.nvrtcVersion()[1:] >= (12, 9))]
    return _through(nvrtc, "nvrtc", "CUBIN", source, options)


def _hiprtc(instructions: str, source: str) -> bytes:
    from hip import hiprtc

    return _through(hiprtc, "hiprtc", "Code", source, [f"--offload-arch={instructions}"])


PLATFORMS = {
    "cuda": Platform("cuda", _cuda_features, _nvrtc),
    "rocm": Platform("hip", lambda instructions: (instructions, "shuffle"), _hiprtc),
    # An OpenCL driver compiles the source when the kernel is loaded.
    "opencl": Platform("pyopencl", lambda instructions: (), lambda instructions, source: source.encode()),
}


def compiled(target: str, instructions: str, source: str) -> bytes:
    return PLATFORMS[target].compile(instructions, source)


def build_command(target: str, instructions: str, source: str, output: Path) -> list[str]:
    """The command uses the folder that `output` is in."""
    (path := output.with_name("source")).write_text(source, encoding="utf-8")
    return [sys.executable, "-P", "-m", __name__, target, instructions, str(path), str(output)]


def _through(library: Any, prefix: str, product: str, source: str, options: list[str]) -> bytes:
    """NVRTC and hiprtc have the same functions under different prefixes."""

    def call(name: str, *arguments: Any) -> Any:
        function: Callable[..., tuple[Any, ...]] = getattr(library, prefix + name)
        status, *results = function(*arguments)
        if status != 0:
            log = fetch("ProgramLog").decode(errors="replace").rstrip("\0") if name == "CompileProgram" else ""
            raise CompileError(f"{prefix}{name} failed with {status.name}\n{log}")
        return results[0] if results else None

    def fetch(what: str) -> bytes:
        content = bytearray(call(f"Get{what}Size", program))
        call(f"Get{what}", program, content)
        return bytes(content)

    program = call("CreateProgram", source.encode(), b"kernel.cu", 0, [], [])
    call("CompileProgram", program, len(options) + 1, [*map(str.encode, options), b"-w"])
    return fetch(product)


if __name__ == "__main__":
    target, instructions, source, binary = sys.argv[1:]
    try:
        Path(binary).write_bytes(compiled(target, instructions, Path(source).read_text(encoding="utf-8")))
    except CompileError as error:
        sys.exit(str(error))
