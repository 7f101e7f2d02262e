"""The kernel for a request of `jit` or of the `torch.compile` back end: a stored one if that will do, or a new one."""

import hashlib
import os
from typing import TYPE_CHECKING, Any

from tilewright import shortcuts
from tilewright.bundle import Bundle
from tilewright.records import Record, ServiceError

if TYPE_CHECKING:
    from tilewright.client import Client
    from tilewright.tuning import Request


def with_budget(request: "Request") -> dict[str, Any]:
    """Unless it is given a budget, a job takes the cost model's first choice."""
    return {**request} if request.keys() & {"trials", "seconds", "start"} else {**request, "trials": 0}


def identity_of(request: "Request") -> dict[str, Any] | None:
    """What stands for the request among the shortcuts. An extern function's files can change, so its user has none."""
    if "extern" in request.get("source", "") and os.environ.get("TILEWRIGHT_EXTERN_FOLDER"):
        return None
    match request.get("model"):
        case None:
            return {**request}
        case bytes(content):
            return {**request, "model": hashlib.sha256(content).hexdigest()}
    return None  # an ONNX file's weights may lie in other files


def stored_or_built(request: "Request") -> Bundle:
    """A budget is spent only the first time that the request is made. After that it gets its key's best."""
    identity = identity_of(request) if "schedule" not in request else None
    known = identity and shortcuts.recalled(identity)
    if known and (content := shortcuts.best_bundle(known["key"])):
        return Bundle.read(content).renamed(known["inputs"], known["sizes"])

    from tilewright import tuning  # which would take much of the time that a stored kernel needs

    with tuning.connected(request) as client:
        may_be_stored = known or (request.get("trials") == 0 and "schedule" not in request)
        record = (_looked_up(client, request) if may_be_stored else None) or tuning.finished(client, request)
        if identity:
            names = [tensor.name for tensor in record.inputs]
            shortcuts.remember(identity, {"key": record.key, "inputs": names, "sizes": record.sizes})
        return tuning.bundle_of(client, record)


def _looked_up(client: "Client", request: "Request") -> Record | None:
    """The stored kernel for these very sizes, with the fields that a finished job has."""
    try:
        found = client.find(**request)
    except ServiceError as error:
        if error.status == 404:
            return None
        raise
    sizes = list(found.asked_sizes.values())
    if not all(isinstance(ours, str) for ours in sizes) or [_ends(found.params[name]) for name in found.sizes] != [
        _ends(request["params"][name]) for name in sizes
    ]:
        return None
    return Record(found, kernel_id=found.id, sizes=sizes)


def _ends(size: dict[str, Any]) -> tuple[int, int]:
    return size["min"], size["max"]
