"""Fuzzes the front end: a text is refused with a place inside it, or becomes a well-typed program.

For a longer run: python -m tests.compiler.frontend.fuzz FIRST_SEED COUNT
"""

import random
import re
import sys
from collections import Counter

from compiler.errors import DefinitionError
from compiler.frontend import computation_key, family_key, parse, work
from compiler.ir.dtypes import DType
from compiler.ir.expr import Binary, Cast, Compare, Const, Index, Read, Reduce, Select, Unary, walk
from compiler.ir.program import Compute
from compiler.library import operators
from compiler.rewrites import REWRITES

TYPES = [dtype.value for dtype in DType]
NUMBERS = ["0", "1", "2", "3", "7", "-1", "-3", "64", "255", "0.5", "-0.0", "1e39", "inf", "2**31", "2**62", "-2**63"]
OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "&", "|", "^", "<<", ">>", "<", "<=", "==", "!=", "and", "or"]
FUNCTIONS = ["abs", "exp", "log", "sqrt", "rsqrt", "tanh", "erf", "sigmoid", "sin", "cos", "floor", "ceil", "round"]
FUNCTIONS += ["expm1", "log1p", "atan2"]
FUNCTIONS += ["+", "-", "~", "not"]
REDUCERS = ["sum", "prod", "max", "min", "argmax", "argmin"]
ODDITIES = [*"()[],:=.*@'\"\\#\n\t\f\r\0é\u2028\ud800", "()", "...", "None", "True", "1j", "''", "f'{i}'", "lambda: 0"]
ODDITIES += ["lambda i, j: (j, i)", "extern", "layout", "const", "pad", "return", "if", "else", "9**9**9", "(N := 1)"]
EXTRA = """def extra(X: f16[M, N], s: const[i8[()]]):
    A[i:M, j:N] = X[i, j] if 0 < j <= i or s[()] else pad(X[s[()], j - 1], -inf)
    V: f16[M, 2]
    I: i64[M, 2]
    V, I = extern.topk(A)
    layout(X, lambda i, j: ((i, j // 4), (j % 4,)))
    layout(V, "nc-1024-2d")
    return V, I
"""
SEEDS = [(operator.source, operator.defaults) for operator in operators().values()] + [(EXTRA, {"M": 3, "N": 9})] * 8


def mutated(rng):
    source, params = rng.choice(SEEDS)
    tokens = re.findall(r'"""[\s\S]*?"""|\w+|\s+|.', source)
    for _ in range(rng.choice([0, 1, 1, 1, 2, 4])):
        place = rng.randrange(len(tokens))
        alike = [token for token in tokens if token.isidentifier() == tokens[place].isidentifier()]
        word = rng.choice(rng.choice([alike, alike, NUMBERS, OPERATORS, FUNCTIONS, REDUCERS, TYPES, ODDITIES]))
        tokens[place : place + rng.choice([0, 1, 1, 1, 3])] = rng.choice([[word], [word], []])
    odd = [0, 1, 1, 2, 2, 3, 5, -1, 0.5, 2**31, 2**63, 1e308]
    return "".join(tokens), {name: rng.choice(odd) if rng.random() < 0.1 else value for name, value in params.items()}


def expression(rng, loops, depth):
    def inner(more=()):
        return expression(rng, [*loops, *more], rng.randrange(depth))

    if not depth:
        return rng.choice([rng.choice(loops), f"({rng.choice(NUMBERS)})", f"{rng.choice('AB')}[{rng.choice(loops)}]"])
    axis = f"k{len(loops)}"
    return rng.choice(
        [lambda: f"({inner()} {rng.choice(OPERATORS)} {inner()})"] * 5
        + [
            lambda: f"({rng.choice(FUNCTIONS + TYPES)}({inner()}))",
            lambda: f"{rng.choice(['max', 'min'])}({inner()}, {inner()})",
            lambda: f"({inner()} if {inner()} else {inner()})",
            lambda: f"{rng.choice(REDUCERS)}[{axis}:{rng.choice([0, 1, 3, 4])}]({inner([axis])})",
            lambda: f"A[i64({inner()}){rng.choice(['', ' % 4'])}]",
            lambda: f"pad(B[i64({inner()})], {inner()})",
        ]
    )()


def generated(rng):
    inputs = ", ".join(f"{name}: {rng.choice(TYPES)}[4]" for name in "AB")
    body = expression(rng, ["i", "j"], rng.randint(1, 7))
    return f"def op({inputs}):\n    Y[i:4, j:{rng.choice([0, 1, 3, 3])}] = {body}\n    return Y", {}


def check_types(node, program):
    match node:
        case Binary(op, a, b) | Compare(op, a, b):
            assert a.dtype is b.dtype
            assert a.dtype is DType.bool if op in ("and", "or") else a.dtype.bits >= 32 or op in ("max", "min")
            assert op not in (("&", "|", "^", "<<", ">>") if a.dtype.is_float else ("/",))
        case Unary(op, value):
            assert value.dtype is DType.bool if op == "not" else value.dtype.bits >= 32
            assert op != "invert" if value.dtype.is_float else op in ("neg", "abs", "invert", "not")
        case Select(condition, then, otherwise):
            assert condition.dtype is DType.bool and then.dtype is otherwise.dtype
        case Reduce(reducer, _, body) if reducer.name in ("sum", "prod"):
            assert body.dtype.bits >= 32
        case Read(tensor, indices, dtype):
            assert (len(indices), dtype) == (len(program.tensors[tensor].shape), program.tensors[tensor].dtype)
        case Cast(value, dtype):
            assert value.dtype is not dtype
        case Const(value, dtype):
            assert dtype is not DType.i64 and (dtype.is_float or dtype.limits[0] <= value <= dtype.limits[1])
        case Index():
            assert all(child.dtype is DType.i64 for child in node.children())
            assert all(-(2**63) <= number < 2**63 for number in (node.offset, *(factor for _, factor in node.terms)))


def attempt(seed):
    rng = random.Random(seed)
    source, params = rng.choice([mutated, generated])(rng)
    try:
        try:
            program = parse(source, params)
        except DefinitionError as error:
            assert 1 <= error.line <= len(re.split("[\r\n]", source)) + 1 and error.column >= 1
            assert str(error).encode()
            return "refused"
        assert computation_key(program) != family_key(program) and work(program).flops >= 0
        rewritten = [r.apply(program, s) for r in REWRITES.values() for s in program.tensors if r.applies(program, s)]
        for version in (program, *rewritten):
            for stage in version.stages:
                for node in walk(stage.body) if isinstance(stage, Compute) else ():
                    check_types(node, version)
        return "accepted"
    except Exception as error:
        error.add_note(f"seed {seed}, params {params}:\n{source!a}")
        raise


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    print(Counter(map(attempt, range(first, first + count))))
