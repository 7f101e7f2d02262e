"""Write a launch's plan out as schedule steps."""

from compiler.ir.swizzles import can_swizzle
from compiler.schedule.script import Script
from compiler.schedule.spread import spread
from tuner.space.profile import Access
from tuner.targets.gpu.plans import BatchPlan, LaunchPlan, Product, TileSide

_WIDE_BYTES = 16
_RUN = 4  # a thread's adjacent elements, and its unrolled terms: as many f32 as one wide load holds


def write_batch_plan(script: Script, batch: BatchPlan) -> None:
    for plan in batch.stages:
        write_plan(script, plan)
        profile, tiles = plan.host.profile, plan.product
        if tiles and profile.step_axis:  # a warp stores to several rows at once, which must start in different banks
            padding = _WIDE_BYTES * (2 if tiles.instruction else 1) // profile.output.dtype.bytes
            script.apply({"op": "set_layout", "tensor": profile.output.tensor, "padding": padding})


def write_plan(script: Script, plan: LaunchPlan) -> None:
    host, stage = plan.host, plan.host.profile.name
    if not plan.block:
        return spread(script, stage, plan.threads, host.vector, host.team)
    outer, inner = [], {}
    for axis in host.profile.spatial:
        if axis not in plan.block:
            inner[axis] = axis
        elif plan.block[axis] == 1:
            outer.append(axis)
        else:
            blocks, inner[axis] = script.split(stage, axis, plan.block[axis])
            outer.append(blocks)
    script.reorder(stage, [*outer, *inner.values(), *host.profile.reducing])
    place = block = script.fuse(stage, outer, name="all.blocks")
    if plan.product:
        place = _write_product(script, plan, plan.product, inner)
        script.add("cache_write", stage, loop=block)
        if plan.product.instruction:  # a whole warp must agree that its tile is whole
            script.add("partition", stage, loop=block)
    else:
        spread(script, stage, plan.threads, host.vector, host.team, list(inner.values()))
    if script.state.stage(stage).batch_loop is None:
        script.add("bind", stage, loop=block, to="block.x")
    for producer in plan.producers:
        script.add("compute_at", producer.profile.name, host=stage, loop=block, scope="shared")
        spread(script, producer.profile.name, plan.threads, producer.vector, producer.team)
    for access in plan.staged:
        _stage_operand(script, plan, access, place)


def _stage_operand(script: Script, plan: LaunchPlan, access: Access, loop: str) -> None:
    copy, tiles = script.state.fresh_name(f"{access.tensor}.cache"), plan.product
    padding = _padding_bytes(plan, tiles, access) // access.dtype.bytes if tiles else 1
    fields = {"scope": "shared", "padding": padding, "buffers": tiles.buffers if tiles else 1}
    script.add("cache_read", plan.host.profile.name, tensor=access.tensor, loop=loop, **fields)
    spread(script, copy, plan.threads, _WIDE_BYTES // access.dtype.bytes if tiles else 1)
    if not padding:
        script.add("swizzle", copy)
    if tiles and tiles.is_pipelined:
        script.add("pipeline", copy, buffers=tiles.buffers)


def _padding_bytes(plan: LaunchPlan, tiles: Product, access: Access) -> int:
    """That make rows start in different banks, or 0 where a swizzle does it."""
    if tiles.instruction and access.dtype.bytes == 4 and access.strides[tiles.axis] != 1:
        return 2 * _WIDE_BYTES  # a warp reads 8 single words from each of 4 rows
    box = dict.fromkeys(plan.host.profile.extents, 1) | plan.block | {tiles.axis: tiles.depth}
    return 0 if can_swizzle(access.subscripts[-1].span(box) * access.dtype.bytes) else _WIDE_BYTES


def _write_product(script: Script, plan: LaunchPlan, tiles: Product, inner: dict[str, str]) -> str:
    """Returns the loop over passes, at which the operands are copied."""
    stage, reducing = plan.host.profile.name, plan.host.profile.reducing
    passes, terms = script.split(stage, tiles.axis, tiles.depth)
    mma = tiles.instruction
    steps, run = script.split(stage, terms, mma.terms if mma else _RUN)
    outside = [*(axis for axis in reducing if axis != tiles.axis), passes]

    def cut(side: TileSide, *factors: int) -> list[str]:
        loops = [inner[side.axis]]
        for factor in factors:
            loops[-1:] = script.split(stage, loops[-1], factor)
        return loops

    if mma:
        # `MatrixInstruction` says which rows and columns thread t of group g has.
        row_warp, row_tile, own_row, g = cut(tiles.rows, tiles.rows.each, mma.rows, mma.groups)
        column_warp, column_tile, t, vector = cut(tiles.columns, tiles.columns.each, mma.columns, mma.column_run)
        unrolled = [row_tile, column_tile, own_row]
        script.reorder(stage, [*outside, row_warp, column_warp, g, t, steps, *unrolled, run, vector])
        threads = [script.fuse(stage, [g, t], name="all.lanes"), column_warp, row_warp]
    else:
        # Threads' runs are interleaved, so that a warp reads and writes neighbouring addresses.
        runs = min(tiles.rows.each, _RUN), min(tiles.columns.each, _RUN) if tiles.has_column_runs else 1
        rows, columns = (cut(s, s.workers * n, n) for s, n in zip((tiles.rows, tiles.columns), runs, strict=True))
        threads, unrolled, vector = [columns[1], rows[1]], [run, rows[0], rows[2], columns[0]], columns[2]
        script.reorder(stage, [*outside, *threads[::-1], steps, *unrolled, vector])
    for loop, axis in zip(threads, "xyz", strict=False):
        script.add("bind", stage, loop=loop, to=f"thread.{axis}")
    for loop in unrolled:
        script.add("unroll", stage, loop=loop)
    script.add("vectorize", stage, loop=vector)
    if mma:
        script.add("tensorize", stage, loop=run, instruction=mma.full_name)
    return passes
