"""Which cache each stage finds its tensors in, when the kernel is called again and again."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from compiler.machine import Machine
from tuner.cost.memory import IN_REGISTERS, footprint, level_for
from tuner.space.design import Design
from tuner.space.fusion import block_box
from tuner.space.tiling import Role, Tiling


@dataclass(frozen=True)
class Setting:
    """What a stage's cost depends on besides its own tiling."""

    homes: tuple[int, ...]  # for each of its accesses, the level that holds the tensor to begin with
    box: tuple[tuple[str, int], ...]  # how much of a guest is computed for one block
    blocks: float  # how many of those one thread computes


def settings(design: Design, machine: Machine, threads: int) -> Iterator[tuple[Tiling, Tiling, Setting]]:
    """For each stage that `run` computes: its tiling, that of the stage at the root around it, and its setting."""
    tilings = {name: tiling for name, tiling in design.tilings.items() if not tiling.profile.prepared}
    roles = {name: tiling.site.role for name, tiling in tilings.items()}
    tensors = {access.tensor for tiling in tilings.values() for access in tiling.profile.accesses}
    whole = {name for name in tensors if roles.get(name, Role.root) is Role.root}
    far = level_for(sum(design.structure.tensor_bytes[name] for name in whole) / threads, machine, threads)
    groups: list[list[Tiling]] = []
    for tiling in tilings.values():
        if tiling.site.role is Role.root:
            groups.append([])
        groups[-1].append(tiling)

    for root, *guests in groups:
        boxes = [(tiling, block_box(tiling, tilings)) for tiling in (root, *guests)] if guests else []
        # All that a block touches is live at once, and only its first reader fetches a part of a whole tensor.
        touched = {
            access.tensor: footprint(access, box, 1).held
            for tiling, box in boxes
            for access in tiling.profile.accesses
            if roles.get(access.tensor) is not Role.tile
        }
        near = min(level_for(sum(touched.values()), machine, threads), far)
        homes = dict.fromkeys(tensors, near) | dict.fromkeys(whole, far)
        homes |= {name: IN_REGISTERS for name, role in roles.items() if role is Role.tile}
        blocks = prod(dim.extent / min(dim.block, dim.extent) for dim in root.dims) / (threads if root.threaded else 1)
        for tiling, box in reversed(boxes or [(root, {})]):
            found = tuple(homes[access.tensor] for access in tiling.profile.accesses)
            yield tiling, root, Setting(found, (), 1) if tiling is root else Setting(found, tuple(box.items()), blocks)
            homes |= {access.tensor: near for access in tiling.profile.accesses if access.tensor in whole}
