"""Turns what a user types into conditions on jobs or kernels. Shapes and parameters match whole, never in part."""

import json
import re
from collections.abc import Iterator

from sqlalchemy import ColumnElement, Text, or_, type_coerce

from db.tables import Job, Kernel

_WORD = re.compile(r"(?P<dtype>\w+)\[(?P<shape>[^\]]*)\]|(?P<name>[^\s,;=]+)\s*=\s*(?P<value>[^\s,;]+)|[^\s,;·→]+")


def matching(table: type[Job] | type[Kernel], text: str) -> Iterator[ColumnElement[bool]]:
    """Tensors and parameters are found in their JSON, as `columns.Document` writes it."""
    params, *tensors = (type_coerce(column, Text) for column in (table.params, table.inputs, table.outputs))
    names = [table.name, table.target]

    def among_tensors(*parts: str) -> ColumnElement[bool]:
        return or_(*(column.contains(part, autoescape=True) for column in tensors for part in parts))

    for word in _WORD.finditer(text):
        extents = re.split("×|(?<=[0-9])x(?=[0-9A-Z])|(?<=[0-9A-Z])x(?=[0-9])", word[0])
        if word["dtype"]:
            shape = _listed(word["shape"].split(",")) if word["shape"].strip() else ""
            yield among_tensors(f'"dtype":{json.dumps(word["dtype"])},"shape":[{shape}]')
        elif word["name"]:
            low, is_range, high = word["value"].partition("..")
            start = json.dumps(word["name"]) + (f':{{"min":{low},"max":{high}' if is_range else f":{low}")
            yield or_(*(params.contains(start + end, autoescape=True) for end in ",}"))
        else:
            runs = among_tensors(*(f"{before}{_listed(extents)}{after}" for before in "[," for after in ",]"))
            is_shape = any(extent.isdigit() for extent in extents)
            texts = names if is_shape or table is not Job else [Job.label]
            named = or_(*(column.icontains(word[0], autoescape=True) for column in texts))
            yield runs | named if is_shape else runs | named | among_tensors(json.dumps(word[0]))


def _listed(extents: list[str]) -> str:
    return ",".join(each if each.isdigit() else json.dumps(each) for each in (each.strip(" ()") for each in extents))
