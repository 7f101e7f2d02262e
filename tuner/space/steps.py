"""Write a design out as schedule steps."""

from dataclasses import dataclass, field
from math import prod

from compiler.schedule import State, Step, apply_step
from tuner.space.design import Design
from tuner.space.tiling import Feed, Place, Role, Tiling

_PREFETCH_BYTES = 1024  # how far ahead of a stream
_ROW_PADDING_STRIDE = 1024  # rows a multiple of this many bytes apart crowd into a few cache sets


def schedule_of(design: Design, threads: int) -> list[Step]:
    script = _Script(design.structure.state, list(design.structure.steps))
    nests: dict[str, _Loops] = {}
    for name, tiling in design.tilings.items():
        loops = nests[name] = _shape_loops(script, tiling)
        if host := tiling.site.host:
            in_registers = tiling.site.role is Role.tile
            loop = nests[host].innermost if in_registers else nests[host].block
            script.add("compute_at", name, host=host, loop=loop, **({"scope": "register"} if in_registers else {}))
            if in_registers:
                loops.block_stage, loops.block, loops.passes = nests[host].block_stage, nests[host].block, None
        sources = [_copy_operand(script, tiling, loops, feed, threads) for feed in tiling.feeds]
        _add_hints(script, tiling, loops, sources)
    return script.steps


@dataclass
class _Script:
    """Steps are applied as they are written, which proves them legal and gives the names that they make."""

    state: State
    steps: list[Step]

    def add(self, op: str, stage: str, **fields: object) -> None:
        step = {"op": op, "stage": stage, **fields}
        self.state = apply_step(self.state, step)
        self.steps.append(step)

    def split(self, stage: str, loop: str, factor: int) -> tuple[str, str]:
        self.add("split", stage, loop=loop, factor=factor)
        return f"{loop}.o", f"{loop}.i"

    def cut(self, stage: str, loop: str, extent: int, factor: int) -> tuple[list[str], list[str]]:
        """The outer and inner loops of a split, which is left out if one of them would have a single iteration."""
        if factor == 1 or factor >= extent:
            return ([loop], []) if factor == 1 else ([], [loop])
        outer, inner = self.split(stage, loop, factor)
        return [outer], [inner]

    def fuse(self, stage: str, loops: list[str], **fields: str) -> str:
        if len(loops) > 1:
            self.add("fuse", stage, loops=loops, **fields)
        return fields.get("name", "+".join(loops)) if len(loops) > 1 else loops[0]

    def reorder(self, stage: str, loops: list[str]) -> None:
        if loops != [loop.name for loop in self.state.stage(stage).loops]:
            self.add("reorder", stage, loops=loops)


@dataclass
class _Loops:
    """The loops of a stage at which something else may be placed."""

    block_stage: str
    block: str | None = None
    passes: str | None = None
    tiles: dict[int, str] = field(default_factory=dict)  # by dim, in order
    terms: list[str] = field(default_factory=list)

    @property
    def innermost(self) -> str | None:
        """The last loop outside the tile."""
        return [self.passes or self.block, *self.tiles.values()][-1]


