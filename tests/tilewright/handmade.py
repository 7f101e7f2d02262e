"""Kernels written by hand against the ABI, so that the loader is tested apart from the compiler."""

from functools import cache
from math import prod

import numpy as np

from compiler.codegen import Generated
from tuner.building.packaging import build_bundle
from tuner.records import KernelTask
from tuner.targets.cpu.host import host_machine

PRELUDE = """
typedef __INT64_TYPE__ i64;
typedef void (*tw_task)(void *, i64);
typedef void (*tw_parallel_for)(tw_task, void *, i64);
"""


def tensor(name, shape, dtype="f32", const=False, layout=None):
    return {"name": name, "dtype": dtype, "shape": list(shape), "const": const, "layout": layout}


def handmade(inputs, outputs, run, prepare="", helpers="", packed_bytes=0, workspace_bytes=0):
    source = f"""{PRELUDE}{helpers}
void op_prepare(const void *const *consts, void *packed) {{ {prepare} }}
void op_run(void *const *args, const void *packed, void *workspace, tw_parallel_for parallel_for) {{ {run} }}
"""
    machine = host_machine()
    manifest = {
        "name": "op",
        "symbol": "op",
        "target": "cpu",
        "architecture": machine.architecture,
        "features": list(machine.features),
        "threads": 2,
        "packed_bytes": packed_bytes,
        "workspace_bytes": workspace_bytes,
        "alignment": 64,
        "inputs": inputs,
        "outputs": outputs,
    }
    return build_bundle(Generated(source, "", manifest), [{"op": "none"}], KernelTask("by hand"), machine)


@cache
def affine():
    """Y = X * 2W + W + B, a row to a task. 2W is packed, the product lies in the workspace, and W is read too."""
    return handmade(
        [tensor("X", (4, 6)), tensor("W", (6,), const=True), tensor("B", (4,))],
        [tensor("Y", (4, 6))],
        helpers="""
typedef struct { const float *x, *w, *b, *packed; float *y; volatile float *workspace; } closure;
static void row(void *given, i64 i) {
    closure *c = given;
    for (int j = 0; j < 6; j++) c->workspace[i * 6 + j] = c->x[i * 6 + j] * c->packed[j];
    for (int j = 0; j < 6; j++) c->y[i * 6 + j] = c->workspace[i * 6 + j] + c->w[j] + c->b[i];
}""",
        prepare="for (int j = 0; j < 6; j++) ((float *)packed)[j] = 2 * ((const float *)consts[0])[j];",
        run="""
    if (((i64)packed | (i64)workspace) % 64 || (i64)args[0] % 4 || (i64)args[3] % 4) __builtin_trap();
    closure c = {args[0], args[1], args[2], packed, args[3], workspace};
    parallel_for(row, &c, 4);""",
        packed_bytes=24,
        workspace_bytes=96,
    )


def affine_of(x, w, b):
    return x * 2 * w + w + b[:, None]


def affine_inputs(seed=0):
    """Whole numbers, so that results are exact."""
    generator = np.random.default_rng(seed)
    return [generator.integers(-99, 99, shape).astype("f4") for shape in [(4, 6), (6,), (4,)]]


def copier(*kinds):
    """Copies each input Xn to an output Yn. A kind is a shape, a type and the type's size."""
    inputs, outputs = ([tensor(f"{side}{n}", *kind[:2]) for n, kind in enumerate(kinds)] for side in "XY")
    sizes = [prod(shape) * size for shape, _, size in kinds]
    run = "".join(f"__builtin_memcpy(args[{n + len(kinds)}], args[{n}], {size});" for n, size in enumerate(sizes))
    return handmade(inputs, outputs, run)
