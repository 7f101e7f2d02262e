"""Hexagon's rules. Caches and threads do not change a count of packets, so they choose only tiles and copies."""

from dataclasses import replace

from compiler.ir.dtypes import DType
from compiler.machine import Machine
from tuner.space.choices import Ask
from tuner.space.profile import Access, Profile
from tuner.space.spaces import TiledSpace
from tuner.space.tiles import choose_tile, choose_unrolling, packed_dim
from tuner.space.tiling import CopyLevel, Operand, Site, Tile, Tiling, in_place
from tuner.targets.hexagon.cost_model import PacketTileModel

_MAX_UNROLLED = 256
_UNROLLING_FACTORS = (2, 4, 8)


class HexagonSpace(TiledSpace):
    fuses_blocks = False

    def choose_tiling(self, profile: Profile, site: Site, ask: Ask) -> Tiling:
        return _choose_tiling(profile, site, self.machine, ask)


def _choose_tiling(profile: Profile, site: Site, machine: Machine, ask: Ask) -> Tiling:
    tile = choose_tile(profile, site, machine, PacketTileModel.estimate, ask)
    tile = replace(tile, dims=tuple(replace(dim, block=dim.tiles * dim.tile) for dim in tile.dims))
    order = tuple(range(len(tile.dims)))
    # With columns outermost, what all rows share stays in registers.
    has_columns = profile.reducing and tile.column is not None and tile.dims[tile.column].tiles > 1
    if has_columns and ask("outer tiles", ["rows", "columns"]) == "columns":
        order = tuple(sorted(order, key=lambda n: n != tile.column))
    unrolled = choose_unrolling(profile, tile, dict(site.extents), ask, _MAX_UNROLLED, _UNROLLING_FACTORS)
    first_reads = {access.tensor: access for access in reversed(profile.operands)}
    operands = tuple(
        _choose_operand(profile, site, tile, access, machine, f"operand {number}", ask)
        for number, access in enumerate(profile.operands)
        if first_reads[access.tensor] is access
    )
    return Tiling(profile, site, tile, order, order, None, unrolled, operands, threaded=False)


def _choose_operand(
    profile: Profile, site: Site, tile: Tile, access: Access, machine: Machine, question: str, ask: Ask
) -> Operand:
    """It is read in place, or from a copy that is packed, padded, widened to its lanes or has rows of whole words."""
    uncopied = Operand(access, in_place(access, site))
    if access.tensor in site.local_inputs or access.is_carried or not access.subscripts:
        return uncopied
    packed, is_dot = packed_dim(profile, tile, access), bool(tile.dot)
    is_contiguous = packed is None or (not is_dot and access.strides.get(tile.dims[packed].axes[0]) == 1)
    run = 1 if access.prepared or not is_contiguous else profile.lanes if access.is_laid_out else None
    ends_in_terms = not set(profile.reducing).isdisjoint(access.subscripts[-1].axes)
    copy = Operand(access, CopyLevel.root, packed, vector_length=run, row_multiple=tile.group if ends_in_terms else 1)
    options = {"copy": copy} if packed is not None or access.padded_axes else {}
    if is_dot:
        if packed is not None or access.padded_axes:
            return copy
        options |= {"copy": copy} if access.subscripts[-1].size % copy.row_multiple else {}
    elif (
        profile.reducing
        and profile.lanes == machine.lanes(DType.i32)
        and access.dtype.is_integer
        and access.dtype.bytes < 4
        and tile.vector in access.strides
        and (access.prepared or profile.reads_of(access.tensor) > 2 * access.elements)
    ):
        options["widened"] = replace(copy, dtype=DType.i32)
    options["in place"] = uncopied
    return options[ask(question, list(options))]
