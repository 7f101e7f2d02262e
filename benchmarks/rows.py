"""The benchmark's rows: library operators at fixed shapes. Images are NHWC, and padded to keep their size."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from benchmarks.case import Array, Case
from compiler.frontend import parse, work
from compiler.ir.program import Program, Tensor
from compiler.library import operators
from tuner.reference import evaluate

_FLOPS_PER_BYTE = 8  # below this, a row is held against the copy bandwidth and not the FMA peak


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    operator: str
    params: dict[str, int | float]
    starred: bool = False  # studies of the search use these
    needed: float = 1.0  # the share of the arithmetic, as written, that is not skipped by a condition

    @cached_property
    def source(self) -> str:
        return operators()[self.operator].source

    @cached_property
    def program(self) -> Program:
        return parse(self.source, self.params)

    @property
    def flops(self) -> float:
        return work(self.program).flops * self.needed

    @property
    def bytes(self) -> int:
        return work(self.program).bytes

    @property
    def memory_bound(self) -> bool:
        return self.flops < _FLOPS_PER_BYTE * self.bytes

    def case(self) -> Case:
        """Seeded inputs over each type's whole range, so that a saturating int8 product shows as wrong."""
        generator = np.random.default_rng(0)

        def draw(tensor: Tensor) -> Array:
            if tensor.dtype.is_float:
                return generator.standard_normal(tensor.shape, np.float32).astype(tensor.dtype.numpy_name, copy=False)
            return generator.integers(*tensor.dtype.limits, tensor.shape, endpoint=True).astype(tensor.dtype.numpy_name)

        inputs = list(map(draw, self.program.inputs))
        [expected] = evaluate(self.program, inputs)
        return Case(self.operator, self.params, inputs, np.array(expected, order="C"))


def _product(m: int, k: int, n: int, **more: int) -> dict[str, int | float]:
    return {"M": m, "K": k, "N": n, **more}


def _window(side: int, channels: int, size: int, stride: int = 1, **more: int) -> dict[str, int | float]:
    padding = (size - 1) // 2
    return {"N": 1, "H": side, "W": side, "C": channels, "R": size, "S": size, "P": padding, "T": stride, **more}


ROWS = (
    Row("matmul", "matmul", "matmul", _product(1024, 1024, 1024), starred=True),
    Row("small-matmul", "small matmul", "matmul", _product(128, 128, 128)),
    Row("prime-matmul", "prime matmul", "matmul", _product(509, 1021, 251), starred=True),
    Row("dense", "dense + bias + ReLU", "dense_relu", _product(128, 768, 3072), starred=True),
    Row("matvec", "matrix-vector", "matvec", {"K": 4096, "N": 4096}),
    Row("batched-qk", "batched Q·Kᵀ", "batch_matmul_transposed", _product(128, 64, 128, B=12)),
    Row("int8-matmul", "int8 matmul", "matmul_int8", _product(128, 768, 768)),
    Row("stem-conv", "stem conv + bias + ReLU", "conv2d_bias_relu", _window(224, 3, 7, 2, K=64)),
    Row("conv", "3×3 conv + bias + ReLU", "conv2d_bias_relu", _window(56, 64, 3, K=64), starred=True),
    Row("deep-conv", "deep conv + bias + ReLU", "conv2d_bias_relu", _window(7, 512, 3, K=512)),
    Row("depthwise", "depthwise conv", "conv2d_depthwise", _window(112, 32, 3), starred=True),
    Row("transposed-conv", "transposed conv", "conv2d_transposed", _window(16, 128, 4, 2, K=64), needed=1 / 4),
    Row("softmax", "softmax", "softmax", {"M": 1536, "N": 128}, starred=True),
    Row("layer-norm", "layer norm", "layer_norm", {"M": 512, "N": 768, "epsilon": 1e-5}),
    Row("gelu", "bias + GELU (erf)", "bias_gelu", {"M": 128, "N": 3072}),
    Row("attention", "causal attention", "causal_attention", {"B": 12, "L": 128, "D": 64}, True, needed=129 / 256),
    Row("transpose", "transpose", "transpose", {"M": 2048, "N": 2048}, starred=True),
    Row("norm", "Frobenius norm", "norm", {"M": 1024, "N": 1024}),
)
STARRED = tuple(row for row in ROWS if row.starred)


def select(names: Sequence[str]) -> list[Row]:
    """Rows by name. "all" and "starred" stand for several."""
    known = {"all": ROWS, "starred": STARRED} | {row.name: (row,) for row in ROWS}
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"no row is called {unknown[0]}; choose from {', '.join(known)}")
    return list({row.name: row for name in names for row in known[name]}.values())


def random_rows(count: int, seed: int = 0) -> list[Row]:
    """Matmuls, convolutions, depthwise convolutions and softmaxes in turn, with log-uniform sizes."""
    generator = random.Random(seed)

    def size(low: int, high: int) -> int:
        return round(math.exp(generator.uniform(math.log(low), math.log(high))))

    def draw(kind: int) -> tuple[str, str, dict[str, int | float]]:
        stride = generator.choice([1, 1, 2])
        if kind == 0:
            m, k, n = (size(32, 1536) for _ in range(3))
            return f"matmul {m}×{k}×{n}", "matmul", _product(m, k, n)
        if kind == 1:
            side, c, k, r = size(7, 112), size(8, 256), size(16, 256), generator.choice([1, 3, 3, 5])
            return f"conv {side}² {c}→{k} {r}×{r}/{stride}", "conv2d_bias_relu", _window(side, c, r, stride, K=k)
        if kind == 2:
            side, c, r = size(14, 128), size(16, 384), generator.choice([3, 3, 5, 7])
            return f"depthwise {side}² {c} {r}×{r}/{stride}", "conv2d_depthwise", _window(side, c, r, stride)
        m, n = size(32, 4096), size(16, 2048)
        return f"softmax {m}×{n}", "softmax", {"M": m, "N": n}

    return [Row(f"random-{seed}-{number}", *draw(number % 4)) for number in range(count)]
