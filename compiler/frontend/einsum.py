"""Writes the definition that an einsum string stands for."""

from string import ascii_letters

from compiler.errors import DefinitionError
from compiler.frontend import limits


def einsum_source(spec: str) -> str:
    """The definition of an `f32` einsum such as `"ik,kj->ij"`. Each letter is a parameter that gives its own size.

    Without `->`, the output has the letters that appear once, in order of character code, as in NumPy.
    """
    if len(spec) > limits.SOURCE_CHARACTERS:
        raise DefinitionError(f"the einsum is longer than the limit of {limits.SOURCE_CHARACTERS:,} characters")
    left, arrow, right = spec.partition("->")
    for column, character in enumerate(left + " " * len(arrow) + right, 1):
        in_output = column > len(left)
        if character not in ascii_letters and not character.isspace() and (character != "," or in_output):
            cause = "`...` is not supported; give every axis a letter" if character == "." else f"it has {character!r}"
            raise DefinitionError(f"an einsum is letters, commas and one `->`, as in `ik,kj->ij`: {cause}", 1, column)
        if in_output and character in ascii_letters:
            if character not in left:
                raise DefinitionError(f"the einsum's output has `{character}`, which no operand has", 1, column)
            if character in spec[len(left) : column - 1]:
                raise DefinitionError(f"the einsum's output has `{character}` twice", 1, column)
    operands = "".join(left.split()).split(",")
    letters = "".join(operands)
    if not letters:
        raise DefinitionError("the einsum has no letters; write it as in `ik,kj->ij`")
    if len(operands) > limits.INPUTS:
        raise DefinitionError(f"the einsum has more operands than the limit of {limits.INPUTS}")
    output = "".join(right.split()) if arrow else "".join(sorted(c for c in set(letters) if letters.count(c) == 1))
    summed = "".join(letter for letter in dict.fromkeys(letters) if letter not in output)
    names = [chr(ord("A") + n) if len(operands) < 25 else f"A{n}" for n in range(len(operands))]

    def listed(letters: str, form: str) -> str:
        return ", ".join(form.format(letter) for letter in letters) or "()"

    # A loop hides the parameter of its own name, but only inside the expression: `i:i` loops `i` over the size `i`.
    inputs = ", ".join(f"{name}: f32[{listed(axes, '{}')}]" for name, axes in zip(names, operands, strict=True))
    term = " * ".join(f"{name}[{listed(axes, '{}')}]" for name, axes in zip(names, operands, strict=True))
    body = f"sum[{listed(summed, '{0}:{0}')}]({term})" if summed else term
    return f"def einsum({inputs}):\n    Y[{listed(output, '{0}:{0}')}] = {body}\n    return Y\n"
