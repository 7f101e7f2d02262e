"""The steps that copy an operand: packed into panels, padded, or widened."""

from compiler.schedule.script import Script
from tuner.space.steps.loops import Landmarks
from tuner.space.tiling import CopyLevel, Operand, Tiling

_ROW_PADDING_STRIDE = 1024  # rows a multiple of this many bytes apart crowd into a few cache sets


def copy_operand(script: Script, tiling: Tiling, loops: Landmarks, operand: Operand, threads: int) -> str:
    """Returns the name of what the stage now reads."""
    access, tile = operand.access, tiling.tile
    if not operand.is_copied:
        return access.tensor
    stage, copy = tiling.profile.name, script.state.fresh_name(f"{access.tensor}.cache")
    names = [f"d{n}" for n in range(len(access.subscripts))]
    fields: dict[str, object] = {"dtype": operand.dtype.name} if operand.dtype else {}
    packed = None if operand.packed_dim is None else access.subscript_of(tile.dims[operand.packed_dim].axes[0])
    width = 0 if operand.packed_dim is None else tile.dims[operand.packed_dim].tile // operand.streams
    if packed is not None:
        fields["layout"] = _panel_layout(tiling, operand, packed, width)
    elif operand.row_multiple > 1:
        fields["padding"] = -access.subscripts[-1].size % operand.row_multiple
    elif access.subscripts[-1].size * (operand.dtype or access.dtype).bytes % _ROW_PADDING_STRIDE == 0:
        fields["padding"] = 64 // (operand.dtype or access.dtype).bytes
    script.add("cache_read", stage, tensor=access.tensor, **fields)

    # The copy runs in the order of its source, and in vectors along its destination.
    serial, inner = names[:-1], names[-1:]
    if operand.vector_length:
        serial[len(serial) :], inner = script.cut(copy, names[-1], access.subscripts[-1].size, operand.vector_length)
    elif packed is not None:
        serial, (serial_part, vector) = list(names), script.split(copy, names[packed], width)
        serial[packed], inner = serial_part, [vector]
        if packed != len(names) - 1:
            serial[-1], across = script.split(copy, names[-1], tiling.profile.lanes)
            inner.insert(0, across)
        script.reorder(copy, serial + inner)
    if operand.copy_level is CopyLevel.root and serial and threads > 1 and not access.prepared:
        serial[: max(len(serial) - 1, 1)] = [script.fuse(copy, serial[:-1] or serial)]
        script.add("parallel", copy, loop=serial[0])
    for loop in inner[:-1]:
        script.add("unroll", copy, loop=loop)
    if inner:
        script.add("vectorize", copy, loop=inner[-1])
    if access.padded_axes:
        for loop in serial[-2:] + inner[-1:]:
            script.add("partition", copy, loop=loop)
    if operand.copy_level is not CopyLevel.root:
        is_panel = operand.copy_level is CopyLevel.panel
        column = loops.tiles.get(tile.column) if is_panel and tile.column is not None else None
        script.add("compute_at", copy, host=loops.block_stage, loop=column or loops.passes or loops.block)
    return copy


def _panel_layout(tiling: Tiling, operand: Operand, packed: int, width: int) -> str:
    """A layout in which each tile's elements follow one another, in the order in which the tile uses them."""
    reducing, group, subscripts = tiling.profile.reducing, tiling.tile.group, operand.access.subscripts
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
