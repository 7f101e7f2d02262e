"""Which cache each stage finds its tensors in, when the kernel is called again and again."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import prod

from tuner.cost.memory import IN_REGISTERS, Caches
from tuner.space.fusion import block_box
from tuner.space.profile import Access, Profile
from tuner.space.spaces import TiledDesign
from tuner.space.tiling import Role, Tiling


@dataclass(frozen=True)
class Residence:
    """What a stage's cost depends on besides its own tiling: where its data is, and how often it is computed."""

    homes: tuple[int, ...]  # for each of its accesses, the level that holds the tensor to begin with
    box: tuple[tuple[str, int], ...]  # how much of a fused producer is computed for one block of its host
    blocks: float  # how many such blocks one thread computes


def residences(
    design: TiledDesign, caches: Caches, threads: int, weights_level: int = 0
) -> Iterator[tuple[Tiling, Tiling, Residence]]:
    """For each stage that `run` computes: its tiling, the tiling of its group's host, and its residence."""
    tilings = {name: tiling for name, tiling in design.tilings.items() if not tiling.profile.prepared}
    roles = {name: tiling.site.role for name, tiling in tilings.items()}
    tensors = {access.tensor for tiling in tilings.values() for access in tiling.profile.accesses}
    whole = {name for name in tensors if roles.get(name, Role.root) is Role.root}
    far = caches.level_for(sum(design.structure.tensor_bytes[name] for name in whole) / threads, threads)
    weights = {access.tensor for tiling in tilings.values() for access in tiling.profile.accesses if access.prepared}
    groups: list[list[Tiling]] = []
    for tiling in tilings.values():
        if tiling.site.role is Role.root:
            groups.append([])
        groups[-1].append(tiling)

    for root, *producers in groups:
        boxes = [(tiling, block_box(tiling, tilings)) for tiling in (root, *producers)] if producers else []
        # All that a block touches is live at once, and only its first reader fetches a part of a whole tensor.
        touched = {
            access.tensor: caches.footprint(access, box, 1).held
            for tiling, box in boxes
            for access in tiling.profile.accesses
            if roles.get(access.tensor) is not Role.tile
        }
        near = min(caches.level_for(sum(touched.values()), threads), far)
        homes = dict.fromkeys(tensors, near) | dict.fromkeys(whole, far)
        homes |= {name: max(far, weights_level) for name in weights}
        homes |= {name: IN_REGISTERS for name, role in roles.items() if role is Role.tile}
        blocks = prod(dim.extent / min(dim.block, dim.extent) for dim in root.dims) / (threads if root.threaded else 1)
        for tiling, box in reversed(boxes or [(root, {})]):
            found = tuple(homes[access.tensor] for access in tiling.profile.accesses)
            if tiling.profile.step_axis:
                found = _homes_in_a_step(tiling.profile, tilings.values(), caches, threads, far)
            residence = Residence(found, (), 1) if tiling is root else Residence(found, tuple(box.items()), blocks)
            yield tiling, root, residence
            homes |= {access.tensor: near for access in tiling.profile.accesses if access.tensor in whole}


def _homes_in_a_step(
    profile: Profile, tilings: Iterable[Tiling], caches: Caches, threads: int, far: int
) -> tuple[int, ...]:
    """What one step of a recurrence shares with the next stays near. The rest streams past."""

    def stays(access: Access) -> bool:
        is_kept_whole = access.written and profile.is_output
        return abs(access.strides.get(profile.step_axis or "", 0) or 0) <= 1 or (
            access.is_carried and not is_kept_whole
        )

    touched = {
        access.tensor: caches.footprint(access, tiling.profile.extents, 1).held / (threads if tiling.threaded else 1)
        for tiling in tilings
        if tiling.profile.step_axis
        for access in tiling.profile.accesses
    }
    near = min(caches.level_for(sum(touched.values()), threads), far)
    return tuple(near if stays(access) else far for access in profile.accesses)
