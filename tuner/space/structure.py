"""The choices that come first and settle what the stages are: rewrites, inlining, and splitting reductions."""

from collections.abc import Container
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import prod

from compiler.errors import ScheduleError
from compiler.ir.expr import Index, Read, accesses
from compiler.ir.program import Program
from compiler.lower.packing import prepared_tensors
from compiler.machine import Machine
from compiler.rewrites import REWRITES
from compiler.schedule import Stage, State, Step, apply_step
from compiler.schedule.defaults import with_default_rewrites
from compiler.schedule.recurrences import is_momentary
from compiler.schedule.sparse_loops import is_scatter
from tuner.space.choices import Chooser
from tuner.space.profile import Profile, profile_stage

_WORTH_THREADS = 1 << 15  # the fewest terms in a stage that are worth sharing among threads


@dataclass(frozen=True, eq=False)
class Structure:
    """A state and the steps that led to it. Structures form a tree, which grows as the search visits it."""

    state: State
    steps: tuple[Step, ...]
    machine: Machine
    labels: dict[str, str]  # what questions call each stage: its position, so that choices survive a renaming
    _known_profiles: dict[int, tuple[Stage, Profile]] = field(default_factory=dict)  # shared by the whole tree
    _children: dict[str, "Structure | None"] = field(default_factory=dict)

    @staticmethod
    def of(program: Program, machine: Machine) -> "Structure":
        script = with_default_rewrites(program)
        labels = {name: str(n) for n, name in enumerate(script.state.scheduled)}
        return Structure(script.state, tuple(script.steps), machine, labels)

    @cached_property
    def profiles(self) -> dict[str, Profile]:
        prepared = prepared_tensors(self.state)
        return {name: self._profile(stage, prepared) for name, stage in self.state.scheduled.items()}

    @cached_property
    def readers(self) -> dict[str, list[str | None]]:
        """The names of the stages that read each stage. `None` stands for an extern stage."""
        stages = self.state.scheduled.items()
        return {name: [r.name if isinstance(r, Stage) else None for r in self.state.readers(s)] for name, s in stages}

    @cached_property
    def tensor_bytes(self) -> dict[str, int]:
        return {name: tensor.size * tensor.dtype.bytes for name, tensor in self.state.tensors.items()}

    def _profile(self, stage: Stage, prepared: set[str]) -> Profile:
        """A step leaves most stages as they were, and those keep their profiles."""
        if id(stage) not in self._known_profiles:
            self._known_profiles[id(stage)] = stage, profile_stage(self.state, stage, prepared, self.machine)
        return self._known_profiles[id(stage)][1]

    def after(self, step: Step) -> "Structure | None":
        """The structure that the step leads to, or `None` if the step is illegal here."""
        key = repr(step)
        if key not in self._children:
            try:
                state = apply_step(self.state, step)
            except ScheduleError:
                self._children[key] = None
            else:
                parent, new = self.labels[step["stage"]], [name for name in state.scheduled if name not in self.labels]
                labels = self.labels | {
                    name: f"{parent}.{step.get('rule', step['op'])}{n}" for n, name in enumerate(new)
                }
                self._children[key] = Structure(state, (*self.steps, step), self.machine, labels, self._known_profiles)
        return self._children[key]


def choose_structure(root: Structure, chooser: Chooser, threads: int, rewrites: Container[str]) -> Structure:
    structure = root
    for name in root.state.scheduled:
        rules = [rule for rule in _fitting_rules(root, name) if rule in rewrites]
        options = sorted(["none", *rules], key=lambda rule: rule == "none" or not REWRITES[rule].is_usual)
        rule = chooser.about(root.labels[name])("rewrite", options, structural=True)
        if rule != "none":
            structure = structure.after({"op": "rewrite", "stage": name, "rule": rule}) or structure
    # Readers come first, so that a stage is judged by the readers that it will end up with.
    for name in [*reversed(structure.state.scheduled)]:
        ask = chooser.about(structure.labels[name])
        if ask("inline", _inlining_options(structure, name), structural=True) == "yes":
            structure = structure.after({"op": "inline", "stage": name}) or structure
    for name in structure.state.scheduled:
        hoisted = None if structure.profiles[name].prepared else structure.after({"op": "hoist", "stage": name})
        if hoisted and chooser.about(structure.labels[name])("hoist", ["yes", "no"], structural=True) == "yes":
            structure = hoisted
    for profile in structure.profiles.values():
        structure = _share_reduction(structure, profile, chooser, threads)
    return structure


