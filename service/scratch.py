"""Temporary folders for models' files. They are too large to leave behind, even when their process is killed.

A process locks its folder for as long as it uses it. A folder that nobody has locked is abandoned, and can be removed.
"""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tuner.records import HashedFile

_SUFFIX = ".scratch"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with _locked(unnamed := Path(tempfile.mkdtemp(prefix="tilewright-"))):
        folder = unnamed.rename(f"{unnamed}{_SUFFIX}")  # only now that it is locked can a sweep find it
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def write_file(path: Path, chunks: Iterable[bytes | memoryview]) -> HashedFile:
    with path.open("wb") as file:
        file.writelines(chunks)
    return HashedFile.of(path)


def remove_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"tilewright-*{_SUFFIX}"):
        with suppress(OSError), _locked(folder):  # it is in use, or is another user's
            shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
