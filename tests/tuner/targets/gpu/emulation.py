"""CUDA kernels on a CPU: the real loader and cuda-bindings, over driver.c and fibers.h."""

import ctypes
import re
import subprocess
from functools import cache
from pathlib import Path

from tuner.building.packaging import make_bundle

HERE = Path(__file__).parent


@cache
def stand_in(folder):
    """From now on this process takes it for the driver."""
    path = folder / "libcuda.so.1"
    subprocess.run(["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", HERE / "driver.c", "-o", path], check=True)
    subprocess.run(
        ["g++", "-fPIC", "-w", "-x", "c++-header", HERE / "fibers.h", "-o", folder / "fibers.h.gch"], check=True
    )
    return ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)


def emulated_bundle(code, schedule, task, folder):
    """Misaligned wide accesses trap, as they do on a GPU."""
    stand_in(folder)
    source = '#include "fibers.h"\n' + re.sub(r"asm(?: volatile)?\((.*?\))\);", _as_call, code.source, flags=re.DOTALL)
    launches = [(phase, launch) for phase, steps in code.manifest["launches"].items() for launch in steps]
    for phase, launch in (pair for pair in launches if "function" in pair[1]):
        name = f"{code.manifest['symbol']}_{launch['function']}"
        types = ["char *"] * len(launch["memories"]) + ["long long"] * len(code.manifest.get("sizes", ())) * (
            phase == "run"
        )
        arguments = ", ".join(f"*({type} *)p[{n}]" for n, type in enumerate(types))
        source += f'extern "C" int launch_{name}(unsigned blocks, unsigned threads, void **p) {{\n'
        source += f"  return fibers::launch(blocks, threads, [=] {{ {name}({arguments}); }});\n}}\n"
    library = folder / f"{abs(hash(source))}.so"
    (folder / "kernel.cpp").write_text(source)
    flags = ["-shared", "-fPIC", "-w", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
    subprocess.run(["g++", *flags, f"-I{folder}", f"-I{HERE}", folder / "kernel.cpp", "-o", library], check=True)
    return make_bundle(code, schedule, task, bytes(library) + b"\0")


def _as_call(assembly):
    text, *sections = assembly[1].split(" : ")
    operands = re.findall(r'"=?\w"\((.*?)\)', " ".join(sections))
    name = re.match(r'"([\w.]+)', text)[1].replace(".", "_")
    in_order = ", ".join(operands[int(n)] for n in re.findall(r"%(\d+)", text))
    return f"ptx_{name}({in_order});"
