"""The rules for every GPU. They look only at strides, reuse and the device's limits."""

from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import product
from math import prod
from random import Random

from compiler.ir.instructions import MatrixInstruction
from compiler.machine import Machine
from compiler.schedule import Step
from compiler.schedule.defaults import across_grid
from compiler.schedule.script import Script
from tuner.space.choices import Answer, Ask, Chooser
from tuner.space.fusion import Group, dependence_on, only_group, wants_fusion
from tuner.space.profile import Access, Profile
from tuner.space.spaces import Space
from tuner.space.structure import Structure
from tuner.targets.gpu.batches import member_bytes, with_batches_in_blocks
from tuner.targets.gpu.plans import BatchPlan, GpuDesign, LaunchPlan, Product, ThreadMapping, TileSide
from tuner.targets.gpu.steps import write_batch_plan, write_plan

_SHORTEST_PRODUCT = 4  # along each of its axes
_LONG_REDUCTION = 8


class GpuSpace(Space[GpuDesign]):
    def design(self, given: Mapping[str, Answer], rng: Random | None = None) -> GpuDesign:
        chooser = Chooser(given, rng)
        structure = with_batches_in_blocks(self._choose_structure(chooser), chooser)
        batch_plans = tuple(_choose_batch_plans(structure, chooser))
        batched = {plan.host.profile.name for batch in batch_plans for plan in batch.stages}
        plans = tuple(_choose_plans(structure, batched, chooser))
        unplanned = tuple(p for name, p in structure.profiles.items() if name not in batched and _has_no_plan(p))
        self.effort += 1 + len(structure.profiles)
        return GpuDesign(chooser.choices, chooser.questions, structure, plans, batch_plans, unplanned)

    def schedule(self, design: GpuDesign) -> list[Step]:
        script = Script(design.structure.state, list(design.structure.steps))
        for plan in design.plans:
            write_plan(script, plan)
        for batch in design.batch_plans:
            write_batch_plan(script, batch)
        for profile in design.unplanned:
            across_grid(script, profile.name)
        return script.steps


def _has_no_plan(profile: Profile) -> bool:
    """Scatters, segments, and recurrences with a thread for each batch take the default schedule."""
    return profile.is_sparse or profile.step_axis is not None


def _choose_batch_plans(structure: Structure, chooser: Chooser) -> Iterator[BatchPlan]:
    """The products decide how many threads a block has, and the other stages use them all."""
    state, machine = structure.state, structure.machine
    for last in {stage.batch_loop: stage for stage in state.scheduled.values() if stage.follows is not None}.values():
        stages, products = state.companions(last), dict[str, LaunchPlan]()
        asks = {structure.profiles[stage.name]: chooser.about(structure.labels[stage.name]) for stage in stages}
        for profile, ask in asks.items():
            if axes := _product_axes(profile):
                products[profile.name] = _choose_product(profile, axes, machine, ask)
        threads = max((plan.threads for plan in products.values()), default=min(128, machine.block_threads))
        plans = (
            products.get(profile.name) or LaunchPlan(_choose_mapping(profile, threads, machine, ask), threads)
            for profile, ask in asks.items()
        )
        yield BatchPlan(tuple(plans), member_bytes(structure, stages[0].name))


def _choose_plans(structure: Structure, batched: Container[str], chooser: Chooser) -> Iterator[LaunchPlan]:
    def asker(name: str) -> Ask:
        return chooser.about(structure.labels[name], not structure.profiles[name].prepared)

    machine = structure.machine
    for group in _choose_groups(structure, batched, chooser):
        profile, ask = structure.profiles[group.host], asker(group.host)
        if not all(profile.extents.values()) or _has_no_plan(profile):
            continue
        if (axes := _product_axes(profile)) and ask("form", ["product", "plain"], structural=True) == "product":
            yield _choose_product(profile, axes, machine, ask)
            continue
        threads = ask("threads", [n for n in (256, 128, 64, 512, 1024) if n <= machine.block_threads] or [1])
        host, *producers = (
            _choose_mapping(structure.profiles[name], threads, machine, asker(name)) for name in group.members
        )
        transposed = _transposed_operand(profile)
        if producers:
            yield LaunchPlan(host, threads, _choose_rows(structure, group, ask), tuple(producers))
        elif transposed and ask("form", ["staged", "plain"], structural=True) == "staged":
            side = ask("side", [32, 64, 16])
            sizes = dict.fromkeys(profile.spatial, 1) | dict.fromkeys((transposed[0], profile.spatial[-1]), side)
            yield LaunchPlan(ThreadMapping(profile), threads, sizes, staged=(transposed[1],))
        else:
            yield LaunchPlan(host, threads)


