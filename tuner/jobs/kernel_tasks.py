"""A task for each of a model's kernels, under the conditions in which the model calls it."""

from dataclasses import replace
from itertools import islice, product
from typing import Any

from compiler.frontend import work
from compiler.ir.expr import Index
from compiler.ir.program import Program
from compiler.ir.sizes import sizes_in, value_at, varies
from compiler.network import Network
from compiler.ranges import MOST_TYPICAL, Params, ranges_of
from tuner.records import Device, KernelTask, Task

_FEW_WEIGHTS = 32 << 10  # bytes, which a kernel fetches too quickly for it to matter where from
_MOST_REACH = 256 << 20


def kernel_tasks(task: Task, network: Network, device: Device | None = None) -> list[KernelTask]:
    """Given the device, each is to be timed with its weights as far away as the model leaves them."""
    pairs = ((text, _kernel_params(network, n, task.params)) for n, text in enumerate(network.definitions.values()))
    tasks = [KernelTask(text, params, task.target, task.threads, task.rewrites) for text, params in pairs]
    if not device or device.machine.has_grid:  # a GPU's calls always rotate through copies of all their arguments
        return tasks
    sizes, machine = [_weight_bytes(each.program()) for each in tasks], device.machine
    total = sum(sizes[call.kernel] for call in network.calls)
    near = machine.l2_bytes * task.threads
    level, reach = (
        (2, min(4 * near, machine.l3_bytes // 2)) if total < machine.l3_bytes // 2 else (3, 2 * machine.l3_bytes)
    )
    return [
        replace(each, weights_level=level, reach=min(reach, _MOST_REACH))
        if _FEW_WEIGHTS < size < total - near
        else each
        for each, size in zip(tasks, sizes, strict=True)
    ]


def _weight_bytes(program: Program) -> int:
    """A table of which a call reads only a few rows does not count."""
    weights, flops = [t for t in program.inputs if t.const and not varies(*t.shape)], work(program).flops
    return sum(tensor.size * tensor.dtype.bytes for tensor in weights if tensor.size <= flops)


def _kernel_params(network: Network, kernel: int, given: Params) -> dict[str, Any]:
    """A kernel's size has typical values if all the model's sizes that it is made from have."""
    params, typical = network.params(kernel), {name: each.typical for name, each in ranges_of(given).items()}
    calls = [*network.calls, *(call for each in network.alternatives for call in each.values() if call)]
    for position, own in enumerate(params.values()):
        values: set[int] = set()
        for extent in {call.sizes[position] for call in calls if call.kernel == kernel}:
            names = [size.name for size in sizes_in(Index.of(extent))]
            combinations = islice(product(*(typical.get(name, ()) for name in names)), MOST_TYPICAL**2)
            values |= {value_at(extent, dict(zip(names, each, strict=True))) for each in combinations}
        own |= {"typical": sorted(values)[:: -(-len(values) // MOST_TYPICAL)]} if values else {}
    return params
