"""Loop nests over flat buffers: what lowering makes and the printer reads."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum

from compiler.ir.dtypes import DType
from compiler.ir.expr import Cast, Change, Compare, Const, Expr, Index, Select, Size
from compiler.ir.instructions import DotInstruction, MatrixInstruction
from compiler.ir.program import ExternCall, Tensor


@dataclass(frozen=True, slots=True)
class Buffer:
    """`size` elements; for an argument passed as a table of pointers, the size of one block.

    Only an argument's size may vary.
    """

    name: str
    dtype: DType
    size: int
    spare_lanes: bool = False  # a vector's lanes past the end of a tail belong to no element, and may hold junk
    swizzled_row: int = 0  # the bytes in a row, if its pieces are permuted: see `compiler.ir.swizzles`
    is_pipelined: bool = False  # what is stored in it may be read only after an `Await` and a `Barrier`

    def aligned_bytes(self, alignment: int) -> int:
        """The room that it takes among buffers that each start at a multiple of `alignment`."""
        return -(-self.size * self.dtype.bytes // alignment) * alignment


@dataclass(frozen=True, slots=True)
class Load(Expr):
    """`lanes` adjacent elements, aligned only as one element is.

    If `active` is given, only that many are read and the other lanes hold zero. `block` indexes a table of pointers.
    An `active` that is known only at run time lies from 1 to `lanes`.
    """

    buffer: Buffer
    offset: Index
    block: Index | None = None
    lanes: int = 1
    active: int | Index | None = None
    has_room: bool = False  # the lanes past `active` lie in the buffer too

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    def children(self) -> tuple[Expr, ...]:
        place = (self.offset,) if self.block is None else (self.offset, self.block)
        return (*place, self.active) if type(self.active) is Index else place

    def map(self, change: Change) -> Load:
        block = None if self.block is None else Index.of(change(self.block))
        active = Index.of(change(self.active)) if type(self.active) is Index else self.active
        return Load(self.buffer, Index.of(change(self.offset)), block, self.lanes, active, self.has_room)


@dataclass(frozen=True, slots=True)
class Local(Expr):
    """The variable of the latest `Let` of this name that is in scope."""

    name: str
    type: DType
    lanes: int = 1

    @property
    def dtype(self) -> DType:
        return self.type


@dataclass(frozen=True, slots=True)
class Broadcast(Expr):
    value: Expr
    lanes: int

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    def children(self) -> tuple[Expr, ...]:
        return (self.value,)

    def map(self, change: Change) -> Expr:
        return Broadcast(change(self.value), self.lanes)


@dataclass(frozen=True, slots=True)
class Lanes(Expr):
    """A vector made of scalars."""

    values: tuple[Expr, ...]

    @property
    def dtype(self) -> DType:
        return self.values[0].dtype

    def children(self) -> tuple[Expr, ...]:
        return self.values

    def map(self, change: Change) -> Expr:
        return Lanes(tuple(map(change, self.values)))


@dataclass(frozen=True, slots=True)
class Shuffle(Expr):
    """The chosen lanes of `a` followed by `b`. One chosen lane is a scalar."""

    a: Expr
    b: Expr
    chosen: tuple[int, ...]

    @property
    def dtype(self) -> DType:
        return self.a.dtype

    def children(self) -> tuple[Expr, ...]:
        return self.a, self.b

    def map(self, change: Change) -> Expr:
        return Shuffle(change(self.a), change(self.b), self.chosen)


@dataclass(frozen=True, slots=True)
class Dot(Expr):
    """One use of a dot-product instruction.

    Each operand is either a whole vector of its narrow type, or the terms of one lane, which every lane then shares.
    Or it is a variable that holds its `Words`.
    """

    instruction: DotInstruction
    total: Expr
    a: Load | Local
    b: Load | Local

    @property
    def dtype(self) -> DType:
        return self.instruction.total_type

    def children(self) -> tuple[Expr, ...]:
        return self.total, self.a, self.b

    def map(self, change: Change) -> Expr:
        a, b = (change_load(x, change) if isinstance(x, Load) else x for x in (self.a, self.b))
        return Dot(self.instruction, change(self.total), a, b)


@dataclass(frozen=True, slots=True)
class Words(Expr):
    """An operand of a dot-product instruction as it lies in a register, which has the type of the total."""

    instruction: DotInstruction
    load: Load

    @property
    def dtype(self) -> DType:
        return self.instruction.total_type

    def children(self) -> tuple[Expr, ...]:
        return (self.load,)

    def map(self, change: Change) -> Expr:
        return Words(self.instruction, change_load(self.load, change))


@dataclass(frozen=True, slots=True)
class FractionProduct(Expr):
    """`(a * b + 2**30) >> 31` of two i32, worked out exactly and then wrapped to i32."""

    a: Expr
    b: Expr

    @property
    def dtype(self) -> DType:
        return DType.i32

    def children(self) -> tuple[Expr, ...]:
        return self.a, self.b

    def map(self, change: Change) -> Expr:
        return FractionProduct(change(self.a), change(self.b))


@dataclass(frozen=True, slots=True)
class Exchange(Expr):
    """The `value` of the thread whose number is this one's xor `distance`. All `width` threads of a group take part."""

    value: Expr
    distance: int
    width: int

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    def children(self) -> tuple[Expr, ...]:
        return (self.value,)

    def map(self, change: Change) -> Expr:
        return Exchange(change(self.value), self.distance, self.width)


