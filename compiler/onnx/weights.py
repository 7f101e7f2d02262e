"""A model's weights, left where they lie in its files. The caller maps those, so no weight is copied."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import prod

import numpy as np
from google.protobuf.message import DecodeError, Message
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper

from compiler.errors import ModelError
from compiler.network import Array

OWN_FILE = ""  # the location of a weight that lies in the model's own file
STRUCTURE_BYTES = 256 << 20  # what is left of a file without the raw data of its graph's weights
MOST_FIELDS = 1_000_000

_IN_PLACE = 4096  # bytes: a smaller weight may decide a shape, so ONNX's own tools must see it
_PATH_TO_WEIGHTS = ModelProto.GRAPH_FIELD_NUMBER, GraphProto.INITIALIZER_FIELD_NUMBER, TensorProto.RAW_DATA_FIELD_NUMBER
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # protobuf's wire types


@dataclass(frozen=True)
class OnnxModel:
    """`files` has the contents of each location that a weight of `proto` names."""

    proto: ModelProto
    files: Mapping[str, memoryview] = field(default_factory=dict, repr=False)

    def array(self, tensor: TensorProto) -> Array:
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        if tensor.data_location != TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor)
        content = self.content(tensor)
        if content.nbytes == prod(tensor.dims) * dtype.itemsize and not dtype.hasobject:
            return np.frombuffer(content, dtype).reshape(tuple(tensor.dims))
        return numpy_helper.to_array(self.embedded(tensor))  # several elements share a byte, or it is damaged

    def embedded(self, tensor: TensorProto) -> TensorProto:
        content = bytes(self.content(tensor))
        return TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=content)

    def content(self, tensor: TensorProto) -> memoryview:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        if (location := entries.get("location", "no location")) not in self.files:
            raise ModelError(f"the model keeps weights in external files, and {location!a:.200} was not given with it")
        file, offset, length = self.files[location], entries.get("offset", "0"), entries.get("length", "")
        if not f"{offset}{length}".isdecimal() or int(offset or 0) + int(length or 0) > file.nbytes:
            raise ModelError(f"the weight {tensor.name!a:.80} lies outside its file, {location!a:.200}")
        return file[int(offset or 0) :][: int(length) if length else None]


def parse_structure(content: memoryview) -> ModelProto:
    """Protobuf would copy every weight, so each large one is first turned into a reference to `OWN_FILE`."""
    fields = iter(range(MOST_FIELDS))

    def kept(start: int, stop: int, depth: int) -> Iterator[bytes | memoryview]:
        for number, head, body, end in _fields(content, start, stop):
            if next(fields, None) is None:
                raise ModelError(f"the model is past the limit of {MOST_FIELDS:,} nodes, weights and other entries")
            if number != _PATH_TO_WEIGHTS[depth] or end - body < _IN_PLACE:
                yield content[head:end]
            elif depth + 1 < len(_PATH_TO_WEIGHTS):
                inner = list(kept(body, end, depth + 1))
                yield from (_varint(number << 3 | _DELIMITED), _varint(sum(map(len, inner))), *inner)
            else:
                entries = {"location": OWN_FILE, "offset": str(body), "length": str(end - body)}
                yield TensorProto(
                    external_data=[{"key": k, "value": v} for k, v in entries.items()]
                ).SerializeToString()

    try:
        parts = list(kept(0, len(content), 0))
        if sum(map(len, parts)) > STRUCTURE_BYTES:
            raise ModelError(
                f"the model's nodes and constants are past the limit of {STRUCTURE_BYTES >> 20} MiB; "
                "only initializers with raw data may be larger"
            )
        model: ModelProto = ModelProto.FromString(b"".join(parts))
    except (DecodeError, IndexError, KeyError):
        raise ModelError("the file is damaged, or is not an ONNX model") from None
    for tensor in model.graph.initializer:
        if tensor.external_data:
            tensor.data_location = TensorProto.EXTERNAL
    return model


def external_locations(content: memoryview) -> list[str]:
    """The files that a model needs beside its own, as it names them. A caller must not trust these as paths."""
    entries = (entry for tensor in tensors(parse_structure(content)) for entry in tensor.external_data)
    return sorted({entry.value for entry in entries if entry.key == "location"} - {OWN_FILE})


def tensors(message: Message) -> Iterator[TensorProto]:
    """Wherever they are: in attributes, subgraphs and functions too."""
    if isinstance(message, TensorProto):
        yield message
        return
    for descriptor, value in message.ListFields():
        if descriptor.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from tensors(child)


def _fields(content: memoryview, position: int, stop: int) -> Iterator[tuple[int, int, int, int]]:
    """Of each field in a message: its number, and where it starts, where its value starts and where it ends."""
    while position < stop:
        tag, body = _read_varint(content, position)
        if tag & 7 in (_VARINT, _DELIMITED):
            value, body = _read_varint(content, body)
            end = body + (value if tag & 7 == _DELIMITED else 0)
        else:
            end = body + _FIXED_BYTES[tag & 7]
        if end > stop or not tag >> 3:
            raise DecodeError
        yield tag >> 3, position, body, end
        position = end


def _read_varint(content: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (content[position + count] & 0x7F) << 7 * count
        if content[position + count] < 0x80:
            return value, position + count + 1
    raise DecodeError


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
