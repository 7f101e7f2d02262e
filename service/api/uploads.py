"""The route for models, which come as files."""

import re
from pathlib import PurePosixPath

from fastapi import APIRouter, Request, Response
from pydantic import ValidationError
from starlette.datastructures import UploadFile

from service.analysis.models import temporary_file
from service.analysis.pool import Analysis
from service.api.context import Context
from service.api.jobs import IdempotencyKey, accept
from service.errors import Refusal, explain
from service.jobs import submission
from service.schemas import Job, ModelRequest
from tuner.records import OnnxFiles

PATH = "/v1/models"

_PARTS = {"model": {"type": "string", "format": "binary"}, "options": ModelRequest.model_json_schema()}
_FORM = {"type": "object", "required": ["model"], "properties": _PARTS}
_BODY = {"required": True, "content": {"multipart/form-data": {"schema": _FORM}}}

router = APIRouter(tags=["jobs"])


@router.post(PATH, status_code=202, openapi_extra={"requestBody": _BODY})
async def submit_model(
    service: Context, request: Request, response: Response, idempotency_key: IdempotencyKey = None
) -> Job:
    """Tune a whole ONNX model. `options` has a job's fields as JSON, and its `params` fix symbolic dimensions."""
    async with request.form(max_files=2, max_fields=2) as form:
        model, options = form.get("model"), form.get("options") or "{}"
        if not isinstance(model, UploadFile) or not form.keys() <= {"model", "options"}:
            raise Refusal(
                422, "send a multipart form with the ONNX file as `model`, and a job's JSON fields as `options`"
            )
        if (model.size or 0) > service.settings.max_model_bytes:
            raise Refusal(413, f"the model passes this server's limit of {service.settings.max_model_bytes} bytes")
        content, text = await model.read(), options.encode() if isinstance(options, str) else await options.read()
    try:
        fields = ModelRequest.model_validate_json(text.decode("utf-8-sig", "replace"))
    except ValidationError as error:
        raise Refusal(422, f"options: {explain(error.errors())}") from None
    submission.budget(fields, service.settings)  # before the slow part
    name = re.sub(r"\W", "_", PurePosixPath(model.filename or "").stem)[:100] or "model"
    with temporary_file([content]) as file:
        columns = await service.analysts.ask("analyse_model", OnnxFiles(file), fields, name, remember=False)
    row = submission.job_row(fields, Analysis(columns), service.settings)
    return await accept(service, row, idempotency_key, response, content)
