"""Calls a kernel's own binary under QEMU, on copies of its buffers that have the same junk and guard pages."""

import ctypes
import mmap
import os
import re
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from functools import cache, partial
from importlib import resources
from pathlib import Path
from typing import IO, Any

import numpy as np

from compiler.machine import PLAINEST
from tilewright import BundleError
from tilewright.entry import Entry
from tilewright.manifest import Manifest
from tilewright.tensors import Array, address
from tuner.building import elf
from tuner.building.cache import cached_binary
from tuner.building.toolchain import ZIG, clang_command, in_folder, run_build
from tuner.measure import guarded
from tuner.processes.nursery import Nursery

_BASE, _GAP = 1 << 36, 1 << 20  # where the guest's copies start, and the unmapped bytes between two
_OWN_FUNCTIONS = {"memset": 1, "memmove": 2, "memcpy": 2}  # by position in guest.c's list
_FIRST_ASKED, _MOST_ASKED = 3, 16
# The functions of libm that take and give only floats.
_LIBM = re.compile(
    "(a?(sin|cos|tan)h?|atan2|exp(2|m1)?|log(2|10|1p)?|pow|sqrt|cbrt|hypot|erfc?|[lt]gamma|fmod|remainder|fma|fmin|fmax"
    "|fabs|copysign|floor|ceil|trunc|rint|nearbyint|round(even)?)f?"
)
_READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE


def can_emulate(architecture: str, features: Iterable[str]) -> bool:
    """QEMU has all of Arm's extensions, and x86's only as far as AVX2."""
    is_known = not any(feature.startswith(("avx512", "avxvnni")) for feature in features)
    return is_known and shutil.which(f"qemu-{architecture}") is not None


class EmulatedEntry(Entry):
    """An entry to a Linux binary. A crash of the guest ends this process by the same signal. Nothing is timed."""

    def __init__(self, manifest: Manifest, binary: bytes) -> None:
        self._describe(manifest)
        self._manifest, self._binary = manifest, binary

    def prepare(self, args: Sequence[Array | int], packed: Array | int) -> None:
        pairs = zip(args, self.inputs, strict=False)
        self._call("prepare", [(arg, bool(spec.table_shape)) for arg, spec in pairs if spec.const], packed, 0)

    def run(self, args: Sequence[Array | int], packed: Array | int, workspace: Array | int, calls: int = 1) -> float:
        pairs = [(arg, bool(spec.table_shape)) for arg, spec in zip(args, self.inputs + self.outputs, strict=True)]
        self._call("run", [*pairs, *((sizes, False) for sizes in self.size_arguments)], packed, workspace)
        return 0.0

    def _call(self, function: str, args: Sequence[tuple[Any, bool]], *buffers: Array | int) -> None:
        """Each of `args` comes with whether it is a table of pointers."""
        memory, asked, architecture = _GuestMemory(), list[str](), self._manifest.architecture
        tables = (np.array([*map(memory.place, map(int, arg.flat))]) if is_table else arg for arg, is_table in args)
        pointers = [memory.place(np.array([*map(memory.place, tables), 0])), *map(memory.place, buffers)]
        with tempfile.NamedTemporaryFile(prefix="tilewright-") as program:
            Path(program.name).write_bytes(_guest(architecture))
            os.chmod(program.name, 0o700)
            program.file.close()
            command = [f"qemu-{architecture}", "-cpu", "max", program.name]
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as guest:
                assert guest.stdin and guest.stdout
                with suppress(BrokenPipeError, struct.error):  # its status tells why it stopped
                    offered = _read(guest.stdout, f"{_FIRST_ASKED + _MOST_ASKED}Q")
                    image, symbols = elf.loaded(self._binary, memory.end, partial(_import, offered, asked))
                    memory.add(np.frombuffer(image, np.uint8), _READ_WRITE | mmap.PROT_EXEC)
                    memory.send(guest.stdin)
                    guest.stdin.write(struct.pack("4Q", symbols[f"{self._manifest.symbol}_{function}"], *pointers))
                    _answer(guest.stdin, guest.stdout, asked)
                    memory.receive(guest.stdout)
        if guest.returncode < 0:
            os.kill(os.getpid(), -guest.returncode)
        if guest.returncode:
            raise BundleError(f"{command[0]} ended with status {guest.returncode}")


class _GuestMemory:
    def __init__(self) -> None:
        self._regions: list[tuple[int, Array, int]] = []  # each one's address in the guest, bytes and protection
        self._shifts: dict[guarded.Guarded, int] = {}
        self.end = _BASE

    def add(self, content: Array, protection: int) -> int:
        self._regions.append((start := self.end, content, protection))
        self.end += (content.size // _GAP + 2) * _GAP
        return start

    def place(self, buffer: Array | int) -> int:
        """The guest's address for it. A guarded buffer goes with its surroundings, and any other array is read-only."""
        own = buffer if isinstance(buffer, int) else address(buffer)
        if around := guarded.around(own):
            if around not in self._shifts:
                protection = mmap.PROT_READ if around.is_frozen else _READ_WRITE
                self._shifts[around] = self.add(around.room, protection) - address(around.room)
            return own + self._shifts[around]
        return 0 if isinstance(buffer, int) else self.add(buffer.reshape(-1).view(np.uint8), mmap.PROT_READ)

    def send(self, pipe: IO[bytes]) -> None:
        pipe.write(struct.pack("Q", len(self._regions)))
        for start, content, protection in self._regions:
            pipe.writelines([struct.pack("3Q", start, content.size, protection), content.data])

    def receive(self, pipe: Any) -> None:
        for _, content, protection in self._regions:
            if protection == _READ_WRITE:
                pipe.readinto(content.data)


def _import(offered: Sequence[int], asked: list[str], name: str) -> int:
    if name in _OWN_FUNCTIONS:
        return offered[_OWN_FUNCTIONS[name]]
    if len(asked) == _MOST_ASKED or not _LIBM.fullmatch(name):
        raise BundleError(f"it calls `{name}`, which the emulator does not offer")
    asked.append(name)
    return offered[_FIRST_ASKED + len(asked) - 1]


def _answer(replies: IO[bytes], questions: IO[bytes], asked: Sequence[str]) -> None:
    """Work out libm's functions for the guest, until its call has returned."""
    signature = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_double] * 3)
    functions, number = [signature((name, ctypes.CDLL(None))) for name in asked], 0
    while number >= 0:
        replies.flush()
        number, *operands = _read(questions, "q3d")
        replies.write(struct.pack("d", functions[number](*operands) if number >= 0 else 0))
    replies.flush()


def _read(pipe: IO[bytes], form: str) -> tuple[Any, ...]:
    return struct.unpack(form, pipe.read(struct.calcsize(form)))


@cache
def _guest(architecture: str) -> bytes:
    source = (resources.files(__package__) / "guest.c").read_text("utf-8")

    def build() -> bytes:
        with closing(Nursery()) as nursery:
            (nursery.folder / "guest.c").write_text(source)
            link = [str(ZIG), "ld.lld", "-static", "guest.o", "-o", "guest"]
            run_build(
                in_folder(nursery.folder, [[*clang_command(PLAINEST[architecture]), "-c", "guest.c"], link]), nursery
            )
            return (nursery.folder / "guest").read_bytes()

    return cached_binary(f"guest-{architecture}", source, build)
