"""`tilewright tokens`. These work on the database itself; no HTTP route makes or revokes a token."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime

from sqlalchemy.orm import Session

from db import tokens
from service.cli.display import print_table
from service.errors import Refusal
from service.settings import Settings
from service.storage import open_storage


@contextmanager
def _transaction(settings: Settings) -> Iterator[Session]:
    with closing(open_storage(settings)) as database, database.write(exclusive=True) as session:
        yield session


def create(arguments: Namespace, settings: Settings) -> None:
    with _transaction(settings) as session:
        secret = tokens.create(session, arguments.name, arguments.read_only)
    if secret is None:
        raise Refusal(409, f"there is already a token named {arguments.name}; revoke it first")
    print(secret)


def revoke(arguments: Namespace, settings: Settings) -> None:
    with _transaction(settings) as session:
        if not tokens.revoke(session, arguments.name):
            raise Refusal(404, f"there is no valid token named {arguments.name}")


def clear(_: Namespace, settings: Settings) -> None:
    with _transaction(settings) as session:
        tokens.clear(session)


def list_tokens(_: Namespace, settings: Settings) -> None:
    def day(stamp: float | None) -> str | None:
        return datetime.fromtimestamp(stamp).date().isoformat() if stamp else None

    with _transaction(settings) as session:
        rows = tokens.everything(session)
    access = {True: "read-only", False: "read-write"}
    print_table(
        "NAME ACCESS CREATED REVOKED",
        ((t.name, access[t.read_only], day(t.created_at), day(t.revoked_at)) for t in rows),
    )