@dataclass(frozen=True, slots=True)
class WarpProduct(Expr):
    """One thread's results of a matrix instruction. Its fragments are the totals, then A's words, then B's."""

    instruction: MatrixInstruction
    fragments: tuple[Expr, ...]

    @property
    def dtype(self) -> DType:
        return self.instruction.total_type

    def children(self) -> tuple[Expr, ...]:
        return self.fragments

    def map(self, change: Change) -> Expr:
        return WarpProduct(self.instruction, tuple(map(change, self.fragments)))


@dataclass(frozen=True, slots=True)
class Word(Expr):
    """The bits of narrow values, side by side in 32 bits. The first value has the lowest."""

    values: tuple[Expr, ...]

    @property
    def dtype(self) -> DType:
        return DType.u32

    def children(self) -> tuple[Expr, ...]:
        return self.values

    def map(self, change: Change) -> Expr:
        return Word(tuple(map(change, self.values)))


@dataclass(frozen=True, slots=True)
class MatrixLoad(Expr):
    """A warp reads `count` matrices of 8 rows of 16 bytes from shared memory, and each thread gets a word of each.

    Thread `8 * m + r` gives `row` r of matrix m. Thread `4 * g + t` gets word t of row g. If `transposed`, elements
    have 16 bits, and it gets element g of rows `2 * t` and `2 * t + 1`.
    """

    row: Load
    count: int
    transposed: bool

    @property
    def dtype(self) -> DType:
        return DType.u32

    def children(self) -> tuple[Expr, ...]:
        return (self.row,)

    def map(self, change: Change) -> Expr:
        return MatrixLoad(change_load(self.row, change), self.count, self.transposed)


class LoopKind(Enum):
    serial = "serial"
    parallel = "parallel"
    unrolled = "unrolled"
    vectorized = "vectorized"
    tensorized = "tensorized"
    block = "block"
    thread = "thread"


@dataclass(frozen=True, slots=True)
class For:
    """The printer meets only serial loops, and parallel ones, which start at a constant and never nest.

    On a GPU, each block or thread takes one iteration of a loop of that kind: `its number // stride % stop`.
    """

    variable: str
    start: Index
    stop: Index
    body: Body
    kind: LoopKind = LoopKind.serial
    partitioned: bool = False
    stride: int = 1


@dataclass(frozen=True, slots=True)
class If:
    condition: Expr
    then: Body
    otherwise: Body = ()


@dataclass(frozen=True, slots=True)
class Store:
    """Write the elements that `place` would read. A `streaming` store may skip the caches."""

    place: Load
    value: Expr
    streaming: bool = False


@dataclass(frozen=True, slots=True)
class Let:
    """Declare a variable for the rest of the body. It shadows any earlier one of that name, even in this body."""

    local: Local
    value: Expr
    pinned: bool = False  # as for `Assign`


@dataclass(frozen=True, slots=True)
class Assign:
    """If `pinned`, it sets a whole vector register, and the C compiler may not move it past loads or other pins."""

    local: Local
    value: Expr
    pinned: bool = False


@dataclass(frozen=True, slots=True)
class Allocate:
    """A buffer that lives as long as `body` runs. Where it lies is in `Kernel.homes`."""

    buffer: Buffer
    body: Body
    in_registers: bool = False  # it becomes variables, provided that every access has a constant offset
    per_thread: bool = False  # on a GPU, each thread has its own even if it is allocated outside the thread loops
    shared: bool = False  # the threads of a block share it


@dataclass(frozen=True, slots=True)
class Prefetch:
    """A hint to fetch a cache line. `place` may lie outside its buffer."""

    place: Load
    is_early: bool = False  # so early that the line should wait in the second-level cache


@dataclass(frozen=True, slots=True)
class CallExtern:
    call: ExternCall
    buffers: tuple[Buffer, ...]  # inputs, outputs, scratch


