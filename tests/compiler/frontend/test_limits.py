import pytest

from compiler.frontend import computation_key, parse, work
from tests.compiler.frontend.helpers import definition, refusal


def nested(form, seed, times):
    for _ in range(times):
        seed = form.format(seed)
    return seed


def sized(size):
    return definition(f"X: f32[{size}]", "Y[()] = 1")


def computing(expression):
    return definition("X: f32[64], I: i64[64]", f"Y[i:64, j:64] = {expression}")


PAST_A_LIMIT = {
    "source": "#" * 70_000,
    "name": sized("N" * 101),
    "tower": sized("9**9**9"),
    "wrapped to nothing": sized("2**64"),
    "shift": sized("1 << 10**12"),
    "product": sized("*".join(["10**30"] * 100)),
    "float": sized("1e308 * 10"),
    "hexadecimal": sized("0x" + "f" * 60_000),
    "decimal": sized("9" * 60_000),
    "squaring": definition("", "N0 = 3", *(f"N{n + 1} = N{n} * N{n}" for n in range(200)), "Y[()] = 1"),
    "bytes": sized("2**17, 2**17"),
    "bytes beside an empty axis": sized("0, 2**30, 2**30, 2**30"),
    "total bytes": definition(", ".join(f"X{n}: f32[2**32]" for n in range(5)), "Y[()] = 1"),
    "rank": sized(", ".join("1" * 13)),
    "inputs": definition(", ".join(f"X{n}: f32[1]" for n in range(65)), "Y[()] = 1"),
    "stages": definition("", *(f"Y{n}[()] = 1" for n in range(257)), returns="Y0"),
    "loops": computing(f"sum[{', '.join(f'k{n}:1' for n in range(23))}](1)"),
    "work": computing("sum[k:10**5, l:10**5](X[i])"),
    "long chain": computing("+".join("1" * 30_000)),
    "shorter chain": computing("+".join(["X[i]"] * 200)),
    "parentheses": computing("(" * 5000 + "1" + ")" * 5000),
    "signs": computing("-" * 30_000 + "1"),
    "comparisons": computing("<".join(["X[i]"] * 5000)),
    "conjunction": computing(" and ".join(["i < j"] * 5000)),
    "arguments": computing(f"max({', '.join(['X[i]'] * 5000)})"),
    "gathers": computing(nested("I[{}]", "i", 60)),
    "powers": computing(nested("({} ** 8)", "X[i]", 30)),
    "truth values": computing(nested("({} or X[j])", "X[i]", 60)),
    "relations in an index": computing(f"X[i if {' and '.join(f'{n} * i > j' for n in range(100))} else j]"),
    "numbers in a layout": definition("X: u8[0]", "Y[()] = 1", f"layout(X, lambda a: a{' * 2**30' * 120} // 7)"),
    "conditions in indices": computing(f"X[{nested('(i if {} == j else j)', 'i', 40)}]"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_past_a_limit(name):
    assert "limit" in refusal(PAST_A_LIMIT[name]).cause


def test_more_than_two_billion_elements():
    program = parse(definition("X: f32[2**16, 2**15 + 1]", "Y[i:2**31 + 5] = X[i // 2**15 % 2**16, i % 2**15]"), {})
    assert work(program).bytes == 4 * 2 * (2**31 + 5)  # it reads no more elements than it writes


def test_real_use_is_well_inside():
    stencil = " + ".join(f"{r + s + 1} * pad(X[i + {r}, j - {s}], 0)" for r in range(11) for s in range(11))
    assert computation_key(parse(definition("X: f32[64, 64]", f"Y[i:64, j:64] = {stencil}"), {}))
    pieces = " else ".join(f"X[j - {2 * n}] if j < {2 * n + 2}" for n in range(48))
    assert computation_key(parse(definition("X: f32[2]", f"Y[j:98] = {pieces} else X[j - 96]"), {}))
    layer = "X{1}[n:8, h:56, w:56, k:64] = max(sum[r:3, s:3, c:64](pad(X{0}[n, h + r - 1, w + s - 1, c], 0) * F[r, s, c, k]), 0)"  # noqa: E501
    layers = [layer.format(n, n + 1) for n in range(256)]
    network = parse(definition("X0: f32[8, 56, 56, 64], F: f32[3, 3, 64, 64]", *layers, returns="X256"), {})
    assert len(network.stages) == 256
