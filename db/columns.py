"""Column types and the clock, made to behave alike on SQLite and PostgreSQL."""

import json
from typing import Any

from sqlalchemy import BigInteger, Dialect, Double, Integer, Text, TypeDecorator
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

Identifier = BigInteger().with_variant(Integer(), "sqlite")  # only INTEGER counts up by itself in SQLite


class AnyText(TypeDecorator[str]):
    """Text that escapes what PostgreSQL would refuse, since a compiler's messages can hold any byte."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\\0").encode(errors="backslashreplace").decode()


class Document(TypeDecorator[Any]):
    """JSON kept as text, so that infinities and the order of keys survive."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else json.dumps(value, separators=(",", ":"))

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else json.loads(value)


class Now(FunctionElement[float]):
    """Seconds since 1970 on the database's clock, the only one that all servers share."""

    type = Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _postgresql_now(*_: Any, **__: Any) -> str:
    return "CAST(extract(epoch FROM statement_timestamp()) AS double precision)"
