"""Which producers are fused into a later stage, their host, so that what they make never leaves the cache.

A fused producer is computed once for each of the host's blocks, or in registers for each of its tiles.
"""

from dataclasses import dataclass, field, replace
from math import prod

from tuner.space.choices import Chooser
from tuner.space.profile import MAX_PERIOD, Profile
from tuner.space.structure import Structure
from tuner.space.tiling import Role, Site, Tiling

_BLOCK_SHARE = 1.5  # times the L2 cache: the most that the producers may make for one block

Dependence = dict[str, frozenset[str]]  # for each axis of a stage, the host's axes that it follows


@dataclass
class Group:
    """A stage at the root and the producers that are fused into it, readers first."""

    host: str
    shared: frozenset[str]  # the host's axes along which every producer can be cut; only a stencil's margins repeat
    members: dict[str, Dependence]
    roles: dict[str, Role] = field(default_factory=dict)


def choose_groups(structure: Structure, chooser: Chooser, threads: int, fuses_blocks: bool) -> list[Group]:
    groups: list[Group] = []
    group_of: dict[str | None, Group] = {}
    for name, profile in reversed(structure.profiles.items()):
        group = only_group(structure, profile, group_of)
        if group:
            readers = [structure.profiles[reader] for reader in structure.readers[name] if reader]
            dependence = dependence_on(profile, readers, group)
            shared = group.shared & frozenset().union(*dependence.values())
            host = structure.profiles[group.host]
            if _fits_registers(profile, readers) and group.roles[readers[0].name] is not Role.tile:
                group.members[name], group.roles[name] = dependence, Role.tile
            elif (
                fuses_blocks
                and prod(host.extents[axis] for axis in shared) >= max(threads, 2)
                and (
                    any(_is_oversized(structure, a.tensor) for a in profile.accesses)
                    or wants_fusion(structure, name, chooser)
                )
            ):
                group.members[name], group.roles[name], group.shared = dependence, Role.block, shared
        if not group or name not in group.members:
            axes = {axis: frozenset([axis]) for axis in profile.spatial}
            group = Group(name, frozenset(axes), {name: axes}, {name: Role.root})
            groups.append(group)
        group_of[name] = group
    return groups


def wants_fusion(structure: Structure, name: str, chooser: Chooser) -> bool:
    return chooser.about(structure.labels[name])("fuse", ["yes", "no"], structural=True) == "yes"


def site_of(structure: Structure, group: Group, name: str, planned: dict[str, Tiling]) -> Site:
    """Where a member of the group is computed, given the tilings of the members that read it."""
    profile, role = structure.profiles[name], group.roles[name]
    local = frozenset(access.tensor for access in profile.accesses[:-1] if access.tensor in group.members)
    if role is Role.root:
        site = Site(role, tuple(profile.extents.items()), local_inputs=local)
        held = sum(structure.tensor_bytes[producer] for producer, kind in group.roles.items() if kind is Role.block)
        if not held:
            return site
        largest = (
            prod(profile.extents[axis] for axis in group.shared) * _BLOCK_SHARE * structure.machine.l2_bytes / held
        )
        return replace(site, whole_axes=frozenset(profile.spatial) - group.shared, largest_block=largest)
    readers = [planned[reader] for reader in structure.readers[name] if reader]
    extents = profile.extents | dict.fromkeys(profile.spatial, 1)
    for reader in readers:
        box = reader.tile_box if role is Role.tile else block_box(reader, planned)
        for access in (access for access in reader.profile.accesses[:-1] if access.tensor == name):
            for axis, subscript in zip(profile.spatial, access.subscripts, strict=True):
                extents[axis] = max(extents[axis], subscript.span(box))
    ragged = any(dim.blocks > 1 and dim.extent % dim.block for dim in planned[group.host].dims)
    host = readers[0].profile.name if role is Role.tile else group.host
    return Site(role, tuple(extents.items()), host, ragged=ragged, local_inputs=local)


def block_box(tiling: Tiling, planned: dict[str, Tiling]) -> dict[str, int]:
    """How much of a stage is computed for one block of its group's host."""
    site = tiling.site
    if site.role is Role.root:
        return tiling.box([dim.block for dim in tiling.dims])
    if site.role is Role.block or not site.host:
        return dict(site.extents)
    reader = planned[site.host]
    box, reads = (
        block_box(reader, planned),
        [a for a in reader.profile.accesses[:-1] if a.tensor == tiling.profile.name],
    )
    return {
        axis: max(access.subscripts[n].span(box) for access in reads) for n, axis in enumerate(tiling.profile.spatial)
    }


def only_group(structure: Structure, profile: Profile, group_of: dict[str | None, Group]) -> Group | None:
    """The one group that holds all of the stage's readers, if there is one and the stage may be fused into it."""
    found = [group_of.get(reader) for reader in structure.readers[profile.name]]
    if profile.is_output or not found or not found[0] or any(group is not found[0] for group in found):
        return None
    host = structure.profiles[found[0].host]
    return (
        found[0]
        if profile.prepared == host.prepared
        and not any(stage.is_sparse or stage.step_axis for stage in (profile, host))
        and host.spatial
        and all(profile.extents.values())
        and all(host.extents.values())
        else None
    )


def dependence_on(profile: Profile, readers: list[Profile], group: Group) -> Dependence:
    """An axis follows one of the host's only if every read of the stage moves along it in the same way."""
    made = [(reader, access) for reader in readers for access in reader.accesses[:-1] if access.tensor == profile.name]
    dependence = {}
    for n, axis in enumerate(profile.spatial):
        ways = {
            frozenset(
                (mover, *part[1:3])
                for part in access.subscripts[n].parts
                for mover in group.members[reader.name].get(part[0], ())
            )
            for reader, access in made
        }
        is_uniform = len(ways) == 1 and all(access.subscripts[n].is_regular for _, access in made)
        dependence[axis] = frozenset(way[0] for way in ways.pop()) if is_uniform else frozenset()
    return dependence


def _is_oversized(structure: Structure, name: str) -> bool:
    """Whether it is larger than both the L2 cache and every argument. Its stage and its readers are always fused."""
    program, sizes = structure.state.program, structure.tensor_bytes
    arguments = [*(tensor.name for tensor in program.inputs), *program.outputs]
    return sizes[name] > max(structure.machine.l2_bytes, *(sizes[argument] for argument in arguments))


def _fits_registers(profile: Profile, readers: list[Profile]) -> bool:
    """Whether it and its reader are both small unrolled transforms, so that no memory is needed between them."""
    if len(readers) != 1 or not all(stage.periods and not stage.reducing for stage in (profile, readers[0])):
        return False
    reads = [access for access in readers[0].operands if access.tensor == profile.name]
    return (
        len(reads) == 1
        and not reads[0].padded_axes
        and all(s.is_regular and s.extra < MAX_PERIOD for s in reads[0].subscripts)
    )
