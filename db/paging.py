"""Paging by key: a page costs the same however deep it lies, and new rows never shift it."""

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from sqlalchemy import BigInteger, Select, literal
from sqlalchemy.orm import InstrumentedAttribute, Session

T = TypeVar("T")


class Slice(NamedTuple):
    size: int
    after: int | None = None  # the key of the last row already seen


class Rows(NamedTuple, Generic[T]):
    items: Sequence[T]
    last: int | None  # where the next page starts, if there is one


def page(
    session: Session, query: Select[Any], key: InstrumentedAttribute[int], part: Slice, newest_first: bool = True
) -> Rows[Any]:
    if part.after is not None:
        after = literal(part.after, BigInteger)
        query = query.where(key < after if newest_first else key > after)
    rows = session.scalars(query.order_by(key.desc() if newest_first else key).limit(part.size + 1)).all()
    return Rows(rows[: part.size], getattr(rows[part.size - 1], key.key) if len(rows) > part.size else None)


def given(**filters: object) -> dict[str, object]:
    return {column: value for column, value in filters.items() if value is not None}
