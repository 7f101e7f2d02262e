"""The workers that servers have reported, so that any server can list them all."""

from collections.abc import Collection, Iterable, Sequence

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from db.columns import Now
from db.tables import Worker

SILENCE_SECONDS = 15.0  # after which a worker counts as offline
FORGOTTEN_SECONDS = 24 * 3600.0

_online = (Worker.state != "offline") & (Worker.last_contact > Now() - SILENCE_SECONDS)
_ALL_ONLINE = select(Worker).where(_online).order_by(Worker.id)


def report(session: Session, present: Iterable[Worker], gone: Collection[str]) -> None:
    """Record a server's workers, in an exclusive transaction. A local one never returns, so it is forgotten."""
    now = session.execute(select(Now())).scalar_one()
    for worker in present:
        worker.last_contact = now
        session.merge(worker)
    if gone:
        session.execute(update(Worker).where(Worker.id.in_(gone)).values(state="offline"))
        forgotten = (Worker.id.in_(gone) & Worker.local) | (Worker.last_contact < now - FORGOTTEN_SECONDS)
        session.execute(delete(Worker).where(forgotten))


def online(session: Session) -> Sequence[Worker]:
    return session.scalars(_ALL_ONLINE).all()


def everyone(session: Session) -> list[tuple[Worker, bool]]:
    """Each worker, and whether it is online."""
    return [(worker, up) for worker, up in session.execute(select(Worker, _online).order_by(Worker.id))]
