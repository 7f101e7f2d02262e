import copy
import ctypes
import gc
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import tilewright
from tests.tilewright.handmade import affine, affine_inputs, affine_of, copier, handmade, tensor
from tilewright.tensors import address, aligned_empty


@pytest.fixture(scope="module")
def kernel():
    return tilewright.load(affine())


def misaligned(array):
    moved = np.ndarray(array.shape, array.dtype, aligned_empty(array.nbytes + 1), 1)
    moved[...] = array
    return moved


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


AWKWARD = {
    "column-major": np.asfortranarray,
    "every other": lambda a: np.repeat(a, 2, -1)[..., ::2],
    "backwards": lambda a: a[::-1].copy()[::-1],
    "misaligned": misaligned,
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "unpickled": lambda a: pickle.loads(pickle.dumps(a)),
    "subclass": lambda a: a.view(np.recarray),
}


def test_inputs_go_in_order_or_by_name(kernel):
    x, w, b = affine_inputs()
    for y in kernel(x, w, b), kernel(x, B=b, W=w), kernel(read_only(x), w, b), kernel.bind(W=w)(B=b, X=x):
        assert_array_equal(y, affine_of(x, w, b), strict=True)
        assert address(y) % 64 == 0


@pytest.mark.parametrize("change", AWKWARD.values(), ids=AWKWARD)
def test_awkward_arrays_give_the_right_answer(kernel, change):
    x, w, b = affine_inputs()
    out = change(np.zeros_like(x))
    assert kernel.bind(W=change(w))(change(x), change(b), out=out) is out
    assert_array_equal(out, affine_of(x, w, b))


def test_a_strided_output_may_interleave_with_an_input(kernel):
    x, w, b = affine_inputs()
    both = np.repeat(x, 2, 1)
    kernel(both[:, ::2], w, b, out=both[:, 1::2])
    assert_array_equal(both[:, ::2], x)
    assert_array_equal(both[:, 1::2], affine_of(x, w, b))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda k, x, w, b: k(x, w), TypeError, r"takes 3 inputs \(X: float32\[4, 6\], .*got 2"),
        (lambda k, x, w, b: k(x, w, b, b), TypeError, "got 4"),
        (lambda k, x, w, b: k(x, W=w), TypeError, "missing: B"),
        (lambda k, x, w, b: k(x, w, b, X=x), TypeError, "X is bound or given already"),
        (lambda k, x, w, b: k(x, w, C=b), TypeError, "no input C"),
        (lambda k, x, w, b: k(x.T.copy(), w, b), ValueError, r"X must have shape \(4, 6\), got \(6, 4\)"),
        (lambda k, x, w, b: k(x.ravel(), w, b), ValueError, "X must have shape"),
        (lambda k, x, w, b: k(x, w, b.astype("i4")), TypeError, "B must have dtype float32, got int32"),
        (lambda k, x, w, b: k(x, w, address(b)), TypeError, "B must have dtype"),
        (lambda k, x, w, b: k(x, None, b), TypeError, "W must have dtype"),
        (lambda k, x, w, b: k(np.ma.array(x), w, b), TypeError, "masked"),
        (lambda k, x, w, b: k(x, w, b, out=x[:2].copy()), ValueError, "output Y must have shape"),
        (lambda k, x, w, b: k(x, w, b, out=x.astype("f8")), TypeError, "output Y must have dtype"),
        (lambda k, x, w, b: k(x, w, b, out=(x.copy(), x.copy())), TypeError, "one array for each"),
        (lambda k, x, w, b: k(x, w, b, out=address(x)), TypeError, "must be a NumPy array"),
        (lambda k, x, w, b: k(x, w, b, out=read_only(x)), ValueError, "Y is read-only"),
        (lambda k, x, w, b: k(x, w, b, out=x), ValueError, "Y overlaps X"),
        (lambda k, x, w, b: k(x.copy(), w, x[3, 2:], out=x), ValueError, "Y overlaps B"),
        (lambda k, x, w, b: k(x, w, b, out=as_strided(x.copy(), strides=(4, 4))), ValueError, "overlaps itself"),
        (lambda k, x, w, b: k.bind(X=x), TypeError, "cannot bind X: the const inputs of op are W"),
        (lambda k, x, w, b: k.bind(W=b), ValueError, "W must have shape"),
        (lambda k, x, w, b: k.renamed(["A", "A", "B"]), ValueError, "3 different input names"),
    ],
)
def test_a_wrong_call_is_a_clear_error_and_changes_nothing(kernel, call, error, message):
    inputs = affine_inputs()
    with pytest.raises(error, match=message):
        call(kernel, *inputs)
    assert all(map(np.array_equal, inputs, affine_inputs()))


