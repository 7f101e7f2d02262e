"""What the service asks of the compiler about an ONNX model. `onnx` is optional, so it is imported on demand."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from compiler.frontend import Work
from compiler.ir.sizes import extent_of, value_at
from compiler.model_options import ModelOptions
from compiler.network import Network
from compiler.ranges import Params, Sizes, ranges_of
from service import costs
from service.analysis.definitions import Analysis
from service.errors import Refusal
from service.params import in_call_order, normalised
from service.schemas import ModelRequest, signature
from tuner.jobs.budget import parts_of
from tuner.jobs.kernel_tasks import kernel_tasks
from tuner.jobs.onnx_files import import_network, require_onnx
from tuner.records import HashedFile, OnnxFiles, Task


def locations_in(onnx: HashedFile) -> list[str]:
    """The files of external data that a model names. They are a user's text, and not to be trusted as paths."""
    if onnx.is_stored_graph:
        return []
    require_onnx()
    from compiler.onnx import external_locations

    return external_locations(onnx.mapped())


def work_of(network: Network, params: Params) -> costs.WorkAt:
    """The network must still have its weights. The answer does not keep them."""
    kernels = [costs.work_of(task.program()) for task in kernel_tasks(Task("", dict(params)), network)]
    arguments, weight_bytes = (*network.inputs, *network.outputs), network.weight_bytes
    calls, network = Counter(call._replace(addresses=()) for call in network.calls), replace(network, weights=())

    def work_at(sizes: Sizes) -> Work:
        amounts = [(n, kernels[call.kernel](network.call_sizes(call, sizes))) for call, n in calls.items()]
        flops, read = sum(n * each.flops for n, each in amounts), sum(n * each.const_bytes for n, each in amounts)
        moved = sum(value_at(tensor.size, sizes) * tensor.dtype.bytes for tensor in arguments)
        return Work(flops, min(weight_bytes, read) + moved)

    return work_at


def computation_of(sha256: str, params: Params) -> str:
    """Typical values change what is worth optimising, but not what is computed."""
    ends = {name: [given.low, given.high] for name, given in ranges_of(params).items()}
    return hashlib.sha256(json.dumps([sha256, {**params, **ends}], sort_keys=True).encode()).hexdigest()


def analyse_model(onnx: Path, data: Mapping[str, Path], request: ModelRequest, name: str) -> tuple[Analysis, OnnxFiles]:
    files, params = hashed(onnx, data, request), normalised(request.params)
    network = import_network(files, params, name, target=request.target)
    params = _with_single_steps(params, network)
    amount = work_of(network, params)({name: given.high for name, given in ranges_of(params).items()})
    columns = {
        "kind": "model",
        "name": name,
        "definition": network.text(),
        "params": in_call_order(params, network.sizes),
        "inputs": [signature(tensor) for tensor in network.inputs if not tensor.const],
        "outputs": [signature(tensor) for tensor in network.outputs],
        "computation": computation_of(files.sha256, params),
        "family": files.sha256,
        "sizes": [],
        "flops": float(amount.flops),
        "bytes_moved": float(amount.bytes),
        "target": request.target,
        "rewrites": request.rewrites,
        "parts": list(map(asdict, parts_of(network))),
    }
    return Analysis(columns), files


def _with_single_steps(params: Params, network: Network) -> dict[str, Any]:
    """Most calls add one step to a state that grows, so 1 is that size's typical value unless others are given."""
    pairs = (zip(network.outputs[new].shape, network.inputs[old].shape, strict=True) for new, old, _ in network.state)
    steps = {after - before for pair in pairs for after, before in pair}
    names = [size.name for size in network.sizes if extent_of(size) in steps and size.low <= 1]
    return {**params, **{name: {"typical": [1]} | params[name] for name in names}}


def hashed(onnx: Path, data: Mapping[str, Path], request: ModelRequest) -> OnnxFiles:
    """The data must be exactly what the model names, or the same model would have several identities."""
    named = set(locations_in(main := HashedFile.of(onnx)))
    if missing := sorted(named - data.keys()):
        detail = f"the model keeps weights in external files, and {missing[0]!a:.200} was not sent as a `data` part"
        raise Refusal(422, detail, {"missing_files": missing})
    if unused := sorted(data.keys() - named):
        raise Refusal(422, f"the `data` part {unused[0]!a:.200} is not a location that the model names")
    return OnnxFiles(
        main, {location: HashedFile.of(path) for location, path in data.items()}, ModelOptions.of(dict(request))
    )
