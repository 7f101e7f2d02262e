import pytest

from compiler.frontend import parse
from compiler.library import operators
from tuner.targets.hexagon.issue_rate import issue_limit


@pytest.mark.parametrize(
    ("name", "params", "limit"),
    [
        ("quantised_dense", {"M": 64, "K": 256, "N": 128}, (64 * 256 * 128 // 256, "multiplies")),
        ("matmul_int8", {"M": 1, "K": 128, "N": 128}, (1 + 128, "loads")),
        ("matmul_int8", {"M": 64, "K": 4, "N": 128}, (64 * 4, "stores")),
        ("quantised_add", {"N": 1, "H": 16, "W": 16, "C": 64}, (2 * 128, "loads")),
    ],
)
def test_the_busiest_resource_sets_the_limit(name, params, limit):
    operator = operators()[name]
    assert issue_limit(parse(operator.source, operator.defaults | params)) == limit
