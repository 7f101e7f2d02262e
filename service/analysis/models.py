"""What the service asks of the compiler about a model. `onnx` is optional, so it is imported only here, on demand."""

import hashlib
import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from compiler.errors import ModelError
from compiler.frontend import parse, work
from compiler.network import Network
from service.errors import NEEDS_ONNX, Refusal
from service.schemas import ModelRequest, signature
from tuner.jobs.budget import Part
from tuner.jobs.onnx_files import import_network
from tuner.records import HashedFile, OnnxFiles


@contextmanager
def temporary_file(chunks: Iterable[bytes]) -> Iterator[HashedFile]:
    with tempfile.NamedTemporaryFile(prefix="tilewright-") as file:
        file.writelines(chunks)
        file.flush()
        yield HashedFile.of(Path(file.name))


def network_of(files: OnnxFiles, params: Mapping[str, float], name: str) -> Network:
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise ModelError(NEEDS_ONNX)
    return import_network(files, params, name)


def analyse_model(files: OnnxFiles, request: ModelRequest, name: str) -> dict[str, Any]:
    """Columns of the job."""
    try:
        network = network_of(files, request.params, name)
    except ModelError as error:
        raise Refusal(422, str(error), {"unsupported": error.unsupported} if error.unsupported else {}) from None
    parts = [Part(name, network.uses(number)) for number, name in enumerate(network.definitions)]
    amounts = [work(parse(text, {})) for text in network.definitions.values()]
    family = files.sha256
    tensors = (*network.inputs, *network.outputs)
    return {
        "kind": "model",
        "name": name,
        "definition": network.text(),
        "params": request.params,
        "inputs": [signature(tensor) for tensor in network.inputs],
        "outputs": [signature(tensor) for tensor in network.outputs],
        "computation": hashlib.sha256(json.dumps([family, request.params], sort_keys=True).encode()).hexdigest(),
        "family": family,
        "sizes": [],
        "flops": float(sum(part.uses * amount.flops for part, amount in zip(parts, amounts, strict=True))),
        "bytes_moved": float(network.weight_bytes + sum(tensor.size * tensor.dtype.bytes for tensor in tensors)),
        "target": request.target,
        "rewrites": request.rewrites,
        "parts": list(map(asdict, parts)),
    }
