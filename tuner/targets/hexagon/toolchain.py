"""From a kernel's source to a Hexagon program that QEMU can run."""

from contextlib import closing
from functools import cache
from importlib import resources
from pathlib import Path

from compiler.codegen import Generated
from compiler.codegen.hexagon import HVX_FLAGS
from tuner.building.cache import cached_binary
from tuner.building.toolchain import FLAGS, ZIG, in_folder, run_build
from tuner.processes.nursery import Nursery

_TARGET = ("--target=hexagon-unknown-linux-musl", "-G0", "-fno-pic", "-ffreestanding", "-nostdinc")
# QEMU 7.2 gives a load the old value if a store in its packet is meant to come first.
_IN_ORDER = ("-mllvm", "-slot1-store-slot0-load=false")
_CLANG = (str(ZIG), "clang", *FLAGS, *_TARGET, *_IN_ORDER, f"-isystem{ZIG.parent / 'lib' / 'include'}")
_QUICKLY = ("-mllvm", "-hexagon-insert=false")  # that pass gains little, and takes minutes on long scalar code
_PARTS = ("simulator", "support")


def build_command(code: Generated, output: Path) -> list[str]:
    """It uses the folder that `output` is in."""
    (output.parent / "kernel.c").write_text(code.source, encoding="utf-8")
    for name in _PARTS:
        (output.parent / f"{name}.o").write_bytes(_object(name))
    aliases = [f"--defsym=kernel_{entry}={code.manifest['symbol']}_{entry}" for entry in ("prepare", "run")]
    objects = [f"{name}.o" for name in ("kernel", *_PARTS)]
    link = [str(ZIG), "ld.lld", "--threads=1", "-static", "-e", "_start", *aliases, *objects, "-o", str(output)]
    return in_folder(output.parent, [[*_CLANG, *HVX_FLAGS, *_QUICKLY, "-c", "kernel.c"], link])


@cache
def _object(name: str) -> bytes:
    """Without HVX, whose registers a signal does not save, and without contraction, which would change roundings."""
    source = (resources.files(__package__) / f"{name}.c").read_text("utf-8")
    command = [*_CLANG, "-mcpu=hexagonv66", "-ffp-contract=off", "-c", "part.c"]

    def build() -> bytes:
        with closing(Nursery()) as nursery:
            (nursery.folder / "part.c").write_text(source, encoding="utf-8")
            run_build(in_folder(nursery.folder, [command]), nursery)
            return (nursery.folder / "part.o").read_bytes()

    return cached_binary(f"hexagon-{name}", [source, command], build)
