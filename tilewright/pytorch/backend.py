"""`torch.compile(module, backend="tilewright")`. PyTorch finds this by its entry point.

AOTAutograd turns what Dynamo captured into graphs of Core ATen operators that mutate nothing: one for inference, or a
forward and a backward one for training. Each becomes a `CompiledGraph`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.fx import GraphModule

from tilewright import helper
from tilewright.building import with_budget
from tilewright.cores import available_cores
from tilewright.pytorch.compiled_graph import CompiledGraph
from tilewright.pytorch.decompositions import decompositions
from tilewright.pytorch.plan import Role


def backend(
    module: GraphModule, examples: Sequence[Any], options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """`options` are a job's fields, and `strict`. PyTorch's own modes mean nothing here."""
    helper.start()  # it warms up while PyTorch traces
    fields = with_budget({name: value for name, value in (options or {}).items() if value is not None})
    is_strict = bool(fields.pop("strict", False))
    if torch.get_num_threads() < available_cores():
        fields.setdefault("threads", torch.get_num_threads())
    results: list[int] = []  # how many of the forward graph's outputs are the user's, once that is known

    def partition(joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **more: Any) -> Any:
        results.append(num_fwd_outputs)
        return min_cut_rematerialization_partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **more)

    def compiler(role: Callable[[], Role]) -> Callable[..., Any]:
        def compile_graph(graph: GraphModule, _: object) -> Callable[[list[Any]], Any]:
            compiled = CompiledGraph(graph, role(), fields, is_strict)

            def run(arguments: list[Any]) -> Any:
                return compiled.run(arguments)

            run._boxed_call = True  # type: ignore[attr-defined]  # it takes its arguments as one list
            return run

        return compile_graph

    compiled: Callable[..., Any] = aot_autograd(
        inference_compiler=compiler(lambda: Role(weights=_weights())),
        fw_compiler=compiler(lambda: Role(first_saved=results[-1] if results else None)),
        bw_compiler=compiler(lambda: Role(is_backward=True)),
        partition_fn=partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=False,
    )(module, examples)
    return compiled


def _weights() -> frozenset[int]:
    """The positions of the parameters and buffers that the graph being compiled does not change."""
    facts = (context := TracingContext.try_get()) and context.fw_metadata
    return frozenset(facts.static_input_indices) - {*facts.mutated_inp_runtime_indices} if facts else frozenset()
