import ctypes
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import tilewright
from compiler import generate
from compiler.frontend import computation_key, parse
from compiler.ir.dtypes import DType
from compiler.ir.program import ExternCall
from tests.compiler.frontend.helpers import definition, refusal, run
from tests.tools import require
from tuner.building.packaging import build_bundle
from tuner.building.toolchain import build_library
from tuner.records import KernelTask
from tuner.reference import evaluate
from tuner.targets.cpu.host import host_machine

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "examples" / "externs"
GUARD = 64
nan, inf = np.nan, np.inf


def build(program, folder, compiler=None):
    """Every call of a program in one file, each exported. Returns a function that makes one call."""
    calls = [stage for stage in program.stages if isinstance(stage, ExternCall)]
    source = "".join(call.source for call in calls)
    for call in calls:
        arguments = ", ".join(f"p[{n}]" for n in range(len(call.inputs) + len(call.outputs) + 1))
        source += f'__attribute__((visibility("default"))) void run_{call.symbol}(void **p) '
        source += f"{{ {call.symbol}({arguments}); }}\n"
    flags = ["-Wall", "-Wextra", "-Werror", "-Wno-type-limits"]
    build_library({"calls.c": source}, folder / "calls.so", host_machine(), compiler, flags)
    library = ctypes.CDLL(str(folder / "calls.so"))

    def make(call, *arrays):
        sizes = [tensor.size * tensor.dtype.bytes for tensor in call.outputs] + [call.scratch_bytes]
        buffers = [np.full(size + GUARD, 0xA5, np.uint8) for size in sizes]
        pointers = [array.ctypes.data for array in (*arrays, *buffers)]
        library[f"run_{call.symbol}"]((ctypes.c_void_p * len(pointers))(*pointers))
        assert all((buffer[-GUARD:] == 0xA5).all() for buffer in buffers)
        return [b[:-GUARD].view(t.dtype.numpy_name).reshape(t.shape) for b, t in zip(buffers, call.outputs)]  # noqa: B905

    return make


def calls_on(operands):
    """All three built-ins on each (type, shape, k)."""
    inputs, statements, outputs = [], [], []
    for n, (dtype, shape, k) in enumerate(operands):
        whole, top = list(shape), [*shape[:-1], k]
        inputs.append(f"X{n}: {dtype}{whole}")
        statements += [f"S{n}: {dtype}{whole} = extern.sort(X{n})"]
        statements += [f"C{n}: {'i32' if dtype == 'bool' else dtype}{whole} = extern.cumsum(X{n})"]
        statements += [f"V{n}: {dtype}{top}", f"I{n}: {('i64', 'i32')[n % 2]}{top}", f"V{n}, I{n} = extern.topk(X{n})"]
        outputs += [f"{letter}{n}" for letter in "SCVI"]
    return definition(", ".join(inputs), *statements, returns=", ".join(outputs))


@pytest.mark.parametrize("compiler", [None, "gcc"])
def test_built_ins_match_their_references_bit_for_bit(tmp_path, compiler):
    operands = [(dtype.value, (2, 3, 45), 7) for dtype in DType]
    operands += [("f32", (301,), 301), ("f32", (3, 0), 0), ("i32", (0, 4), 2), ("f64", (2, 1), 1), ("u8", (2, 5), 0)]
    program = parse(calls_on(operands), {})
    make, rng = build(program, tmp_path, compiler and require(compiler)), np.random.default_rng(0)
    for call in program.stages:
        tensor = program.tensors[call.inputs[0]]
        values = rng.integers(-9, 9, tensor.shape) * (0.375 if tensor.dtype.is_float else 13)
        if tensor.dtype.is_float and call.function != "cumsum":
            special = rng.choice([nan, inf, -inf, -0.0, 1e-7], tensor.shape)
            values = np.where(rng.random(tensor.shape) < 0.3, special, values)
        array = values.astype(tensor.dtype.numpy_name)
        for result, expected in zip(make(call, array), call.reference(array), strict=True):
            assert result.tobytes() == expected.astype(result.dtype).tobytes(), (call.function, tensor)


def test_references():
    row = np.array([2, nan, -inf, 2, 5, nan], "float32")
    ordered, sums, values, indices = run(calls_on([("f32", (6,), 5)]), row)
    np.testing.assert_array_equal(ordered, [-inf, 2, 2, 5, nan, nan])
    np.testing.assert_array_equal(sums, [2, nan, nan, nan, nan, nan])
    np.testing.assert_array_equal(values, [nan, nan, 5, 2, 2])
    assert indices.tolist() == [1, 5, 4, 0, 3]
    assert run(calls_on([("i8", (3,), 1)]), np.array([100, 100, 1], "int8"))[1].tolist() == [100, -56, -55]


