"""PyTorch's own operator samples, in f32, through the back end: `python -m tests.pytorch.operator_samples`.

It needs `pip install expecttest`. Each result is compared with the operator's own in eager mode, not decomposed.
"""

import argparse
import random
import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy
from functools import partial
from multiprocessing import get_context
from unittest import mock

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

from tilewright.pytorch import fallbacks, segment

FAULTS = "wrong", "failed its check", "could not be built", "raised"
_UNDEFINED = ("empty", "new_empty", "resize")  # their elements are whatever the memory held


def _copy(tensor):
    """With the same strides, and the same storage around it."""
    return deepcopy(tensor) if tensor.layout is torch.strided else tensor.clone()


def verdict(operator, sample):
    """How the sample ran, and the details."""

    def call(function):
        copy = partial(pytree.tree_map_only, torch.Tensor, _copy)
        torch.compiler.reset()
        torch.manual_seed(0)
        return function(copy(sample.input), *copy(sample.args), **copy(sample.kwargs))

    def applied(*arguments, **keywords):
        return operator.op(*arguments, **keywords)

    def differs(backend):
        result = call(torch.compile(applied, backend=backend, dynamic=False))
        try:
            if not operator.name.startswith(_UNDEFINED):
                torch.testing.assert_close(result, wanted, rtol=1e-3, atol=1e-4, equal_nan=True)
        except AssertionError as difference:
            return " ".join(str(difference).split())[:200]
        return None

    try:
        wanted = call(applied)
    except Exception:  # a few need a GPU
        return "fails in eager mode", ""
    fallbacks._logged.clear()
    with mock.patch.object(segment.Segment, "_run", autospec=True, side_effect=segment.Segment._run) as kernels:
        try:
            fault = (difference := differs("tilewright")) and ("wrong", difference)
        except Exception as error:
            fault = "raised", f"{type(error).__name__}: {error!s:.300}"
    if fault:
        try:
            is_pytorchs = differs("aot_eager")
        except Exception:
            is_pytorchs = True
        return ("fails under aot_eager too", "") if is_pytorchs else fault
    reasons = "; ".join(sorted(fallbacks._logged))
    for failure in FAULTS[1:3]:
        if failure in reasons and "cannot be checked" not in reasons:  # as for a variance of one element
            return failure, reasons
    if reasons:
        return "partly compiled" if kernels.called else "falls back", reasons
    return "compiled" if kernels.called else "needs no kernel", ""


def verdicts(position, count):
    operator = op_db[position]
    torch.manual_seed(0)
    samples = list(operator.sample_inputs("cpu", torch.float32))
    chosen = random.Random(0).sample(samples, min(count, len(samples)))
    with warnings.catch_warnings(action="ignore"), mock.patch.object(fallbacks, "log"):
        return [
            (f"{operator.name}.{operator.variant_test_name}".rstrip("."), *verdict(operator, each)) for each in chosen
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=3, help="of each operator, drawn at random")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("names", nargs="*", help="of operators; the default is all that take f32 on a CPU")
    options = parser.parse_args()
    positions = [
        position
        for position, operator in enumerate(op_db)
        if torch.float32 in operator.supported_dtypes("cpu") and operator.name in (options.names or [operator.name])
    ]
    counts = Counter()
    with ProcessPoolExecutor(options.processes, get_context("spawn")) as pool:
        for found in pool.map(partial(verdicts, count=options.samples), positions):
            for name, outcome, details in found:
                counts[outcome] += 1
                print(f"{name}: {outcome} {details}", file=sys.stderr, flush=True)
    print(f"{counts.total()} samples of {len(positions)} operators: {dict(counts.most_common())}")
    sys.exit(any(counts[fault] for fault in FAULTS))


if __name__ == "__main__":
    main()
