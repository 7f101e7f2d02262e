"""Register tiles: which shapes fit the register file, how far to unroll them, and how to pack their operands."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise, product
from math import prod

from compiler.ir.dtypes import DType
from compiler.machine import Machine
from tuner.space.choices import Ask
from tuner.space.profile import Access, Profile
from tuner.space.tiling import Dim, DotUse, Role, Site, Tile

_KEPT = 10  # tiles for each vector axis
_KEPT_AXES = 3
_LONG_SUM = 64
_MAX_PERIODIC_COPIES = 64

TileCost = Callable[[Profile, Mapping[str, int], Tile, Machine], float]  # of a whole stage with these extents


def choose_tile(profile: Profile, site: Site, machine: Machine, cost: TileCost, ask: Ask) -> Tile:
    by_axis = _tile_options(profile, site, machine, cost)
    vector = ask("vector", list(by_axis), structural=True)
    return by_axis[vector][ask(f"tile along {vector}", list(by_axis[vector]))]


def choose_unrolling(
    profile: Profile, tile: Tile, extents: dict[str, int], ask: Ask, most: int, factors: Sequence[int]
) -> tuple[tuple[str, int], ...]:
    """Short reduction axes unroll whole, from the innermost out. A long one unrolls by one of the `factors`.

    The unrolled loop may have up to `most` vector operations.
    """
    axes = [axis for axis in profile.reducing if axis != tile.vector and extents[axis] > 1]
    is_spatial = tile.vector not in profile.reducing
    body = prod(dim.tile for dim in tile.dims) * tile.width / profile.lanes * max(profile.term_operations / 4, 1)
    options: dict[int, tuple[tuple[str, int], ...]] = {1: ()}
    whole: tuple[tuple[str, int], ...] = ()
    for axis in reversed(axes if tile.group == 1 else []):
        whole = ((axis, extents[axis]), *whole)
        copies = prod(count for _, count in whole)
        if body * copies > most or extents[axis] > 8:
            break
        options[copies] = whole
    if len(options) == 1 and axes and is_spatial and extents[axes[-1]] >= 16:
        options |= {factor: ((axes[-1], factor),) for factor in factors if body * factor <= most / 2}
    return options[ask("unroll", sorted(options, reverse=True))]


def packed_dim(profile: Profile, tile: Tile, access: Access) -> int | None:
    """The dim by whose tiles a copy of the operand would be laid out, if such a copy could pay."""
    if not access.in_term or access.is_carried or tile.vector in profile.reducing or tile.column is None:
        return None
    is_reused = access.prepared or any(
        dim.extent > 1 and access.strides.keys().isdisjoint(dim.axes) for dim in tile.dims
    )
    if not (is_reused or tile.group > 1) or access.strides.keys().isdisjoint(profile.reducing):
        return None
    for n, dim in enumerate(tile.dims):
        # Rows are worth packing only if they lie across the reduction, so that each term is on a line of its own.
        is_across = dim.tile > 1 and access.strides.get(dim.axes[0]) == 1 and tile.vector not in access.strides
        if (n == tile.column or is_across) and len(dim.axes) == 1 and access.subscript_of(dim.axes[0]) is not None:
            return n
    return None


@lru_cache(maxsize=4096)
def _tile_options(profile: Profile, site: Site, machine: Machine, estimate: TileCost) -> dict[str, dict[str, Tile]]:
    """The best tiles, by vector axis and then by shape. Their names mean the same for other sizes."""
    extents = dict(site.extents)
    axes = [*profile.spatial, *profile.reducing]
    contiguous = [
        axis for axis in axes if extents[axis] > 1 and any(a.strides.get(axis) == 1 for a in profile.accesses)
    ]
    # Weights can be packed along any axis, and a long sum pays for storing its results one by one.
    if prod(extents[axis] for axis in profile.reducing) >= _LONG_SUM:
        weights = [access for access in profile.operands if access.prepared]
        long = (axis for axis in profile.spatial if extents[axis] >= profile.lanes)
        contiguous += [axis for axis in long if any(access.subscript_of(axis) is not None for access in weights)]
    fallback = [axis for axis in profile.spatial if extents[axis] > 1][-1:]
    ranked, scalar = [], Tile(_dims(profile, site), None, None)
    if profile.step_axis and profile.lanes > 1:  # the lanes may have to be gathered, since the steps are contiguous
        ranked.append((estimate(profile, extents, scalar, machine), "none", {"scalar": scalar}))
    for axis in dict.fromkeys(fallback if site.role is Role.tile else contiguous + fallback):
        shapes = (
            _reducing_tiles(profile, site, axis)
            if axis in profile.reducing
            else _spatial_tiles(profile, site, axis, machine)
        )
        forms = {f"axis {axes.index(axis)}": shapes}
        if any(tile.dot and tile.dot.instruction.a.is_float for tile in shapes.values()):  # some cores run those slowly
            forms[f"axis {axes.index(axis)}, no dot"] = {name: replace(t, dot=None) for name, t in shapes.items()}
        for form, tiles in forms.items():
            costs = {name: estimate(profile, extents, tile, machine) for name, tile in tiles.items()}
            best = sorted(tiles, key=costs.__getitem__)[: _KEPT if profile.reducing else _KEPT // 2 + 1]
            ranked.append((costs[best[0]], form, {name: tiles[name] for name in best}))
    ranked.sort(key=lambda entry: entry[0])
    options = {name: shapes for cost, name, shapes in ranked[:_KEPT_AXES] if cost <= 4 * ranked[0][0]}
    return options or {"none": {"scalar": scalar}}


def reuse_dims(profile: Profile, tile: Tile) -> list[int]:
    """The dims along which the tile reuses the vectors that it loads: in a matmul, the rows."""
    if tile.column is None:
        return []
    column = tile.dims[tile.column].axes[-1]
    along = [access for access in profile.operands if column in access.strides]
    return [
        n
        for n, dim in enumerate(tile.dims)
        if n != tile.column and any(a.strides.keys().isdisjoint(dim.axes) for a in along)
    ]


def _dot_for(profile: Profile, vector: str, columns: int, machine: Machine) -> DotUse | None:
    """The best dot-product instruction that fits, once the operands have been packed and widened for it."""
    if not profile.factors or len(profile.operands) != 2 or any(access.is_carried for access in profile.operands):
        return None
    if min(profile.lanes, machine.lanes_for(columns)) < machine.lanes(DType.i32):
        return None  # the instructions work only on whole vectors
    shared, packed = sorted(profile.operands, key=lambda access: vector in access.strides)
    last = profile.reducing[-1]
    if (
        vector in shared.strides
        or shared.strides.get(last) != 1
        or None in (packed.subscript_of(vector), packed.subscript_of(last))
    ):
        return None
    for dot in machine.dots:
        for a, b in ((shared, packed), (packed, shared)):
            if dot.a.holds(a.dtype) and dot.b.holds(b.dtype) and profile.extents[last] >= dot.terms:
                return DotUse(dot, a.tensor)
    return None


def _dims(profile: Profile, site: Site, vector: str | None = None) -> tuple[Dim, ...]:
    """A dim for each axis, tiled by its period. Axes that continue the vector axis in memory are fused with it."""
    extents, dims, copies = dict(site.extents), [], 1
    for axis in profile.spatial:
        tile = extents[axis] if site.role is Role.tile else min(profile.periods.get(axis, 1), extents[axis])
        tile = tile if axis != vector and copies * tile <= _MAX_PERIODIC_COPIES else 1
        copies *= tile
        dims.append(Dim((axis,), extents[axis], tile))
    if vector and site.role is Role.root and site.whole_axes is None:
        at = profile.spatial.index(vector)
        while at and _is_one_run_in_memory(profile, extents, dims[at - 1].axes + dims[at].axes):
            dims[at - 1 : at + 1] = [_fused(dims[at - 1], dims[at])]
            at -= 1
    return tuple(dims)


def _is_one_run_in_memory(profile: Profile, extents: dict[str, int], axes: tuple[str, ...]) -> bool:
    def is_one_run(access: Access) -> bool:
        pairs = [(access.strides.get(a, 0), access.strides.get(b, 0), extents[b]) for a, b in pairwise(axes)]
        return access.padded_axes.isdisjoint(axes) and all(
            inner is not None and outer == inner * n for outer, inner, n in pairs
        )

    is_packable = any(
        a.in_term and axes[-1] in a.strides and not a.strides.keys() >= set(profile.spatial) for a in profile.accesses
    )
    is_special = any(axis in profile.periods or axis in profile.tested_axes for axis in axes)
    return not is_special and not is_packable and all(map(is_one_run, profile.accesses))


def _fused(outer: Dim, inner: Dim) -> Dim:
    return Dim(outer.axes + inner.axes, outer.extent * inner.extent)


def _spatial_tiles(profile: Profile, site: Site, vector: str, machine: Machine) -> dict[str, Tile]:
    dims = _dims(profile, site, vector)
    column = next(n for n, dim in enumerate(dims) if vector in dim.axes)
    plain = Tile(dims, vector, column, dot=_dot_for(profile, vector, dims[column].extent, machine))
    vectors = -(-dims[column].extent // profile.lanes)
    if site.role is Role.tile:
        return {"whole": _sized(plain, {column: dims[column].extent})}

    # Each arrangement has the dim along which rows are unrolled, and how many rows are worth trying.
    arrangements: list[tuple[str, Tile, int | None, list[int]]] = [("", plain, None, [1])]
    if profile.reducing:
        rows = [n for n in reuse_dims(profile, plain) if dims[n].extent > 1 and dims[n].tile == 1][-2:]
        rows = rows or [n for n, dim in enumerate(dims) if n != column and dim.extent > 1 and dim.tile == 1][-1:]
        counts = list(range(2, machine.vector_registers - 1))
        arrangements += [(f"{n}:", plain, n, counts) for n in rows]
        may_merge = not site.ragged and site.whole_axes is None and not profile.guarded_axes
        if len(rows) == 2 and rows[1] == rows[0] + 1 and may_merge:
            merged = (*dims[: rows[0]], _fused(*dims[rows[0] : rows[1] + 1]), *dims[rows[1] + 1 :])
            arrangements.append(
                (
                    f"{rows[0]}+{rows[1]}:",
                    replace(plain, dims=merged, column=column - (column > rows[0])),
                    rows[0],
                    counts,
                )
            )
    else:
        # An operand that lies the other way round is transposed in registers.
        across = {
            n
            for a in profile.operands
            if a.strides.get(vector, 0) not in (0, 1)
            for n, d in enumerate(dims)
            if a.strides.get(d.axes[-1]) == 1
        }
        arrangements += [
            (f"{n}:", plain, n, [-(-profile.lanes // 2), profile.lanes, 2 * profile.lanes])
            for n in sorted(across - {column})
        ]

    periodic = prod(dim.tile for dim in dims)
    powers = [1 << n for n in range(machine.unrolled_vectors(profile.lanes).bit_length())]
    widths = range(1, 9) if profile.reducing else (1,) if periodic > 4 else powers
    tiles: dict[Tile, str] = {}
    for (prefix, base, row, counts), width in product(arrangements, widths):
        most = (
            min(machine.vector_registers // width, base.dims[row].extent) if row is not None and profile.reducing else 0
        )
        for count in (count for count in counts if count >= most / 2):
            fits = (
                periodic * count * width <= (machine.vector_registers if profile.reducing else 64)
                or count == width == 1
            )
            if (
                fits
                and width < 2 * vectors
                and (row is None or count <= base.dims[row].extent)
                and base.column is not None
            ):
                sizes = {base.column: width * profile.lanes} | ({} if row is None else {row: count})
                tiles.setdefault(_sized(base, sizes), f"{prefix}{count}x{width}")
    return {name: tile for tile, name in tiles.items()}


def _reducing_tiles(profile: Profile, site: Site, vector: str) -> dict[str, Tile]:
    """Tiles whose lanes run along the reduction, and are merged at the end."""
    dims = _dims(profile, site)
    *_, row, column = [None, None, *(n for n, dim in enumerate(dims) if dim.extent > 1 and dim.tile == 1)]
    extent = dict(site.extents)[vector]
    tiles: dict[Tile, str] = {}
    # Several results at once pay in registers only if they share an operand. Otherwise they just hide latency.
    shares = any(vector in a.strides and not a.strides.keys() >= set(profile.spatial) for a in profile.operands)
    shapes = product((1, 2, 3, 4), (1, 2, 3, 4), (1, 2, 4, 8)) if shares else product((1,), (1, 2, 4), (1, 2, 4, 8))
    for rows, columns, width in shapes:
        sizes = {n: size for n, size in ((row, rows), (column, columns)) if n is not None}
        if rows * columns * width <= (12 if shares else 8):
            tile = _sized(Tile(dims, vector, column, min(width * profile.lanes, extent)), sizes)
            tiles.setdefault(tile, f"{rows}x{columns}x{width}")
    return {name: tile for tile, name in tiles.items()}


def _sized(tile: Tile, sizes: dict[int, int]) -> Tile:
    dims = (replace(dim, tile=min(sizes.get(n, dim.tile), dim.extent)) for n, dim in enumerate(tile.dims))
    return replace(tile, dims=tuple(dims))
