"""What `tilewright.jit` and the `torch.compile` back end ask of the compiler before they can state a job."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from compiler.frontend.signature import Signature, signature_of
from compiler.graph import stored_form
from compiler.graph.tensors import Shape
from service.analysis.definitions import stated_definition
from service.params import normalised
from service.schemas import JobRequest, ModelRequest
from service.settings import Settings
from tuner.jobs.onnx_files import require_onnx
from tuner.records import HashedFile


def signature(_: Settings, fields: dict[str, Any]) -> Signature:
    """`fields` are a job's, but need not give the parameters that the arguments' shapes will."""
    if model := fields.pop("model", None):
        require_onnx()
        from compiler.onnx.signature import open_signature

        return open_signature(HashedFile.of(Path(model)).mapped(), normalised(ModelRequest(**fields).params))
    source, with_defaults = stated_definition(request := JobRequest(**fields))
    return signature_of(source, normalised(request.params), with_defaults)


def untranslatable(_: Settings, description: Mapping[str, Any], fields: dict[str, Any]) -> dict[str, str]:
    from compiler import aten

    ModelRequest(**fields)  # a slip in these must be an error, and not a reason to leave the graph to PyTorch
    return aten.untranslatable(description)


def stored_graph(_: Settings, description: Mapping[str, Any]) -> tuple[bytes, list[Shape]]:
    """The file for a model's job, and the order of each output's axes."""
    from compiler import aten

    graph, orders = aten.translate(description)
    return stored_form.dumps(graph).encode(), orders