@dataclass(frozen=True, slots=True)
class Barrier:
    """Every thread of the block waits here for the others."""


@dataclass(frozen=True, slots=True)
class Await:
    """Ends a group of this thread's stores to pipelined buffers, and waits for all but its last `pending` groups."""

    pending: int


@dataclass(frozen=True, slots=True)
class Launch:
    """Every thread of every block runs `body`, in which the variable `THREAD` is its number within the block."""

    blocks: int
    threads: int
    body: Body


THREAD = "'thread"

Stmt = For | If | Store | Let | Assign | Allocate | Prefetch | CallExtern | Barrier | Await | Launch
Body = tuple[Stmt, ...]


class Space(Enum):
    argument = "argument"  # `position` is its index in `args`
    packed = "packed"  # `position` bytes into `packed`
    workspace = "workspace"  # `position` bytes into `workspace`
    task = "task"  # `position + task * Kernel.task_bytes` bytes into `workspace`, inside a parallel loop
    stack = "stack"
    shared = "shared"  # a block's memory on a GPU


@dataclass(frozen=True, slots=True)
class Home:
    space: Space
    position: int = 0


@dataclass(frozen=True)
class Kernel:
    """A lowered program.

    Operators apply lane by lane to vectors of equal length, a power of two. The condition of a `Select` is a scalar,
    and then only the chosen branch is evaluated, or a vector, and then both are safe to evaluate.
    """

    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    prepare: Body  # reads only const inputs, writes only `packed` and the stack, and has no parallel loop
    run: Body
    homes: dict[str, Home]  # where each buffer lies; one without an `Allocate` is in scope everywhere
    packed_bytes: int
    workspace_bytes: int
    task_bytes: int
    threads: int  # a parallel loop is shared among at most this many tasks
    sizes: tuple[Size, ...] = ()  # as in `Program`
    packing: str = ""  # where sizes vary, its `packing_digest`
    cases: tuple[Kernel, ...] = ()  # if any, they have the code, and a call runs the first whose `sizes` hold its own


def change_load(load: Load, change: Change) -> Load:
    changed = change(load)
    assert isinstance(changed, Load)
    return changed


def bodies(stmt: Stmt) -> tuple[Body, ...]:
    match stmt:
        case For() | Allocate() | Launch():
            return (stmt.body,)
        case If():
            return stmt.then, stmt.otherwise
    return ()


def map_bodies(stmt: Stmt, change: Callable[[Body], Body]) -> Stmt:
    match stmt:
        case For() | Allocate() | Launch():
            return replace(stmt, body=change(stmt.body))
        case If(condition, then, otherwise):
            return If(condition, change(then), change(otherwise))
    return stmt


def expressions(stmt: Stmt) -> tuple[Expr, ...]:
    """The statement's own expressions, without those of its bodies."""
    match stmt:
        case Store(place, value):
            return place, value
        case For():
            return stmt.start, stmt.stop
        case If(condition):
            return (condition,)
        case Let(_, value) | Assign(_, value):
            return (value,)
        case Prefetch(place):
            return (place,)
    return ()


def blend(first: Expr, rest: Expr, count: int | Index, lanes: int) -> Expr:
    """The leading `count` lanes of `first`, and the others of `rest`."""
    if isinstance(count, Index):
        numbers = Lanes(tuple(Const(n, DType.i32) for n in range(lanes)))
        return Select(Compare("<=", numbers, Broadcast(Cast(count - 1, DType.i32), lanes)), first, rest)
    return Shuffle(first, rest, tuple(n if n < count else lanes + n for n in range(lanes)))


def map_expressions(stmt: Stmt, change: Change) -> Stmt:
    match stmt:
        case Store(place, value, streaming):
            return Store(change_load(place, change), change(value), streaming)
        case For():
            return replace(stmt, start=Index.of(change(stmt.start)), stop=Index.of(change(stmt.stop)))
        case If(condition, then, otherwise):
            return If(change(condition), then, otherwise)
        case Let(_, value) | Assign(_, value):
            return replace(stmt, value=change(value))
        case Prefetch(place, is_early):
            return Prefetch(change_load(place, change), is_early)
    return stmt


def statements(body: Body) -> Iterator[Stmt]:
    """Every statement, parents first."""
    for stmt in body:
        yield stmt
        for inner in bodies(stmt):
            yield from statements(inner)


def rewrite(body: Body, change: Callable[[Stmt], Body]) -> Body:
    """Replace every statement, children first."""
    return tuple(new for stmt in body for new in change(map_bodies(stmt, lambda inner: rewrite(inner, change))))
