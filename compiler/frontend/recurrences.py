"""`for` blocks: their heading, and the rule that a stage reads only the steps that have been computed."""

import ast
from dataclasses import dataclass

from compiler.frontend.syntax import Refusal, items, quote
from compiler.ir.expr import Axis, Index
from compiler.ir.program import Recurrence


@dataclass(frozen=True)
class ForBlock:
    recurrence: Recurrence
    steps: Axis
    positions: dict[str, int]  # for each stage in the block, which of its indices counts the steps

    def lag(self, tensor: str, indices: list[Index]) -> Index:
        """How many steps ago the element was computed."""
        return self.recurrence.lag(indices[self.positions[tensor]])

    def too_late(self, read: ast.expr, tensor: str, is_above: bool) -> Refusal:
        name = self.steps.name
        before = f"{name} {'+' if self.recurrence.is_reversed else '-'} 1"
        allowed = f"step `{name}` and those before it" if is_above else f"the steps before `{name}`, such as `{before}`"
        return Refusal(f"{quote(read)} may read a step of `{tensor}` that is not computed yet; here only {allowed} are")


def heading(block: ast.For) -> tuple[str, ast.expr, bool]:
    """The loop's variable, its number of steps, and whether they run backwards."""
    match block:
        case ast.For(ast.Name(name), ast.Call(ast.Name("range"), [steps], []), _, []):
            return name, steps, False
        case ast.For(ast.Name(name), ast.Call(ast.Name("reversed"), [ast.Call(ast.Name("range"), [steps], [])]), _, []):
            return name, steps, True
    raise Refusal("a block starts with `for t in range(T):` or `for t in reversed(range(T)):`, and has no `else`")


def step_positions(block: ast.For, variable: str) -> dict[str, int]:
    positions = {}
    for statement in block.body:
        match statement:
            case ast.Assign([ast.Subscript(ast.Name(name), axes) as target]):
                found = [n for n, axis in enumerate(items(axes)) if isinstance(axis, ast.Name) and axis.id == variable]
                if len(found) != 1:
                    example = f"`{name}[{variable}, i:N] = …`"
                    raise Refusal(f"a stage in this block has `{variable}` as one index, as in {example}", target)
                positions[name] = found[0]
            case ast.For():
                raise Refusal("`for` blocks do not nest", statement)
            case ast.Assign(_, ast.Call(ast.Attribute())) | ast.AnnAssign(_, _, ast.Call()) | ast.Return():
                raise Refusal(f"{quote(statement)} cannot be inside a `for` block", statement)
    return positions