def _choose_groups(structure: Structure, batched: Container[str], chooser: Chooser) -> list[Group]:
    """A producer joins its readers' launch if they can be cut into rows, one of which fits in shared memory."""
    groups: list[Group] = []
    group_of: dict[str | None, Group] = {}
    for name, profile in reversed(structure.profiles.items()):
        if name in batched:
            continue
        group = only_group(structure, profile, group_of)
        if group and not _product_axes(profile) and not _product_axes(structure.profiles[group.host]):
            readers = [structure.profiles[reader] for reader in structure.readers[name] if reader]
            dependence = dependence_on(profile, readers, group)
            joined = Group(
                group.host, group.shared & frozenset().union(*dependence.values()), group.members | {name: dependence}
            )
            fits = joined.shared and _row_bytes(structure, joined) <= 0.9 * structure.machine.shared_bytes
            if fits and wants_fusion(structure, name, chooser):
                group.shared, group.members = joined.shared, joined.members
        if not group or name not in group.members:
            axes = {axis: frozenset([axis]) for axis in profile.spatial}
            groups.append(group := Group(name, frozenset(axes), {name: axes}))
        group_of[name] = group
    return groups


def _row_bytes(structure: Structure, group: Group) -> float:
    rows = prod(structure.profiles[group.host].extents[axis] for axis in group.shared)
    return sum(structure.tensor_bytes[name] for name in group.members if name != group.host) / rows


def _choose_rows(structure: Structure, group: Group, ask: Ask) -> dict[str, int]:
    host = structure.profiles[group.host]
    *others, last = (axis for axis in host.spatial if axis in group.shared)
    most = min(0.9 * structure.machine.shared_bytes / _row_bytes(structure, group), host.extents[last])
    return dict.fromkeys(others, 1) | {
        last: ask("rows", [n for n in (8, 4, 2, 1, 16, 32, 64, 256) if n <= max(most, 1)])
    }


