"""Turns C into a shared library, with the clang and LLD in the `ziglang` package or with a compiler of the user's."""

import errno
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import cache
from hashlib import sha256
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

from compiler.codegen import feature_flags
from compiler.machine import Machine
from tilewright import available_cores
from tuner.processes import clock
from tuner.processes.nursery import Nursery
from tuner.processes.stopping import Stop, Stopped, never

BUILD_SECONDS = 120  # for each file

_POLL_SECONDS = 0.003
_MESSAGE_BYTES = 2000
_LEAST_ROOM = 256 << 10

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
    timeout: float = BUILD_SECONDS,
) -> None:
    """Build `sources`, text by file name, for `machine`. `compiler` is a command such as "gcc"; `None` is ziglang.

    `timeout` is the seconds allowed for each file.
    """
    with closing(Nursery()) as nursery:
        command = build_command(sources, output, machine, nursery.folder, compiler, flags)
        run_build(command, nursery, timeout * len(sources))


def library_bytes(sources: Mapping[str, str], machine: Machine, compiler: str | None = None) -> bytes:
    with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
        build_library(sources, library := Path(folder, "library.so"), machine, compiler)
        return library.read_bytes()


def run_build(
    command: Sequence[str],
    nursery: Nursery,
    seconds: float = BUILD_SECONDS,
    stop: Stop = never,
    meanwhile: Callable[[int], None] = lambda group: None,
) -> None:
    """Raises `BuildError`, `Stopped`, or `OSError` on a full disk. `meanwhile` is polled with the process group."""
    with tempfile.TemporaryFile(dir=nursery.folder) as log:
        process, deadline = nursery.start(command, log), clock.monotonic() + seconds
        try:
            while process.poll() is None:
                if stop():
                    raise Stopped
                meanwhile(process.pid)
                if clock.monotonic() > deadline:
                    raise BuildError(f"the build took more than {seconds:g} seconds")
                time.sleep(_POLL_SECONDS)
        finally:
            status = nursery.end(process)
        if status:
            log.seek(0)
            printed = log.read(_MESSAGE_BYTES).decode(errors="replace").strip()
            # On a full disk the compiler may have had no room even to say so.
            if os.strerror(errno.ENOSPC) in printed or shutil.disk_usage(nursery.folder).free < _LEAST_ROOM:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), tempfile.gettempdir())
            raise BuildError(printed or f"the build ended with status {status}")


def build_command(
    sources: Mapping[str, str],
    output: Path,
    machine: Machine,
    folder: Path,
    compiler: str | None = None,
    flags: Sequence[str] = (),
    objects: Path | None = None,
) -> list[str]:
    """Write `sources` into the scratch `folder`, and give the command that builds them.

    The folder `objects` keeps what the bundled compiler makes of each file, for later builds with the same flags.
    """
    output = output.absolute()
    for name, text in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    units = [f"./{name}" for name in sources if name.endswith(".c")]
    if compiler:
        options = [*FLAGS, *feature_flags(machine), *flags]
        steps = [[*shlex.split(compiler), *options, "-shared", *units, "-o", str(output), "-lm"]]
    else:
        system = _system_of(machine)
        digests = {unit: sha256(f"{system} {sources[unit[2:]]}".encode()).hexdigest() for unit in units}
        made = {unit: (objects or folder) / f"{digest}.o" for unit, digest in digests.items()}
        compiles = [
            [[*clang_command(machine, system), *flags, "-c", unit, "-o", f"{unit}.o"], ["mv", f"{unit}.o", str(path)]]
            for unit, path in made.items()
            if not path.exists()
        ]
        steps = [*chain(*compiles)]
        if len(compiles) > 1:  # compile in parallel; if one unit fails, the link then fails for lack of its object
            lanes = min(available_cores(), len(compiles))
            (folder / "compile.sh").write_text(
                "".join(f"({_in_sequence([*chain(*compiles[n::lanes])])}) &\n" for n in range(lanes)) + "wait\n"
            )
            steps = [["/bin/sh", "compile.sh"]]
        steps.append(link_command([str(path.absolute()) for path in made.values()], output, machine, folder, system))
    return in_folder(folder, steps)


def in_folder(folder: Path, steps: Sequence[Sequence[str]]) -> list[str]:
    """One command that runs each of `steps` there, until one fails."""
    return ["/bin/sh", "-c", _in_sequence([["cd", str(folder)], *steps])]


def _in_sequence(steps: Sequence[Sequence[str]]) -> str:
    return " && ".join(map(shlex.join, steps))


def _system_of(machine: Machine) -> str:
    return "macos" if machine.system == "darwin" else "linux"


def clang_command(machine: Machine, system: str | None = None) -> list[str]:
    """The bundled clang, set up for `machine`. It sees no system header. `system` is "linux" or "macos"."""
    system = system or _system_of(machine)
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