@lru_cache(maxsize=1024)
def _fitting_rules(root: Structure, name: str) -> list[str]:
    program = root.state.program
    rules = REWRITES.values() if name in program.tensors else ()
    return [rule.name for rule in rules if rule.applies(program, name) and rule.may_pay(program, name)]


@lru_cache(maxsize=4096)
def _inlining_options(structure: Structure, name: str) -> list[str]:
    state, profile = structure.state, structure.profiles[name]
    readers = [structure.profiles[reader] for reader in structure.readers[name] if reader]
    if profile.is_output or len(readers) < len(structure.readers[name]):
        return ["no"]
    if profile.step_axis and not is_momentary(state, state.stage(name)):
        return ["no"]
    if profile.prepared and not all(reader.prepared for reader in readers):
        return ["no"] if profile.reducing or profile.result_operations or len(profile.accesses) > 1 else ["yes", "no"]
    if profile.reducing:
        return ["yes"] if len(readers) == 1 and _is_epilogue(state.stage(readers[0].name), name) else ["no"]
    if sum(reader.reads_of(name) for reader in readers) <= state.tensors[name].size:
        return ["yes", "no"] if any(reader.reducing for reader in readers) else ["yes"]
    if profile.periods and not all(access.prepared for access in profile.operands):
        return ["no"]
    return ["no", "yes"] if profile.result_operations or any(a.padded_axes for a in profile.accesses) else ["yes", "no"]


def _is_epilogue(reader: Stage, reduction: str) -> bool:
    """Whether each element of the reader is made from its own element of the reduction."""
    reads = {read for result in reader.results for read in accesses(result) if read.tensor == reduction}
    if reader.reduction or len(reads) != 1 or not isinstance(read := reads.pop(), Read):
        return False
    wanted = {Index.of(axis.name) for axis in reader.axes if axis.extent > 1}
    return wanted <= set(read.indices) and not any(index.children() for index in read.indices)


def _share_reduction(structure: Structure, profile: Profile, chooser: Chooser, threads: int) -> Structure:
    """Cut a long reduction into parts, if it has too few results to keep every thread busy."""
    elements, terms = (prod(profile.extents[axis] for axis in own) for own in (profile.spatial, profile.reducing))
    stage, counts, most = structure.state.stage(profile.name), [4 * threads, threads, 1], 32 * threads
    axes = [axis for axis in profile.reducing if profile.extents[axis] >= 2 * threads]
    if stage.sparsity:  # each part of a scatter is a private copy of its results, which spares scanning keys twice
        axes = [axis for axis in axes if axis not in stage.sparsity.bounded and is_scatter(stage)]
        terms, counts, most = round(terms * profile.share) or 1, [threads, 1], round(profile.terms) // threads
    if threads == 1 or profile.prepared or profile.step_axis or not axes:
        return structure
    if elements * terms < _WORTH_THREADS or elements > most:
        return structure
    axis, parts = axes[0], chooser.about(structure.labels[profile.name])("parts", counts, structural=True)
    if parts == 1:
        return structure
    factor = -(-profile.extents[axis] // parts)
    if factor > 256:
        factor = -(-factor // 64) * 64
    cut = structure.after({"op": "split", "stage": profile.name, "loop": axis, "factor": factor})
    return (cut and cut.after({"op": "rfactor", "stage": profile.name, "loop": f"{axis}.o"})) or structure
