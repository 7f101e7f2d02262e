"""A graph as JSON, so that it can be kept in a file or sent to a server.

    {"version": 1,
     "tensors": [{"dtype": "f32", "shape": [8]},
                 {"dtype": "f32", "shape": [8], "weights": "REFERENCE"},
                 {"definition": "def stage(X0: f32[8], X1: f32[8]): …", "sources": [0, 1],
                  "order": [0], "is_stored": false, "origins": ["Add"]}],
     "inputs": [["x", 0]], "outputs": [["y", 2]]}

If sizes vary, the version is 2, `sizes` lists them, and shapes hold formulas, all as in a bundle's manifest. A stage's
definition then calls them `S0`, `S1` and so on, and its entry's `sizes` has the positions of those that it uses.

An input that stays the same from call to call has `"const": true`.

Tensors refer to earlier ones by position. Weights stay outside, under references that the caller chooses. A stage is
written as a definition, so loading puts it through the front end's checks and never executes it.
"""

import base64
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from compiler.errors import ModelError
from compiler.frontend import parse
from compiler.frontend.limits import RANK
from compiler.graph.programs import stage_program, with_tensors_renamed
from compiler.graph.tensors import Graph, Tensor, axes_of, given, reachable, row_major, stage
from compiler.ir.dtypes import DType
from compiler.ir.expr import Atom, Index, Opaque, Reduce, Size, walk
from compiler.ir.program import ExternCall, Program
from compiler.ir.sizes import capacity, formula, least, varies
from compiler.narrowing import sizes_used, with_atoms_replaced
from compiler.network import Array, described, extent_from, ranges, sizes_from
from compiler.printer import definition_text
from compiler.scalars import Scalar

VERSION = 2
_FIXED_VERSION = 1


def is_stored_graph(content: bytes | memoryview) -> bool:
    """No ONNX file starts with a brace: to Protocol Buffers it would open a group, which ONNX does not use."""
    return content[:1] == b"{"


def inline(array: Array) -> str:
    """A reference that is the elements themselves, which suits a graph whose weights are inputs."""
    return base64.b64encode(array.tobytes()).decode()


def dumps(graph: Graph, store: Callable[[Array], str] = inline) -> str:
    """`store` is given each constant once. It keeps the elements in row-major order, and returns a reference."""
    stages, readers = reachable(graph.outputs.values())
    tensors = sorted({*graph.inputs.values(), *graph.outputs.values(), *stages, *readers}, key=lambda t: t.serial)
    positions = {tensor: position for position, tensor in enumerate(tensors)}

    def entry(tensor: Tensor) -> dict[str, Any]:
        if tensor.body is None and not tensor.routine:
            weights: dict[str, Any] = {} if tensor.data is None else {"weights": store(tensor.data)}
            weights |= {"const": True} if tensor.is_const else {}
            return {"dtype": tensor.dtype.value, "shape": [formula(n, graph.sizes) for n in tensor.shape], **weights}
        program = stage_program(tensor)
        used = [graph.sizes.index(size) for size in sizes_used(program)]
        return {
            "definition": definition_text(_renamed(program, graph.sizes, _plain(graph.sizes))),
            **({"sizes": used} if used else {}),
            "sources": [positions[source] for source in tensor.sources.values()],
            "order": tensor.order,
            "is_stored": tensor.is_stored,
            "origins": tensor.origins,
        }

    inputs, outputs = ([(name, positions[t]) for name, t in side.items()] for side in (graph.inputs, graph.outputs))
    head = {"version": VERSION, "sizes": described(graph.sizes)} if graph.sizes else {"version": _FIXED_VERSION}
    return json.dumps({**head, "tensors": [*map(entry, tensors)], "inputs": inputs, "outputs": outputs})