def _choose_mapping(profile: Profile, threads: int, machine: Machine, ask: Ask) -> ThreadMapping:
    """Several threads share each result if the reduction is contiguous in memory, or has few results."""
    widest = max(access.dtype.bytes for access in profile.accesses)
    runs = [machine.vector_bytes // max(widest, 2), 2, 1]
    long = [axis for axis in profile.reducing if profile.extents[axis] >= _LONG_REDUCTION]
    contiguous = [axis for axis in long if any(access.strides.get(axis) == 1 for access in profile.operands)]
    directions = ["terms", "results"] if contiguous else ["results", "terms"]
    if long and ask("vector", directions, structural=True) == "terms":
        axis = (contiguous or long)[-1]
        run = ask("run", list(dict.fromkeys(n for n in runs if n < profile.extents[axis]))) if contiguous else 1
        sizes = [machine.warp, threads, *([] if profile.step_axis else [4]), 8, 16, 64, 128]  # 8 runs span all banks
        teams = [n for n in dict.fromkeys(sizes) if n <= min(threads, profile.extents[axis] // run)]
        return ThreadMapping(profile, run, (axis, ask("team", teams or [1])))
    return ThreadMapping(profile, ask("run", list(dict.fromkeys(runs))))


def _transposed_operand(profile: Profile) -> tuple[str, Access] | None:
    """An operand that is transposed relative to the result, and the axis along which it is contiguous."""
    for access in profile.operands if not profile.reducing and _has_plain_operands(profile) else ():
        along = [axis for axis in profile.spatial[:-1] if access.strides.get(axis) == 1 and profile.extents[axis] >= 8]
        if along and access.strides.get(profile.spatial[-1], 0) not in (0, 1):
            return along[0], access
    return None


def _has_plain_operands(profile: Profile) -> bool:
    tensors = [access.tensor for access in profile.accesses]
    is_regular = all(subscript.is_regular for access in profile.operands for subscript in access.subscripts)
    return is_regular and all(tensors.count(access.tensor) == 1 for access in profile.operands)


def _product_axes(profile: Profile) -> tuple[str, str, str] | None:
    """The rows, the columns and the terms of a contraction, in which each of two operands is reused."""
    long = [axis for axis, extent in profile.extents.items() if extent >= _SHORTEST_PRODUCT]
    terms, spatial = ([axis for axis in axes if axis in long] for axes in (profile.reducing, profile.spatial))
    for column, row in product(reversed(spatial), repeat=2) if terms and _has_plain_operands(profile) else ():
        uses = {(row in access.strides, column in access.strides) for access in profile.operands}
        if uses >= {(True, False), (False, True)}:
            return row, column, max(reversed(terms), key=profile.extents.__getitem__)
    return None


def _fits(instruction: MatrixInstruction, profile: Profile, axes: tuple[str, str, str]) -> bool:
    """Its operand A must run along the rows alone, and B along the columns alone."""
    row, column, _ = axes
    dtypes = {(row in a.strides, column in a.strides): a.dtype for a in profile.operands}
    shape = instruction.rows, instruction.columns, instruction.terms
    return (
        bool(profile.factors)
        and dtypes == {(True, False): instruction.a, (False, True): instruction.b}
        and all(profile.extents[axis] >= size for axis, size in zip(axes, shape, strict=True))
    )


def _choose_product(profile: Profile, axes: tuple[str, str, str], machine: Machine, ask: Ask) -> LaunchPlan:
    row, column, terms = axes
    length = profile.extents[terms]
    fitting = {each.name: each for each in machine.matrix_instructions if _fits(each, profile, axes)}
    mma = fitting.get(ask("instruction", [*fitting, "plain"], structural=True))

    def side(name: str, axis: str, workers: Sequence[int], each: Sequence[int]) -> TileSide:
        """A tile may overhang a short axis, unless a matrix instruction computes it."""
        most = profile.extents[axis] * (1 if mma else 1.9)
        own = ask(f"{name} each", [n for n in each if n * min(workers) <= most] or [min(each)])
        return TileSide(axis, ask(f"{name} workers", [n for n in workers if n * own <= most] or [min(workers)]), own)

    if mma:
        sides = (
            side("row", row, (2, 4, 1), [mma.rows * n for n in (4, 2, 1)]),
            side("column", column, (2, 4, 1), [mma.columns * n for n in (4, 8, 2, 1)]),
        )
        depths = [mma.terms * n for n in (2, 1, 4) if mma.terms * n <= length]
    else:
        # A member's tile goes to shared memory, where a warp of narrower rows would meet its own banks again.
        across = (16, 32) if profile.step_axis and profile.extents[column] >= 16 else (16, 32, 8, 4)
        sides = side("row", row, (16, 8, 4), (4, 8, 2, 1)), side("column", column, across, (4, 8, 2, 1))
        depths = list(dict.fromkeys(min(n, length) for n in (16, 8, 32)))
    threads = sides[0].workers * sides[1].workers * (machine.warp if mma else 1)
    buffers = ask("buffers", [3, 4, 2, 1] if machine.copies_asynchronously else [2, 1])
    has_runs = all(access.strides.get(column, 1) == 1 or access.strides.get(terms) != 1 for access in profile.operands)
    is_pipelined = machine.copies_asynchronously and buffers > 1
    tiles = Product(*sides, terms, ask("depth", depths), buffers, mma, is_pipelined, has_runs)
    block = dict.fromkeys(profile.spatial, 1) | {side.axis: side.size for side in sides}
    copyable = (access for access in profile.operands if not access.is_carried)
    staged = tuple(a for a in copyable if terms in a.strides and (row in a.strides) != (column in a.strides))
    return LaunchPlan(ThreadMapping(profile), threads, block, staged=staged, product=tiles)
