"""ONNX's own node tests, compiled and run: `python -m tests.compiler.onnx.conformance` prints the manual's table."""

import copy
import sys
import textwrap
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from compiler.errors import ModelError
from compiler.onnx import SUPPORTED
from compiler.onnx.small_types import as_declared, as_passed
from tests.compiler.onnx.building import loaded

# The tests feed these as inputs. Exporters make them constants, and static shapes need them so.
_STATIC_FROM = dict.fromkeys(["Reshape", "Squeeze", "Unsqueeze", "Expand", "Tile", "Slice", "Split", "Pad"], 1)
_STATIC_FROM |= {"Resize": 1, "Upsample": 1, "If": 0, "CumSum": 1, "Dropout": 1, "Range": 0, "ConstantOfShape": 0}
_STATIC_FROM |= dict.fromkeys(["AffineGrid", "CenterCropPad", "Col2Im", "CumProd", "DFT", "TopK", "Unpack"], 1)
_STATIC_FROM |= dict.fromkeys(["BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix"], 0)
_STATIC_FROM |= {"MaxUnpool": 2, "STFT": 1}
_STATIC_FROM |= {name: 1 for name in SUPPORTED if name.startswith("Reduce")}

KNOWN_DIFFERENCES = {
    # Its data counts the window's overhang past the padding. PyTorch does not; test_exports.py holds us to PyTorch.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    # Their data has rounding noise of 1e-7 where the exact result, and ours, is 0.
    "test_dft_inverse",
    "test_dft_inverse_opset19",
}


@cache
def cases():
    """By operator: every test of a standard operator whose inputs and outputs are tensors of numbers."""
    with warnings.catch_warnings(action="ignore"):
        every = collect_testcases(None)
    found = defaultdict(list)
    for case in every:
        graph = case.model.graph
        types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
        is_numeric = types.isdisjoint([TensorProto.UNDEFINED, TensorProto.STRING])
        if is_numeric and not graph.node[0].domain and "expanded" not in case.name:
            found[graph.node[0].op_type].append(case)
    return dict(sorted(found.items()))


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else value


def run(case):
    """Gives the refusal if there is one, and raises if a result is wrong."""
    model, [(inputs, outputs)] = copy.deepcopy(case.model), case.data_sets
    node, feeds = (
        model.graph.node[0],
        dict(zip((value.name for value in model.graph.input), map(_array, inputs), strict=True)),
    )
    static = node.input[1:2] if node.op_type == "OneHot" else node.input[_STATIC_FROM.get(node.op_type, 99) :]
    for name in filter(None, static):
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(feeds.pop(name)), name))
    sizes = {
        size.dim_param or f"{value.name}_{axis}": np.shape(feeds[value.name])[axis]
        for value in model.graph.input
        for axis, size in enumerate(value.type.tensor_type.shape.dim)
        if value.name in feeds and not size.HasField("dim_value")
    }
    try:
        network = loaded(model, **sizes)
    except ModelError as error:
        if "not supported" in str(error) or "only those are supported" in str(error):
            return str(error)
        raise
    results = network({name: as_passed(np.asarray(array)) for name, array in feeds.items()}).values()
    for result, expected, output in zip(
        results, map(np.asarray, map(_array, outputs)), model.graph.output, strict=True
    ):
        assert result.dtype == as_passed(expected).dtype
        result = as_declared(result, output.type.tensor_type.elem_type)
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind in "iub":
            np.testing.assert_array_equal(result, expected)
        else:
            rtol = 2**-6 if expected.dtype.name == "bfloat16" else case.rtol  # as ONNX's own runner has it
            np.testing.assert_allclose(result.astype("f8"), expected.astype("f8"), rtol, case.atol)
    return None


def _verdict(case):
    try:
        refusal = run(case)
    except Exception as error:
        print(f"FAILED {case.name}: {type(error).__name__} {' '.join(str(error).split())[:400]}", file=sys.stderr)
        return "differ" if case.name in KNOWN_DIFFERENCES and isinstance(error, AssertionError) else "failed"
    if refusal:
        print(f"refused {case.name}: {refusal.splitlines()[-1].strip()}", file=sys.stderr)
    return "refused" if refusal else "passed"


def main():
    chosen = {name: found for name, found in cases().items() if name in sys.argv[1:] or not sys.argv[1:]}
    with ProcessPoolExecutor() as pool:
        pending = {name: pool.map(_verdict, found) for name, found in chosen.items()}
        counts = {name: Counter(verdicts) for name, verdicts in pending.items()}
    total = sum(counts.values(), Counter())
    listed = (f"{name}_{count['passed']}/{count.total()}" for name, count in counts.items() if name in SUPPORTED)
    others = (
        f"{name}_({count['passed']}_of_{count.total()})" for name, count in counts.items() if name not in SUPPORTED
    )
    for line in ", ".join(listed), f"Only on constants: {', '.join(others)}":
        print(textwrap.fill(line, 120).replace("_", " "), end="\n\n")
    print(
        f"{total.total()} tests of {len(counts)} operators:",
        ", ".join(f"{count} {verdict}" for verdict, count in total.most_common()),
    )
    return bool(total["failed"])


if __name__ == "__main__":
    sys.exit(main())
