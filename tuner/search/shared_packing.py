"""Makes one schedule pack its weights as another does, so that two cases can share one copy.

Any tile can read any panel, since a layout changes only where elements lie. The tile may then span several panels, or
a part of one.
"""

from compiler.ir.program import Program
from compiler.lower.packing import prepared_tensors
from compiler.schedule import Step, apply_schedule


class SharedPacking:
    def __init__(self, program: Program, steps: list[Step]) -> None:
        prepared, self._rewrites = prepared_tensors(apply_schedule(program, steps)), _rewrites(steps)
        self._copies = {step["tensor"]: step for step in steps if _packs(step) and step["tensor"] in prepared}

    def applied_to(self, steps: list[Step]) -> list[Step]:
        """After other rewrites the packed values differ, and so do they in another type. Those are left as they are."""

        def shared(step: Step) -> Step:
            ours = self._copies.get(step["tensor"]) if _packs(step) else None
            return step | {"layout": ours["layout"]} if ours and ours.get("dtype") == step.get("dtype") else step

        return list(map(shared, steps)) if _rewrites(steps) == self._rewrites else steps


def _packs(step: Step) -> bool:
    return step["op"] == "cache_read" and "layout" in step


def _rewrites(steps: list[Step]) -> list[Step]:
    return [step for step in steps if step["op"] == "rewrite"]
