"""Receiving a model's multipart form. Its files go straight to a scratch folder, and are never whole in memory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from fastapi import Request
from pydantic import ValidationError
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import ClientDisconnect

from db.database import is_disk_full
from service.errors import Refusal, explain
from service.jobs.submission import check_model_size
from service.schemas import ModelRequest
from service.scratch import scratch_folder
from service.settings import Settings

PATHS = "/v1/models", "/v1/models/lookup"
MAX_DATA_FILES = 4096

_FILE = {"type": "string", "format": "binary"}
_PARTS = {"model": _FILE, "data": {"type": "array", "items": _FILE}, "options": ModelRequest.model_json_schema()}
_FORM = {"type": "object", "required": ["model"], "properties": _PARTS}
OPENAPI = {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _FORM}}}}

_MAX_HEADER_BYTES = 8192
_USAGE = (
    "send a multipart form with the ONNX file as `model`, a job's JSON fields as `options`, "
    "and each file of external data as `data`"
)


@dataclass(frozen=True)
class ModelForm:
    options: ModelRequest
    name: str
    onnx: Path
    data: dict[str, Path]  # by location


@asynccontextmanager
async def received(request: Request, settings: Settings) -> AsyncIterator[ModelForm]:
    """The files last until the block ends."""
    media_type, parameters = parse_options_header(request.headers.get("content-type"))
    if media_type.lower() != b"multipart/form-data" or not parameters.get(b"boundary"):
        raise Refusal(422, _USAGE)
    with ExitStack() as stack:
        try:
            folder = stack.enter_context(scratch_folder())
            with closing(_Receiver(parameters[b"boundary"], folder, settings)) as receiver:
                async for chunk in request.stream():
                    await asyncio.to_thread(receiver.parser.write, chunk)
        except (FormParserError, ClientDisconnect):
            raise Refusal(400, "the multipart form is damaged or cut short") from None
        except OSError as error:
            if not is_disk_full(error):
                raise
            raise Refusal(507, "the disk of the server's temporary folder is full") from None
        yield receiver.form()


class _Receiver:
    """Files are numbered as they arrive. The names that the sender gives them are only keys, and never paths."""

    def __init__(self, boundary: bytes, folder: Path, settings: Settings) -> None:
        self._folder, self._settings = folder, settings
        self._files: dict[str | None, Path] = {}  # external data by its location, and the ONNX file under `None`
        self._file: BinaryIO | None = None  # of the part that is arriving, unless that is `options`
        self._header, self._disposition, self._options = bytearray(), b"", bytearray()
        self._name, self._file_bytes, self._has_ended = "", 0, False
        self.parser = MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: self._add_to_header(data[start:end].lower()),
                "on_header_value": lambda data, start, end: self._add_to_header(data[start:end]),
                "on_header_end": self._end_header,
                "on_headers_finished": self._begin_part,
                "on_part_data": lambda data, start, end: self._add_to_part(data[start:end]),
                "on_part_end": self.close,
                "on_end": lambda: setattr(self, "_has_ended", True),
            },
        )

    def form(self) -> ModelForm:
        if None not in self._files:
            raise Refusal(422, _USAGE)
        if not self._has_ended:
            raise Refusal(400, "the multipart form is cut short")
        try:
            options = ModelRequest.model_validate_json(self._options.decode("utf-8-sig", "replace") or "{}")
        except ValidationError as error:
            raise Refusal(422, f"options: {explain(error.errors())}") from None
        data = {location: path for location, path in self._files.items() if location is not None}
        return ModelForm(options, self._name, self._files[None], data)

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def _add_to_header(self, piece: bytes) -> None:
        self._header += piece
        if len(self._header) > _MAX_HEADER_BYTES:
            raise Refusal(400, f"a header in the multipart form passes the limit of {_MAX_HEADER_BYTES} bytes")

    def _end_header(self) -> None:
        if self._header.startswith(name := b"content-disposition"):
            self._disposition = bytes(self._header.removeprefix(name))
        self._header.clear()

    def _begin_part(self) -> None:
        parameters, self._disposition = parse_options_header(self._disposition)[1], b""
        field, filename = parameters.get(b"name"), parameters.get(b"filename")
        if field == b"options":
            return
        if field not in (b"model", b"data") or filename is None:
            raise Refusal(422, _USAGE)
        text = filename.decode(errors="replace")
        if (key := text if field == b"data" else None) in self._files:
            raise Refusal(422, f"the form has {'the model' if key is None else ascii(key)[:200]} twice")
        if len(self._files) > MAX_DATA_FILES:
            raise Refusal(413, f"the model passes the limit of {MAX_DATA_FILES} files of external data")
        self._name = PurePosixPath(text).stem if key is None else self._name
        self._files[key] = self._folder / str(len(self._files))
        self._file = self._files[key].open("wb")

    def _add_to_part(self, piece: bytes) -> None:
        if self._file:
            self._file_bytes += len(piece)
            check_model_size(self._file_bytes, self._settings)
            self._file.write(piece)
        else:
            self._options += piece
            if len(self._options) > (limit := self._settings.max_body_bytes):
                raise Refusal(413, f"`options` passes this server's limit of {limit} bytes")