def test_binding_takes_a_snapshot_and_an_unbound_call_does_not(kernel):
    x, w, b = affine_inputs()
    fast, before = kernel.bind(W=w), kernel(x, w, b)
    w += 1
    assert_array_equal(fast(x, b), before)
    assert_array_equal(kernel(x, w, b), affine_of(x, w, b))
    assert_array_equal(fast.bind(W=w)(x, b), affine_of(x, w, b))


def test_consts_can_be_bound_one_at_a_time():
    pair = [tensor(name, (), "i32", const=True) for name in "AB"]
    prepare = "*(int *)packed = *(const int *)consts[0] - *(const int *)consts[1];"
    kernel = tilewright.load(
        handmade(pair, [tensor("Y", (), "i32")], "*(int *)args[2] = *(const int *)packed;", prepare, packed_bytes=4)
    )
    assert kernel(7, 2) == kernel.bind(B=2)(7) == kernel.bind(B=2).bind(A=7)() == 5
    with pytest.raises(ValueError, match="A must fit in int32"):
        kernel(2**40, 2)
    with pytest.raises(TypeError, match="A must have dtype int32"):
        kernel(1.5, 2)


def test_scalars_empty_arrays_and_narrow_types_pass_through():
    given = [np.float64(2.5), np.empty((4, 0), "f4"), np.array([1.5, -3], ml_dtypes.bfloat16), np.array([True, False])]
    kernel = tilewright.load(copier(((), "f64", 8), ((4, 0), "f32", 4), ((2,), "bf16", 2), ((2,), "bool", 1)))
    results = kernel(*given)
    assert isinstance(results, tuple)
    for result, expected in zip(results, given, strict=True):
        assert_array_equal(result, expected, strict=True)
    assert kernel(7, *given[1:], out=list(results))[0] == 7
    with pytest.raises(ValueError, match="Y3 overlaps Y2"):
        kernel(*given, out=(*results[:3], results[2].view(bool)[:2]))


def test_layouts_are_hidden_from_the_caller():
    n, c = ["axis", 0], ["axis", 1]
    blocks = {"table": [n, ["//", c, 4]], "block": [["%", c, 4]], "table_shape": [3, 2], "block_shape": [4]}
    turned = {"table": [], "block": [c, ["+", ["*", n, 2], 1]], "table_shape": [], "block_shape": [6, 6]}
    run = """for (int n = 0; n < 3; n++) for (int c = 0; c < 6; c++) {
        ((short *)args[2])[c * 6 + n * 2 + 1] = ((short **)args[0])[n * 2 + c / 4][c % 4] + ((short **)args[0])[1][3];
        ((short **)args[3])[n * 2 + c / 4][c % 4] = ((short *)args[1])[c * 6 + n * 2 + 1];
    }"""
    inputs = [tensor("A", (3, 6), "i16", True, blocks), tensor("B", (3, 6), "i16", False, turned)]
    outputs = [tensor("Y", (3, 6), "i16", False, turned), tensor("Z", (3, 6), "i16", False, blocks)]
    kernel = tilewright.load(handmade(inputs, outputs, run))
    a = np.arange(18, dtype="i2").reshape(3, 6)
    for results in kernel(a, -a), copy.deepcopy(kernel.bind(A=a))(-a):
        assert_array_equal(results, (a, -a))


