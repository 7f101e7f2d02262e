"""Small operators under the GPU rules."""

import compiler
from compiler.frontend import parse
from tests.scheduling import MATMUL, definition, library
from tuner.records import KernelTask
from tuner.targets.gpu.rules import GpuSpace

ARGMAX = definition("X: f32[3, 700]", "Y[i:3] = argmax[j:700](X[i, j])")
SORTED = definition(
    "X: f32[4, 33]", "A[i:4, j:33] = abs(X[i, j]); S: f32[4, 33]; S = extern.sort(A); Y[i:4, j:33] = 2 * S[i, j]"
)
CONV = {"N": 1, "H": 6, "W": 9, "C": 5, "K": 12}
TF32 = MATMUL.replace("A[i, k]", "tf32(A[i, k])").replace("B[k, j]", "tf32(B[k, j])")
HALF_ATTENTION = library("causal_attention")[0].replace("f32[", "f16[")
TILE = {"0 row each": 4, "0 column each": 4, "0 row workers": 8, "0 column workers": 8}
WARPS = {"0 row each": 32, "0 column each": 16, "0 row workers": 2, "0 column workers": 2}

# By name: a definition, its parameters, choices, and what its CUDA source must then have in it.
DESIGNS = {
    "product": (MATMUL, {"M": 45, "K": 52, "N": 64}, TILE, "*(const f32x4 *)&B_cache_"),
    "f16": (MATMUL.replace("f32", "f16"), {"M": 70, "K": 72, "N": 40}, WARPS, "f32.f16.f16.f32"),
    "bf16": (
        MATMUL.replace("f32", "bf16").replace("[K, N]", "[N, K]").replace("B[k, j]", "B[j, k]"),
        {"M": 64, "K": 32, "N": 32},
        WARPS,
        "f32.bf16.bf16.f32",
    ),
    "f16, transposed A": (
        MATMUL.replace("f32", "f16").replace("[M, K]", "[K, M]").replace("A[i, k]", "A[k, i]"),
        {"M": 64, "K": 160, "N": 32},
        WARPS | {"0 buffers": 4},
        "ldmatrix.sync.aligned.m8n8.x4.trans",
    ),
    "f16, unaligned": (MATMUL.replace("f32", "f16"), {"M": 64, "K": 51, "N": 35}, WARPS, "f32.f16.f16.f32"),
    "f16 with an epilogue": (
        library("dense_relu")[0].replace("f32", "f16"),
        {"M": 64, "K": 96, "N": 32},
        WARPS,
        "f32.f16.f16.f32",
    ),
    "tf32": (TF32, {"M": 70, "K": 72, "N": 40}, WARPS, "f32.tf32.tf32.f32"),
    "int8": (*library("matmul_int8", M=64, K=160, N=48), WARPS, "m16n8k32"),
    "attention": (*library("attention", B=2, L=192, D=64), {}, "extern __shared__"),
    "ragged attention": (*library("causal_attention", B=1, L=150, D=24), {}, "cp.async"),
    "f16 attention": (HALF_ATTENTION, {"B": 1, "L": 128, "D": 32}, {}, "f32.f16.f16.f32"),
    "conv": (*library("conv2d_bias_relu", **CONV), {}, "__shared__"),
    "softmax": (*library("softmax", M=11, N=128), {}, "__shfl_xor_sync"),
    "long sum": (*library("norm", M=256, N=256), {}, "__shfl_xor_sync"),
    "argmax": (ARGMAX, {}, {"0 team": 128}, "groups"),
    "transpose": (*library("transpose", M=70, N=45), {}, "__shared__"),
    "extern": (SORTED, {}, {}, "__global__"),
}


def designed(name, machine):
    """Its task, program, schedule and code."""
    source, params, choices, _ = DESIGNS[name]
    program = parse(source, params)
    space = GpuSpace(program, machine, 4)
    schedule = space.schedule(space.design(choices))
    return (
        KernelTask(source, params, machine.target),
        program,
        schedule,
        compiler.generate(program, schedule, machine, 1),
    )
