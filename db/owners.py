"""Jobs that belong to a local command. No server takes one, and it is cancelled if its command has gone."""

import os
import socket
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from db import endings, leases, space
from db.columns import Now
from db.database import Database
from db.tables import UNFINISHED, Job


def this_process() -> str:
    return f"{_process_table()} {os.getpid()}"


def renew(session: Session, ids: Collection[int]) -> None:
    """A running job renews its own lease. One that waits its turn needs this, for other machines to see it alive."""
    session.execute(update(Job).where(Job.id.in_(ids), Job.state == "queued").values(lease_until=leases.expiry()))


def cancel_abandoned(database: Database) -> int:
    """Each keeps its best kernel so far, as after Ctrl-C. Gives how many there were."""
    query = select(Job.id, Job.owner, Job.lease_until < Now()).where(Job.state.in_(UNFINISHED), Job.owner.is_not(None))
    with database.read() as session:
        ids = [id for id, owner, has_lapsed in session.execute(query) if _has_gone(str(owner), has_lapsed)]

    def cancel(session: Session) -> None:
        for job in session.scalars(select(Job).where(Job.id.in_(ids))).all():
            endings.cancel(session, job)

    if ids:
        space.freeing(database, cancel)
    return len(ids)


def _has_gone(owner: str, has_lapsed: bool) -> bool:
    """On this machine the system knows at once, and a command that is only suspended keeps its job."""
    table, _, pid = owner.rpartition(" ")
    if table != _process_table():
        return has_lapsed
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _process_table() -> str:
    """Equal for two processes only if a process id means the same to both."""
    with suppress(OSError):
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()}/{os.stat('/proc/self/ns/pid').st_ino}"
    return socket.gethostname()
