"""Finding a row by the id that a user gave, and cutting lists into pages."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import Field
from sqlalchemy.orm import Session

from db import tables
from db.paging import Rows, Slice
from service.errors import Refusal
from service.schemas import Page

T = TypeVar("T")
Row = TypeVar("Row", tables.Job, tables.Kernel)

PAGE_SIZE = 100
PageSize = Annotated[int, Field(ge=1, le=1000)]
PageToken = Annotated[str, Field(pattern=r"^[0-9]{0,18}$", description="The last page's `next_page_token`.")]
Words = Annotated[str, Field(max_length=200, description="Names, types, shapes such as 128x64, and NAME=VALUE.")]
Filter = Annotated[str | None, Field(max_length=200)]


def is_row_id(id: str) -> bool:
    return id.isascii() and id.isdigit() and len(id) <= 18


def fetch(session: Session, table: type[Row], id: str) -> Row:
    row = session.get(table, int(id)) if is_row_id(id) else None
    if row is None:
        raise Refusal(404, f"there is no {table.__name__.lower()} {id:.40}")
    return row


def window(page_size: int, page_token: str) -> Slice:
    return Slice(page_size, int(page_token) if page_token else None)


def paged(rows: Rows[Any], view: Callable[[Any], T]) -> Page[T]:
    return Page(items=[view(row) for row in rows.items], next_page_token=None if rows.last is None else str(rows.last))


def paged_list(items: Sequence[T], page_size: int, page_token: str) -> Page[T]:
    """Page a short list by position, since it is not in the order of any id."""
    start = int(page_token or 0)
    end = start + page_size
    return paged(Rows(items[start:end], end if end < len(items) else None), lambda item: item)
