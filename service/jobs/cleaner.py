"""The thread that removes what failed jobs and killed processes leave behind: unused blobs and scratch folders."""

import logging
import threading

from db import blobs
from db.database import Database, StorageError
from service import scratch

INTERVAL_SECONDS = 60.0

log = logging.getLogger(__name__)


class Cleaner:
    """It cleans when it starts, when it is woken, at intervals, and once more when it is closed."""

    def __init__(self, database: Database) -> None:
        self._database, self._woken, self._is_closing = database, threading.Event(), False
        self._thread = threading.Thread(target=self._run, name="cleaner", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def close(self) -> None:
        self._is_closing = True
        self.wake()
        self._thread.join()
        self._clean()

    def _run(self) -> None:
        while not self._is_closing:
            self._clean()
            self._woken.wait(INTERVAL_SECONDS)
            self._woken.clear()

    def _clean(self) -> None:
        scratch.remove_abandoned()
        try:
            blobs.collect(self._database)
        except StorageError as error:
            log.warning("cannot collect unused blobs", extra={"cause": str(error)})
