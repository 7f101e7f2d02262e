"""Checks that bytes are a valid ONNX model in a known opset, and within the limits. Nothing here opens a file."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from math import prod

import onnx
from onnx import ModelProto, NodeProto, TensorProto, checker, helper, inliner, version_converter

from compiler.errors import ModelError
from compiler.graph.limits import MODEL_BYTES
from compiler.onnx.weights import OWN_FILE, STRUCTURE_BYTES, OnnxModel, parse_structure, tensors

OLDEST_OPSET = 7  # as in ONNX Runtime. Converting a model to a later one would change the meaning of some nodes.
MOST_NODES = 20_000
STANDARD_DOMAINS = ("", "ai.onnx")
FUSED_DOMAIN = "com.microsoft"  # of ONNX Runtime's own operators
UNLISTED = "SimplifiedLayerNormalization"  # one of those, although its files put it in the standard domain

_LARGE = 512  # elements: a weight this large is kept out of sight of ONNX's checker


def read_model(content: bytes | memoryview, external: Mapping[str, memoryview] | None = None) -> OnnxModel:
    """`external` has the contents of the model's other files, by their `external_locations`."""
    files = {**(external or {}), OWN_FILE: memoryview(content)}
    if (size := sum(file.nbytes for file in files.values())) > MODEL_BYTES:
        raise ModelError(f"the model's files hold {size:,} bytes, which is past the limit of {MODEL_BYTES:,}")
    model = parse_structure(files[OWN_FILE])
    whole = OnnxModel(model, files)
    if not model.graph.output:
        raise ModelError("the file is not an ONNX model, or its graph has no outputs")
    if model.graph.sparse_initializer:
        raise ModelError("the model has sparse weights, which are not supported")
    if _inlined_size(model) > MOST_NODES:
        raise ModelError(f"the model is past the limit of {MOST_NODES:,} nodes")
    if (opset := opset_of(model)) > onnx.defs.onnx_opset_version():
        raise ModelError(f"the model has opset {opset}, which is newer than onnx {onnx.__version__}: upgrade that")
    for node in (node for node in model.graph.node if node.op_type == UNLISTED and node.domain in STANDARD_DOMAINS):
        node.domain = FUSED_DOMAIN
        if all(entry.domain != FUSED_DOMAIN for entry in model.opset_import):
            model.opset_import.append(helper.make_opsetid(FUSED_DOMAIN, 1))
    large = _set_aside(whole)
    try:
        checker.check_model(model)
        model = inliner.inline_local_functions(model) if model.functions else model
    except (checker.ValidationError, RuntimeError, ValueError) as error:
        raise ModelError(f"the model is not valid ONNX: {brief(error)}") from None
    try:
        model = version_converter.convert_version(model, OLDEST_OPSET) if opset < OLDEST_OPSET else model
    except Exception as error:  # the converter has no one exception
        raise ModelError(
            f"the model has opset {opset}, and cannot be raised to {OLDEST_OPSET}: {brief(error)}"
        ) from None
    model.graph.initializer.extend(large)
    return replace(whole, proto=model)


def _set_aside(model: OnnxModel) -> list[TensorProto]:
    """Takes the large weights out of the graph, and gives them.

    ONNX's checker would open the files that weights name. So it sees the large weights as inputs, and every other
    tensor gets a copy of its data.
    """
    graph, large = model.proto.graph, []
    for position, tensor in reversed(list(enumerate(graph.initializer))):
        if tensor.external_data and prod(tensor.dims) >= _LARGE:
            large.append(graph.initializer.pop(position))
    declared = {value.name for value in graph.input}
    graph.input.extend(
        helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in large if t.name not in declared
    )
    room = STRUCTURE_BYTES
    for tensor in tensors(model.proto):
        if tensor.external_data or tensor.data_location == TensorProto.EXTERNAL:
            if (room := room - model.content(tensor).nbytes) < 0:
                raise ModelError(
                    f"the constants in the model's nodes are past the limit of {STRUCTURE_BYTES >> 20} MiB"
                )
            tensor.CopyFrom(model.embedded(tensor))
    return large


def opset_of(model: ModelProto) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), OLDEST_OPSET)


def needed_nodes(nodes: Iterable[NodeProto], wanted: set[str]) -> list[tuple[int, NodeProto]]:
    """The nodes that the wanted values depend on, with their positions."""
    kept = []
    for position, node in reversed(list(enumerate(nodes))):
        if not wanted.isdisjoint(node.output):
            kept.append((position, node))
            wanted.update(names_read(node))
    return kept[::-1]


def names_read(node: NodeProto) -> Iterator[str]:
    """The values that the node reads, with those that the graphs in its attributes read."""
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


def _inlined_size(model: ModelProto) -> int:
    """The number of nodes once functions are inlined. That can double at each level, so counting stops at the limit."""
    bodies = {(f.domain, f.name, f.overload): f.node for f in model.functions}
    pending, count = list(model.graph.node), 0
    while pending and count <= MOST_NODES:
        node, count = pending.pop(), count + 1
        pending += bodies.get((node.domain, node.op_type, node.overload), ())
        pending += (inner for attribute in node.attribute for inner in attribute.g.node)
    return count