def loads(text: str | bytes, fetch: Callable[[str], bytes | memoryview] = base64.b64decode) -> Graph:
    """`fetch` gives the bytes that a reference stands for, which are not copied. Raises `ModelError`."""
    tensors: dict[int, Tensor] = {}

    @cache  # layers repeat
    def parsed(definition: str, *used: int) -> Program:
        return _renamed(parse(definition, ranges([_plain(sizes)[n] for n in used])), _plain(sizes), sizes)

    try:
        document = json.loads(text)
        if document["version"] not in (_FIXED_VERSION, VERSION):
            raise ModelError(f"the graph is stored as version {document['version']!a:.20}, and {VERSION} is the latest")
        sizes = sizes_from(document.get("sizes", ()))
        for position, entry in enumerate(document["tensors"]):
            if "definition" in entry:
                program = parsed(entry["definition"], *entry.get("sizes", ()))
                tensors[position] = _stage(entry, program, [tensors[n] for n in entry["sources"]])
            else:
                tensors[position] = _given(entry, sizes, fetch)
        inputs, outputs = ({str(name): tensors[n] for name, n in document[side]} for side in ("inputs", "outputs"))
        graph = Graph(inputs, outputs, sizes)
        unknown = [t for t in tensors.values() if t.body is None and t.data is None and not t.routine]
        _require(sorted(graph.inputs.values(), key=lambda t: t.serial) == unknown, "each input must be named once")
    except ModelError:
        raise
    except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise ModelError(f"the stored graph is damaged: {type(error).__name__}: {error!s:.200}") from None
    return graph


def _plain(sizes: Sequence[Size]) -> list[Size]:
    """A size's name may be any text, which a definition could not hold."""
    return [replace(size, name=f"S{position}") for position, size in enumerate(sizes)]


def _renamed(program: Program, old: Sequence[Size], new: Sequence[Size]) -> Program:
    names: dict[Atom, Index] = {Opaque(a): Index.of(b) for a, b in zip(old, new, strict=True)}
    return with_atoms_replaced(program, names.get) if names else program


def _given(entry: dict[str, Any], sizes: Sequence[Size], fetch: Callable[[str], bytes | memoryview]) -> Tensor:
    dtype, shape = DType(entry["dtype"]), tuple(extent_from(n, sizes) if type(n) is list else n for n in entry["shape"])
    is_shape = all((type(n) is int or varies(n)) and least(n) >= 0 for n in shape)
    _require(len(shape) <= RANK and is_shape, f"{shape} is not a shape")
    data = np.frombuffer(fetch(entry["weights"]), dtype.numpy_name).reshape(shape) if "weights" in entry else None
    return given(dtype, shape, data, bool(entry.get("const")))


def _stage(entry: dict[str, Any], program: Program, sources: list[Tensor]) -> Tensor:
    [output], by_name = program.outputs, {source.name: source for source in sources}
    made, result, order = program.stages[0], program.tensors[output], tuple(map(int, entry["order"]))
    declared = [(tensor.dtype, tensor.shape) for tensor in program.inputs]
    _require(declared == [(t.dtype, t.shape) for t in sources], "a stage's sources do not fit its definition")
    _require(tuple(sorted(order)) == row_major(len(result.shape)), f"{order} is not an order of a stage's axes")
    _require(capacity(result.size) > 0, "an empty tensor is a constant, and not a stage")
    if isinstance(made, ExternCall) or made.recurrence or len(program.stages) > 1:
        tensor = Tensor(result.dtype, result.shape, order, sources=by_name, routine=program)
        is_dense = all(t.order == row_major(t.rank) and not t.view for t in (*sources, tensor))
        _require(len(sources) == len(by_name) and is_dense, "a routine takes distinct row-major tensors")
    else:
        _require(list(made.axes) == axes_of(result.shape), "a stage's axes must be called i00, i01 and so on")
        names = {own.name: source.name for own, source in zip(program.inputs, sources, strict=True)}
        value = Scalar(with_tensors_renamed(made.body, names), by_name)
        reduced = [axis.name for node in walk(made.body) if isinstance(node, Reduce) for axis in node.axes]
        _require(len(set(reduced)) == len(reduced), "two of a stage's reductions share the name of an axis")
        tensor = stage(result.shape, value, order, bool(entry["is_stored"]))
    tensor.origins = list(map(str, entry["origins"]))
    return tensor


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise ValueError(fault)
