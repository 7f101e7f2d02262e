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
    session: Session, query: Select[Any], key: InstrumentedAttribute[int], window: Slice, newest_first: bool = True
) -> Rows[Any]:
    if window.after is not None:
        after = literal(window.after, BigInteger)
        query = query.where(key < after if newest_first else key > after)
    rows = session.scalars(query.order_by(key.desc() if newest_first else key).limit(window.size + 1)).all()
    return Rows(rows[: window.size], getattr(rows[window.size - 1], key.key) if len(rows) > window.size else None)


def given(**filters: object) -> dict[str, object]:
    return {column: value for column, value in filters.items() if value is not None}
