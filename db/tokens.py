"""Bearer tokens. Only a hash is stored; a token is 256 random bits, so the hash needs no salt or stretching."""

import hashlib
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import delete, event, select
from sqlalchemy.orm import Session

from db.columns import Now
from db.tables import Token

TRUSTED_SECONDS = 0.2  # for so long a server goes by what it last read of the tokens
_valid = select(Token).where(Token.revoked_at.is_(None))


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def _outwait_servers(session: Session) -> None:
    """So that a change holds on every server by the time that its transaction returns."""
    event.listen(session, "after_commit", lambda _: time.sleep(TRUSTED_SECONDS), once=True)


@dataclass(frozen=True)
class Snapshot:
    in_use: bool
    _read_only: dict[str, bool]  # for each valid token, by its digest

    @staticmethod
    def of(session: Session) -> "Snapshot":
        found = everything(session)
        return Snapshot(bool(found), {token.digest: token.read_only for token in found if token.revoked_at is None})

    def is_read_only(self, secret: str) -> bool | None:
        """`None` if it is no valid token."""
        return self._read_only.get(_digest(secret))


def create(session: Session, name: str, read_only: bool) -> str | None:
    """The new token, or `None` if a valid one has that name. Needs an exclusive transaction."""
    if session.scalar(_valid.filter_by(name=name)):
        return None
    secret = "tw_" + secrets.token_urlsafe(32)
    _outwait_servers(session)
    session.add(Token(name=name, digest=_digest(secret), read_only=read_only))
    return secret


def revoke(session: Session, name: str) -> bool:
    if token := session.scalar(_valid.filter_by(name=name)):
        token.revoked_at = Now()
        _outwait_servers(session)
    return token is not None


def clear(session: Session) -> None:
    session.execute(delete(Token))
    _outwait_servers(session)


def everything(session: Session) -> Sequence[Token]:
    return session.scalars(select(Token).order_by(Token.id)).all()


def in_use(session: Session) -> bool:
    """Revoked tokens count, so that revoking the last one does not open the server to all."""
    return session.scalar(select(Token.id).limit(1)) is not None
