"""A builder for schedules, used by the default schedules and by the search."""

from dataclasses import dataclass

from compiler.schedule.replay import Step, apply_step
from compiler.schedule.state import State


@dataclass
class Script:
    """Each step is applied as it is added, so an illegal one raises at once and `state` has the new loops."""

    state: State
    steps: list[Step]

    def add(self, op: str, stage: str, **fields: object) -> None:
        self.apply({"op": op, "stage": stage, **fields})

    def apply(self, step: Step) -> None:
        self.state = apply_step(self.state, step)
        self.steps.append(step)

    def split(self, stage: str, loop: str, factor: int) -> tuple[str, str]:
        self.add("split", stage, loop=loop, factor=factor)
        return f"{loop}.o", f"{loop}.i"

    def cut(self, stage: str, loop: str, extent: int, factor: int) -> tuple[list[str], list[str]]:
        """Split unless a part would have one iteration. Returns `[outer], [inner]`, where either list may be empty."""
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
