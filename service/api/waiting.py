"""Holding replies until jobs end. All waiters share one poll of the database, and none holds a thread."""

import asyncio
from contextlib import suppress

from db import jobs
from db.database import Database, StorageError

POLL_SECONDS = 0.5  # matters only for jobs that another server ends


class Waiters:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: dict[asyncio.Event, int] = {}
        self._news = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._task = asyncio.create_task(self._watch())

    async def wait(self, job_id: int, seconds: float) -> None:
        if not self._task:
            return
        ended = asyncio.Event()
        self._waiting[ended] = job_id
        self._news.set()
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), seconds)
        finally:
            del self._waiting[ended]

    def look_again(self) -> None:
        """Check the jobs now. Any thread may call this."""
        if task := self._task:
            task.get_loop().call_soon_threadsafe(self._news.set)

    def close(self) -> None:
        if self._task:
            self._task.cancel()
        self._task = None
        for ended in self._waiting:
            ended.set()

    async def _watch(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS if self._waiting else None):
                    await self._news.wait()
            self._news.clear()
            if asked := set(self._waiting.values()):
                over = asked - await asyncio.to_thread(self._unfinished, asked)
                for ended, job_id in self._waiting.items():
                    if job_id in over:
                        ended.set()

    def _unfinished(self, ids: set[int]) -> set[int]:
        try:
            with self._database.read() as session:
                return jobs.unfinished_among(session, ids)
        except StorageError:
            return ids
