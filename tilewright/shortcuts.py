"""Finding a stored kernel in a few milliseconds, with no helper process and no compiler.

The data folder keeps the helper's answers to earlier requests, such as the key that a request has. The kernel itself
always comes from the database, so it is the key's best of today.
"""

import hashlib
import json
import os
import platform
import sqlite3
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Any

from tilewright.cores import available_cores
from tilewright.files import replace_file


def recalled(question: object) -> Any:
    """The answer that `remember` was given, or `None`."""
    with suppress(OSError, ValueError):
        return json.loads(_file_for(question).read_bytes())
    return None


def remember(question: object, answer: object) -> None:
    with suppress(OSError):  # it is only a cache
        _home().mkdir(mode=0o700, parents=True, exist_ok=True)
        (path := _file_for(question)).parent.mkdir(exist_ok=True)
        replace_file(path, [json.dumps(answer).encode()])


def best_bundle(key: str) -> bytes | None:
    """That of an operator, if the database is the data folder's SQLite file and has a kernel for the key."""
    if os.environ.get("TILEWRIGHT_SERVER") or os.environ.get("TILEWRIGHT_DATABASE_URL"):
        return None
    address = f"{(_home() / 'tilewright.db').as_uri()}?mode=rw"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as database:
        for (bundle,) in database.execute("SELECT bundle FROM kernels WHERE best_for = ? AND kind = 'operator'", [key]):
            return bytes(bundle)
    return None


def _home() -> Path:
    return Path(os.environ.get("TILEWRIGHT_HOME") or "~/.tilewright").expanduser().resolve()


def _file_for(question: object) -> Path:
    """An answer holds for one installation, one machine and one database."""
    places = [os.environ.get(f"TILEWRIGHT_{name}") for name in ("SERVER", "DATABASE_URL")]
    text = json.dumps([question, places, _installed_at(), platform.node(), available_cores()], sort_keys=True)
    return _home() / "shortcuts" / hashlib.sha256(text.encode()).hexdigest()


@cache
def _installed_at() -> int:
    """The compiler's version is part of every key, and is written in this file."""
    return (Path(__file__).parent.parent / "compiler" / "driver.py").stat().st_mtime_ns
