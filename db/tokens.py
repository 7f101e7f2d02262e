"""Bearer tokens. Only a hash is stored; a token is 256 random bits, so the hash needs no salt or stretching."""

import hashlib
import secrets
from collections.abc import Sequence

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from db.columns import Now
from db.tables import Token

_valid = select(Token).where(Token.revoked_at.is_(None))


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def create(session: Session, name: str, read_only: bool) -> str | None:
    """The new token, or `None` if a valid one has that name. Needs an exclusive transaction."""
    if session.scalar(_valid.filter_by(name=name)):
        return None
    secret = "tw_" + secrets.token_urlsafe(32)
    session.add(Token(name=name, digest=_digest(secret), read_only=read_only))
    return secret


def revoke(session: Session, name: str) -> bool:
    if token := session.scalar(_valid.filter_by(name=name)):
        token.revoked_at = Now()
    return token is not None


def clear(session: Session) -> None:
    session.execute(delete(Token))


def everything(session: Session) -> Sequence[Token]:
    return session.scalars(select(Token).order_by(Token.id)).all()


def in_use(session: Session) -> bool:
    """Revoked tokens count, so that revoking the last one does not open the server to all."""
    return session.scalar(select(Token.id).limit(1)) is not None


def match(session: Session, secret: str) -> Token | None:
    return session.scalar(_valid.filter_by(digest=_digest(secret)))
