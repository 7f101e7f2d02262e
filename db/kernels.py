"""Finding stored kernels."""

from collections.abc import Collection, Mapping
from hashlib import sha256
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from db.paging import Rows, Slice, given, page
from db.searching import matching
from db.tables import Kernel, Search


def best_for(session: Session, key: str | None) -> Kernel | None:
    return session.scalar(select(Kernel).where(Kernel.best_for == key)) if key else None


def keys_of(session: Session, ids: Collection[int]) -> set[str]:
    return set(session.scalars(select(Kernel.key).where(Kernel.id.in_(ids))))


def best_ids(session: Session, keys: Collection[str]) -> dict[str | None, int]:
    return (
        dict(session.execute(select(Kernel.best_for, Kernel.id).where(Kernel.best_for.in_(keys))).all()) if keys else {}
    )


def computations_of(session: Session, ids: Collection[int]) -> dict[int, str]:
    return dict(session.execute(select(Kernel.id, Kernel.computation).where(Kernel.id.in_(ids))).all()) if ids else {}


def find(session: Session, window: Slice, best: bool | None = None, text: str = "", **filters: object) -> Rows[Kernel]:
    query = select(Kernel).filter_by(**given(**filters)).where(*matching(Kernel, text))
    if best is not None:
        query = query.where(Kernel.best_for.is_not(None) if best else Kernel.best_for.is_(None))
    return page(session, query, Kernel.id, window)


def outline_of(subject: Mapping[str, Any]) -> str:
    """A model's file, or a kernel's types and ranks. The family would not do: some sizes, like 1, simplify formulas."""
    if subject["kind"] == "model":
        return str(subject["family"])
    sides = [[(t["dtype"], len(t["shape"]), t["const"]) for t in subject[side]] for side in ("inputs", "outputs")]
    return sha256(repr(sides).encode()).hexdigest()


def best_of_earlier_compiler(session: Session, search: Search) -> Kernel | None:
    """The best kernel of the newest earlier compiler version, for what is otherwise the search's key."""
    job, same = search.job, {column: search.subject[column] for column in ("computation", "target", "rewrites")}
    query = select(Kernel).filter_by(**same, device_kind=job.device_kind, threads=job.threads)
    query = query.where(Kernel.best_for.is_not(None), Kernel.compiler_version < job.compiler_version)
    return session.scalar(query.order_by(Kernel.compiler_version.desc()).limit(1))


def count(session: Session) -> int:
    return session.scalar(select(func.count(Kernel.id))) or 0
