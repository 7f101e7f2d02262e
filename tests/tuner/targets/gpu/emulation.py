"""CUDA kernels on a CPU: the real loader and cuda-bindings, over driver.c and fibers.h.

python -m tests.tuner.targets.gpu.emulation make gpu-check  # runs any command with that stand-in as its CUDA device
"""

import ctypes
import os
import re
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from uuid import uuid4

HERE = Path(__file__).parent
_SEARCH_PATHS = "PYTHONPATH", "LD_LIBRARY_PATH"


_IN_PLACE_OF_NVRTC = """\
import sys
if "tuner.targets.gpu.toolchain" in sys.orig_argv:
    from pathlib import Path
    sys.path.insert(0, {root!r})
    from tests.tuner.targets.gpu.emulation import emulated_binary
    source, binary = map(Path, sys.orig_argv[-2:])
    binary.write_bytes(emulated_binary(source.read_text().replace(*{planted!r}), Path({folder!r})))
    __import__("os")._exit(0)
"""


def environment(folder, planted=("", "")):
    """In which every process finds the stand-in for the driver, and builds with g++ in place of NVRTC."""
    _build(folder)
    text = _IN_PLACE_OF_NVRTC.format(root=str(HERE.parents[3]), folder=str(folder), planted=planted)
    (folder / "sitecustomize.py").write_text(text)
    paths = {name: os.pathsep.join(filter(None, [str(folder), os.environ.get(name)])) for name in _SEARCH_PATHS}
    return os.environ | paths


@cache
def stand_in(folder):
    """From now on this process takes it for the driver."""
    _build(folder)
    return ctypes.CDLL(str(folder / "libcuda.so.1"), ctypes.RTLD_GLOBAL)


def _build(folder):
    path = folder / "libcuda.so.1"
    subprocess.run(["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", HERE / "driver.c", "-o", path], check=True)
    subprocess.run(
        ["g++", "-fPIC", "-w", "-x", "c++-header", HERE / "fibers.h", "-o", folder / "fibers.h.gch"], check=True
    )


def emulated_bundle(code, schedule, task, folder):
    from tuner.building.packaging import make_bundle  # slow to import, and a build has no need of it

    stand_in(folder)
    return make_bundle(code, schedule, task, emulated_binary(code.source, folder))


def emulated_binary(source, folder):
    """The path of a library, which is what driver.c takes for a module. Misaligned wide accesses trap, as on a GPU."""
    text = '#include "fibers.h"\n' + re.sub(r"asm(?: volatile)?\((.*?[)\"])\);", _as_call, source, flags=re.DOTALL)
    text = re.sub(r"extern __shared__ .*", "", text)
    for name, parameters in re.findall(r"__launch_bounds__\(\d+\) (\w+)\((.*?)\) \{", source, flags=re.DOTALL):
        types = re.findall(r"(char \*|i64 )\w+", parameters)
        arguments = ", ".join(f"*({type} *)p[{n}]" for n, type in enumerate(types))
        text += f'extern "C" const int parameters_{name} = {len(types)};\n'
        text += f'extern "C" int launch_{name}(unsigned blocks, unsigned threads, unsigned shared, void **p) {{\n'
        text += f"  return fibers::launch(blocks, threads, shared, [=] {{ {name}({arguments}); }});\n}}\n"
    library = folder / f"{uuid4().hex}.so"
    (path := library.with_suffix(".cpp")).write_text(text)
    flags = ["-shared", "-fPIC", "-w", "-fwrapv", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
    subprocess.run(["g++", *flags, f"-I{folder}", f"-I{HERE}", path, "-o", library], check=True)
    return bytes(library) + b"\0"


def _as_call(assembly):
    """The instruction's function in fibers.h takes the operands and numbers in the order of its text."""
    text, *sections = assembly[1].split(" : ")
    operands = re.findall(r'"=?\w"\(((?:[^()]|\([^()]*\))*)\)', " ".join(sections))
    name, rest = re.match(r'"([\w.]+)(.*)', text, flags=re.DOTALL).groups()
    in_order = ", ".join(operands[int(n)] if mark else n for mark, n in re.findall(r"(%?)(\d+)", rest))
    return f"ptx_{name.replace('.', '_')}({in_order});"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as made:
        sys.exit(subprocess.run(sys.argv[1:], env=environment(Path(made))).returncode)