@pytest.mark.parametrize("dtype", [DType.f16, DType.bf16])
def test_every_half_converts_both_ways(tmp_path, dtype):
    (tmp_path / "convert.c").write_text(
        "static void EXTERN(const IN0_T *x, OUT0_T *y, void *scratch) { (void)scratch;"
        " for (int i = 0; i < IN0_SIZE; i++) y[i] = OUT0_PUT(IN0_GET(x[i])); }"
    )
    (tmp_path / "convert.py").write_text("check = reference = lambda inputs, outputs: None")
    statements = "A: f32[2**16] = extern.convert(H)", f"B: {dtype.value}[2**20] = extern.convert(F)"
    program = parse(definition(f"H: {dtype.value}[2**16], F: f32[2**20]", *statements, returns="A, B"), {}, tmp_path)
    make = build(program, tmp_path)
    halves = np.arange(2**16, dtype="uint16").view(dtype.numpy_name)
    floats = (np.arange(2**20, dtype="uint32") << 12).view("float32")
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(make(program.stages[0], halves)[0], halves.astype("float32"))
        narrowed = make(program.stages[1], floats)[0]
        np.testing.assert_array_equal(narrowed.astype("float32"), floats.astype(dtype.numpy_name).astype("float32"))


@pytest.mark.parametrize(
    ("statements", "words"),
    [
        (["Y: f32[2, 7] = extern.sort(X)"], "same type and shape; this call is (f32[2, 8]) -> f32[2, 7]"),
        (["Y: f32[2, 8] = extern.sort(X, X)"], "takes one tensor"),
        (["Y: f32[2, 8] = extern.sort()"], "takes one tensor"),
        (["Y: f16[2, 8] = extern.cumsum(X)"], "the input's type or a wider one"),
        (["Y: f32[2, 3] = extern.topk(X)"], "gives two"),
        (["Y: f32[2, 9]", "I: i64[2, 9]", "Y, I = extern.topk(X)"], "no longer than the input's"),
        (["Y: f32[2, 3]", "I: u8[2, 3]", "Y, I = extern.topk(X)"], "the indices are i64"),
        (["Y: f32[2, 3]", "I: i64[2, 3]", "Y, I = extern.topk(X, k=3)"], "only tensors"),
        (["Y: f32[2, 3]", "Y, Y = extern.topk(X)"], "assigned once"),
        (["Y: f32[2, 8] = extern.sort(Y)"], "`Y` has no value yet"),
    ],
)
def test_calls_are_checked(statements, words):
    assert words in refusal(definition("X: f32[2, 8]", *statements)).cause


def test_layouts_are_undone_around_a_call():
    layouts = "layout(X, lambda i, j: (j, i))", 'layout(Y, "nc-1024-2d")'
    program = parse(definition("X: f32[2, 3]", "Y: f32[2, 3] = extern.sort(X)", *layouts), {})
    assert [(name, bool(tensor.layout)) for name, tensor in program.tensors.items()] == [
        ("X", True),
        ("X.dense", False),
        ("Y.dense", False),
        ("Y", True),
    ]
    array = np.array([[3, 1, 2], [0, -1, 5]], "float32")
    np.testing.assert_array_equal(evaluate(pickle.loads(pickle.dumps(program)), [array])[0], np.sort(array))


def test_the_example():
    source = (EXAMPLE / "gated_average.tw").read_text()
    assert "no extern function `recurrence`" in refusal(source, {"B": 1, "T": 3}).cause
    program = parse(source, {"B": 1, "T": 3}, EXAMPLE)
    x = np.array([[8, 0, 4]], "float32")
    assert evaluate(program, [x, 0 * x])[0].tolist() == [[4, 2, 3]]
    machine, task = host_machine(), KernelTask(source, {"B": 1, "T": 3}, extern_folder=str(EXAMPLE))
    code = generate(program, "naive", machine, 1)
    assert (EXAMPLE / "recurrence.c").read_text() in code.source
    kernel = tilewright.load(build_bundle(code, [], task, machine))
    np.testing.assert_allclose(kernel(x, 0 * x), [[4, 2, 3]], rtol=1e-6)


def test_the_manual_shows_the_example():
    manual = (ROOT / "docs" / "externs.md").read_text(encoding="utf-8")
    for name in ("recurrence.c", "recurrence.py", "gated_average.tw"):
        assert (EXAMPLE / name).read_text() in manual


def test_a_changed_function_is_another_computation(tmp_path):
    def key():
        return computation_key(parse((EXAMPLE / "gated_average.tw").read_text(), {"B": 1, "T": 3}, tmp_path))

    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    before = key()
    (tmp_path / "recurrence.c").write_text((EXAMPLE / "recurrence.c").read_text().replace("double", "float"))
    assert key() != before


@pytest.mark.parametrize(
    ("python", "words"),
    [
        (None, "mine.py cannot be loaded: it is missing"),
        ("def check(:", "mine.py cannot be loaded: SyntaxError"),
        ("def check(inputs, outputs): pass", "does not define `reference`"),
        ("check = reference = lambda inputs, outputs: inputs[5]", "IndexError"),
    ],
)
def test_a_faulty_registration(tmp_path, python, words):
    (tmp_path / "mine.c").touch()
    if python:
        (tmp_path / "mine.py").write_text(python)
    assert words in refusal(definition("X: f32[2]", "Y: f32[2] = extern.mine(X)"), extern_folder=tmp_path).cause
