"""From bytes to a valid model in a known opset. Nothing here opens a file."""

from collections.abc import Iterable, Iterator

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, NodeProto, TensorProto, checker, inliner, version_converter

from compiler.errors import ModelError

OLDEST_OPSET = 7  # as for ONNX Runtime. Past it, ONNX's converter changes the meaning of some nodes.
MOST_NODES = 20_000
STANDARD_DOMAINS = ("", "ai.onnx")


def read_model(content: bytes) -> ModelProto:
    try:
        model = ModelProto.FromString(content)
    except DecodeError:
        raise ModelError("the file is damaged, or is not an ONNX model") from None
    if not model.graph.output:
        raise ModelError("the file is not an ONNX model, or its graph has no outputs")
    # First of all, since ONNX's checker would look for these files.
    if any(tensor.data_location == TensorProto.EXTERNAL or tensor.external_data for tensor in _tensors(model)):
        raise ModelError("the model keeps weights in external files; embed them, as `tilewright tune MODEL.onnx` does")
    if model.graph.sparse_initializer:
        raise ModelError("the model has sparse weights, which are not supported")
    if _inlined_size(model) > MOST_NODES:
        raise ModelError(f"the model is past the limit of {MOST_NODES:,} nodes")
    if (opset := opset_of(model)) > onnx.defs.onnx_opset_version():
        raise ModelError(f"the model has opset {opset}, which is newer than onnx {onnx.__version__}: upgrade that")
    try:
        checker.check_model(model)
        model = inliner.inline_local_functions(model) if model.functions else model
    except (checker.ValidationError, RuntimeError, ValueError) as error:
        raise ModelError(f"the model is not valid ONNX: {brief(error)}") from None
    try:
        return version_converter.convert_version(model, OLDEST_OPSET) if opset < OLDEST_OPSET else model
    except Exception as error:  # the converter has no one exception
        raise ModelError(
            f"the model has opset {opset}, and cannot be raised to {OLDEST_OPSET}: {brief(error)}"
        ) from None


def opset_of(model: ModelProto) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), OLDEST_OPSET)


def needed_nodes(nodes: Iterable[NodeProto], wanted: set[str]) -> list[tuple[int, NodeProto]]:
    """Those that the outputs depend on, with their positions."""
    kept = []
    for position, node in reversed(list(enumerate(nodes))):
        if not wanted.isdisjoint(node.output):
            kept.append((position, node))
            wanted.update(names_read(node))
    return kept[::-1]


def names_read(node: NodeProto) -> Iterator[str]:
    """By the node, and by the graphs in its attributes."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        yield from (output.name for output in attribute.g.output)
        for inner in attribute.g.node:
            yield from names_read(inner)


def node_label(node: NodeProto, position: int) -> str:
    name = ascii(node.name[:80]) if node.name else f"(node {position + 1})"
    return f"{node.domain}{'.' * bool(node.domain)}{node.op_type} {name}"


def brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300]


def _tensors(message: Message) -> Iterator[TensorProto]:
    """Wherever they are: in attributes, subgraphs and functions too."""
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from _tensors(child)


def _inlined_size(model: ModelProto) -> int:
    """Counted no further than the limit, since functions that call each other can double at each level."""
    bodies = {(f.domain, f.name, f.overload): f.node for f in model.functions}
    pending, count = list(model.graph.node), 0
    while pending and count <= MOST_NODES:
        node, count = pending.pop(), count + 1
        pending += bodies.get((node.domain, node.op_type, node.overload), ())
        pending += (inner for attribute in node.attribute for inner in attribute.g.node)
    return count
