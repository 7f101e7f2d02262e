"""`tilewright profile`."""

from argparse import Namespace
from collections import Counter
from typing import Any

import numpy as np

from compiler.frontend import work
from compiler.narrowing import narrowed
from compiler.network import Network
from compiler.ranges import ranges_of
from service.cli import display
from service.cli.params import params_of
from service.errors import Refusal
from service.settings import Settings
from tilewright.bundle import Bundle
from tilewright.errors import damaged
from tilewright.figures import cost, figure
from tilewright.processor import for_this_machine
from tilewright.profiling import profiler_for
from tuner.jobs.kernel_tasks import kernel_tasks
from tuner.model_check.graph_harness import plausible_inputs
from tuner.records import Task


def profile(arguments: Namespace, settings: Settings) -> None:
    bundle = for_this_machine(Bundle.read(arguments.bundle))
    if not bundle.manifest.is_model:
        raise Refusal(422, f"{arguments.bundle} holds one operator, and only a model has kernels to tell apart")
    if not 0 < arguments.seconds <= 3600:
        raise Refusal(422, "--seconds must be above 0, and at most 3600")
    if not bundle.weights:
        raise damaged("it has no weights")
    sizes = _sizes(bundle, params_of(arguments.param, ()))
    values = list(sizes.values())
    profiler = profiler_for(
        bundle, bundle.weights.array, plausible_inputs([x.at(values) for x in bundle.manifest.inputs[:-1]])
    )
    profiler.at(values)
    profiler.warm()
    times = profiler.seconds_by_kernel(arguments.seconds)
    kernels = sorted(
        _kernels(Network.of(bundle.manifest.fields), sizes, np.median(times, 0)), key=lambda k: -k["share"]
    )
    total = float(np.median(times.sum(1)))
    if arguments.json:
        return display.print_json({"sizes": sizes, "seconds": total, "runs": len(times), "kernels": kernels})
    at = " ".join(f"{name}={value}" for name, value in sizes.items())
    display.print_facts({"call": f"{cost(total, 'seconds')}, the median of {len(times)}", "sizes": at})
    print()
    display.print_table("NAME CALLS TIME SHARE EACH GFLOP/S GB/S", map(_row, kernels))


def _sizes(bundle: Bundle, given: dict[str, Any]) -> dict[str, int]:
    sizes, ranges = {size.name: size for size in bundle.manifest.sizes}, ranges_of(bundle.manifest.params)
    for name, value in given.items():
        if name not in sizes:
            raise Refusal(422, f"the model has no range called {name!a:.80}; it has {', '.join(sizes) or 'none'}")
        if type(value) is not int or not sizes[name].low <= value <= sizes[name].high:
            raise Refusal(422, f"{name} must be one whole number in its range, {sizes[name].ends}")
    typical = {name: each.typical[0] for name, each in ranges.items() if each.typical}
    return {name: given.get(name, typical.get(name, size.high)) for name, size in sizes.items()}


def _kernels(network: Network, sizes: dict[str, int], seconds: Any) -> list[dict[str, Any]]:
    programs, flops, moved = (
        [task.program() for task in kernel_tasks(Task(""), network)],
        Counter[int](),
        Counter[int](),
    )
    for call, count in Counter(call._replace(addresses=()) for call in network.calls).items():
        amount = work(
            narrowed(programs[call.kernel], {name: (n, n) for name, n in network.call_sizes(call, sizes).items()})
        )
        flops[call.kernel] += count * amount.flops
        moved[call.kernel] += count * amount.bytes
    return [
        {
            "name": name,
            "calls": network.uses(n),
            "seconds": float(seconds[n]),
            "share": float(seconds[n] / (seconds.sum() or 1)),
            "flops": flops[n],
            "bytes": moved[n],
        }
        for n, name in enumerate(network.definitions)
    ]


def _row(kernel: dict[str, Any]) -> list[object]:
    seconds = kernel["seconds"]
    times = cost(seconds, "seconds"), f"{kernel['share']:.1%}", cost(seconds / kernel["calls"], "seconds")
    rates = (
        figure(kernel[amount] / seconds / 1e9) if seconds and kernel[amount] else None for amount in ("flops", "bytes")
    )
    return [kernel["name"], kernel["calls"], *times, *rates]
