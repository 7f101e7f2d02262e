"""Gives a model's kernel sizes of its own, and says how each follows from the model's.

A layer that takes `B * L` rows, or an image of height `(H + 3) // 4`, is simplest as a kernel of `M` rows or of height
`M`. It is then the same kernel as in any other model. Where that loses something that the formula needs, the kernel
takes the model's sizes.
"""

from collections.abc import Iterator
from dataclasses import replace

from compiler.ir.expr import Atom, Expr, Index, Opaque, Quotient, Size
from compiler.ir.facts import Facts
from compiler.ir.program import Program, fresh
from compiler.ir.sizes import capacity, extent_of, least, varies
from compiler.narrowing import sizes_used, with_atoms_replaced
from compiler.ranges import MOST_RANGES

_NAMES = "MNPQRSTU"
_MARK = "'"  # no name of a kernel's own size can be mistaken for a model's while both are in the program


def with_own_sizes(program: Program) -> Iterator[tuple[Program, dict[str, int]]]:
    """The program in each form that may serve, best first, with the value of each of its sizes by name."""
    used = sizes_used(program)
    if not used:
        yield program, {}
        return
    lengths = [extent for tensor in program.tensors.values() for extent in tensor.shape if varies(extent)]
    for chosen in lengths, list(map(extent_of, used)):
        if found := _in_terms_of(program, chosen):
            yield found


def _in_terms_of(program: Program, extents: list[int]) -> tuple[Program, dict[str, int]] | None:
    known: dict[Atom, Index] = {}
    values: dict[Size, int] = {}

    def replacement(atom: Atom) -> Index | None:
        for other, value in known.items() if isinstance(atom, Quotient) and atom not in known else ():
            # `(H + 7) // 8` is `(M + 1) // 2`, if `M` is `(H + 3) // 4`.
            if isinstance(other, Quotient) and isinstance(atom, Quotient) and not atom.divisor % other.divisor:
                gap = atom.value - other.value
                if not gap.terms and not gap.offset % other.divisor:
                    return Facts().floordiv(value + gap.offset // other.divisor, atom.divisor // other.divisor)
        return known.get(atom)

    for extent in extents:
        length = Index.of(extent)
        atoms = [atom for atom, _ in length.terms]
        if len(atoms) == 1 and replacement(atoms[0]) is None and not _is_made_of(atoms[0], known):
            value = extent if length.terms[0][1] == 1 else extent_of(Index.of(atoms[0]))
            size = Size(f"{_MARK}{len(values)}", least(value), capacity(value))
            known[atoms[0]], values[size] = Index.of(size) - Index.of(value).offset, value
    changed = with_atoms_replaced(program, replacement)
    if not values.keys() >= set(own := sizes_used(changed)) or len(own) > MOST_RANGES:
        return None
    named = {
        size: replace(size, name=fresh(name, set(program.tensors))) for size, name in zip(own, _NAMES, strict=False)
    }
    renamed: dict[Atom, Index] = {Opaque(old): Index.of(new) for old, new in named.items()}
    result = replace(with_atoms_replaced(changed, renamed.get), sizes=tuple(named.values()))
    return result, {new.name: values[old] for old, new in named.items()}


def _is_made_of(atom: Atom, known: dict[Atom, Index]) -> bool:
    parts: tuple[Expr, ...] = () if isinstance(atom, str) else (atom.value, *atom.value.children())
    inner = [each for part in parts if isinstance(part, Index) for each, _ in part.terms if each != atom]
    return bool(inner) and all(each in known or _is_made_of(each, known) for each in inner)
