"""Each way to run a network, or a step of its training. A contender's process takes one of them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch._inductor import config

from benchmarks.case import Case, Way
from benchmarks.pytorch.networks import INFERENCE, TRAINING, trainer

VERSION = torch.__version__

COMPILERS: dict[str, Callable[..., Any]] = {
    "Tilewright": partial(torch.compile, backend="tilewright", options={"strict": True}, dynamic=False),
    "eager": lambda function: function,
    "Inductor": partial(torch.compile, dynamic=False),
}


def configure_process(threads: int) -> None:
    torch.set_num_threads(threads)


def ways(case: Case | None, threads: int, name: str, compiler: str) -> Iterator[Way]:
    torch.compiler.reset()
    config.freezing = name in INFERENCE
    torch.set_grad_enabled(name in TRAINING)
    if name in TRAINING:
        yield Way("step", trainer(*TRAINING[name].seeded(), COMPILERS[compiler]))
    else:
        module, x = INFERENCE[name].seeded()
        yield Way("call", partial(COMPILERS[compiler](module), x), lambda y: y.numpy())
