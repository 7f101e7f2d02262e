"""Errors that point at a node of the syntax tree, and helpers for wording them."""

import ast
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class Refusal(Exception):
    """A fault in the user's text. Unless given a node, it is reported at the innermost one that was being read."""

    def __init__(self, cause: str, node: ast.AST | None = None) -> None:
        super().__init__(cause)
        self.cause, self.node = cause, node

    def place(self, node: ast.AST) -> None:
        self.node = self.node or node


class ParameterRefusal(Refusal):
    """A fault that lies in the parameters, and not in the text that uses them."""


@contextmanager
def at(node: ast.AST) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        refusal.place(node)
        raise


def quote(node: ast.AST) -> str:
    text = ast.unparse(node).partition("\n")[0]
    return f"`{text if len(text) <= 120 else text[:119] + '…'}`"


def suggest(name: str, known: Iterable[str]) -> str:
    """A "did you mean" clause for the nearest known name, or an empty string if none is near."""
    by_case = {other.lower(): other for other in sorted(known) if other != name}
    near = get_close_matches(name.lower(), by_case, n=1)
    return f"; did you mean `{by_case[near[0]]}`?" if near else ""


def counted(count: int, one: str, several: str) -> str:
    return f"{count} {one if count == 1 else several}"


def items(node: ast.expr) -> list[ast.expr]:
    """The elements of a tuple, or else the node by itself."""
    return node.elts if isinstance(node, ast.Tuple) else [node]


def plain_arguments(arguments: ast.arguments) -> list[ast.arg]:
    if arguments.vararg or arguments.kwarg or arguments.kwonlyargs or arguments.posonlyargs or arguments.defaults:
        raise Refusal("arguments cannot have defaults, `*` or `/`")
    return arguments.args
