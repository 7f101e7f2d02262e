"""Descriptions of processors. Rules and lowering learn about the hardware from here alone."""

from dataclasses import dataclass

from compiler.ir.dtypes import DType


@dataclass(frozen=True)
class DotInstruction:
    """Adds to each i32 lane the exact dot product of 4 bytes of type `a` with 4 bytes of type `b`."""

    name: str
    a: DType
    b: DType
    takes_word: bool = False  # it has a faster form for a `b` that every lane shares

    @property
    def group(self) -> int:
        return 4 // self.a.bytes


# Best first, each with the feature that it needs. `pmaddubsw` is absent because it saturates.
_DOTS = (
    ("avx512vnni", DotInstruction("vpdpbusd", DType.u8, DType.i8)),
    ("avxvnni", DotInstruction("vpdpbusd", DType.u8, DType.i8)),
    ("sse2", DotInstruction("pmaddwd", DType.i16, DType.i16)),
    ("i8mm", DotInstruction("usdot", DType.u8, DType.i8)),
    ("dotprod", DotInstruction("sdot", DType.i8, DType.i8)),
    ("dotprod", DotInstruction("udot", DType.u8, DType.u8)),
    ("neon", DotInstruction("smlal", DType.i16, DType.i16)),
    ("hvx", DotInstruction("vrmpyub", DType.u8, DType.u8, takes_word=True)),
    ("hvx", DotInstruction("vrmpybus", DType.u8, DType.i8, takes_word=True)),
    ("hvx", DotInstruction("vrmpyb", DType.i8, DType.i8)),
)
_TARGETS = {"x86_64": "cpu", "aarch64": "cpu", "hexagon": "hexagon-sim"}
GPU_TARGETS = ("cuda", "rocm", "opencl")


@dataclass(frozen=True)
class Machine:
    """`features` are the instruction sets that a kernel may use, as clang names them. Cache sizes are bytes a core."""

    architecture: str  # "x86_64", "aarch64", "hexagon", or a GPU's target
    features: tuple[str, ...]
    vector_bytes: int
    vector_registers: int
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    l3_bytes: int = 16 << 20  # shared
    line_bytes: int = 64
    arithmetic_ports: int = 2
    load_ports: int = 2
    arithmetic_latency: int = 4
    # Of a GPU: what one block may have, and what one multiprocessor holds at once. Its registers are a thread's.
    warp: int = 1
    block_threads: int = 0
    shared_bytes: int = 0
    resident_threads: int = 0
    resident_shared_bytes: int = 0
    resident_registers: int = 0

    @property
    def target(self) -> str:
        return _TARGETS.get(self.architecture, self.architecture)

    @property
    def is_gpu(self) -> bool:
        """Then a thread computes on scalars, and vectors are only loaded and stored."""
        return self.architecture in GPU_TARGETS

    @property
    def has_hvx(self) -> bool:
        """Then every vector fills one register, and a lane is as wide as that leaves it, whatever its type."""
        return "hvx" in self.features

    @property
    def alignment(self) -> int:
        """Of `packed`, the workspace and every buffer placed in them."""
        return max(self.vector_bytes, 64)

    @property
    def dots(self) -> tuple[DotInstruction, ...]:
        return tuple(dict.fromkeys(dot for feature, dot in _DOTS if feature in self.features))

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.bytes

    def unrolled_vectors(self, lanes: int) -> int:
        """A vector loop of up to so many is unrolled. On HVX's narrowest lanes the loop itself is much of the cost."""
        return 32 if self.has_hvx and lanes > self.lanes(DType.i32) else 16 if self.is_gpu else 8

    def lanes_for(self, extent: int) -> int:
        """Of the vector that holds so many iterations."""
        lanes = 1 << (extent - 1).bit_length()
        return max(lanes, self.lanes(DType.i32)) if self.has_hvx and extent > 1 else lanes


SSE2 = Machine("x86_64", ("sse2",), 16, 16)
AVX2 = Machine("x86_64", ("sse2", "avx2", "fma", "f16c"), 32, 16)
AVX512 = Machine("x86_64", (*AVX2.features, "avx512f", "avx512bw", "avx512dq", "avx512vl"), 64, 32, l2_bytes=1 << 20)
NEON = Machine("aarch64", ("neon",), 16, 32, l1_bytes=64 << 10, l2_bytes=1 << 20)
HEXAGON = Machine("hexagon", ("hvx",), 128, 32, line_bytes=128, load_ports=1, arithmetic_latency=1)
MACHINES = {"sse2": SSE2, "avx2": AVX2, "avx512": AVX512, "neon": NEON}


def gpu(target: str, features: tuple[str, ...], **limits: int) -> Machine:
    """Its features are its instruction set, "shuffle" if a warp's threads can swap values, and "mma" for `mma.sync`."""
    usual = {"warp": 32, "block_threads": 1024, "shared_bytes": 48 << 10, "resident_threads": 2048}
    usual |= {"resident_shared_bytes": 64 << 10, "resident_registers": 1 << 16}
    return Machine(target, features, 16, 255, **usual | limits)


GPUS = {
    "sm_80": gpu("cuda", ("sm_80", "shuffle", "mma"), resident_shared_bytes=164 << 10, l2_bytes=40 << 20),
    "sm_90": gpu("cuda", ("sm_90", "shuffle", "mma"), resident_shared_bytes=228 << 10, l2_bytes=50 << 20),
    "gfx90a": gpu("rocm", ("gfx90a", "shuffle"), warp=64, shared_bytes=64 << 10, resident_registers=1 << 17),
    "gfx942": gpu("rocm", ("gfx942", "shuffle"), warp=64, shared_bytes=64 << 10, resident_registers=1 << 17),
    "opencl": gpu("opencl", (), block_threads=256, shared_bytes=32 << 10),
}
EXAMPLES = MACHINES | {"hexagon": HEXAGON} | GPUS
