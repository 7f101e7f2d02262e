import pytest

from compiler.errors import DefinitionError
from compiler.frontend import parse
from tuner.reference import evaluate


def definition(inputs, *statements, returns="Y"):
    return "\n    ".join([f"def op({inputs}):", *statements, f"return {returns}"]) + "\n"


def refusal(source, params=None, **options):
    with pytest.raises(DefinitionError) as caught:
        parse(source, params or {}, **options)
    return caught.value


def run(source, *arrays, **params):
    return evaluate(parse(source, params), arrays)
