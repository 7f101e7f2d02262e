"""Descriptions of processors. Rules and lowering learn about the hardware from here alone."""

from dataclasses import dataclass, replace

from compiler.ir.dtypes import DType
from compiler.ir.instructions import INSTRUCTIONS, DotInstruction, MatrixInstruction


@dataclass(frozen=True)
class Isa:
    """What all machines of one architecture share: chiefly, what their vectors can do. The defaults describe a CPU."""

    target: str  # its key in `compiler.targets.TARGETS`
    widest_lane_bytes: int = 8  # 0 if vectors are only loaded and stored
    has_float_lanes: bool = True  # otherwise vectors can move and select floats, but not compute on them
    whole_registers: bool = False  # every vector fills a register, so narrow elements are extended to wider lanes
    shuffle_bytes: int = 16  # shuffles are cheap only within blocks of this size
    unroll_limit: int = 8  # a vector loop of up to this many vectors is unrolled
    narrow_unroll_limit: int = 8  # the same, for lanes of under 32 bits


ARCHITECTURES = {
    "x86_64": Isa("cpu"),
    "aarch64": Isa("cpu"),
    # A loop over HVX's narrow lanes does so little for each vector that the loop itself is much of the cost.
    "hexagon": Isa(
        "hexagon-sim",
        widest_lane_bytes=4,
        has_float_lanes=False,
        whole_registers=True,
        shuffle_bytes=128,
        narrow_unroll_limit=32,
    ),
    **{name: Isa(name, widest_lane_bytes=0, unroll_limit=16) for name in ("cuda", "rocm", "opencl")},
}


@dataclass(frozen=True)
class Machine:
    """One model of processor. The database stores these fields with each kernel, so a new one needs a default."""

    architecture: str  # a key of `ARCHITECTURES`
    features: tuple[str, ...]  # the instruction sets that a kernel may use, as clang names them
    vector_bytes: int
    vector_registers: int  # on a GPU, the registers of one thread
    l1_bytes: int = 32 << 10  # of one core
    l2_bytes: int = 512 << 10  # of one core
    l3_bytes: int = 16 << 20  # shared by all cores
    line_bytes: int = 64
    arithmetic_ports: int = 2
    load_ports: int = 2
    arithmetic_latency: int = 4

    # A GPU's limits: first those of one block, and then what one multiprocessor holds at once.
    warp: int = 1
    block_threads: int = 0
    shared_bytes: int = 0
    resident_threads: int = 0
    resident_shared_bytes: int = 0
    resident_registers: int = 0

    system: str = "linux"  # for a CPU, as `sys.platform` names it

    @property
    def isa(self) -> Isa:
        return ARCHITECTURES[self.architecture]

    @property
    def target(self) -> str:
        return self.isa.target

    @property
    def has_grid(self) -> bool:
        """Whether its kernels are launched on a grid of blocks of threads."""
        return self.block_threads > 0

    @property
    def alignment(self) -> int:
        """The alignment in bytes of `packed`, the workspace and every buffer placed in them."""
        return max(self.vector_bytes, 64)

    @property
    def dots(self) -> list[DotInstruction]:
        """Its dot-product instructions, best first. Only those that fill its vectors count."""
        rows = (row for row in INSTRUCTIONS if isinstance(row, DotInstruction) and row.feature in self.features)
        return [row for row in rows if row.lanes == self.lanes(DType.i32)]

    @property
    def matrix_instructions(self) -> list[MatrixInstruction]:
        return [row for row in INSTRUCTIONS if isinstance(row, MatrixInstruction) and row.feature in self.features]

    @property
    def copies_asynchronously(self) -> bool:
        """`cp.async` and `ldmatrix` came with the GPUs that have `mma.sync` in the table's shapes."""
        return "mma" in self.features

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.bytes

    def unrolled_vectors(self, lanes: int) -> int:
        """The most vectors of this length that a vector loop may have and still be unrolled."""
        return self.isa.narrow_unroll_limit if lanes > self.lanes(DType.i32) else self.isa.unroll_limit

    def lanes_for(self, extent: int) -> int:
        """The length of the shortest vector that holds `extent` iterations."""
        lanes = 1 << (extent - 1).bit_length()
        return max(lanes, self.lanes(DType.i32)) if self.isa.whole_registers and extent > 1 else lanes


SSE2 = Machine("x86_64", ("sse2",), 16, 16)
AVX2 = Machine("x86_64", ("sse2", "avx2", "fma", "f16c"), 32, 16)
AVX512 = Machine("x86_64", (*AVX2.features, "avx512f", "avx512bw", "avx512dq", "avx512vl"), 64, 32, l2_bytes=1 << 20)
NEON = Machine("aarch64", ("neon",), 16, 32, l1_bytes=64 << 10, l2_bytes=1 << 20)
HEXAGON = Machine("hexagon", ("hvx",), 128, 32, line_bytes=128, load_ports=1, arithmetic_latency=1)
MACHINES = {"sse2": SSE2, "avx2": AVX2, "avx512": AVX512, "neon": NEON}
PLAINEST = {machine.architecture: machine for machine in (SSE2, NEON)}  # whose code runs on any of its architecture
# What one bundle can hold code for.
FLEET = MACHINES | {
    "avx512vnni": replace(AVX512, features=(*AVX512.features, "avx512vnni")),
    "dotprod": replace(NEON, features=("neon", "dotprod")),
    "apple": replace(NEON, features=("neon", "dotprod"), l1_bytes=128 << 10, l2_bytes=3 << 20, system="darwin"),
}


def gpu(target: str, features: tuple[str, ...], **limits: int) -> Machine:
    """The first feature names the instruction set. "shuffle" lets a warp's threads swap values; "mma" is `mma.sync`."""
    usual = {"warp": 32, "block_threads": 1024, "shared_bytes": 48 << 10, "resident_threads": 2048}
    usual |= {"resident_shared_bytes": 64 << 10, "resident_registers": 1 << 16}
    return Machine(target, features, 16, 255, system="linux", **usual | limits)


def _nvidia(name: str, shared_bytes: int, l2_bytes: int) -> Machine:
    limits = {"shared_bytes": shared_bytes - 1024, "resident_shared_bytes": shared_bytes, "l2_bytes": l2_bytes}
    return gpu("cuda", (name, "shuffle", "mma"), **limits)


GPUS = {
    "sm_80": _nvidia("sm_80", 164 << 10, 40 << 20),
    "sm_90": _nvidia("sm_90", 228 << 10, 50 << 20),
    "gfx90a": gpu("rocm", ("gfx90a", "shuffle"), warp=64, shared_bytes=64 << 10, resident_registers=1 << 17),
    "gfx942": gpu("rocm", ("gfx942", "shuffle"), warp=64, shared_bytes=64 << 10, resident_registers=1 << 17),
    "opencl": gpu("opencl", (), block_threads=256, shared_bytes=32 << 10),
}
EXAMPLES = MACHINES | {"hexagon": HEXAGON} | GPUS
