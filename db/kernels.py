"""Finding stored kernels."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from db.paging import Rows, Slice, given, page
from db.tables import Kernel


def best_for(session: Session, key: str | None) -> Kernel | None:
    return session.scalar(select(Kernel).where(Kernel.best_for == key)) if key else None


def find(session: Session, part: Slice, best: bool | None = None, **filters: object) -> Rows[Kernel]:
    query = select(Kernel).filter_by(**given(**filters))
    if best is not None:
        query = query.where(Kernel.best_for.is_not(None) if best else Kernel.best_for.is_(None))
    return page(session, query, Kernel.id, part)


def count(session: Session) -> int:
    return session.scalar(select(func.count(Kernel.id))) or 0
