"""Writing a file so that nobody sees half of it."""

import os
import shutil
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def replace_file(path: str | os.PathLike[str], chunks: Iterable[bytes | memoryview]) -> None:
    """Write a draft beside `path` and rename it. The old file survives a failure, and whoever has it open keeps it."""
    path = Path(path)
    if path.exists() and not path.is_file():  # a pipe or a device
        with path.open("wb") as file:
            file.writelines(chunks)
        return
    path = path.resolve()
    draft = path.with_name(f".tilewright-{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            with suppress(OSError):  # there may be no old file, and some file systems have no modes
                shutil.copymode(path, draft)
            file.writelines(chunks)
        draft.replace(path)
    except OSError as error:
        error.filename = str(path) if error.filename == str(draft) else error.filename
        raise
    finally:
        draft.unlink(missing_ok=True)
