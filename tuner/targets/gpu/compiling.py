"""From a GPU's source to its binary: `python -m tuner.targets.gpu.compiling TARGET INSTRUCTIONS SOURCE BINARY`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


class CompileError(RuntimeError):
    """The message holds what the compiler printed."""


def compiled(target: str, instructions: str, source: str) -> bytes:
    """An OpenCL platform compiles the source when it is loaded."""
    if target == "cuda":
        from cuda.bindings import nvrtc

        return _through(nvrtc, "nvrtc", "CUBIN", source, f"--gpu-architecture={instructions}")
    if target == "rocm":
        from hip import hiprtc

        return _through(hiprtc, "hiprtc", "Code", source, f"--offload-arch={instructions}")
    return source.encode()


def _through(library: Any, prefix: str, product: str, source: str, option: str) -> bytes:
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
    call("CompileProgram", program, 2, [option.encode(), b"-w"])
    return fetch(product)


if __name__ == "__main__":
    target, instructions, source, binary = sys.argv[1:]
    try:
        Path(binary).write_bytes(compiled(target, instructions, Path(source).read_text(encoding="utf-8")))
    except CompileError as error:
        sys.exit(str(error))