def _shape_loops(script: _Script, tiling: Tiling) -> _Loops:
    stage, tile, extents = tiling.profile.name, tiling.tile, dict(tiling.site.extents)
    blocks, tiles, unrolled, vector = {}, {}, [], []
    for n, dim in enumerate(tile.dims):
        outer, inner = script.cut(stage, script.fuse(stage, list(dim.axes)), dim.extent, dim.tile)
        blocks[n], tiles[n] = script.cut(stage, outer[0], dim.tiles, dim.block // dim.tile) if outer else ([], [])
        if tile.vector in dim.axes:
            vector += inner
        else:
            unrolled += inner

    passes, terms, unrolled_terms, grouped = [], [], [], []
    for axis in tiling.profile.reducing:
        loop, extent, unit = [axis], extents[axis], 1
        if axis == tile.vector:
            (loop, vector), unit = script.cut(stage, axis, extent, tile.width), tile.width
        elif tile.group > 1 and axis == tiling.profile.reducing[-1]:
            (loop, grouped), unit = script.cut(stage, axis, extent, tile.group), tile.group
        extent = -(-extent // unit)
        if loop and axis in dict(tiling.unrolled):
            factor = dict(tiling.unrolled)[axis]
            loop, inner = script.cut(stage, loop[0], extent, factor)
            unrolled_terms, unit, extent = unrolled_terms + inner, unit * factor, -(-extent // factor)
        if loop and tiling.depth and axis == tiling.depth[0]:
            passes, loop = script.cut(stage, loop[0], extent, max(tiling.depth[1] // unit, 1))
        terms += loop

    outermost = [loop for n in tiling.block_order for loop in blocks[n]]
    within = [*passes, *(loop for n in tiling.tile_order for loop in tiles[n])]
    inside = [*terms, *unrolled_terms, *unrolled, *grouped, *vector]
    if not outermost and tile.dims and tiling.site.role is not Role.tile:
        # Guests and copies need a loop to be placed at, so a single block still gets one.
        whole = next(loop for loop in within + inside if not script.state.stage(stage).loop(loop).reduces)
        if (
            tiling.site.local_inputs
            or any(feed.place is Place.block for feed in tiling.feeds)
            or tiling.prefetch != "none"
        ):
            script.add("split", stage, loop=whole, factor=prod(extents.values()), names=["all.blocks", f"{whole}.all"])
            outermost = ["all.blocks"]
            for group in (within, inside, unrolled, vector, *tiles.values()):
                group[:] = [f"{loop}.all" if loop == whole else loop for loop in group]
    script.reorder(stage, outermost + within + inside)

    loops = _Loops(stage, passes=next(iter(passes), None), terms=terms)
    loops.tiles = {n: tiles[n][0] for n in tiling.tile_order if tiles[n]}
    if outermost:
        loops.block = script.fuse(stage, outermost, name="all.blocks")
    for loop in unrolled_terms + unrolled:
        script.add("unroll", stage, loop=loop)
    for op, marked in (("vectorize", vector), ("tensorize", grouped if vector else [])):
        for loop in marked:
            script.add(op, stage, loop=loop)
    if tiling.profile.reducing and loops.innermost:
        script.add("cache_write", stage, loop=loops.innermost)
    if tiling.threaded and loops.block and prod(dim.blocks for dim in tile.dims) > 1:
        script.add("parallel", stage, loop=loops.block)
    padded = {axis for feed in tiling.feeds if feed.place is Place.partition for axis in feed.access.padded_axes}
    borders = (loops.tiles.get(n, loops.block) for n, dim in enumerate(tile.dims) if not padded.isdisjoint(dim.axes))
    for loop in filter(None, dict.fromkeys(borders)):
        script.add("partition", stage, loop=loop)
    return loops


def _copy_operand(script: _Script, tiling: Tiling, loops: _Loops, feed: Feed, threads: int) -> str:
    """Returns the name of what the stage now reads."""
    access, tile = feed.access, tiling.tile
    if not feed.is_copied:
        return access.tensor
    stage, copy = tiling.profile.name, script.state.fresh_name(f"{access.tensor}.cache")
    names = [f"d{n}" for n in range(len(access.subscripts))]
    fields: dict[str, object] = {"dtype": feed.dtype.name} if feed.dtype else {}
    packed = None if feed.packed_dim is None else access.subscript_of(tile.dims[feed.packed_dim].axes[0])
    width = 0 if feed.packed_dim is None else tile.dims[feed.packed_dim].tile
    if packed is not None:
        fields["layout"] = _panel_layout(tiling, feed, packed, width)
    elif access.subscripts[-1].size * (feed.dtype or access.dtype).bytes % _ROW_PADDING_STRIDE == 0:
        fields["padding"] = 64 // (feed.dtype or access.dtype).bytes
    script.add("cache_read", stage, tensor=access.tensor, **fields)

    # The copy runs in the order of its source, and in vectors along its destination.
    serial, inner = names[:-1], names[-1:]
    if packed is not None:
        serial, (serial_part, vector) = list(names), script.split(copy, names[packed], width)
        serial[packed], inner = serial_part, [vector]
        if packed != len(names) - 1:
            serial[-1], across = script.split(copy, names[-1], tiling.profile.lanes)
            inner.insert(0, across)
        script.reorder(copy, serial + inner)
    if feed.place is Place.root and serial and threads > 1 and not access.prepared:
        serial[: max(len(serial) - 1, 1)] = [script.fuse(copy, serial[:-1] or serial)]
        script.add("parallel", copy, loop=serial[0])
    for loop in inner[:-1]:
        script.add("unroll", copy, loop=loop)
    script.add("vectorize", copy, loop=inner[-1])
    if access.padded_axes:
        for loop in serial[-2:] + inner[-1:]:
            script.add("partition", copy, loop=loop)
    if feed.place is not Place.root:
        column = loops.tiles.get(tile.column) if feed.place is Place.panel and tile.column is not None else None
        script.add("compute_at", copy, host=loops.block_stage, loop=column or loops.passes or loops.block)
    return copy


def _panel_layout(tiling: Tiling, feed: Feed, packed: int, width: int) -> str:
    """Each tile's terms follow one another, in the order in which they are used."""
    reducing, group, subscripts = tiling.profile.reducing, tiling.tile.group, feed.access.subscripts
    names = [f"d{n}" for n in range(len(subscripts))]
    summed = {
        n: max(reducing.index(a) for a in s.axes if a in reducing)
        for n, s in enumerate(subscripts)
        if not set(s.axes).isdisjoint(reducing)
    }
    order = [name for n, name in enumerate(names) if n != packed and n not in summed]
    order += [f"{names[packed]} // {width}", *(names[n] for n in sorted(summed, key=summed.__getitem__))]
    within = [f"{names[packed]} % {width}"]
    if group > 1:
        order[-1], within = f"{order[-1]} // {group}", [*within, f"{order[-1]} % {group}"]
    return f"lambda {', '.join(names)}: ({', '.join(order + within)})"


def _add_hints(script: _Script, tiling: Tiling, loops: _Loops, sources: list[str]) -> None:
    stage, tile = tiling.profile.name, tiling.tile
    if tiling.streaming:
        script.add("stream", stage)
    if not loops.innermost:
        return
    row_bytes = tiling.profile.output.dtype.bytes * (tile.width if tile.column is None else tile.dims[tile.column].tile)
    tiles_ahead = 1 if tiling.profile.reducing else max(_PREFETCH_BYTES // 4 // row_bytes, 1)
    if tiling.prefetch in ("output", "both") and not tiling.streaming:
        script.add(
            "prefetch",
            stage,
            tensor=stage,
            loop=loops.innermost,
            distance=0 if tiling.profile.reducing else tiles_ahead,
        )
    for feed, source in zip(tiling.feeds, sources, strict=True) if tiling.prefetch in ("operands", "both") else ():
        if not loops.terms:
            script.add("prefetch", stage, tensor=source, loop=loops.innermost, distance=tiles_ahead)
        elif tile.vector in feed.access.strides:
            step_bytes = max(row_bytes, 4 * tile.width) * prod(count for _, count in tiling.unrolled)
            script.add(
                "prefetch", stage, tensor=source, loop=loops.terms[-1], distance=max(_PREFETCH_BYTES // step_bytes, 2)
            )
