"""The small forms of faults that other tensor compilers have had, from definition to result, against plain NumPy."""

import numpy as np
import pytest

import compiler
import tilewright
from compiler.frontend import parse
from tests.scheduling import definition, imagined_device
from tuner.building.packaging import build_bundle
from tuner.records import KernelTask
from tuner.search import Search
from tuner.targets.cpu.host import host_machine
from tuner.targets.table import space_and_model

rng = np.random.default_rng(0)


def normal(*shape, dtype="f4"):
    return rng.standard_normal(shape).astype(dtype)


def whole(*shape, limit=99, dtype="i4"):
    return rng.integers(-limit, limit, shape).astype(dtype)


def case(name, inputs, stages, arrays, expected, outputs="Y"):
    return pytest.param(definition(inputs, stages, outputs), arrays, expected, id=name)


def normalised(x):
    return (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)


def softmax(x):
    return (e := np.exp(x - x.max(1, keepdims=True))) / e.sum(1, keepdims=True)


EXTREMES = np.array([[np.nan, *range(20)], [*range(20), np.nan], [-np.inf] * 21, [-5] * 21], "f4")
CASES = [
    case(
        "prime product",
        "A: f32[23, 131], B: f32[131, 19]",
        "Y[i:23, j:19] = sum[k:131](A[i, k] * B[k, j])",
        [normal(23, 131), normal(131, 19)],
        np.matmul,
    ),
    case("product of ones", "A: f32[1, 1]", "Y[i:1, j:1] = sum[k:1](A[i, k] * A[k, j])", [normal(1, 1)], np.square),
    case(
        "bytes that would saturate",
        "A: u8[7, 67], B: const[i8[67, 35]]",
        "Y[i:7, j:35] = sum[k:67](A[i, k] * B[k, j])",
        [np.full((7, 67), 255, "u1"), whole(67, 35, limit=128, dtype="i1")],
        lambda a, b: a.astype("i4") @ b,
    ),
    case(
        "strided padded window",
        "X: f32[13, 9]",
        "Y[h:7, c:9] = sum[r:3](pad(X[2 * h + r - 1, c], 0))",
        [normal(13, 9)],
        lambda x: sum(np.pad(x, [(1, 1), (0, 0)])[r : r + 13 : 2] for r in range(3)),
    ),
    case(
        "softmax of large values",
        "X: f32[5, 67]",
        "E[i:5, j:67] = exp(X[i, j] - max[k:67](X[i, k])); Y[i:5, j:67] = E[i, j] / sum[k:67](E[i, k])",
        [normal(5, 67) * 300],
        softmax,
    ),
    case(
        "masked by infinity",
        "X: f32[11, 11]",
        "E[i:11, j:11] = exp(X[i, j] if j <= i else -inf); Y[i:11, j:11] = E[i, j] / sum[k:11](E[i, k])",
        [normal(11, 11)],
        lambda x: softmax(np.where(np.tri(11), x, -np.inf)),
    ),
    case(
        "variance far from zero",
        "X: f32[3, 45]",
        "M[i:3] = sum[j:45](X[i, j]) / 45; V[i:3] = sum[j:45]((X[i, j] - M[i]) ** 2) / 45; "
        "Y[i:3, j:45] = (X[i, j] - M[i]) * rsqrt(V[i])",
        [normal(3, 45) + 100],
        normalised,
    ),
    case("no inputs", "", "Y[i:19] = i32(7)", [], lambda: np.full(19, 7)),
    case(
        "overlapping windows",
        "A: i32[21]",
        "Y[x:17] = sum[r:5](A[x + r])",
        [whole(21)],
        lambda a: np.convolve(a, [1] * 5, "valid"),
    ),
    case(
        "middle axis",
        "A: f32[3, 37, 11]",
        "Y[i:3, k:11] = sum[j:37](A[i, j, k])",
        [normal(3, 37, 11)],
        lambda a: a.sum(1),
    ),
    case(
        "tail of reciprocals",
        "A: f32[43]",
        "Y[()] = sum[k:43](1 / A[k])",
        [normal(43) ** 2 + 1],
        lambda a: (1 / a).sum(),
    ),
    case("maxima of NaN and negatives", "A: f32[4, 21]", "Y[i:4] = max[j:21](A[i, j])", [EXTREMES], lambda a: a.max(1)),
    case(
        "reduction read transposed",
        "A: f32[3, 4, 9]",
        "S[i:3, j:4] = sum[k:9](A[i, j, k]); Y[j:4, i:3] = S[i, j]",
        [normal(3, 4, 9)],
        lambda a: a.sum(2).T,
    ),
    case(
        "repacked channels",
        "X: f32[3, 5, 4]",
        "Y[c:6, h:5, v:2] = X[(2 * c + v) // 4, h, (2 * c + v) % 4]",
        [normal(3, 5, 4)],
        lambda x: x.transpose(0, 2, 1).reshape(6, 2, 5).transpose(0, 2, 1),
    ),
    case(
        "floored division",
        "A: i32[50], B: i32[50]",
        "Q[i:50] = A[i] // B[i]; R[i:50] = A[i] % B[i]",
        [whole(50), whole(50, limit=4)],
        np.divmod,
        "Q, R",
    ),
    case("negative index", "A: f32[12]", "Y[i:12] = A[(i - 5) % 12]", [normal(12)], lambda a: np.roll(a, 5)),
    case("sum past f16", "A: f16[66000]", "Y[()] = f16(sum[k:66000](A[k]) / 66000)", [np.ones(66000, "f2")], np.mean),
    case(
        "names of C",
        "char: f32[4], run: f32[4]",
        "double[args:4] = char[args] * run[args] + args",
        [normal(4), normal(4)],
        lambda a, b: a * b + np.arange(4),
        "double",
    ),
    case(
        "empty axis",
        "X: f32[3, 0]",
        "Y[i:3, j:0] = X[i, j]; S[i:3] = sum[j:0](X[i, j])",
        [normal(3, 0)],
        lambda x: (x, x.sum(1)),
        "Y, S",
    ),
    case("ties", "A: i32[5, 41]", "Y[i:5] = argmax[k:41](A[i, k])", [whole(5, 41, limit=2)], lambda a: a.argmax(1)),
    case(
        "f64 with a scalar",
        "X: f64[5, 7], b: f64[()]",
        "Y[i:5, j:7] = X[i, j] * b[()]",
        [normal(5, 7, dtype="f8"), normal(dtype="f8")],
        np.multiply,
    ),
    case(
        "one input twice",
        "X: f32[9, 16]",
        "Y[i:9, j:9] = sum[k:16](X[i, k] * X[j, k])",
        [normal(9, 16)],
        lambda x: x @ x.T,
    ),
    case(
        "clamped gather",
        "W: f32[6, 11], I: i64[4]",
        "Y[n:4, d:11] = W[I[n], d]",
        [normal(6, 11), np.array([5, 2**40, -1, 2])],
        lambda w, i: w[i.clip(0, 5)],
    ),
    case(
        "concatenation",
        "A: f32[3, 5], B: f32[3, 14]",
        "Y[i:3, j:19] = A[i, j] if j < 5 else B[i, j - 5]",
        [normal(3, 5), normal(3, 14)],
        lambda a, b: np.hstack([a, b]),
    ),
    case(
        "output read again",
        "X: f32[7, 13]",
        "E[i:7, j:13] = tanh(X[i, j]); S[j:13] = sum[i:7](E[i, j])",
        [normal(7, 13)],
        lambda x: (np.tanh(x), np.tanh(x).sum(0)),
        "E, S",
    ),
    case(
        "saturating cast",
        "X: f32[5]",
        "Y[i:5] = i8(X[i])",
        [np.array([-2.7, 1e9, np.nan, -np.inf, 127.9], "f4")],
        lambda _: np.array([-2, 127, 0, -128, 127]),
    ),
    case(
        "extern in between",
        "X: f32[3, 17]",
        "A[i:3, j:17] = -X[i, j]; S: f32[3, 17]; S = extern.sort(A); Y[i:3, j:17] = -S[i, j]",
        [normal(3, 17)],
        lambda x: -np.sort(-x),
    ),
    case(
        "tables of blocks",
        "X: f16[1, 1, 3, 1024]",
        'Y[n:1, j:3072] = X[n, 0, j // 1024, j % 1024]; layout(X, "nhwc-1024c-2d"); layout(Y, "nc-1024-2d")',
        [normal(1, 1, 3, 1024, dtype="f2")],
        lambda x: x.reshape(1, -1),
    ),
]


@pytest.mark.parametrize(("source", "arrays", "expected"), CASES)
@np.errstate(all="ignore")
def test_the_searchs_first_choice_is_right(source, arrays, expected):
    program, task, machine = parse(source, {}), KernelTask(source, threads=2), host_machine()
    schedule = next(Search(*space_and_model(program, task, imagined_device(machine))).first_choices()).schedule
    kernel = tilewright.load(build_bundle(compiler.generate(program, schedule, machine, 2), schedule, task, machine))
    results, wanted = kernel(*arrays), expected(*(a.astype("f8") if a.dtype.kind == "f" else a for a in arrays))
    for result, value in zip(*(x if isinstance(x, tuple) else (x,) for x in (results, wanted)), strict=True):
        assert result.shape == np.shape(value)
        np.testing.assert_allclose(result, value, rtol=1e-4, atol=1e-4)
