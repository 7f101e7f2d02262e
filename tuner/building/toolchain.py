"""Turns C into a shared library, with the clang and LLD in the `ziglang` package or with a compiler of the user's."""

import os
import platform
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from compiler.codegen import feature_flags
from compiler.machine import Machine
from tilewright import available_cores

# The package may be missing, since tuning for a GPU needs no C compiler.
ZIG = Path(str(getattr(find_spec("ziglang"), "origin", "ziglang/__init__.py"))).with_name("zig")
_LLD = (str(ZIG), "ld.lld", "--threads=1", "-shared")

# The source spells out its own vectors and unrolling, so the passes that look for them would only cost time.
FLAGS = (
    "-O2",
    "-fPIC",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-fno-stack-protector",
    "-fno-tree-vectorize",
    "-fno-tree-slp-vectorize",
    "-fno-unroll-loops",
    "-fomit-frame-pointer",
)


class BuildError(RuntimeError):
    """The compiler failed, was not found or ran out of time. The message holds what it printed."""


def build_library(
    sources: Mapping[str, str],
    output: Path,
    machine: Machine,
    compiler: str | None = None,
    flags: Sequence[str] = (),
    timeout: float = 120,
) -> None:
    """Build `sources`, text by file name, for `machine`. `compiler` is a command such as "gcc"; `None` is ziglang."""
    with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
        command = build_command(sources, output, machine, compiler, flags, Path(folder))
        run_build(command, timeout)


def run_build(command: Sequence[str], timeout: float = 120) -> None:
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace", process_group=0
    ) as process:
        try:
            printed, _ = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise BuildError(f"the build took more than {timeout:g} seconds") from None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise BuildError(printed.strip() or f"the build ended with status {process.returncode}")


def build_command(
    sources: Mapping[str, str],
    output: Path,
    machine: Machine,
    compiler: str | None = None,
    flags: Sequence[str] = (),
    folder: Path | None = None,
) -> list[str]:
    """Write `sources` into `folder`, by default `OUTPUT.build`, and give the command that builds them.

    The command starts other processes, so to stop it, kill its process group. The caller removes the folder.
    """
    output = output.absolute()
    folder = (folder or output.with_name(f"{output.name}.build")).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in sources.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    units = [f"./{name}" for name in sources if name.endswith(".c")]
    if compiler:
        options = [*FLAGS, *feature_flags(machine), *flags]
        steps = [[*shlex.split(compiler), *options, "-shared", *units, "-o", str(output), "-lm"]]
    else:
        system = "macos" if platform.system() == "Darwin" else "linux"
        steps = [[*clang_command(machine, system), *flags, "-c", unit, "-o", f"{unit}.o"] for unit in units]
        if len(steps) > 1:  # compile in parallel; if one unit fails, the link then fails for lack of its object
            lanes = min(available_cores(), len(steps))
            (folder / "compile.sh").write_text(
                "".join(f"({_in_sequence(steps[n::lanes])}) &\n" for n in range(lanes)) + "wait\n"
            )
            steps = [["/bin/sh", "compile.sh"]]
        steps.append(link_command([f"{unit}.o" for unit in units], output, machine, folder, system))
    return in_folder(folder, steps)


def in_folder(folder: Path, steps: Sequence[Sequence[str]]) -> list[str]:
    """One command that runs each of `steps` there, until one fails."""
    return ["/bin/sh", "-c", _in_sequence([["cd", str(folder)], *steps])]


def _in_sequence(steps: Sequence[Sequence[str]]) -> str:
    return " && ".join(map(shlex.join, steps))


def clang_command(machine: Machine, system: str = "linux") -> list[str]:
    """The bundled clang, set up for `machine`. It sees no system header. `system` is "linux" or "macos"."""
    target = f"{machine.architecture}-{'apple-macos11' if system == 'macos' else 'unknown-linux-gnu'}"
    return [
        str(ZIG),
        "clang",
        f"--target={target}",
        "-ffreestanding",
        "-nostdinc",
        f"-isystem{ZIG.parent / 'lib' / 'include'}",
        *FLAGS,
        *feature_flags(machine),
        *(["-mno-outline-atomics"] if machine.architecture == "aarch64" else []),  # those live in compiler-rt
    ]


def link_command(objects: Sequence[str], output: Path, machine: Machine, folder: Path, system: str) -> list[str]:
    """A command to run in `folder`, which may be given a file for it. The C library's symbols are bound at load."""
    if system == "macos":  # the package has no LLD for Mach-O, but Zig's own linker serves
        options = ["-dynamic", "-fno-compiler-rt", "-fallow-shlib-undefined", "-OReleaseFast"]
        caches = ["--cache-dir", "cache", "--global-cache-dir", "cache"]
        target = ["-target", f"{machine.architecture}-macos.11.0"]
        return [str(ZIG), "build-lib", *options, *caches, *target, *objects, f"-femit-bin={output}"]
    (folder / "libm.stub").write_bytes(_empty_libm(machine.architecture))
    return [*_LLD, "-z", "noexecstack", "-Bsymbolic", *objects, "libm.stub", "-o", str(output)]


@cache
def _empty_libm(architecture: str) -> bytes:
    """Linking against a library of libm's name makes the loader fetch the real one, whatever the program links."""
    emulation = {"x86_64": "elf_x86_64", "aarch64": "aarch64linux"}[architecture]
    command = [*_LLD, "-m", emulation, "-soname", "libm.so.6", "--format=binary", os.devnull, "-o", "-"]
    return subprocess.run(command, capture_output=True, check=True).stdout
