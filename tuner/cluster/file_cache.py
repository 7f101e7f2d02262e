"""A worker's copies of the files of the models that it measures. They arrive in chunks, and go by their hash."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tuner.cluster.transport import ClusterError
from tuner.records import HashedFile, ModelTask

_IDLE_SECONDS = 3600  # after which a file is dropped; a job that still needs it sends it again


def files_of(task: ModelTask) -> list[HashedFile]:
    return [task.onnx.model, *task.onnx.external.values(), task.weights]


class FileCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._last_used: dict[str, float] = {}  # by hash

    def missing(self, files: Sequence[HashedFile]) -> list[HashedFile]:
        self._last_used |= {file.sha256: time.monotonic() for file in files}
        return [file for file in files if not self._copy_of(file).path.exists()]

    def receive(self, file: HashedFile, offset: int, chunk: bytes) -> None:
        """Chunks come in order. Two jobs may send one file at once, since they write the same bytes."""
        if not self.missing([file]):
            return
        self._folder.mkdir(0o700, exist_ok=True)  # systems sweep the temporary folder, and a worker may idle for weeks
        (draft := self._folder / f"{file.sha256}.draft").touch()
        with draft.open("r+b") as output:
            output.seek(offset)
            output.write(chunk)
        if offset + len(chunk) == file.size:
            if HashedFile.of(draft).sha256 != file.sha256:
                draft.unlink()
                raise ClusterError(f"{file.path} reached a worker, but does not match its hash")
            draft.replace(self._copy_of(file).path)

    def localised(self, task: ModelTask) -> ModelTask | None:
        """The task with the paths of this worker's copies, or `None` if any is missing."""
        if self.missing(files_of(task)):
            return None
        external = {location: self._copy_of(file) for location, file in task.onnx.external.items()}
        onnx = replace(task.onnx, model=self._copy_of(task.onnx.model), external=external)
        return replace(task, onnx=onnx, weights=self._copy_of(task.weights))

    def drop_idle(self) -> None:
        for sha256 in [key for key, used in self._last_used.items() if time.monotonic() - used > _IDLE_SECONDS]:
            del self._last_used[sha256]
            for path in self._folder.glob(f"{sha256}*"):
                path.unlink()

    def _copy_of(self, file: HashedFile) -> HashedFile:
        return replace(file, path=self._folder / file.sha256)
