import numpy as np
import pytest

from compiler.errors import DefinitionError
from compiler.frontend import computation_key, einsum_source, parse
from compiler.library import operators
from tests.compiler.frontend.helpers import run


@pytest.mark.parametrize(
    "spec", ["ik,kj->ij", " b i k, b j k -> b i j ", "ij->ji", "ii->i", "ii", "kj,ik", "i,i->", "i,,j->ij", "AB,BY->AY"]
)
def test_against_numpy(spec):
    operands = spec.replace(" ", "").partition("->")[0].split(",")
    sizes = {letter: 2 + n for n, letter in enumerate(sorted(set("".join(operands))))}
    arrays = [np.random.default_rng(0).random([sizes[c] for c in letters], "float32") for letters in operands]
    np.testing.assert_allclose(run(einsum_source(spec), *arrays, **sizes)[0], np.einsum(spec, *arrays), rtol=1e-5)


def test_it_is_the_same_computation_as_the_written_one():
    written = parse(operators()["matmul"].source, {"M": 2, "K": 3, "N": 4})
    assert computation_key(parse(einsum_source("ik,kj->ij"), {"i": 2, "k": 3, "j": 4})) == computation_key(written)


@pytest.mark.parametrize(
    ("spec", "column", "words"),
    [
        ("ik,kj->iz", 9, "`z`, which no operand has"),
        ("ik,kj->ii", 9, "`i` twice"),
        ("...k,k", 1, "`...` is not supported"),
        ("i->i->i", 5, "'-'"),
        ("i,j->i,j", 7, "','"),
        ("i]);x", 2, "']'"),
        ("->", 1, "no letters"),
        ("i," * 100 + "i", 1, "limit"),
    ],
)
def test_refusals(spec, column, words):
    with pytest.raises(DefinitionError) as caught:
        einsum_source(spec)
    assert words in caught.value.cause
    assert caught.value.column == column
