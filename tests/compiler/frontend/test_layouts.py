import random
from itertools import product

import pytest

from compiler.errors import DefinitionError
from compiler.frontend import parse, parse_layout
from compiler.ir.dtypes import DType
from compiler.ir.program import Tensor
from tests.compiler.frontend.helpers import definition, refusal


def tensor(*shape):
    return Tensor("X", DType.u8, shape)


@pytest.mark.parametrize(
    ("text", "shape", "table", "block"),
    [
        ("nhwc-1024c-2d", (1, 2, 4, 2048), (1, 2, 4, 2), (1024,)),
        ("nhwc-2048c-2d", (1, 2, 4, 5), (1, 2, 4, 1), (2048,)),
        ("nc-1024-2d", (3, 1025), (3, 2), (1024,)),
        ("nc-2048-2d", (3, 2**30), (3, 2**19), (2048,)),
        ("nhwc-8h2w32c2w-2d", (64, 512, 510, 512), (64, 64, 128, 16), (8, 2, 32, 2)),
        ("nhwc-8h8w32c-2d", (1, 9, 8, 3), (1, 2, 1, 1), (8, 8, 32)),
        ("lambda n, c: (n, c // 8, c % 8)", (2**16, 2**16 + 1), (), (2**16, 2**13 + 1, 8)),
        ("lambda n, c: (c, 99999 - n)", (10**5, 10**5), (), (10**5, 10**5)),
        ("lambda n, c: n * 70000 + c", (2**16, 2**16), (), (65535 * 70000 + 65536,)),
        ("lambda n, c: (n, (n + c) % 2**16)", (2**16, 2**16), (), (2**16, 2**16)),
        ("lambda n, c: ((n * 999 + c) // 64, (n * 999 + c) % 64)", (6400, 999), (), (99900, 64)),
        ("lambda n, c: (c,)", (1, 2**30), (), (2**30,)),
        ("lambda c: (c % 3, c % 5)", (15,), (), (3, 5)),
    ],
)
def test_extents(text, shape, table, block):
    assert parse_layout(text, tensor(*shape)).extents(shape) == (table, block)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("nc-1025-2d", "did you mean `nc-1024-2d`?"),
        ("nhwc-1024c-2d", "`X` has 2 axes"),
        ("lambda n, c: (n, c // 2)", "elements [0, 0] and [0, 1] share a place"),
        ("lambda n, c: n * 7 + c", "elements [0, 7] and [1, 0] share a place"),
        ("lambda n, c: (n, c - 1)", "may be negative"),
        ("lambda n, c: n * c", "`n * c` cannot be a coordinate"),
        ("lambda n, c: (n, c // 0)", "cannot be a coordinate"),
        ("lambda n, c: (n, c * 0.5)", "only integers"),
        ("lambda n, c: (n * 2**33, c)", "limit"),
        ("lambda n, c: (n, c % 2**33)", "limit"),
        ("lambda n, n: (n, n)", "the same name"),
        ("lambda n, c: (n, ", "never closed"),
    ],
)
def test_refusals(text, words):
    with pytest.raises(DefinitionError) as caught:
        parse_layout(text, tensor(4, 8))
    assert words in caught.value.cause


def test_a_large_tensor_is_not_enumerated():
    with pytest.raises(DefinitionError, match="not provably one-to-one"):
        parse_layout("lambda n, c: (n, c // 8, c % 4)", tensor(2**16, 2**16))


def test_accepted_exactly_when_one_to_one():
    rng, accepted = random.Random(0), 0

    def coordinate(depth):
        if not depth:
            return rng.choice("ab")
        inner, k = coordinate(depth - 1), rng.choice([2, 3, 4, 6])
        return rng.choice([f"({inner} // {k})", f"({inner} % {k})", f"({inner} * {k} + {coordinate(depth - 1)})"])

    for _ in range(500):
        text = f"lambda a, b: ({', '.join(coordinate(rng.randrange(4)) for _ in range(rng.randint(1, 4)))},)"
        shape = rng.randint(1, 7), rng.randint(1, 9)
        places = [eval(text)(*point) for point in product(*map(range, shape))]
        if len(set(places)) == len(places):
            accepted += bool(parse_layout(text, tensor(*shape)))
        else:
            with pytest.raises(DefinitionError, match="share a place"):
                parse_layout(text, tensor(*shape))
    assert 100 < accepted < 400


def test_layouts_in_a_definition():
    lines = ["A[i:4, j:8] = X[i, j]", "Y[i:4, j:8] = A[i, j]", "layout(X, lambda n, c: (c // B, n, c % B))"]
    program = parse(definition("X: f32[4, 8]", *lines, "layout(Y, lambda n, c: (n, c))"), {"B": 4})
    assert program.inputs[0].layout.extents((4, 8)) == ((), (2, 4, 4))
    assert program.tensors["Y"].layout is None
    assert "`A` is neither" in refusal(definition("X: f32[4, 8]", *lines[:2], 'layout(A, "nc-1024-2d")')).cause
    assert "already has a layout" in refusal(definition("X: f32[4, 8]", *lines, lines[2]), {"B": 4}).cause
