from compiler.frontend import Work, computation_key, family_key, parse, work
from compiler.library import operators
from tests.compiler.frontend.helpers import definition

BASE = definition(
    "A: f32[9], B: f32[9]",
    "Y[i:4] = sum[k:3](pad(A[2 * i + k - 1], 0) * B[k]) + 1",
    "layout(A, lambda x: (x // 2, x % 2))",
)


def keys(source, **params):
    program = parse(source, params)
    return computation_key(program), family_key(program)


def test_names_do_not_matter():
    renamed = definition(
        "Q: f32[N], P: f32[N]",
        "Spare[()] = 0",
        "Out[z:4] = sum[a:3](pad(Q[a - 1 + z * 2], 0) * P[a]) + 1",
        "layout(Q, lambda y: (y // 2, y % 2))",
        returns="Out",
    )
    assert keys(renamed.replace("def op", "def other"), N=9) == keys(BASE)


def test_numbers_change_the_computation_but_not_the_family():
    edits = [("[9]", "[10]"), ("i:4", "i:5"), ("k:3", "k:2"), ("2 * i", "i"), ("- 1]", "- 2]"), (", 0)", ", 1)")]
    edits += [("+ 1", "+ 2"), ("x // 2, x % 2", "x % 2, x // 2"), ("(x // 2, x % 2)", "((x // 2,), (x % 2,))")]
    found = [keys(BASE)] + [keys(BASE.replace(*edit)) for edit in edits]
    assert len({computation for computation, _ in found}) == len(found)
    assert len({family for _, family in found}) == 1


def test_structure_changes_both():
    edits = [
        ("sum", "max"),
        ("B[k]", "B[i]"),
        ("B[k]", "A[k]"),
        ("B: f32", "B: f16"),
        ("B: f32[9]", "B: const[f32[9]]"),
    ]
    edits += [("A: f32[9], B", "B: f32[9], A"), ("+ 1", "- 1")]
    found = [keys(BASE)] + [keys(BASE.replace(*edit)) for edit in edits]
    assert len({key for pair in found for key in pair}) == 2 * len(found)


def test_the_order_of_outputs_matters():
    stages = "Y[()] = 1", "Z[()] = 2.0"
    assert keys(definition("", *stages, returns="Y, Z")) != keys(definition("", *stages, returns="Z, Y"))


def test_work():
    def of(name, **params):
        return work(parse(operators()[name].source, params))

    assert of("matmul", M=2, K=3, N=5) == Work(flops=2 * 2 * 3 * 5, bytes=4 * (6 + 15 + 10))
    assert of("transpose", M=2, N=3) == Work(flops=0, bytes=48)
    assert of("norm", M=2, N=3).flops == 2 * 6 + 1
    assert of("conv1d", N=1, W=8, C=2, K=4, S=3, P=1, T=1, D=1).flops == 2 * 8 * 4 * 3 * 2