def test_a_bound_call_allocates_nothing(kernel):
    x, w, b = affine_inputs()
    fast, y = kernel.bind(W=w), np.empty_like(x)
    fast(x, b, out=y)
    tracemalloc.start()
    try:
        fast(x, b, out=y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 256  # the call's own tuple and dict; the slow way takes kilobytes


def test_a_call_releases_the_gil():
    run = """volatile int *flags = args[0];
    flags[0] = 1;
    for (i64 i = 0; i < 10000000000 && !flags[1]; i++) {}
    *(int *)args[1] = flags[1];"""
    kernel = tilewright.load(handmade([tensor("flags", (2,), "i32")], [tensor("Y", (), "i32")], run))
    flags = np.zeros(2, "i4")
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(kernel, flags)
        while not flags[0] and not answer.done():
            threading.Event().wait(0.001)
        flags[1] = 1
    assert answer.result() == 1


def test_calls_from_several_threads_do_not_share_scratch(kernel):
    def check(seed):
        x, w, b = affine_inputs(seed)
        expected, y = affine_of(x, w, b), np.empty_like(x)
        return all(np.array_equal(kernel(x, w, b, out=y), expected) for _ in range(1500))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(check, range(4)))


def test_the_host_can_bring_its_own_pool(kernel):
    task_type, order = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64), []

    @ctypes.CFUNCTYPE(None, task_type, ctypes.c_void_p, ctypes.c_int64)
    def backwards(task, closure, tasks):
        for t in reversed(range(tasks)):
            order.append(t)
            task(closure, t)

    tilewright.set_parallel_for(backwards)
    try:
        assert_array_equal(kernel(*affine_inputs()), affine_of(*affine_inputs()))
    finally:
        tilewright.set_parallel_for(None)
    kernel(*affine_inputs())
    assert order == [3, 2, 1, 0]
    with pytest.raises(TypeError, match="function pointer"):
        tilewright.set_parallel_for(print)


def test_a_renamed_kernel_keeps_its_names_when_saved(kernel, tmp_path):
    x, w, b = affine_inputs()
    kernel.save(tmp_path / "same.zip")
    assert (tmp_path / "same.zip").read_bytes() == affine()
    kernel.renamed(["B", "self", "X"]).save(tmp_path / "renamed.zip")
    renamed = tilewright.load(tmp_path / "renamed.zip")
    assert_array_equal(renamed.bind(self=w)(B=x, X=b), affine_of(x, w, b))
    assert (renamed.source, renamed.schedule) == (kernel.source, [{"op": "none"}])
    assert [entry["name"] for entry in kernel.manifest["inputs"]] == ["X", "W", "B"]


def test_the_low_level_entry_runs_on_the_callers_buffers(kernel):
    x, w, b = affine_inputs()
    entry, y = kernel.entry, np.empty_like(x)
    packed, workspace = aligned_empty(entry.packed_bytes), aligned_empty(entry.workspace_bytes)
    entry.prepare([x, w, b, y], packed)
    assert entry.run([x, w, address(b), y], packed, workspace, calls=3) > 0
    assert_array_equal(packed.view("f4"), 2 * w)
    assert_array_equal(y, affine_of(x, w, b))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_library_lives_exactly_as_long_as_its_kernels(kernel, tmp_path, monkeypatch):
    def mapped():
        return Path("/proc/self/maps").read_text().count(str(tmp_path))

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    x, w, b = affine_inputs()
    fast = tilewright.load(affine()).bind(W=w)
    gc.collect()
    assert mapped()
    assert not os.listdir(tmp_path)
    assert_array_equal(fast(x, b), affine_of(x, w, b))
    del fast
    assert not mapped()


def test_loading_needs_nothing_heavy_and_survives_fork(tmp_path):
    (tmp_path / "k.zip").write_bytes(affine())
    script = """
import os, sys, numpy as np, tilewright
kernel = tilewright.load(sys.argv[1])
def right():
    return (kernel(np.ones((4, 6), "f4"), np.ones(6, "f4"), np.ones(4, "f4")) == 4).all()
assert right()
if not (child := os.fork()):
    os._exit(0 if all(right() for _ in range(100)) else 1)
assert os.waitpid(child, 0)[1] == 0 and right()
assert not {"httpx", "http", "torch", "compiler", "tuner", "ziglang"} & set(sys.modules)
"""
    environment = os.environ | {"PYTHONPATH": str(Path(tilewright.__file__).parents[1]), "TILEWRIGHT_THREADS": "3"}
    subprocess.run([sys.executable, "-P", "-c", script, tmp_path / "k.zip"], check=True, timeout=60, env=environment)
