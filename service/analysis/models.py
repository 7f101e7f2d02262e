"""What the service asks of the compiler about an ONNX model. `onnx` is optional, so it is imported on demand."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

from compiler.errors import ModelError
from compiler.frontend import parse, work
from compiler.network import Network
from service.analysis.definitions import Analysis
from service.errors import Refusal
from service.schemas import ModelRequest, signature
from tuner.jobs.budget import Part
from tuner.jobs.onnx_files import import_network
from tuner.records import HashedFile, OnnxFiles


def require_onnx() -> None:
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise ModelError("models need the `onnx` extra: pip install '.[onnx]' in Tilewright's checkout")


def locations_in(onnx: HashedFile) -> list[str]:
    """The files of external data that a model names. They are a user's text, and not to be trusted as paths."""
    require_onnx()
    from compiler.onnx import external_locations

    return external_locations(onnx.mapped())


def parts_of(network: Network) -> list[Part]:
    return [Part(name, network.uses(number)) for number, name in enumerate(network.definitions)]


def analyse_model(onnx: Path, data: Mapping[str, Path], request: ModelRequest, name: str) -> tuple[Analysis, OnnxFiles]:
    files = _hashed(onnx, data)
    network = import_network(files, request.params, name)
    parts, tensors = parts_of(network), (*network.inputs, *network.outputs)
    amounts = [work(parse(text, {})) for text in network.definitions.values()]
    columns = {
        "kind": "model",
        "name": name,
        "definition": network.text(),
        "params": request.params,
        "inputs": [signature(tensor) for tensor in network.inputs],
        "outputs": [signature(tensor) for tensor in network.outputs],
        "computation": hashlib.sha256(json.dumps([files.sha256, request.params], sort_keys=True).encode()).hexdigest(),
        "family": files.sha256,
        "sizes": [],
        "flops": float(sum(part.uses * amount.flops for part, amount in zip(parts, amounts, strict=True))),
        "bytes_moved": float(network.weight_bytes + sum(tensor.size * tensor.dtype.bytes for tensor in tensors)),
        "target": request.target,
        "rewrites": request.rewrites,
        "parts": list(map(asdict, parts)),
    }
    return Analysis(columns), files


def _hashed(onnx: Path, data: Mapping[str, Path]) -> OnnxFiles:
    """The data must be exactly what the model names, or the same model would have several identities."""
    named = set(locations_in(main := HashedFile.of(onnx)))
    if missing := sorted(named - data.keys()):
        detail = f"the model keeps weights in external files, and {missing[0]!a:.200} was not sent as a `data` part"
        raise Refusal(422, detail, {"missing_files": missing})
    if unused := sorted(data.keys() - named):
        raise Refusal(422, f"the `data` part {unused[0]!a:.200} is not a location that the model names")
    return OnnxFiles(main, {location: HashedFile.of(path) for location, path in data.items()})
