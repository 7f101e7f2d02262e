"""Reads a model's weights as views of its files. The caller maps the files into memory, so no weight is copied."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import prod
from pathlib import PurePath

import numpy as np
from google.protobuf.message import DecodeError, Message
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper

from compiler.errors import ModelError
from compiler.network import Array

OWN_FILE = ""  # the location of a weight that lies in the model's own file
STRUCTURE_BYTES = 256 << 20  # the most that a file may hold besides the raw data of its graph's weights
MOST_FIELDS = 1_000_000  # protobuf fields that are scanned in Python, in the search for weights

_IN_PLACE = 4096  # bytes: a smaller weight may decide a shape, so ONNX's own tools must see it
_PATH_TO_WEIGHTS = ModelProto.GRAPH_FIELD_NUMBER, GraphProto.INITIALIZER_FIELD_NUMBER, TensorProto.RAW_DATA_FIELD_NUMBER
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # protobuf's wire types


@dataclass(frozen=True)
class OnnxModel:
    """A model whose large weights are references into `files`, which has the contents of each file by its location."""

    proto: ModelProto
    files: Mapping[str, memoryview] = field(default_factory=dict, repr=False)

    def array(self, tensor: TensorProto) -> Array:
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        if tensor.data_location != TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor)
        content, needed = self.content(tensor), prod(tensor.dims) * dtype.itemsize
        if content.nbytes < needed and dtype.itemsize == 1:
            return numpy_helper.to_array(self.embedded(tensor))  # in a type such as int4, elements share a byte
        if content.nbytes != needed:
            raise ValueError(f"{tensor.name!a:.80} has {content.nbytes:,} bytes, and its shape needs {needed:,}")
        return np.frombuffer(content, dtype).reshape(tuple(tensor.dims))

    def embedded(self, tensor: TensorProto) -> TensorProto:
        """A copy of the tensor that holds its own data."""
        content = bytes(self.content(tensor))
        return TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=content)

    def content(self, tensor: TensorProto) -> memoryview:
        """The bytes that the tensor refers to. Its location is only looked up in `files`, and never opened."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        if (location := entries.get("location", "no location")) not in self.files:
            raise ModelError(f"the model keeps weights in external files, and {location!a:.200} was not given with it")
        file, offset, length = self.files[location], entries.get("offset", ""), entries.get("length", "")
        are_numbers = all(re.fullmatch("[0-9]{0,19}", text) for text in (offset, length))
        if not are_numbers or int(offset or 0) + int(length or 0) > file.nbytes:
            raise ModelError(f"the weight {tensor.name!a:.80} lies outside its file, {location!a:.200}")
        return file[int(offset or 0) :][: int(length) if length else None]


def parse_structure(content: memoryview) -> ModelProto:
    """Parses a model. Protobuf would copy every weight, so each large one first becomes a reference to `OWN_FILE`."""
    fields = iter(range(MOST_FIELDS))

    def kept(start: int, stop: int, depth: int) -> Iterator[bytes | memoryview]:
        """The pieces of the message between two offsets, which is `depth` steps along `_PATH_TO_WEIGHTS`."""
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
    """The files that a model needs beside its own, as paths within its folder. A caller must still mind links."""
    entries = (entry for tensor in tensors(parse_structure(content)) for entry in tensor.external_data)
    locations = sorted({entry.value for entry in entries if entry.key == "location"} - {OWN_FILE}, key=str)
    for location in locations:
        # Protobuf gives bytes for a string that is not UTF-8.
        is_path = isinstance(location, str) and "\0" not in location
        if not is_path or PurePath(location).is_absolute() or ".." in PurePath(location).parts:
            raise ModelError(f"the model keeps weights in {location!a:.200}, which is not a file inside its folder")
    return locations


def tensors(message: Message) -> Iterator[TensorProto]:
    """Every tensor in the message, those in attributes, subgraphs and functions included."""
    if isinstance(message, TensorProto):
        yield message
        return
    for descriptor, value in message.ListFields():
        if descriptor.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from tensors(child)


def _fields(content: memoryview, position: int, stop: int) -> Iterator[tuple[int, int, int, int]]:
    """For each field of a message: its number, and the offsets of its start, its value and its end."""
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
