"""The model's PyTorch module under `torch.compile`, with its weights frozen into the graph and prepacked."""

from collections.abc import Iterator
from functools import partial

import torch
from torch._inductor import config

from benchmarks.case import Case, Way
from benchmarks.kernels.peers import torch as eager
from benchmarks.models.peers import Entry
from benchmarks.models.zoo import MODELS

VERSION = torch.__version__


def configure_process(threads: int) -> None:
    eager.configure_process(threads)
    config.freezing = True


def ways(case: Case, threads: int, entry: Entry) -> Iterator[Way]:
    inputs = {name: torch.from_numpy(array) for name, array in entry.inputs(case).items()}
    yield Way("frozen", partial(torch.compile(MODELS[case.operator].module(), dynamic=False), **inputs))
